"""A certified policy in service: the bundle, live cases and the monitor. None needs Lightning or W&B."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from routecert.deploy.inputs import Signal
from routecert.deploy.monitor import Monitor
from routecert.deploy.steps import Acquire, Answer, Decline

if TYPE_CHECKING:
    from routecert.deploy.bundle import Bundle

__all__ = ["Acquire", "Answer", "Bundle", "Decline", "Monitor", "Signal"]


def __getattr__(name: str) -> Any:
    # The monitor runs without torch, which only the bundle needs.
    if name == "Bundle":
        return import_module("routecert.deploy.bundle").Bundle
    raise AttributeError(name)
