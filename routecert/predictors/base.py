"""What every predictor offers: features of a bought source, and class probabilities from those features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import TYPE_CHECKING, Protocol

import numpy as np

from routecert.arrays import Floats, Ints
from routecert.errors import InputError
from routecert.task import Task

if TYPE_CHECKING:
    from torch import Tensor

_NO_COMPLETIONS = "The policy asks for completions, and says that it needs none. Set its `needs_completions`."


class Embedder(Protocol):
    """A trained reference model, on arrays."""

    @property
    def size(self) -> int: ...

    def embed(self, index: int, sources: Mapping[str, Floats]) -> Floats:
        """(n, size) for one source. `sources` holds it and its prerequisites."""
        ...

    def fuse(self, embeddings: Floats) -> Floats:
        """Turn (n, M × size) into logits (n, C)."""
        ...


class Predictor(ABC):
    """A model for any pattern. A subclass gives `probabilities`, and says what it reads of each source.

    A source's features are its embedding and then its own values, either of which may have no width. A
    case's features are those of all sources side by side, and are zero for what it has not bought.

    Attributes:
        embedding_widths, value_widths: By source.
        spans: Where each source's features lie.
        versions: The most copies of a case that it holds at once.
    """

    versions = 1

    def __init__(
        self,
        task: Task,
        embedding_widths: Sequence[int],
        value_widths: Sequence[int],
        embedder: Embedder | None = None,
    ) -> None:
        self.task, self.embedder = task, embedder
        self.embedding_widths, self.value_widths = list(embedding_widths), list(value_widths)
        self.widths = [sum(pair) for pair in zip(embedding_widths, value_widths, strict=True)]
        self.spans = [
            slice(end - w, end) for w, end in zip(self.widths, accumulate(self.widths), strict=True)
        ]
        self.source_of_feature = np.repeat(np.arange(len(self.widths)), self.widths)

    @abstractmethod
    def probabilities(self, features: Floats, observed: Ints) -> Floats:
        """(n, C) for cases with the patterns `observed`. NaN where the model fails."""

    def answers(self, features: Floats, observed: Ints) -> tuple[Floats, Floats]:
        """The probabilities, and (n,) the answered number or the position of the answering model, if any."""
        return self.probabilities(features, observed), np.full(len(observed), np.nan)

    @property
    def keeper_of_rows(self) -> str | None:
        """The name of a user's model within it that holds training rows, which a bundle would carry."""
        return None

    def own_values(self, index: int, values: Floats) -> Floats:
        """(n, value width) from a source's values (n, *shape)."""
        return values.reshape(len(values), -1)

    def columns(self, features: Floats, observed: Ints) -> Floats:
        """The cases' own values on a common scale, for a plan to go by. Without them it goes by the model."""
        return np.zeros((len(observed), 1), dtype=np.float32)

    def features(self, index: int, sources: Mapping[str, Floats]) -> Floats:
        """Those of one source. `sources` holds it and its prerequisites."""
        parts = []
        if self.embedding_widths[index]:
            assert self.embedder is not None
            parts.append(self.embedder.embed(index, sources))
        if self.value_widths[index]:
            parts.append(self.own_values(index, sources[self.task.names[index]]))
        return np.hstack(parts) if len(parts) > 1 else parts[0]

    def hidden(self, features: Floats, observed: Ints) -> Floats:
        """The features with zeros for whatever is outside each case's pattern."""
        return np.where(observed[:, None] >> self.source_of_feature & 1, features, np.float32(0))

    # The same on tensors, for policies that are written in torch.

    def as_embeddings(self, features: Floats) -> "Tensor":
        """(n, M, the largest width), as `CaseState` holds them."""
        import torch

        padded = np.zeros((len(features), len(self.widths), max(self.widths)), dtype=np.float32)
        padded[:, np.arange(padded.shape[2]) < np.array(self.widths)[:, None]] = features
        return torch.from_numpy(padded)

    def as_features(self, embeddings: "Tensor") -> Floats:
        return embeddings.cpu().numpy()[:, np.arange(embeddings.shape[2]) < np.array(self.widths)[:, None]]

    def predict(self, embeddings: "Tensor", observed: "Tensor") -> tuple["Tensor", "Tensor"]:
        """Probabilities (n, C) and the residual set's size (n,). Where the model fails they are NaN and 0."""
        import torch

        from routecert.networks.masks import to_patterns

        patterns = to_patterns(observed).cpu().numpy()
        probabilities = self.probabilities(self.as_features(embeddings), patterns)
        sizes = sizes_without_completions(self.task, probabilities, patterns)
        device = observed.device
        return torch.from_numpy(probabilities).to(device), torch.from_numpy(sizes).to(device)

    def imagine(self, embeddings: "Tensor", observed: "Tensor") -> "Tensor":
        """J versions of each whole case, (n, J, M, E). Every candidate group takes its values from these."""
        raise InputError(_NO_COMPLETIONS)

    def expect(
        self, measure: Callable[["Tensor"], "Tensor"], versions: "Tensor", case: "Tensor", after: "Tensor"
    ) -> "Tensor":
        """Measure, for each item, the logits of `versions[case]` when only `after` (items, M) is known."""
        raise InputError(_NO_COMPLETIONS)


def sizes_without_completions(task: Task, probabilities: Floats, observed: Ints) -> Ints:
    """The residual set's size: all classes until every source is observed, and 0 where the model failed."""
    sizes = np.where(observed == task.full_pattern, 1, len(task.classes))
    return np.asarray(sizes * np.isfinite(probabilities).all(axis=1))
