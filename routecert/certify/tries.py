"""What the tries on one set of calibration cases have spent.

Whichever of several certificates is kept, it is false with a chance of at most the sum of their δs.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from routecert.certify.options import CertificationOptions

_DIGITS = 9


@dataclass(frozen=True)
class Tries:
    """How many there were, and the sums of their chances of a false guarantee and of a false bill."""

    count: int = 1
    spent: float = 0.0
    spent_on_bills: float = 0.0

    @classmethod
    def of(cls, provenance: Mapping[str, Any]) -> Self:
        return cls(**provenance.get("tries", {}))

    @classmethod
    def among(cls, issued: Iterable[Mapping[str, Any]]) -> Self:
        """From stored certificates. One that was issued again counts once."""
        spent, billed = {}, {}
        for stored in issued:
            options, try_id = stored["options"], stored["provenance"]["try_id"]
            audit = options["audit_delta"] * (options["audit_cap"] is not None)
            spent[try_id] = (stored["guarantee"].get("delta", 0) + audit) / options["looks"]
            billed[try_id] = stored["bill"]["delta"] / options["looks"] if stored["bill"] else 0
        return cls(len(spent), *(round(math.fsum(own.values()), _DIGITS) for own in (spent, billed)))

    def probability(self, options: CertificationOptions) -> float:
        """Declared looks are paid for from the first, so they lower it only once they are used up."""
        return _left(max(self.spent, options.delta + options.audit_delta * (options.audit_cap is not None)))

    def bill_probability(self, delta: float) -> float:
        return _left(max(self.spent_on_bills, delta))


def _left(spent: float) -> float:
    return max(round(1 - spent, _DIGITS), 0.0)
