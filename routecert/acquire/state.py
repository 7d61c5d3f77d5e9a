"""A case between two purchases."""

from dataclasses import dataclass, fields

from torch import Tensor


@dataclass(frozen=True)
class CaseState:
    """Where n cases stand. This is all that a policy sees, and it holds nothing unbought."""

    embeddings: Tensor  # (n, M, E), zero where unobserved
    observed: Tensor  # (n, M) bool
    available: Tensor  # (n, M) bool
    spent: Tensor  # (n,) float64
    key: Tensor  # (n,) int64, a hash of the seed and the case id; 0 unless the policy `reads_key`
    purchases: Tensor  # (n,) int64, groups bought so far
    probabilities: Tensor  # (n, C)
    residual_size: Tensor  # (n,) int64

    def take(self, rows: Tensor) -> "CaseState":
        return CaseState(*(getattr(self, field.name)[rows] for field in fields(self)))
