"""Finding and describing parts, ours and a user's, from a short name, a class path or an object."""

import inspect
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, Self, TypeVar, cast

from pydantic import BaseModel, ConfigDict, ValidationError

from routecert.errors import InputError
from routecert.ranges import explain
from routecert.store.code import Fingerprinted, code_hash

Kind = TypeVar("Kind")
# Classes that this process holds and could not import: those of a script, a notebook or a function.
_HELD: dict[str, type] = {}
_REFUSAL: ContextVar[str] = ContextVar("refusal", default="")


class Part(Fingerprinted, BaseModel):
    """A policy or a certifier. Its options are its annotated fields, and it never changes."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)
    name: ClassVar[str]

    @classmethod
    def of(cls, option: str, values: Mapping[str, Any]) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            unknown = ", ".join(name for name in values if name not in cls.model_fields)
            refusal = f"{cls.__name__} has no option {unknown}. Change {option}, or set it to {{}}."
            raise InputError(refusal if unknown else explain(error, option)) from None

    @classmethod
    def taken_from(cls, options: object, names: Iterable[str]) -> dict[str, Any]:
        """Those of a dataclass's named options that are set, and that this part has a field for."""
        given = (name for name in names if getattr(options, name) != getattr(type(options), name))
        return {name: getattr(options, name) for name in given if name in cls.model_fields}

    def given_options(self) -> dict[str, Any]:
        return {name: value for name, value in self if name in self.model_fields_set}


class Configured(Fingerprinted):
    """A module that remembers its constructor's arguments, from which a run makes it again."""

    _init_args: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        part = super().__new__(cls)
        positional = list(inspect.signature(cls.__init__).parameters)[1:]
        vars(part)["_init_args"] = dict(zip(positional, args, strict=False)) | kwargs
        return part


def init_args(part: object) -> tuple[dict[str, Any], list[str]]:
    """The arguments that a part was given as plain values, and the names of those that cannot be stored."""
    return split_plain(getattr(part, "_init_args", {}))


def split_plain(values: Mapping[str, Any]) -> tuple[dict[str, Any], list[str]]:
    kept, lost = {}, []
    for name, value in values.items():
        try:
            kept[name] = _plain(value)
        except TypeError:
            lost.append(name)
    return kept, lost


def _plain(value: Any) -> Any:
    if isinstance(value, Configured):
        return {"class_path": class_path(type(value)), "init_args": _plain(value._init_args)}
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if value is None or type(value) in (str, int, float, bool):
        return value
    if isinstance(value, Path):
        return str(value)
    if getattr(value, "ndim", None) == 0:  # a NumPy scalar
        return value.item()
    raise TypeError(value)


def describe(part: object, *known: str) -> dict[str, Any]:
    """The `kind` of a network and any `init_args`. The `known` arguments are stored elsewhere."""
    kept, lost = init_args(part)
    for name in set(lost) - set(known):
        raise InputError(
            f"The argument {name} of {type(part).__name__} is no plain value, so a run could not make it "
            "again. Pass numbers, text, lists and mappings, and make any layers inside the class."
        )
    return {"kind": name_of(type(part))} | ({"init_args": kept} if kept else {})


def is_ours(kind: type) -> bool:
    return kind.__module__.startswith("routecert.")


def is_class_path(name: str) -> bool:
    return "." in name


def name_of(kind: Any) -> str:
    """What a run stores for a class: our short name, or else the class path."""
    return str(kind.name) if is_ours(kind) and "name" in vars(kind) else class_path(kind)


def class_path(kind: type) -> str:
    module = kind.__module__
    if is_ours(kind):  # files may move, and what a subpackage exports stays
        module = ".".join(module.split(".")[:2])
    elif module == "__main__" and (script := getattr(sys.modules[module], "__file__", None)):
        module = getattr(sys.modules[module].__spec__, "name", Path(script).stem)
    path = f"{module}.{kind.__qualname__}"
    if kind.__module__ == "__main__" or "<locals>" in path:
        _HELD[path] = kind
    return path


def find_class(option: str, name: str, base: Any, built_in: Mapping[str, type[Kind]]) -> type[Kind]:
    """The class that `option` names. A class path is imported."""
    check_name(option, name, built_in)
    if name not in built_in:
        check_may_import(name)
    try:
        kind = built_in.get(name) or _HELD.get(name) or resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(
            f"Cannot import {name}, which {option} names ({error}). Add its folder to PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, base)):
        raise InputError(f"{option} names {name}, which is no {base.__name__}. Subclass {class_path(base)}.")
    if is_ours(kind) and built_in and kind not in built_in.values():
        raise InputError(f"{option} names {name}, which is internal. Give one of {', '.join(built_in)}.")
    abstract = [name for name, held in vars(base).items() if getattr(held, "__isabstractmethod__", False)]
    require(f"the {base.__name__} of {option}", kind, abstract)
    return kind


@contextmanager
def imports_refused(remedy: str) -> Iterator[None]:
    """Within this, only short names are found."""
    token = _REFUSAL.set(remedy)
    try:
        yield
    finally:
        _REFUSAL.reset(token)


def check_may_import(name: str) -> None:
    if remedy := _REFUSAL.get():
        raise InputError(f"This needs to import {name}, which runs code from outside RouteCert. {remedy}")


def check_name(option: str, name: object, short_names: Iterable[str]) -> None:
    if not (isinstance(name, str) and (name in short_names or is_class_path(name))):
        raise InputError(f"{option} is {name!r}. Give one of {', '.join(short_names)}, or a class path.")


def make_module(option: str, given: Any, base: Any, built_in: Mapping[str, type[Kind]]) -> Kind:
    """A module from a name, or a mapping with `class_path` and `init_args`. An object is checked and kept."""
    if isinstance(given, str):
        given = {"class_path": given}
    if not isinstance(given, Mapping):
        find_class(option, class_path(type(given)), base, {class_path(type(given)): type(given)})
        return cast(Kind, given)
    if set(given) - {"init_args"} != {"class_path"}:
        raise InputError(f"{option} has the keys {', '.join(given)}. Give class_path, and any init_args.")
    kind, arguments = find_class(option, given["class_path"], base, built_in), given.get("init_args") or {}
    try:
        return kind(**arguments)
    except TypeError as error:
        raise InputError(f"{option}: {error}. Correct its init_args.") from error


def require(role: str, part: object, members: Iterable[str]) -> None:
    """Refuse a class or an object that lacks a member of its protocol. No property is read."""
    for member in members:
        held = inspect.getattr_static(part, member, None) or getattr(part, member, None)
        if held is None or getattr(held, "__isabstractmethod__", False):
            name = getattr(part, "__name__", type(part).__name__)
            raise InputError(f"{name} lacks `{member}`, so it cannot be {role}. Add that member.")


def outside_code(parts: Iterable[object]) -> dict[str, str | None]:
    """The code hash of each of these parts that is not ours, by class path."""
    return {class_path(type(part)): code_hash(type(part)) for part in parts if not is_ours(type(part))}
