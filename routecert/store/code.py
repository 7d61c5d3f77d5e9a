"""Hashes of a user's source files, which bind a certificate to the code that earned it."""

import inspect
import sys
from typing import Any
from weakref import WeakKeyDictionary

from routecert.store.files import hash_json

_LIBRARIES = {"routecert", "torch", "lightning", "pytorch_lightning", "pydantic", *sys.stdlib_module_names}
_FIRST_SEEN: WeakKeyDictionary[type, str] = WeakKeyDictionary()


class Fingerprinted:
    """A class whose files are hashed as it is defined, while they still say what it does."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        code_hash(cls)


def code_hash(kind: type) -> str | None:
    """Stands for the files that define a class and its bases. None in a notebook, or after an edit."""
    modules = [base.__module__ for base in kind.__mro__ if base.__module__.split(".")[0] not in _LIBRARIES]
    try:
        now = hash_json([inspect.getsource(sys.modules[module]) for module in dict.fromkeys(modules)])
    except (OSError, TypeError, KeyError):
        return None
    return now if _FIRST_SEEN.setdefault(kind, now) == now else None
