"""Sorting the keywords of `routecert.fit` and `Run.certify` into policy, certification and data options."""

import difflib
import inspect
from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from routecert.acquire.options import STOP_OPTIONS, PolicyOptions
from routecert.certify import CertificationOptions
from routecert.errors import InputError

_AMBIGUOUS = ("seed", "name", "init_args")


def by_group(options: Mapping[str, Any], data: type) -> dict[str, dict[str, Any]]:
    """Under `policy`, `certification` and `data`. The first of these that has a name takes it."""
    constructors = (kind.__init__ for kind in data.__mro__ if kind.__module__.startswith("routecert."))  # type: ignore[misc]
    owners = {name: "data" for own in constructors for name in list(inspect.signature(own).parameters)[1:]}
    owners |= {field.name: "certification" for field in fields(CertificationOptions)}
    owners |= {field.name: "policy" for field in fields(PolicyOptions)}
    groups: dict[str, dict[str, Any]] = {"policy": {}, "certification": {}, "data": {}}
    for name, value in options.items():
        if name not in owners or name in (*_AMBIGUOUS, "kwargs", "args"):
            close = difflib.get_close_matches(name, set(owners) - {name}, n=1)
            remedy = f"Did you mean {close[0]}?" if close else "`Pipeline` takes every part."
            raise InputError(f"{name} is no option of the data, the policy or the certification. {remedy}")
        groups[owners[name]][name] = value
    if any(groups["policy"].get(aim) is not None for aim in STOP_OPTIONS):  # a new aim replaces the old
        groups["policy"] = dict.fromkeys(STOP_OPTIONS) | groups["policy"]
    return groups
