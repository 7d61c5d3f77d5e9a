"""The pipeline that a run's config.yaml describes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routecert.acquire.options import PolicyOptions
from routecert.certify import CertificationOptions
from routecert.datamodules import DATA_SETS, RoleDataModule
from routecert.errors import InputError
from routecert.models import ReferenceModule
from routecert.parts import find_class
from routecert.pipeline.changes import by_group
from routecert.pipeline.pipeline import Pipeline, is_ready_model
from routecert.pipeline.trainers import ONE_DEVICE
from routecert.predictors.loading import unpickled
from routecert.run_folder import RunFolder, Stage
from routecert.store.files import read_json
from routecert.store.migrations import read_config
from routecert.store.routed import load_weights


def reopened(run: RunFolder, changes: Mapping[str, Any], model: Any = None) -> Pipeline:
    """It prints nothing, and logs nothing to W&B. A ready model is unpickled from the run folder."""
    if not run.config.is_file():
        raise InputError(f"{run.root} has no config.yaml. Check the path, or build its `Pipeline`.")
    stored, reference = read_config(run.config), None
    if not is_ready_model(model):
        options = stored["reference"]
        reference = ReferenceModule(**options) if options else _ready(run, "reference")
    data = stored["data"]
    groups = by_group(changes, find_class("data", data["class_path"], RoleDataModule, DATA_SETS))
    if (run.data / (data["init_args"].get("file") or "")).is_file():  # the folder may have moved
        data["init_args"]["data_dir"] = str(run.data)
    return Pipeline(
        data | {"init_args": data["init_args"] | groups["data"]},
        run_dir=run.root,
        reference=reference,
        completion=stored["completion"] or _ready(run, "completion"),
        policy=PolicyOptions(**stored["policy"] | groups["policy"]),
        certification=CertificationOptions(**stored["certification"] | groups["certification"]),
        trainer=stored["trainer"] | ONE_DEVICE,
        reference_trainer=stored["reference_trainer"],
        completion_trainer=stored["completion_trainer"],
        seed=stored["seed_everything"],
        model=model,
        quiet=True,
    )


def _ready(run: RunFolder, stage: Stage) -> Any:
    """The user's model that the newest plan read, or None if it read no completion model."""
    newest = next(filter(Path.exists, (run.preview, run.certificate)), None)
    models = read_json(newest)["provenance"]["models"] if newest else {}
    if "stored" in (own := models.get(stage, {})):
        return unpickled(load_weights(run, own["stored"]), own["ready"])
    if own or stage == "reference":
        raise InputError(f"{run.root} holds no copy of your {stage} model. Build its `Pipeline` again.")
    return None
