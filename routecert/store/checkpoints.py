"""Finished models on disk: Lightning checkpoints that also say what they were trained on."""

import io
import pickle
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from routecert.errors import InputError
from routecert.networks.completion import CompletionNetwork
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.weights import build_completion, build_reference, describe_network
from routecert.run_folder import Stage
from routecert.splits import SplitRecord
from routecert.store.files import FORMAT_VERSION, atomic_path, check_format, hash_json
from routecert.store.migrations import migrate_checkpoint, named_units, sources_as_hashed
from routecert.store.weights import hash_weights
from routecert.task import Task

_NETWORK = "network."  # the format keeps a whole LightningModule, with its network under this name


def write_checkpoint(path: Path, checkpoint: Mapping[str, Any]) -> None:
    torch.save(checkpoint, content := io.BytesIO())  # torch reports a full disk as an internal error
    with atomic_path(path) as partial:
        partial.write_bytes(content.getbuffer())


def read_checkpoint(path: Path, remedy: str) -> dict[str, Any]:
    """Load onto the CPU, without running any code from the file."""
    try:
        # torch does not check the archive's checksums, and would load flipped bits as weights.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip() is not None:
                raise zipfile.BadZipFile
        return dict(torch.load(path, map_location="cpu", weights_only=True))
    except FileNotFoundError:
        raise InputError(f"The checkpoint {path} does not exist. {remedy}") from None
    except (
        zipfile.BadZipFile,
        pickle.UnpicklingError,
        RuntimeError,
        EOFError,
        ValueError,
        TypeError,
        KeyError,
    ):
        raise InputError(f"The checkpoint {path} is corrupt, or is no checkpoint. {remedy}") from None


def _inputs_hash(task: Task, record: Mapping[str, Any]) -> str:
    """What a network depends on. Prices are free to change."""
    described = task.to_json()
    sources = sources_as_hashed(record, described["sources"])
    return hash_json([described["classes"], [{**source, "cost": None} for source in sources]])


def _members_hash(units: Collection[str], splits: SplitRecord) -> str:
    """Of their ranks among all the units. A checkpoint travels, and a hash of names could be guessed."""
    everyone, own = sorted({unit for of_role in splits.units.values() for unit in of_role}), set(units)
    return hash_json([rank for rank, unit in enumerate(everyone) if unit in own])


@dataclass(frozen=True)
class FinishedModel:
    """A trained network with its history.

    Attributes:
        path: The checkpoint file.
        record: The stage, the network's sizes, the data seen, the settings, and the hashes.
        state: The network's weights.
    """

    path: Path
    record: Mapping[str, Any]
    state: Mapping[str, Tensor]

    @property
    def weights_hash(self) -> str:
        return str(self.record["weights_hash"])

    @property
    def identity(self) -> str:
        """Equal only for models that compute the same. The weights do not tell a sampler's steps, say."""
        network = self.record["network"]
        told_by_weights = network["kind"] in ("reference", "vae") and "encoders" not in network
        return self.weights_hash if told_by_weights else hash_json([self.weights_hash, network])

    @staticmethod
    def save(
        path: Path,
        checkpoint: Mapping[str, Any],
        stage: Stage,
        network: ReferenceNetwork | CompletionNetwork,
        task: Task,
        splits: SplitRecord,
        **history: Any,
    ) -> None:
        record = {
            "stage": stage,
            "network": describe_network(network),
            "weights_hash": hash_weights(network.state_dict()),
            "inputs_hash": _inputs_hash(task, {}),
            "data_hash": splits.data_hash,
            "roles": {role: _members_hash(splits.units[role], splits) for role in (stage, "tuning")},
            **history,
        }
        write_checkpoint(path, {**checkpoint, "format_version": FORMAT_VERSION, "routecert": record})

    @classmethod
    def load(cls, path: Path, stage: Stage) -> "FinishedModel":
        remedy = (
            f"Use checkpoints/{stage}/model.ckpt of a finished run, restore it from a copy, or train again."
        )
        stored = read_checkpoint(path, remedy)
        if stored.get("routecert", {}).get("stage") != stage:
            raise InputError(f"{path} is not a finished {stage} model. {remedy}")
        check_format(stored, path)
        state = {
            k.removeprefix(_NETWORK): v for k, v in stored["state_dict"].items() if k.startswith(_NETWORK)
        }
        if hash_weights(state) != stored["routecert"]["weights_hash"]:
            raise InputError(f"The weights in {path} are not those that were trained. {remedy}")
        return cls(path, migrate_checkpoint(stored), state)

    def check_data(self, task: Task, splits: SplitRecord) -> None:
        """Refuse other data, and any split in which a unit that shaped this model has another role."""
        trained_on = self.record["data_hash"], self.record["inputs_hash"]
        if trained_on != (splits.data_hash, _inputs_hash(task, self.record)):
            raise InputError(
                f"The checkpoint {self.path} was trained on other data, sources or classes. "
                "Give the data that it was trained on, or train in a new run_dir."
            )
        named = {role: _members_hash(units, splits) for role, units in named_units(self.record).items()}
        for role, members in (named or self.record["roles"]).items():
            if members != _members_hash(splits.units[role], splits):
                raise InputError(
                    f"The checkpoint {self.path} saw other {splits.population.unit}s in the {role} role than "
                    "this split gives it. Use the split that it was trained with."
                )

    def reference(self, task: Task) -> ReferenceNetwork:
        return build_reference(task, self.record["network"], self.state)

    def completion(self) -> CompletionNetwork:
        return build_completion(self.record["network"], self.state)
