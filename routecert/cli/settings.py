"""A parsed config as plain values, and which of them need retraining."""

import inspect
from collections.abc import Iterator, Mapping
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import yaml
from jsonargparse import Namespace
from lightning import Trainer

from routecert.cli.configuration import TRAINER_DEFAULTS, Configuration
from routecert.run_folder import STAGES, Stage
from routecert.storage import FORMAT_VERSION

_STORED = (
    "seed_everything",
    "data",
    "reference",
    "completion",
    "trainer",
    "reference_trainer",
    "completion_trainer",
    "policy",
    "certification",
    "wandb",
)
_PATHS = ("data_dir", "cache_dir")
# Where and how visibly training runs, as opposed to what it computes.
PLACEMENT = ("accelerator", "devices", "strategy", "num_nodes", "plugins", "enable_progress_bar")
_NO_EFFECT = {*PLACEMENT, "enable_model_summary", "log_every_n_steps", "num_sanity_val_steps", "profiler"}


def plain(cli: Configuration, config: Namespace) -> dict[str, Any]:
    """What a run stores. It leaves out Lightning's own defaults, which later versions may rename."""
    dumped = yaml.safe_load(cli.parser.dump(config, skip_unset=False, format="yaml"))
    stored = {"format_version": FORMAT_VERSION, **{key: dumped[key] for key in _STORED}}
    defaults = inspect.signature(Trainer).parameters
    stored["trainer"] = {
        name: value
        for name, value in stored["trainer"].items()
        if name in TRAINER_DEFAULTS or value != defaults[name].default
    }
    for group in ("data", "completion"):
        stored[group]["class_path"] = _public_path(stored[group]["class_path"])
    data = stored["data"]["init_args"]
    data |= {name: str(Path(data[name]).expanduser().absolute()) for name in _PATHS if data.get(name)}
    return stored


def _public_path(class_path: str) -> str:
    """Files inside the package may move; what `routecert.datamodules` and `routecert.models` export stays."""
    parts = class_path.split(".")
    return ".".join([*parts[:2], parts[-1]]) if parts[0] == "routecert" else class_path


def data_settings(stored: Mapping[str, Any], *, for_training: bool) -> dict[str, Any]:
    """The data options that shape the models, or else all that shape the routed cases."""
    ignored = resolve_name(stored["data"]["class_path"]).NO_RETRAINING
    if not for_training:
        ignored = {name for name in ignored if "mask" not in name and name != "costs"}
    options = {name: value for name, value in stored["data"]["init_args"].items() if name not in ignored}
    return {"class_path": stored["data"]["class_path"], **options}


def stage_settings(stored: Mapping[str, Any], stage: Stage) -> dict[str, Any]:
    trainer = {**stored["trainer"], **stored[f"{stage}_trainer"]}
    defaults = inspect.signature(Trainer).parameters
    effective = {k: v for k, v in trainer.items() if k not in _NO_EFFECT and v != defaults[k].default}
    return {stage: stored[stage], "trainer": effective}


def training_settings(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Two runs have "the same config" when these agree."""
    settings = {
        "seed_everything": stored["seed_everything"],
        "data": data_settings(stored, for_training=True),
    }
    for stage in STAGES:
        own = stage_settings(stored, stage)
        settings |= {stage: own[stage], f"{stage}_trainer": own["trainer"]}
    return settings


def differences(before: Any, after: Any, name: str = "") -> Iterator[str]:
    if isinstance(before, Mapping) and isinstance(after, Mapping):
        for key in {**before, **after}:
            yield from differences(
                before.get(key), after.get(key), name if key == "init_args" else f"{name}.{key}"
            )
    elif before != after:
        yield f"{name[1:]} was {before!r} and is now {after!r}"
