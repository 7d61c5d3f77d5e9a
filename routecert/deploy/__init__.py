"""A certified policy in service: the bundle, live cases and the monitor. None needs Lightning or W&B."""

from typing import TYPE_CHECKING

from routecert.data.inputs import Signal
from routecert.deploy.monitor import Monitor
from routecert.deploy.steps import Acquire, Answer, Decline
from routecert.lazy import imported_on_use

if TYPE_CHECKING:
    from routecert.deploy.bundle import Bundle
    from routecert.deploy.site.interface import recertify

__all__ = ["Acquire", "Answer", "Bundle", "Decline", "Monitor", "Signal", "recertify"]
# The monitor needs no torch.
__getattr__ = imported_on_use(Bundle="routecert.deploy.bundle", recertify="routecert.deploy.site.interface")
