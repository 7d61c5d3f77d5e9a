"""The acquisition loop and its policies. The options need no torch."""

from typing import TYPE_CHECKING

from routecert.acquire.options import PolicyOptions
from routecert.lazy import imported_on_use

if TYPE_CHECKING:
    from routecert.acquire.market import Market
    from routecert.acquire.policies.base import Policy
    from routecert.acquire.predictor import Predictor
    from routecert.acquire.state import CaseState
    from routecert.acquire.tuning import TuningCases

__all__ = ["CaseState", "Market", "Policy", "PolicyOptions", "Predictor", "TuningCases"]
__getattr__ = imported_on_use(
    CaseState="routecert.acquire.state",
    Market="routecert.acquire.market",
    Policy="routecert.acquire.policies.base",
    Predictor="routecert.acquire.predictor",
    TuningCases="routecert.acquire.tuning",
)
