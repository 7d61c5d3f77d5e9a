"""The certificate: what is guaranteed, the evidence, and the rule that answers or declines."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify.cells import Cell, CellMap
from routecert.certify.entries import MissEntry, PatternEntry, answered
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import Problem
from routecert.certify.routes import Routes, outcomes_of
from routecert.certify.statement import is_per_pattern, statement
from routecert.errors import InputError
from routecert.splits import Population
from routecert.storage import FORMAT_VERSION, read_json
from routecert.task import Task


@dataclass(frozen=True)
class Decision:
    """What to do with one case.

    Attributes:
        answered: Whether the certificate covers an answer.
        prediction: The index of the answered class, or None.
        reason: Why it declines, or None.
        entry: The entry of the case's cell, where the certificate has one.
        prediction_set: For Cov, the classes in the set: all of them where nothing is certified.
    """

    answered: bool
    prediction: int | None
    reason: str | None
    entry: PatternEntry | None
    prediction_set: tuple[int, ...] | None = None


@dataclass(frozen=True)
class Certificate:
    """The result of `certify` or `certify_table`.

    Attributes:
        options: What was asked for.
        population: Whom it covers.
        patterns: One entry per cell that calibration or tuning reached. Any other cell declines.
        misses: One entry per cap on misses.
        calibration: `n_cases`, `answered_fraction`, `mean_cost`, and the cases per terminal pattern in
            `patterns`.
        evaluation: The figures on the evaluation role. They are None where undefined.
        unseen: The same on the unseen role, where there is one.
        task: The sources and classes. A certificate of a user's table has none, and no policy.
        policy: The policy to deploy, unchanged.
        policy_index: Its position in the family.
        family: The `policy` name, `answered_fraction` and `mean_cost` on calibration of each candidate.
        starts: The calibration cases of each start that is covered, by the start's name.
        notes: What a reader should know besides.
        provenance: Hashes, seeds and versions.
    """

    options: CertificationOptions
    population: Population
    patterns: Sequence[PatternEntry]
    misses: Sequence[MissEntry]
    calibration: Mapping[str, Any]
    evaluation: Mapping[str, Any]
    unseen: Mapping[str, Any] | None = None
    task: Task | None = None
    policy: PolicyRecord | None = None
    policy_index: int = 0
    family: Sequence[Mapping[str, Any]] = ()
    starts: Mapping[str, int] = field(default_factory=dict)
    notes: Sequence[str] = ()
    provenance: Mapping[str, Any] = field(default_factory=dict)

    @property
    def statement(self) -> str:
        return statement(self.options, self.population)

    @property
    def guarantee(self) -> dict[str, Any]:
        options = self.options
        has_delta = options.kind == "risk" and options.cells != "global_cutoff"
        return {
            "kind": options.kind,
            "scope": "simultaneous" if options.is_simultaneous else "pointwise",
            "target": options.target,
            "alpha": options.alpha,
            **({"delta": options.delta} if has_delta else {}),
            "per_pattern": is_per_pattern(options),
            "statement": self.statement,
        }

    def answers(self, cases: RoutedCases) -> NDArray[np.bool_]:
        """Which of these cases are answered. The certified policy must have routed them."""
        task = self._routed_task()
        if (cases.task.names, cases.task.classes) != (task.names, task.classes):
            raise InputError("These cases have other sources or classes than the certificate. Use its own.")
        if self.policy is not None and cases.policy.name != self.policy.name:
            raise InputError(
                f"The certificate covers the policy {self.policy.name!r}, and {cases.policy.name!r} routed "
                "these cases. Pass the family's member at `policy_index`."
            )
        problem = Problem(self._cell_map, list(self._entries), (), task.classes)
        return answered(self.patterns, outcomes_of(cases, Routes.of(cases), problem, self._starts))

    def decide(self, start: int, terminal: int, probabilities: ArrayLike) -> Decision:
        """Answer or decline one case, given its patterns and its probability for each class."""
        classes, values = self._routed_task().classes, np.asarray(probabilities, dtype=np.float64)
        if values.shape != (len(classes),):
            raise InputError(f"The probabilities have shape {values.shape}. Give one for each of {classes}.")
        is_cov, prediction = self.options.kind == "cov", int(values.argmax())
        entry = self._entry(self._cell_map.of_route(int(start), int(terminal)), classes[prediction])
        members = tuple(range(len(classes))) if is_cov else None
        if int(start) not in self._starts:
            return Decision(False, None, "calibration did not cover this start", None, members)
        reason: str | None
        if not np.isfinite(values).all():
            reason = "the model gave no finite probabilities"
        elif entry is None:
            reason = "calibration never reached this pattern"
        elif entry.status == "declined":
            reason = f"this pattern is not certified ({entry.reason})"
        elif is_cov:
            members = tuple(np.flatnonzero(values >= entry.lowest_probability).tolist())
            reason = None if len(members) == 1 else f"the prediction set holds {len(members)} classes"
        elif values[prediction] < entry.lowest_probability:
            reason = f"the confidence {values[prediction]:.4f} is below the cutoff {entry.cutoff:.4f}"
        else:
            reason = None
        return Decision(reason is None, None if reason else prediction, reason, entry, members)

    def cutoff(self, pattern: str, prediction: str | None = None) -> float:
        """The confidence from which a table's pattern answers, or infinity where it declines.

        With caps per class, the cutoff also depends on the class that is predicted.
        """
        if self.task is not None:
            raise InputError("This certificate is of routed cases. Use `decide`, which checks the start too.")
        if self.options.class_alpha and prediction is None:
            raise InputError("This certificate has a cutoff per predicted class. Pass the prediction too.")
        entry = self._entry(self._cell_map.of_text(pattern), prediction)
        return np.inf if entry is None else entry.lowest_probability

    def to_json(self) -> dict[str, Any]:
        content = {
            "format_version": FORMAT_VERSION,
            "guarantee": self.guarantee,
            "patterns": [entry.to_json(self.options.kind) for entry in self.patterns],
            "misses": [asdict(miss) for miss in self.misses],
            "options": asdict(self.options),
            "population": asdict(self.population),
            "task": self.task and self.task.to_json(),
            "policy": self.policy and asdict(self.policy),
        }
        return dict(_plain(content | {name: getattr(self, name) for name in _PLAIN_FIELDS}))

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Certificate":
        return cls(
            options=CertificationOptions(**stored["options"]),
            population=Population(**stored["population"]),
            patterns=[PatternEntry.from_json(entry) for entry in stored["patterns"]],
            misses=[MissEntry(**miss) for miss in stored["misses"]],
            task=stored["task"] and Task.from_json(stored["task"]),
            policy=stored["policy"] and PolicyRecord(**stored["policy"]),
            **{name: copy.deepcopy(stored[name]) for name in _PLAIN_FIELDS},
        )

    @classmethod
    def load(cls, path: Path) -> "Certificate":
        stored = read_json(path)
        try:
            return cls.from_json(stored)
        except (KeyError, TypeError, AttributeError) as error:
            raise InputError(f"{path} is not a whole certificate ({error!r}). Certify again.") from None

    def _routed_task(self) -> Task:
        if self.task is None:
            raise InputError("This certificate is of a table, whose patterns are plain text. Use `cutoff`.")
        return self.task

    def _entry(self, name: str | None, prediction: str | None) -> PatternEntry | None:
        return self._entries.get(Cell(name or "", prediction if self.options.class_alpha else None))

    @cached_property
    def _entries(self) -> dict[Cell, PatternEntry]:
        return {Cell(entry.pattern, entry.emitted_class): entry for entry in self.patterns}

    @cached_property
    def _cell_map(self) -> CellMap:
        return CellMap(self.options, self.task)

    @cached_property
    def _starts(self) -> frozenset[int]:
        return frozenset(map(self._routed_task().parse_pattern, self.starts))


_PLAIN_FIELDS = (
    *("evaluation", "unseen", "calibration", "starts"),
    *("policy_index", "family", "notes", "provenance"),
)


def _plain(value: Any) -> Any:
    """A copy that equals its own JSON round trip."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    return [_plain(item) for item in value] if isinstance(value, list | tuple) else value
