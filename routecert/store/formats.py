"""Records as JSON. Every field is written, and pydantic checks what is read."""

from collections.abc import Callable, Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any, Self, TypeVar

import numpy as np
from pydantic import TypeAdapter, ValidationError

from routecert.errors import InputError
from routecert.ranges import explain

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
    return {field.name: to_plain(getattr(value, field.name)) for field in fields(value)}
