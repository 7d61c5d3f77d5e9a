"""The certificate: what is guaranteed, the evidence, and the rule that answers or declines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify.cells import Cell, CellRule
from routecert.certify.display import as_html, as_line
from routecert.certify.entries import Bill, Counts, DeclineEntry, MissEntry, PatternEntry, TrueClass, answered
from routecert.certify.metrics import cell_counts
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, Outcomes
from routecert.certify.routes import RouteKinds, outcomes_of
from routecert.certify.statement import guarantee_of
from routecert.certify.translation import cell_rule_of, certifier_of
from routecert.errors import InputError
from routecert.parts import is_class_path, is_ours
from routecert.readers.names import position_of
from routecert.splits import Population
from routecert.store.files import FORMAT_VERSION, read_json
from routecert.store.formats import from_plain, to_plain
from routecert.store.migrations import migrate_certificate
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


@dataclass(frozen=True, repr=False)
class Certificate:
    """The result of `certify` or `certify_table`.

    Attributes:
        options: What was asked for.
        population: Whom it covers.
        patterns: One entry per cell that calibration or tuning reached. Any other cell declines.
        misses: One entry per cap on misses.
        calibration: `n_cases`, `answered_fraction`, `mean_cost`, and the cases per terminal pattern in
            `patterns`.
        evaluation: The metrics on the evaluation role. They are None where undefined.
        unseen: The same on the unseen role, where there is one.
        task: The sources and classes. A certificate of a user's table has none, and no policy.
        policy: The policy to deploy, unchanged.
        policy_index: Its position in the family.
        family: The `policy` name, `answered_fraction` and `mean_cost` on calibration of each candidate.
        starts: The calibration cases of each start that is covered, by the start's name.
        notes: What a reader should know besides.
        provenance: Hashes, seeds and versions.
        as_issued: The guarantee in its first words, where they cannot be made again here: those of a user's
            certifier, whose code a reader may lack, or of another version.
        per_unit: Whether `one` or `all` of a unit's cases were tested, where units have several.
        bill: The bounds on the mean cost and the answered share, where there are evaluation cases.
        true_classes: What became of each true class among the evaluation cases, or with none among the
            calibration cases. These shares are measured, and not guaranteed.
        declines: One entry per cap on declines.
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
    as_issued: Mapping[str, Any] | None = None
    per_unit: Literal["one", "all"] | None = None
    bill: Bill | None = None
    true_classes: Sequence[TrueClass] | None = None
    declines: Sequence[DeclineEntry] = ()

    def __repr__(self) -> str:
        return as_line(self)

    def _repr_html_(self) -> str:
        return as_html(self)

    def with_statement_kept(self) -> "Certificate":
        """Keeps what a user's certifier states, once all else is known."""
        is_outside = not is_ours(type(certifier_of(self.options)))
        return replace(self, as_issued=guarantee_of(self)) if is_outside else self

    @property
    def statement(self) -> str:
        return str(self._guarantee["statement"])

    @property
    def guarantee(self) -> dict[str, Any]:
        return dict(self._guarantee)

    @property
    def gives_sets(self) -> bool:
        """Whether it promises coverage by prediction sets, and no cap on risk."""
        return bool(self._guarantee["kind"] == "cov")

    @cached_property
    def cell_rule(self) -> CellRule:
        return cell_rule_of(self.options, self.task)

    @property
    def cuts_on_scores(self) -> bool:
        """Whether its cutoffs apply to a plan's score under caps by true class, and not to the confidence."""
        return bool(
            self.policy and self.policy.forecast and (self.options.miss_limits or self.options.decline_cap)
        )

    def gives_up(self, pattern: int | str) -> bool:
        """Whether the plan ends there to save money, and expects no answers."""
        if self.policy is None or self.task is None:
            return False
        planned = self.policy.settings.get("rule", {}).get("gives_up_at", ())
        return pattern in (map(self.task.pattern_name, planned) if isinstance(pattern, str) else planned)

    def answers(self, cases: RoutedCases) -> NDArray[np.bool_]:
        """Which of these cases are answered. The certified policy must have routed them."""
        return answered(self.patterns, self._outcomes(cases))

    def counts(self, cases: RoutedCases) -> list[Counts]:
        """What becomes of these cases at each entry."""
        return cell_counts(self.patterns, self._outcomes(cases))

    def _outcomes(self, cases: RoutedCases) -> Outcomes:
        task = self._routed_task()
        if (cases.task.names, cases.task.classes) != (task.names, task.classes):
            raise InputError("These cases have other sources or classes than the certificate. Use its own.")
        if self.policy is not None and cases.policy.name != self.policy.name:
            raise InputError(
                f"The certificate covers the policy {self.policy.name!r}, and {cases.policy.name!r} routed "
                "these cases. Pass the family's member at `policy_index`."
            )
        index = CellIndex(self.cell_rule, list(self._entries), (), task.classes, self.gives_sets)
        return outcomes_of(cases, RouteKinds.of(cases), index, self._starts)

    def decide(self, start: int, terminal: int, probabilities: ArrayLike, lacked: int = 0) -> Decision:
        """Answer or decline one case, given its patterns and its probability for each class.

        `lacked` holds the sources that the case wanted and went without.
        """
        classes, values = self._routed_task().classes, np.asarray(probabilities, dtype=np.float64)
        if values.shape != (len(classes),):
            raise InputError(f"The probabilities have shape {values.shape}. Give one for each of {classes}.")
        is_cov, prediction = self.gives_sets, int(values.argmax())
        entry = self._entry(
            self.cell_rule.of_case(int(start), int(terminal), int(lacked)), classes[prediction]
        )
        members = tuple(range(len(classes))) if is_cov else None
        if int(start) not in self._starts:
            return Decision(False, None, "calibration did not cover this start", None, members)
        reason: str | None
        if self.gives_up(int(terminal)) and (entry is None or entry.status == "declined"):
            reason = "the plan gives up here, as buying more is not worth its price"
        elif self._routed_task().calls and lacked and not values.max() > 0:
            reason = f"{self._routed_task().pattern_name(int(lacked))} gave no answer"
        elif not np.isfinite(values).all():
            reason = "the model gave no finite probabilities"
            if self.policy is not None and "guard" in self.policy.settings:
                reason += ", or the inputs failed the guard"
        elif lacked and (entry is None or entry.status == "declined"):
            wanted = self._routed_task().pattern_name(int(lacked))
            reason = f"the certified route needs {wanted}, which cannot be had"
        elif entry is None:
            reason = "calibration never reached this pattern"
        elif entry.status == "declined":
            reason = f"this pattern is not certified ({entry.reason})"
        elif is_cov:
            members = tuple(np.flatnonzero(values >= entry.lowest_probability).tolist())
            reason = None if len(members) == 1 else f"the prediction set holds {len(members)} classes"
        elif values[prediction] < entry.lowest_probability:
            what = "weighed against the caps by class, the score" if self.cuts_on_scores else "the confidence"
            reason = f"{what} {values[prediction]:.4f} is below the cutoff {entry.cutoff:.4f}"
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
        if prediction is not None and prediction not in self._emitted_classes:
            position = position_of(str(prediction), self._emitted_classes)
            prediction = None if position is None else self._emitted_classes[position]
        entry = self._entry(self.cell_rule.of_text(pattern), prediction)
        return np.inf if entry is None else entry.lowest_probability

    def to_json(self) -> dict[str, Any]:
        entries = [entry.to_json(self._guarantee["kind"]) for entry in self.patterns]
        content = {"format_version": FORMAT_VERSION, "guarantee": self.guarantee, "patterns": entries}
        return content | {name: to_plain(getattr(self, name)) for name in _STORED_FIELDS}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Certificate":
        stored = migrate_certificate(stored)
        known = {name: stored[name] for name in ("patterns", *_STORED_FIELDS)}
        is_outside = is_class_path(stored["options"]["kind"])
        as_issued = stored["guarantee"] if is_outside else stored.get("as_issued")
        return from_plain(cls, known | {"as_issued": as_issued})

    @classmethod
    def load(cls, path: Path) -> "Certificate":
        stored = read_json(path)
        try:
            return cls.from_json(stored)
        except (KeyError, TypeError, InputError) as error:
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
    def _emitted_classes(self) -> list[str]:
        return sorted({entry.emitted_class for entry in self.patterns if entry.emitted_class})

    @cached_property
    def _guarantee(self) -> Mapping[str, Any]:
        if self.as_issued is not None:
            return self.as_issued
        return guarantee_of(self)

    @cached_property
    def _starts(self) -> frozenset[int]:
        return frozenset(map(self._routed_task().parse_pattern, self.starts))


_STORED_FIELDS = (
    *("misses", "options", "population", "task", "policy", "evaluation", "unseen", "calibration", "starts"),
    *("policy_index", "family", "notes", "provenance", "per_unit", "bill", "true_classes", "declines"),
)
