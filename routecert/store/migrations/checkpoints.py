"""Checkpoints of formats 1 and 2 do not hold their task, which the run folder around them can supply."""

from pathlib import Path
from typing import Any

from routecert.certify import Certificate
from routecert.datamodules import DATA_SETS, RoleDataModule
from routecert.errors import InputError
from routecert.parts import make_module
from routecert.run_folder import RunFolder
from routecert.store.migrations import read_config
from routecert.task import Task


def with_build_arguments(checkpoint: dict[str, Any], path: Path) -> dict[str, Any]:
    """The checkpoint, with all that a module needs to build its network."""
    if "built_with" in checkpoint:
        return checkpoint
    run, weights = RunFolder(path.absolute().parent.parent.parent), checkpoint["state_dict"]
    task, options = _task_of(run, path), dict(checkpoint.get("hyper_parameters", {}))
    if "network.temperature" in weights:
        stage, sizes = "reference", {"n_extra_targets": len(weights.get("probes.0.bias", ()))}
        options = {"min_steps": 0, "ecg_encoder": "ecg", "encoders": _encoders(checkpoint, run)} | options
    else:
        width = weights["network.standardize.mean"].numel()
        stage, sizes = "completion", {"embedding_size": width // len(task.sources)}
    built_with = {"stage": stage, "task": task.to_json(), "sizes": sizes}
    return checkpoint | {"hyper_parameters": options, "built_with": built_with}


def _task_of(run: RunFolder, path: Path) -> Task:
    if run.certificate.is_file() and (task := Certificate.load(run.certificate).task):
        return task
    if not run.config.is_file():
        raise InputError(
            f"{path} is from a release that kept the sources and classes in the run folder. "
            "Load it from its place under that folder's checkpoints/."
        )
    data = make_module("data", read_config(run.config)["data"], RoleDataModule, DATA_SETS)
    data.prepare_data()
    data.setup("fit")
    return data.task


def _encoders(checkpoint: dict[str, Any], run: RunFolder) -> Any:
    """A finished model describes its own. For last.ckpt, the run's config names them."""
    if "routecert" not in checkpoint:
        return read_config(run.config)["reference"].get("encoders") if run.config.is_file() else None
    described = checkpoint["routecert"]["network"].get("encoders", {})
    return {
        source: {"class_path": own["kind"], "init_args": own.get("init_args")}
        for source, own in described.items()
    } or None
