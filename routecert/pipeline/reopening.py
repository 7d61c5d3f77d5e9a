"""The pipeline that a run's config.yaml describes."""

from collections.abc import Mapping
from typing import Any

from routecert.acquire.options import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.datamodules import DATA_SETS, RoleDataModule
from routecert.errors import InputError
from routecert.models import ReferenceModule
from routecert.parts import find_class
from routecert.pipeline.changes import by_group
from routecert.pipeline.pipeline import Pipeline
from routecert.pipeline.trainers import ONE_DEVICE
from routecert.run_folder import RunFolder
from routecert.store.migrations import read_config


def reopened(run: RunFolder, changes: Mapping[str, Any], model: Any = None) -> Pipeline:
    """It prints nothing, and logs nothing to W&B."""
    stored = read_config(run.config) if run.config.is_file() else {}
    if not stored.get("reference"):
        raise InputError(
            f"{run.root} has no config.yaml that describes its models. Check the path, or build its "
            "`Pipeline`."
        )
    data = stored["data"]
    groups = by_group(changes, find_class("data", data["class_path"], RoleDataModule, DATA_SETS))
    if (run.data / (data["init_args"].get("file") or "")).is_file():  # the folder may have moved
        data["init_args"]["data_dir"] = str(run.data)
    return Pipeline(
        data | {"init_args": data["init_args"] | groups["data"]},
        run_dir=run.root,
        reference=ReferenceModule(**stored["reference"]),
        completion=stored["completion"],
        policy=PolicyOptions(**stored["policy"] | groups["policy"]),
        certification=CertificationOptions(**stored["certification"] | groups["certification"]),
        trainer=stored["trainer"] | ONE_DEVICE,
        reference_trainer=stored["reference_trainer"],
        completion_trainer=stored["completion_trainer"],
        seed=stored["seed_everything"],
        model=model,
        quiet=True,
    )
