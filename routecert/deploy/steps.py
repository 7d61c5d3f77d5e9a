"""The three things that a bundle can say of a live case."""

from dataclasses import dataclass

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

    pattern: str
    route: tuple[tuple[str, ...], ...]
    cost: float


@dataclass(frozen=True)
class Answer(Outcome):
    """A certified answer.

    Attributes:
        prediction: The class, in the type that the training labels had.
        confidence: The model's probability for it. The guarantee is the certificate's, not this number.
        certificate: The entry that covers this answer, with its cap, cutoff and evidence.
        statement: The guarantee in words.
    """

    prediction: str | bool | int | float
    confidence: float
    certificate: PatternEntry
    statement: str


@dataclass(frozen=True)
class Decline(Outcome):
    """No certified answer, and why."""

    reason: str
