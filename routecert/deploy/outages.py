"""Telling an outage from the gaps that calibration had too."""

from collections.abc import Mapping
from typing import Any

import scipy

from routecert.certify.bounds import upper_bound
from routecert.data.live import Patterns

_CHANCE = 1e-4  # that calibration understated a source's gaps, and again that a block has so many by chance


def missing_too_often(manifest: Mapping[str, Any], n_calibration: int, unavailable: Patterns) -> int:
    """The sources that these cases lack clearly more often than calibration did, as a pattern."""
    found = 0
    for index, n_lacked in enumerate(manifest.get("calibration_lacks", ())):
        if (n_lack := int((unavailable >> index & 1).sum())) > 1:  # one case shows no outage
            most = upper_bound(n_lacked, n_calibration, _CHANCE)
            found |= int(scipy.special.bdtrc(n_lack - 1, len(unavailable), most) < _CHANCE) << index
    return found
