"""What data modules, models and the acquisition loop ask of one another.

Shapes: n cases, M sources, E embedding width, C classes, K draws, Z noise width.
"""

from collections.abc import Mapping
from typing import NotRequired, Protocol, TypedDict

from torch import Tensor
from torch.utils.data import DataLoader

from routecert.splits import Role, SplitRecord
from routecert.task import Task


class Batch(TypedDict):
    """Cases with their masks, where observed ⊆ available ⊆ present.

    Each mask is closed under prerequisites, and `observed` holds the mandatory sources.
    """

    sources: dict[str, Tensor]  # by name, (n, *format.shape) float32; any value where not present
    observed: Tensor  # (n, M) bool: at hand when the case starts
    available: Tensor  # (n, M) bool: at hand, or can be bought
    present: Tensor  # (n, M) bool: in the record; the reference target needs all M
    label: Tensor  # (n,) int64, -1 where unknown
    case_id: list[str]
    unit: list[str]
    extra_targets: NotRequired[Tensor]  # (n, X) float32 in [0, 1]: more to learn from, never routed on
    truth: NotRequired[Tensor]  # float64: a number's label (n, 1), or which models are right (n, M)
    attributes: NotRequired[dict[str, list[str]]]  # groups for reports, such as sex and age band


class RoleData(Protocol):
    """A data set divided into roles. Both properties are ready after `prepare_data` and `setup`."""

    @property
    def task(self) -> Task: ...

    @property
    def splits(self) -> SplitRecord: ...

    def loader(self, role: Role, *, shuffle: bool = False) -> DataLoader[Batch]:
        """Each case of the role once, in the order of `splits` unless shuffled."""
        ...


class ReferenceModel(Protocol):
    """An encoder per source and a head. A case's output must not depend on the rest of its batch."""

    def encode(self, name: str, sources: Mapping[str, Tensor]) -> Tensor:
        """Embed one source as (n, E). `sources` holds only that source and its prerequisites."""
        ...

    def fuse(self, embeddings: Tensor) -> Tensor:
        """Turn all embeddings (n, M, E) into logits (n, C)."""
        ...


class CompletionModel(Protocol):
    """Draws the embeddings that are missing. All of its randomness comes from `noise`."""

    @property
    def noise_size(self) -> int: ...

    def complete(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        """Return (n, K, M, E) from embeddings (n, M, E), observed (n, M) and normal noise (n, K, Z).

        Unobserved embeddings come in as zeros. What is returned for observed sources is ignored.
        """
        ...
