"""Public names that are imported on first use, as they need torch and the rest of their package does not."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def imported_on_use(**modules: str) -> Callable[[str], Any]:
    """A package's `__getattr__`, given the module of each such name."""

    def find(name: str) -> Any:
        if name not in modules:
            raise AttributeError(name)
        return getattr(import_module(modules[name]), name)

    return find
