"""A pipeline's parts as plain values, and which of them need retraining."""

import inspect
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any, Self

import yaml
from jsonargparse import ArgumentParser
from lightning import Trainer

from routecert.errors import InputError
from routecert.parts import Configured, class_path, init_args, split_plain
from routecert.pipeline.trainers import PLACEMENT, TRAINER_DEFAULTS
from routecert.run_folder import STAGES, Stage
from routecert.store.files import FORMAT_VERSION, write_text
from routecert.store.formats import Stored
from routecert.store.migrations import read_config

_NO_EFFECT = {*PLACEMENT, "enable_model_summary", "log_every_n_steps", "num_sanity_val_steps", "profiler"}
# Data options that change no role, unless they also change the data's hash.
_KEEP_ROLES = ("batch_size", "blank_cells", "identical_rows")
_DEFAULT_MIN_STEPS = 1000
_LIGHTNING_DEFAULTS = {name: given.default for name, given in inspect.signature(Trainer).parameters.items()}


@dataclass(frozen=True)
class Settings:
    """What config.yaml holds, with the classes of its `data` and `completion`."""

    stored: dict[str, Any]
    classes: Mapping[str, type]

    @classmethod
    def of(
        cls,
        seed: int,
        modules: Mapping[str, object],
        trainers: Mapping[str, Any],
        options: Mapping[str, Stored],
    ) -> Self:
        """A model that is ready is stored as null, and objects among the trainers' options are left out."""
        if not 0 <= seed < 2**32:
            raise InputError(f"seed_everything is {seed}. Give a number from 0 to 2³² − 1.")
        stored: dict[str, Any] = {"format_version": FORMAT_VERSION, "seed_everything": seed}
        stored |= {name: None if module is None else _spec_of(module) for name, module in modules.items()}
        stored["reference"] = stored["reference"] and stored["reference"]["init_args"]
        stored |= {name: split_plain(given or {})[0] for name, given in trainers.items()}
        # Lightning's own defaults are left out, as later versions may rename them.
        changed = {
            k: v
            for k, v in stored["trainer"].items()
            if k in TRAINER_DEFAULTS or v != _LIGHTNING_DEFAULTS.get(k)
        }
        stored["trainer"] = TRAINER_DEFAULTS | changed
        stored |= {name: group.to_json() for name, group in options.items()}
        return cls(stored, {name: type(modules[name]) for name in ("data", "completion")})

    def write(self, path: Path) -> None:
        write_text(path, yaml.safe_dump(self.stored, sort_keys=False, allow_unicode=True))

    def data(self, *, for_training: bool) -> dict[str, Any]:
        """The data options that shape the models, or else all that shape the routed cases."""
        ignored, data = getattr(self.classes["data"], "NO_RETRAINING", ()), self.stored["data"]
        if not for_training:
            ignored = {name for name in ignored if "mask" not in name and name != "costs"}
        kept = {name: _sortable(value) for name, value in data["init_args"].items() if name not in ignored}
        return {"class_path": data["class_path"]} | kept

    def stage(self, stage: Stage) -> dict[str, Any]:
        trainer = {**self.stored["trainer"], **self.stored[f"{stage}_trainer"]}
        effective = {
            k: v for k, v in trainer.items() if k not in _NO_EFFECT and v != _LIGHTNING_DEFAULTS.get(k)
        }
        return {stage: self.stored[stage], "trainer": effective}

    @property
    def min_steps(self) -> int:
        """The reference model's fewest optimiser steps. By default none, if the user set a length."""
        if (given := self.stored["reference"].get("min_steps")) is not None:
            return int(given)
        trainer = self.stage("reference")["trainer"]
        has_length = trainer.get("max_epochs") != TRAINER_DEFAULTS["max_epochs"] or "max_steps" in trainer
        return 0 if has_length else _DEFAULT_MIN_STEPS

    def training(self) -> dict[str, Any]:
        """Two runs have "the same config" when these agree."""
        settings = {"seed_everything": self.stored["seed_everything"], "data": self.data(for_training=True)}
        for stage in STAGES:
            settings |= {stage: self.stored[stage], f"{stage}_trainer": self.stage(stage)["trainer"]}
        if settings["reference"]:
            settings["reference"] = settings["reference"] | {"min_steps": self.min_steps}
        return settings

    def assigns_roles_as(self, path: Path) -> bool:
        """Whether the config at `path` gives the same values to the data options that decide roles."""
        theirs = replace(self, stored=read_config(path)).data(for_training=True)
        ours = self.data(for_training=True)
        return all(ours.get(name) == value for name, value in theirs.items() if name not in _KEEP_ROLES)

    def changes_since(self, path: Path, moot: Collection[str]) -> str:
        """How training differs from the config at `path`. An option that it lacks was at its default."""
        if not path.exists():
            return ""
        stored = self.stored | read_config(path)
        for key, kind in self.classes.items():
            if stored[key] and stored[key]["class_path"] == class_path(kind):
                stored[key] = _spec(kind, stored[key])
        before, after = replace(self, stored=stored).training(), self.training()
        found = (
            change
            for key in after
            if key not in moot
            for change in _differences(before[key], after[key], key)
            if change.partition(" ")[0] not in moot
        )
        return "; ".join(islice(found, 3))


def _sortable(value: Any) -> Any:
    """Hashing sorts a mapping's keys, and labels like `{1: ill, other: well}` mix numbers and text."""
    is_mixed = isinstance(value, dict) and len({isinstance(key, str) for key in value}) > 1
    return {str(key): item for key, item in value.items()} if is_mixed else value


def _spec_of(part: object) -> dict[str, Any]:
    """The `class_path` and `init_args` of a module. A parser's own account of it beats what it remembers."""
    spec = _spec(type(part), getattr(part, "parsed_spec", None) or {"init_args": init_args(part)[0]})
    arguments = spec["init_args"]
    for name in filter(arguments.get, ("data_dir", "cache_dir", "media_dir")):
        arguments[name] = str(Path(arguments[name]).expanduser().absolute())
    return spec


def _spec(kind: type, given: Mapping[str, Any]) -> dict[str, Any]:
    arguments = _defaults(kind) | given.get("init_args", {})
    return {"class_path": None, **given} | {"class_path": class_path(kind), "init_args": arguments}


@cache
def _defaults(kind: type) -> dict[str, Any]:
    parser = ArgumentParser()
    if issubclass(kind, Configured):
        parser.add_class_arguments(kind, fail_untyped=False)
    return split_plain(parser.get_defaults().as_dict())[0]


def _differences(before: Any, after: Any, name: str) -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            option = name if key == "init_args" else f"{name}.{key}"
            yield from _differences(before.get(key), after.get(key), option)
    elif before != after:
        yield f"{name} was {before!r} and is now {after!r}"
