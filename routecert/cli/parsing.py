"""A command is a function: jsonargparse makes its flags from the signature, and its help from the docstring.

Values are typed as in a shell, and not as YAML: a list is `--flag A B`, a mapping is `--flag A=1 B=2`, a
truth value is a switch, and text is taken exactly as it was typed.
A `Sequence` may be empty, unlike a `list`.
"""

import argparse
import difflib
import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from jsonargparse import ArgumentError, ArgumentParser, DefaultHelpFormatter

from routecert.errors import InputError
from routecert.readers.dialect import Dialect

_PASSED_ON = "passed_on"  # a parameter of this name receives the flags that the command does not know


@dataclass(frozen=True)
class FieldsOf:
    """Marks a parameter as a group of flags, one per field of a dataclass. It receives those that were given.

    Attributes:
        owner: The dataclass, which has their types and help.
        names: The fields that are offered. By default, all.
        prefix: As `wandb` in `--wandb.mode`.
        default: What the help calls the default, where that is not the dataclass's own.
    """

    owner: type
    names: tuple[str, ...] = ()
    prefix: str | None = None
    default: str | None = None


DialectFlags = Annotated[dict[str, Any], FieldsOf(Dialect)]


class HelpFormatter(DefaultHelpFormatter):
    """Leaves out the type annotations, which say little to a user."""

    def __init__(self, prog: str) -> None:
        super().__init__(prog, max_help_position=46, width=120)  # type: ignore[no-untyped-call]

    def _get_help_string(self, action: argparse.Action) -> str:
        default = " ".join(action.default) if isinstance(action.default, tuple) else action.default
        is_shown = default not in (None, argparse.SUPPRESS, "", [], {}) and action.nargs != 0
        return (action.help or "") + f" (default: {default})".replace("%", "%%") * is_shown


def call(command: Callable[..., int | None], args: Sequence[str]) -> int:
    """Parse the arguments, call the command with them, and return its exit status."""
    hints = get_type_hints(command, include_extras=True)
    groups = {name: mark for name, hint in hints.items() for mark in get_args(hint) if type(mark) is FieldsOf}
    parser = _CommandParser(command)
    parser.add_parameters(command, skip={*groups, _PASSED_ON})
    keys = {name: parser.add_fields(group) for name, group in groups.items()}
    own, others = _split(args, parser) if _PASSED_ON in hints else (list(args), None)
    try:
        given = dict(parser.parse_args(own, defaults=False).items())
    except ArgumentError as error:
        raise InputError(explain(error, parser)) from None
    for name in groups:
        given[name] = {key.rpartition(".")[2]: given.pop(key) for key in keys[name] if key in given}
    return command(**given if others is None else given | {_PASSED_ON: others}) or 0


def explain(error: ArgumentError, parser: ArgumentParser, more_options: Collection[str] = ()) -> str:
    """The parser's complaint in one line, with a remedy."""
    lines = [line.strip(" -") for line in str(error).splitlines() if line.strip()]
    text = " ".join(dict.fromkeys(lines if len(lines) <= 4 else [*lines[:3], lines[-1]])).rstrip(".")
    text = re.sub(r'Parser key "([\w.]+)"', r"--\1", text)
    options = [*(flag[2:] for flag in _flags(parser)), *more_options]
    for word in re.findall(r"(?:--|')([\w.]+)", text):
        if word not in options and (close := difflib.get_close_matches(word, options, n=1, cutoff=0.8)):
            return f"{text}. Did you mean --{close[0]}?"
    return f"{text}. `{parser.prog} --help` lists the options."


def _flags(parser: ArgumentParser) -> set[str]:
    return {flag for action in parser._actions for flag in action.option_strings}


def _split(args: Sequence[str], parser: ArgumentParser) -> tuple[list[str], list[str]]:
    """The parser's own arguments, and the other flags with their values."""
    own, others = list[str](), list[str]()
    current = own
    for word in args:
        if re.match(r"--?[a-z]", word):
            current = own if word.partition("=")[0] in _flags(parser) else others
        current.append(word)
    return own, others


class _CommandParser(ArgumentParser):
    def __init__(self, command: Callable[..., object]) -> None:
        self._hints: Mapping[str, Any] = {}
        self._default: str | None = None
        super().__init__(
            prog=f"routecert {command.__name__.replace('_', '-')}",
            description=(inspect.getdoc(command) or "").partition("\nArgs:")[0],
            formatter_class=HelpFormatter,
            allow_abbrev=False,
            exit_on_error=False,
        )

    def add_parameters(self, command: Callable[..., object], skip: set[str | int]) -> None:
        self._hints = get_type_hints(command)
        self.add_function_arguments(command, as_group=False, as_positional=True, skip=skip)

    def add_fields(self, group: FieldsOf) -> list[str]:
        self._hints, self._default = get_type_hints(group.owner), group.default
        skip = {field.name for field in fields(group.owner) if group.names and field.name not in group.names}
        return list(self.add_class_arguments(group.owner, group.prefix, as_group=False, skip=set(skip)))

    def add_argument(self, *names: str, **options: Any) -> Any:
        """Give each parameter that jsonargparse found the form that it has in a shell."""
        hint = self._hints.get(names[0].lstrip("-").rpartition(".")[2])
        if hint is None:
            return super().add_argument(*names, **options)
        kept = {key: options[key] for key in ("help", "default", "required") if key in options}
        if kept.get("help"):  # a config's example, {MI: 0.1}, is MI=0.1 here
            kept["help"] = re.sub(r"\{(\w+): ([\d.]+)\}", r"\1=\2", kept["help"])
        if self._default:
            kept = {"help": f"{kept['help']} (default: {self._default})"}
        return super().add_argument(names[0], **kept, **_shell_form(hint, options.get("default")))


def _shell_form(hint: Any, default: object) -> dict[str, Any]:
    """The arguments of `add_argument` for a parameter of this type."""
    if get_origin(hint) in (Union, UnionType):  # X | None
        hint = get_args(hint)[0]
    kind, items = get_origin(hint) or hint, get_args(hint)
    if kind is bool:
        return {"action": argparse.BooleanOptionalAction if default is None else "store_true"}
    if kind is Literal:
        return {"choices": items}
    if kind in (dict, Mapping):
        return {"action": partial(_Pairs, convert=items[1]), "nargs": "+", "metavar": "NAME=VALUE"}
    if kind in (list, Sequence):
        may_be_empty = kind is Sequence
        return _shell_form(items[0], None) | {"action": "extend", "nargs": "*" if may_be_empty else "+"}
    if kind is tuple:
        return _shell_form(items[0], None) | {"nargs": len(items)}
    return {"type": _as_typed(kind)} if kind in (str, Path, int, float) else {"type": hint}


def _as_typed(kind: type) -> Callable[[str], object]:
    """Given the bare type, jsonargparse would read YAML, in which `~` is null and `010` is 8."""

    def convert(text: str) -> object:
        return kind(text)

    convert.__name__ = kind.__name__  # for the error message
    return convert


class _Pairs(argparse.Action):
    """Collects NAME=VALUE words. Beside a number the name may hold an =, and otherwise the value may."""

    def __init__(self, convert: type, **options: Any) -> None:
        super().__init__(**options)
        self.convert = convert

    def __call__(self, parser: object, namespace: Any, words: Any, option_string: str | None = None) -> None:
        pairs = dict(getattr(namespace, self.dest, None) or {})
        for word in words:
            name, _, value = word.partition("=") if self.convert is str else word.rpartition("=")
            if not name or not value:
                raise ArgumentError(self, f"{word!r} is not two parts joined by =")
            if name in pairs:
                raise ArgumentError(self, f"it names {name!r} twice. Keep one")
            try:
                pairs[name] = self.convert(value)
            except ValueError:
                raise ArgumentError(self, f"{value!r} in {word!r} is not a number") from None
        setattr(namespace, self.dest, pairs)
