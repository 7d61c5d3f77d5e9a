"""Routed cases: all that certificates and studies need, as plain arrays."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from routecert.splits import Population, Role
from routecert.store.files import FORMAT_VERSION, check_format, read_npz, write_npz
from routecert.store.formats import from_plain, to_plain
from routecert.store.migrations import migrate_routed
from routecert.task import NO_TARGET as NO_TARGET
from routecert.task import Task

_COLUMNS = (
    *("case_id", "unit", "role", "start", "available", "route", "terminal", "cost"),
    *("probabilities", "residual_size", "reference", "label", "lacked", "answer", "number"),
)
_ATTRIBUTE = "attribute:"
_ROUNDING = 1e-4  # of a probability, between devices


@dataclass(frozen=True)
class PolicyRecord:
    """The policy that routed a set of cases.

    Attributes:
        name: A label for people, unique within a family.
        settings: JSON from which `routecert.acquire` rebuilds the same policy and noise bank.
        calibration_aware: Calibration data has a say in whether this policy is the one deployed.
        answer_cutoff: The confidence from which it answers, where the policy itself fixes that.
    """

    name: str
    settings: Mapping[str, Any] = field(default_factory=dict)
    calibration_aware: bool = False
    answer_cutoff: float | None = None

    @property
    def decline_only_after(self) -> Sequence[str]:
        return tuple(self.settings.get("rule", {}).get("decline_only_after", ()))

    @property
    def forecast(self) -> Sequence[float] | None:
        """The mean cost and the answered share that a planned policy expects."""
        rule = self.settings.get("rule", {})
        return list(rule["forecast"]) if rule.get("name") in ("planner", "best_subset") else None


@dataclass(frozen=True, eq=False)
class RoutedCases:
    """What one policy did with n cases. Patterns are integers, as in `routecert.task`."""

    task: Task
    policy: PolicyRecord
    population: Population
    case_id: NDArray[np.str_]  # (n,)
    unit: NDArray[np.str_]  # (n,)
    role: NDArray[np.str_]  # (n,) a routed role, or `planning` for a training case's simulated route
    start: NDArray[np.int64]  # (n,) the initial mask with the mandatory sources
    available: NDArray[np.int64]  # (n,) what was observed or could be bought
    route: NDArray[np.int64]  # (n, rounds) the group bought in each round, then zeros
    terminal: NDArray[np.int64]  # (n,)
    cost: NDArray[np.float64]  # (n,) mandatory and bought sources; the initial mask is free
    probabilities: NDArray[np.float64]  # (n, classes) NaN where a model failed: never an answer
    residual_size: NDArray[np.int64]  # (n,) |L| at the end; with no completions, every class
    reference: NDArray[np.int64]  # (n,) the decision with every source, or NO_TARGET
    label: NDArray[np.int64]  # (n,) the true class, or NO_TARGET
    attributes: Mapping[str, NDArray[np.str_]] = field(default_factory=dict)  # (n,) each; for reports only
    # (n,) the sources that a case wanted and went without. By default, none
    lacked: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    # (n,) each, or NaN: the answered number or the position of the answering model, and a number's label.
    # Where answers are open, `label` or `reference` holds this policy's grade.
    answer: NDArray[np.floating] = field(default_factory=lambda: np.empty(0))
    number: NDArray[np.floating] = field(default_factory=lambda: np.empty(0))

    def __post_init__(self) -> None:
        if not len(self.lacked):
            object.__setattr__(self, "lacked", np.zeros(len(self), np.int64))
        for name in (name for name in ("answer", "number") if not len(getattr(self, name))):
            object.__setattr__(self, name, np.full(len(self), np.nan))

    def __len__(self) -> int:
        return len(self.case_id)

    @property
    def prediction(self) -> NDArray[np.int64]:
        return np.asarray(self.probabilities.argmax(axis=1), dtype=np.int64)

    @property
    def confidence(self) -> NDArray[np.float64]:
        """The emitted class's probability. NaN passes no cutoff."""
        return np.asarray(self.probabilities.max(axis=1))

    @property
    def owed(self) -> NDArray[np.int64]:
        """What each case must still buy if it declines."""
        needed = self.task.with_prerequisites(self.task.pattern_of(self.policy.decline_only_after))
        return np.asarray(needed & self.available & ~self.terminal)

    def take(self, rows: NDArray[np.bool_] | NDArray[np.int64]) -> "RoutedCases":
        columns = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return replace(self, **columns, attributes={k: v[rows] for k, v in self.attributes.items()})

    def of_role(self, role: Role) -> "RoutedCases":
        return self.take(self.role == role)

    @staticmethod
    def join(parts: Sequence["RoutedCases"]) -> "RoutedCases":
        """One after another, where all have the same task and policy."""
        columns: dict[str, Any] = {c: np.concatenate([getattr(part, c) for part in parts]) for c in _COLUMNS}
        attributes = {k: np.concatenate([part.attributes[k] for part in parts]) for k in parts[0].attributes}
        return replace(parts[0], **columns, attributes=attributes)

    def save(self, path: Path) -> None:
        """Write an NPZ file with no pickle in it. The same cases give the same bytes."""
        described = {"task": self.task, "policy": self.policy, "population": self.population}
        header = {"format_version": FORMAT_VERSION, **to_plain(described)}
        arrays = {name: getattr(self, name) for name in _COLUMNS}
        arrays |= {_ATTRIBUTE + name: values for name, values in self.attributes.items()}
        write_npz(path, {"header": json.dumps(header, allow_nan=False), **arrays})

    @classmethod
    def load(cls, path: Path) -> "RoutedCases":
        with read_npz(path, "Run `routecert certify` to route again.") as arrays:
            header = json.loads(str(arrays["header"]))
            whole = migrate_routed(arrays)
            columns = {name: whole[name] for name in _COLUMNS}
        check_format(header, path)
        return cls(
            Task.from_json(header["task"]),
            from_plain(PolicyRecord, header["policy"]),
            from_plain(Population, header["population"]),
            **columns,
            attributes={k.removeprefix(_ATTRIBUTE): v for k, v in arrays.items() if k.startswith(_ATTRIBUTE)},
        )


def same_routes(first: Sequence[RoutedCases], second: Sequence[RoutedCases]) -> bool:
    """Whether two families hold the same cases, routes and labels, and probabilities up to rounding."""
    exact = ("case_id", "unit", "role", "start", "terminal", "lacked", "reference", "label")
    return len(first) == len(second) and all(
        all(np.array_equal(getattr(one, column), getattr(other, column)) for column in exact)
        and np.allclose(one.probabilities, other.probabilities, rtol=0, atol=_ROUNDING, equal_nan=True)
        for one, other in zip(first, second, strict=True)
    )
