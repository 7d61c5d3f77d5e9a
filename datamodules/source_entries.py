"""Checks the YAML entries that declare sources."""

from collections.abc import Mapping, Sequence
from typing import Any

from routecert.errors import InputError


def check_entries(option: str, entries: Sequence[Mapping[str, Any]], keys: Sequence[str]) -> None:
    """Each entry has a name, only known keys, and a cost that is a number."""
    if not entries:
        raise InputError(f"data.{option} is empty. List entries with the keys {', '.join(keys)}.")
    for entry in entries:
        if not isinstance(entry, Mapping) or not isinstance(entry.get("name"), str):
            raise InputError(f"The entry {entry} of data.{option} has no name. Give it one, as text.")
        for key in set(entry) - set(keys):
            raise InputError(
                f"{entry['name']!r} in data.{option} has the key {key!r}. Choose from {', '.join(keys)}."
            )
        cost = entry.get("cost", 1)
        if isinstance(cost, bool) or not isinstance(cost, int | float):
            raise InputError(f"{entry['name']!r} in data.{option} costs {cost!r}. Give a number.")


def names_in(entry: Mapping[str, Any], key: str) -> tuple[str, ...]:
    """The names under a key, which YAML may give as one name or as a list."""
    given = entry.get(key)
    listed = [] if given is None else given if isinstance(given, list | tuple) else [given]
    for name in listed:
        if isinstance(name, bool) or not isinstance(name, str | int):
            raise InputError(f"The {key} of {entry['name']!r} hold {name!r}, which is no name. Quote it.")
    return tuple(map(str, listed))
