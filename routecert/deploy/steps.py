"""What a bundle can say of a live case."""

from dataclasses import dataclass
from typing import Any, ClassVar

from routecert.certify import PatternEntry


@dataclass(frozen=True)
class Acquire:
    """Get these sources, at this total cost, and call `step` again with them added."""

    sources: tuple[str, ...]
    cost: float


@dataclass(frozen=True)
class Outcome:
    """How a case ended.

    Attributes:
        pattern: The name of its terminal pattern.
        route: The groups that the policy bought, in order. Mandatory sources come before them.
        cost: What it paid in all.
    """

    is_certified: ClassVar[bool] = False
    pattern: str
    route: tuple[tuple[str, ...], ...]
    cost: float


@dataclass(frozen=True)
class Answer(Outcome):
    """A certified answer.

    Attributes:
        prediction: The class, in the type that the training labels had. Or the number, or a model's answer.
        confidence: The estimated chance that it is right. Only the certificate is a guarantee.
        certificate: The entry that covers this answer, with its cap, cutoff and evidence.
        statement: The guarantee in words.
        answered_by: In a cascade, the model whose answer it is.
    """

    is_certified: ClassVar[bool] = True
    prediction: Any
    confidence: float
    certificate: PatternEntry
    statement: str
    answered_by: str | None = None


@dataclass(frozen=True)
class Decline(Outcome):
    """No certified answer, and why."""

    reason: str


@dataclass(frozen=True)
class Fallback(Outcome):
    """An answer with no guarantee, for a case that was declined for this `reason`."""

    prediction: Any
    reason: str
