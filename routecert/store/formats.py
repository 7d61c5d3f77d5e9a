"""Records as JSON. A field that format 1 lacked is written only when it is set, so no old hash moves."""

import json
from collections.abc import Callable, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import cache
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from routecert.errors import InputError
from routecert.ranges import explain

# Frozen: the fields and constructor arguments that each of our classes had in format 1.
_FORMAT_1: dict[str, list[str]] = json.loads(Path(__file__).with_name("format1.json").read_bytes())
_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)
_SCALARS = frozenset({str, int, float, bool, type(None)})
Record = TypeVar("Record")


class Stored:
    """A dataclass that is kept as JSON."""

    def to_json(self) -> dict[str, Any]:
        return dict(to_plain(self))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> Self:
        return from_plain(cls, stored)


def from_plain(kind: type[Record], stored: Mapping[str, Any]) -> Record:
    try:
        record: Record = _adapter(kind).validate_python(stored)
    except ValidationError as error:
        cause = error.errors()[0].get("ctx", {}).get("error")  # the record's own refusal
        raise InputError(str(cause or explain(error, kind.__name__))) from None
    return record


def to_plain(value: Any) -> Any:
    """A copy that equals its own JSON round trip."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple | np.ndarray):
        return [item if isinstance(item, str) else to_plain(item) for item in value]
    if isinstance(value, Mapping):
        return {key: to_plain(item) for key, item in value.items()}
    if not is_dataclass(value):
        return value
    kind: Any = type(value)
    defaults = _defaults(kind)
    written = to_write(kind, {name: getattr(value, name) for name in defaults}, defaults)
    return {name: to_plain(item) for name, item in written.items()}


@cache
def _defaults(kind: Any) -> dict[str, Any]:
    return {f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(kind)}


def to_write(kind: type, values: Mapping[str, Any], defaults: Mapping[str, Any]) -> dict[str, Any]:
    """Format 1's fields in its order, then later ones that are set. A user's class keeps them all."""
    frozen = _FORMAT_1.get(kind.__name__, values) if kind.__module__.startswith("routecert.") else values
    later = {
        name: value
        for name, value in values.items()
        if name not in frozen and value != defaults.get(name, MISSING)
    }
    return {name: values[name] for name in frozen if name in values} | later
