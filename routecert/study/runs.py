"""Finished runs with their resplits, alone and as the seeds of a study."""

import math
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from routecert import __version__
from routecert.cases import RoutedCases
from routecert.certify import Certificate, load_run
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.store.files import hash_json, read_json, write_json
from routecert.study.certifiers import OWN, named_certifiers
from routecert.study.resplits import Resplits, check_draws, mean, resplit, std, summarise

RESPLITS_FILE, STUDY_FILE = "resplits.json", "study.json"


@dataclass(frozen=True)
class StudiedRun:
    """A run's newest certificate, the cases of its deployed policy, and its resplits by certifier."""

    folder: Path
    certificate: Certificate
    cases: RoutedCases
    resplits: Mapping[str, Resplits]

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def seed(self) -> int | None:
        return self.certificate.provenance.get("seed")

    @property
    def identity(self) -> dict[str, Any]:
        """What runs must share to be averaged."""
        provenance = self.certificate.provenance
        return {
            "data": provenance.get("data_hash"),
            "sources, costs or classes": self.cases.task.to_json(),
            "certification options": self.certificate.options.to_json(),
            "config": provenance.get("config_hash", self.cases.policy.name),
        }


def resplit_run(
    folder: Path, certifiers: Sequence[str] = (), *, n_resplits: int = 50, seed: int = 0
) -> StudiedRun:
    """Resplit a run and write its resplits.json. What that file holds already is not computed again.

    Args:
        folder: A run folder with a certificate.
        certifiers: Those to try besides the run's own, such as `pooled` or `simultaneous,alpha=0.05`.
        n_resplits: The number of draws.
        seed: Seeds the draws.
    """
    check_draws(n_resplits, seed)
    certificate, family = load_run(RunFolder(folder))
    stamp = {"n_resplits": n_resplits, "seed": seed, **_origin(certificate)}
    stored, results = _stored(folder, stamp), {}
    for name, options in named_certifiers(certificate.options, certifiers).items():
        known = name in stored and stored[name].options == options
        results[name] = stored[name] if known else resplit(family, options, n_resplits=n_resplits, seed=seed)
    own = results[OWN]
    by_name = {name: result.to_json() for name, result in results.items()}
    write_json(folder / RESPLITS_FILE, {**stamp, "mean": own.mean, "std": own.std, "certifiers": by_name})
    return StudiedRun(folder, certificate, family[certificate.policy_index], results)


def read_run(folder: Path) -> StudiedRun:
    """Load a run and write nothing. Resplits that are missing, or of an earlier certificate, are redone."""
    certificate, family = load_run(RunFolder(folder))
    results = _stored(folder, _origin(certificate)) or {OWN: resplit(family, certificate.options)}
    return StudiedRun(folder, certificate, family[certificate.policy_index], results)


def _origin(certificate: Certificate) -> dict[str, Any]:
    return {"try_id": certificate.provenance["try_id"], "routecert": __version__}


def _stored(folder: Path, stamp: Mapping[str, Any]) -> dict[str, Resplits]:
    with suppress(InputError, KeyError, TypeError):  # it can always be computed again
        stored = read_json(folder / RESPLITS_FILE)
        if all(stored[key] == value for key, value in stamp.items()):
            return {name: Resplits.from_json(result) for name, result in stored["certifiers"].items()}
    return {}


@dataclass(frozen=True)
class Study:
    """Runs that differ only in their training seed. It cannot be built from others.

    Attributes:
        runs: One per seed.
        missing: The seeds that were asked for and have no result, such as `seed 3`.
    """

    runs: Sequence[StudiedRun]
    missing: Sequence[str] = ()

    def __post_init__(self) -> None:
        first, seen = self.runs[0], dict[object, Path]()
        for run in self.runs:
            for part, value in run.identity.items():
                if value != first.identity[part]:
                    raise InputError(
                        f"{first.folder} and {run.folder} differ in their {part}, so they cannot be "
                        "averaged. `routecert report` shows such runs side by side."
                    )
            for key in {run.seed, run.certificate.provenance["try_id"]} - {None}:
                if key in seen:
                    raise InputError(
                        f"{seen[key]} and {run.folder} have the same seed or the same models, and would "
                        "count twice. Leave one out."
                    )
                seen[key] = run.folder

    @cached_property
    def resplits(self) -> dict[str, Resplits]:
        """The draws of all seeds together, for each certifier that every run has."""
        return {
            name: Resplits.join([run.resplits[name] for run in self.runs])
            for name in self.runs[0].resplits
            if all(name in run.resplits for run in self.runs)
        }

    def spread(self, certifier: str) -> dict[str, dict[str, Any]]:
        """Each metric's mean, its deviation between draws of one seed, and that between the seeds' means."""
        results = [run.resplits[certifier] for run in self.runs]
        means = [result.mean for result in results]
        return {
            "mean": summarise(means, mean),
            "calibration_std": summarise([result.std for result in results], _root_mean_square),
            "seed_std": summarise(means, std),
        }

    def to_json(self, folder: Path) -> dict[str, Any]:
        """The content of study.json, with the runs' paths relative to the folder that holds it."""
        fixed = [run.certificate.evaluation for run in self.runs]
        certifiers = {}
        for name, joined in self.resplits.items():
            details = {key: value for key, value in joined.to_json().items() if key not in ("std", "draws")}
            by_seed = [run.resplits[name].mean for run in self.runs]
            certifiers[name] = details | self.spread(name) | {"by_seed": by_seed}
        return {
            "partial": bool(self.missing),
            "missing": list(self.missing),
            "runs": [
                {
                    "path": os.path.relpath(run.folder.resolve(), folder.resolve()),
                    "seed": run.seed,
                    "n_resplits": len(run.resplits[OWN].draws),
                    **_origin(run.certificate),
                }
                for run in self.runs
            ],
            **self.spread(OWN),
            "fixed_split": {"mean": summarise(fixed, mean), "seed_std": summarise(fixed, std)},
            "certifiers": certifiers,
        }


def by_config(runs: Sequence[StudiedRun]) -> list[Study]:
    groups: dict[str, list[StudiedRun]] = {}
    for run in runs:
        groups.setdefault(hash_json(run.identity), []).append(run)
    return list(map(Study, groups.values()))


def _root_mean_square(values: Sequence[float]) -> float | None:
    return math.hypot(*values) / math.sqrt(len(values)) if values else None
