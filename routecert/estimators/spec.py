"""A user's unfitted scikit-learn estimator as plain values, which a config can hold."""

import inspect
import math
from collections.abc import Mapping
from pkgutil import resolve_name
from typing import Any

import numpy as np

from routecert.errors import InputError
from routecert.parts import check_may_import


def spec_of(model: object) -> dict[str, Any]:
    """Its `class_path` and `init_args`, from an object, a class path or such a mapping. It is tried out."""
    if isinstance(model, type):
        raise InputError(f"model is the class {model.__name__}. Give an instance, as in {model.__name__}().")
    spec = {"class_path": model} if isinstance(model, str) else model
    built = build(spec) if isinstance(spec, Mapping) else model
    for member in ("fit", "get_params", "predict_proba"):
        # An unfitted stack has no final estimator yet, and so hides its predict_proba.
        if not hasattr(built, member) and getattr(built, "final_estimator", True) is not None:
            raise InputError(
                f"The model {type(built).__name__} has no {member}. Give a scikit-learn classifier that "
                "predicts probabilities; CalibratedClassifierCV adds them to one that does not."
            )
    return dict(spec) if isinstance(spec, Mapping) else dict(_plain(model))


def transform_spec_of(transform: object) -> dict[str, Any]:
    """The same for a transformer."""
    spec = {"class_path": transform} if isinstance(transform, str) else transform
    built = build(spec) if isinstance(spec, Mapping) else transform
    if isinstance(built, type) or not all(
        hasattr(built, name) for name in ("fit", "transform", "get_params")
    ):
        raise InputError(
            f"transform is {built!r:.80}. Give a scikit-learn transformer, as in TfidfVectorizer()."
        )
    return dict(spec) if isinstance(spec, Mapping) else dict(_plain(transform))


def seeded(model: Any, seed: int) -> Any:
    unseeded = [k for k, v in model.get_params().items() if k.endswith("random_state") and v is None]
    return model.set_params(**dict.fromkeys(unseeded, seed))


def build(spec: Any) -> Any:
    """A new object, from what `spec_of` gives or a config says."""
    if isinstance(spec, list):
        return list(map(build, spec))
    if not isinstance(spec, Mapping):
        return spec
    if set(spec) == {"set_output", "of"}:
        return build(spec["of"]).set_output(transform=spec["set_output"])
    if "class_path" in spec:
        arguments = {name: build(value) for name, value in (spec.get("init_args") or {}).items()}
        try:
            return _imported(spec["class_path"])(**arguments)
        except TypeError as error:
            raise InputError(f"model: {error}. Correct its init_args.") from None
    makers: dict[str, Any] = {"tuple": tuple, "pairs": dict, "float": float, "import": _imported}
    makers |= {"range": lambda ends: range(*ends), "call": lambda own: _imported(own[0])(*own[1], **own[2])}
    for name in (name for name in makers if set(spec) == {name}):
        return makers[name](build(spec[name]))
    return {name: build(value) for name, value in spec.items()}


def _imported(path: str) -> Any:
    check_may_import(path)
    try:
        return resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"Cannot import {path}, which model names ({error}). Install it.") from None


def _plain(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        value = value.tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    if isinstance(value, list | tuple):
        items = list(map(_plain, value))
        return {"tuple": items} if isinstance(value, tuple) else items
    if isinstance(value, Mapping):
        return {"pairs": [[_plain(key), _plain(item)] for key, item in value.items()]}
    if isinstance(value, range):
        return {"range": [value.start, value.stop, value.step]}
    if type(value).__module__.startswith("scipy.stats") and hasattr(value, "dist"):  # a frozen distribution
        return {"call": [f"scipy.stats.{value.dist.name}", _plain(list(value.args)), _plain(value.kwds)]}
    if hasattr(value, "__name__"):
        return {"import": _path_of(value)}
    try:
        declared = inspect.signature(type(value)).parameters
        given = value.get_params(deep=False) if hasattr(value, "get_params") else None
        given = {name: getattr(value, name) for name in declared} if given is None else given
    except (AttributeError, ValueError):
        raise _unstorable(value) from None
    defaults = {name: repr(parameter.default) for name, parameter in declared.items()}
    changed = {name: _plain(own) for name, own in given.items() if repr(own) != defaults.get(name, "None")}
    spec = {"class_path": _path_of(type(value)), "init_args": changed}
    output = getattr(value, "_sklearn_output_config", {}).get("transform")
    return {"set_output": output, "of": spec} if output else spec


def _path_of(thing: Any) -> str:
    """The shortest path that imports it, as private modules move between versions."""
    module = getattr(thing, "__module__", "numpy").split(".")
    name = getattr(thing, "__qualname__", thing.__name__)
    for depth in range(1, len(module) + 1):
        try:
            if resolve_name(path := ".".join([*module[:depth], name])) is thing:
                return path
        except (ImportError, AttributeError, ValueError):
            continue
    raise _unstorable(thing)


def _unstorable(value: object) -> InputError:
    return InputError(
        f"The model holds {value!r}, which a run could not make again. Use plain values, a whole number for "
        "random_state, and classes or functions that are defined at the top of a module."
    )
