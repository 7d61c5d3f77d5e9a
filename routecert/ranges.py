"""The ranges of options, stated in their annotations and checked by pydantic."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, get_type_hints

from annotated_types import Interval
from pydantic import ConfigDict, TypeAdapter, ValidationError

from routecert.errors import InputError


class Range(Interval):
    """Our own class, or jsonargparse would check it first, and in a message that names no remedy."""


Share = Annotated[float, Range(gt=0, lt=1)]
Probability = Annotated[float, Range(ge=0, le=1)]
BelowOne = Annotated[float, Range(ge=0, lt=1)]
AboveZeroToOne = Annotated[float, Range(gt=0, le=1)]
Positive = Annotated[float, Range(gt=0)]
NotNegative = Annotated[float, Range(ge=0)]
Count = Annotated[int, Range(ge=1)]
Whole = Annotated[int, Range(ge=0)]


def check_ranges(prefix: str, owner: Any, values: Mapping[str, Any]) -> None:
    """Hold `values` to the ranges and choices that a dataclass or function declares. Nothing is converted."""
    for name, adapter in _adapters(owner).items():
        try:
            if name in values:
                adapter.validate_python(values[name])
        except ValidationError as error:
            raise InputError(explain(error, prefix + name)) from None


def explain(error: ValidationError, option: str) -> str:
    """The first fault, as one sentence that names the option and one that gives the remedy."""
    fault = error.errors()[0]
    place = ".".join([option, *map(str, fault["loc"])])
    if fault["type"] == "missing":
        return f"{place} is missing. Give it."
    return f"{place} is {fault['input']!r}. {fault['msg'].replace('Input should', 'It must').rstrip('.')}."


@cache
def _adapters(owner: Any) -> dict[str, TypeAdapter[Any]]:
    hints, finite = get_type_hints(owner, include_extras=True), ConfigDict(allow_inf_nan=False)
    limited = (name for name, hint in hints.items() if "Annotated[" in str(hint) or "Literal[" in str(hint))
    return {name: TypeAdapter(hints[name], config=finite) for name in limited}
