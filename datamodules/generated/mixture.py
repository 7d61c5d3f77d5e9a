"""Generated data whose true posterior is known exactly."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, cast, get_args

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.case_set import CaseSet
from routecert.datamodules.io.caching import check_size
from routecert.datamodules.role_data import RoleDataModule, Split
from routecert.errors import InputError
from routecert.splits import REQUIRED_ROLES, Population, Role
from routecert.task import Task


@dataclass(frozen=True, eq=False)
class GaussianMixture:
    """A case draws one of Z components, and then M sources of D independent normal features each.

    Attributes:
        task: The sources and classes.
        weights: (Z,) the components' probabilities.
        labels: (Z,) their classes.
        means: (Z, M, D).
        deviations: (Z, M, D).
    """

    task: Task
    weights: NDArray[np.float64]
    labels: NDArray[np.int64]
    means: NDArray[np.float64]
    deviations: NDArray[np.float64]

    def draw(self, n: int, rng: np.random.Generator) -> tuple[NDArray[np.float32], NDArray[np.int64]]:
        """Return fresh values (n, M, D), and the component of each case."""
        components = rng.choice(len(self.weights), n, p=self.weights)
        noise = rng.standard_normal((n, *self.means.shape[1:]))
        return (self.means[components] + self.deviations[components] * noise).astype(np.float32), components

    def posterior(self, values: NDArray[np.float32], observed: NDArray[np.bool_]) -> NDArray[np.float64]:
        """The true class probabilities (n, C), given the `observed` (n, M) sources of `values` (n, M, D)."""
        scores = np.empty((len(values), len(self.weights)))
        for component, (mean, deviation) in enumerate(zip(self.means, self.deviations, strict=True)):
            densities = -0.5 * ((values - mean) / deviation) ** 2 - np.log(deviation)
            scores[:, component] = np.where(observed, densities.sum(axis=2), 0).sum(axis=1)
        scores += np.log(self.weights)
        joint = (
            np.exp(scores - scores.max(axis=1, keepdims=True)) @ np.eye(len(self.task.classes))[self.labels]
        )
        return np.asarray(joint / joint.sum(axis=1, keepdims=True))


class MixtureDataModule(RoleDataModule):
    """Draws each role from a mixture. Changing one role's size leaves the other roles as they were.

    Attributes:
        mixture: Draws fresh cases, and gives the true posterior at any pattern.
    """

    SIZES: ClassVar[Mapping[str, int]] = {
        "reference": 6000,
        "completion": 6000,
        "tuning": 1500,
        "calibration": 3000,
        "audit": 0,
        "evaluation": 2000,
    }
    mixture: GaussianMixture

    def __init__(self, *, sizes: dict[str, int] | None = None, **kwargs: Any) -> None:
        """Generated data.

        Args:
            sizes: Cases by role, for the roles whose default should change: reference and completion
                6000, tuning 1500, calibration 3000, audit 0, evaluation 2000.
        """
        super().__init__(**kwargs)
        self.sizes = cast(dict[Role, int], {**self.SIZES, **(sizes or {})})
        for role, size in self.sizes.items():
            if role not in self.SIZES:
                raise InputError(f"data.sizes names {role!r}. Choose from {', '.join(self.SIZES)}.")
            if size < (role in REQUIRED_ROLES):
                raise InputError(f"data.sizes gives {role} {size} cases. Give 1 or more.")
        check_size(sum(self.sizes.values()))

    def read(self) -> CaseSet:
        mixture = self.mixture
        drawn = [
            mixture.draw(size, np.random.default_rng([self.split_seed, get_args(Role).index(role)]))
            for role, size in self.sizes.items()
        ]
        values, components = (np.concatenate(arrays) for arrays in zip(*drawn, strict=True))
        ids = np.array([f"{role}-{index}" for role, size in self.sizes.items() for index in range(size)])
        columns = [[index] for index in range(len(mixture.task.sources))]
        digest = hashlib.sha256(values.tobytes())
        return CaseSet(
            mixture.task, values, digest.hexdigest(), columns, ids, ids, mixture.labels[components]
        )

    def split(self, cases: CaseSet) -> Split:
        rows = np.split(np.arange(len(cases)), np.cumsum(list(self.sizes.values()))[:-1])
        description = f"new simulated cases from the {type(self).__name__} generator"
        population = Population("new_units", description, "case", simulated=True)
        return Split(dict(zip(self.sizes, rows, strict=True)), population)
