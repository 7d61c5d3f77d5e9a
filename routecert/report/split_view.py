"""A run's own split as the report shows it: each case's fate, the flow between patterns, and examples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import Certificate, Decision, PatternEntry

RIGHT, WRONG, UNSURE, UNCERTIFIED = range(4)


@dataclass(frozen=True)
class Trace:
    """One case, step by step.

    Attributes:
        heading: What it is an example of.
        row: Its place among the role's cases. A report is shared, so it shows no id.
        steps: The sources that it starts with and then buys, each with the cost so far.
        target: The class that its answer should agree with, if known.
    """

    heading: str
    fate: int
    row: int
    steps: Sequence[tuple[str, float]]
    prediction: str
    confidence: float
    decision: Decision
    target: str | None


@dataclass(frozen=True)
class RoleView:
    """The cases of one role under a certificate."""

    certificate: Certificate
    cases: RoutedCases

    @cached_property
    def target(self) -> NDArray[np.int64]:
        return self.cases.label if self.certificate.options.targets_label else self.cases.reference

    @cached_property
    def answered(self) -> NDArray[np.bool_]:
        return self.certificate.answers(self.cases)

    @cached_property
    def wrong(self) -> NDArray[np.bool_]:
        """Whether the prediction differs from a known target, answered or not."""
        return np.asarray((self.cases.prediction != self.target) & (self.target != NO_TARGET))

    @cached_property
    def entry(self) -> NDArray[np.int64]:
        """Each case's position in `certificate.patterns`, or -1."""
        cases = self.cases
        keys = np.column_stack([cases.start, cases.terminal, cases.lacked, cases.prediction])
        _, first, which = np.unique(keys, axis=0, return_index=True, return_inverse=True)
        position = {id(entry): index for index, entry in enumerate(self.certificate.patterns)}
        found = [position.get(id(self.decide(row).entry), -1) for row in first]
        return np.array(found, dtype=np.int64)[which.ravel()]

    @cached_property
    def fate(self) -> NDArray[np.int64]:
        is_open = np.array([*(entry.status != "declined" for entry in self.certificate.patterns), False])
        answers = np.where(self.wrong, WRONG, RIGHT)
        on_purpose = np.isin(
            self.cases.terminal, self.cases.policy.settings.get("rule", {}).get("gives_up_at", [])
        )
        return np.where(
            self.answered, answers, np.where(is_open[self.entry] | on_purpose, UNSURE, UNCERTIFIED)
        )

    def decide(self, row: int) -> Decision:
        cases = self.cases
        return self.certificate.decide(
            cases.start[row], cases.terminal[row], cases.probabilities[row], cases.lacked[row]
        )

    def risk_curve(self, entry: int) -> tuple[NDArray[np.float64], NDArray[np.int64], NDArray[np.int64]]:
        """At each distinct cutoff of an entry: the share of its cases answered, the errors, the answers."""
        inside = (self.entry == entry) & (self.target != NO_TARGET)
        usable = inside & np.isfinite(self.cases.confidence)
        _, rank = np.unique(-self.cases.confidence[usable], return_inverse=True)
        answers = np.bincount(rank).cumsum()
        errors = np.bincount(rank[self.wrong[usable]], minlength=len(answers)).cumsum()
        return answers / max(int(inside.sum()), 1), errors, answers

    def moves(self) -> Counter[tuple[int, int]]:
        """The cases that went from one pattern straight to another."""
        held = np.bitwise_or.accumulate(np.column_stack([self.cases.start, self.cases.route]), axis=1)
        before, after = held[:, :-1], held[:, 1:]
        return Counter(zip(before[before != after].tolist(), after[before != after].tolist(), strict=True))

    def traces(self) -> list[Trace]:
        """Of each kind of case that occurs, the one with the median confidence."""
        cost, right = self.cases.cost, self.fate == RIGHT
        lowest, highest = cost[right].min(initial=np.inf), cost[right].max(initial=0)
        kinds = {
            "A cheap answer" if lowest < highest else "An answer": right & (cost == lowest),
            "A costly answer": right & (cost == highest) & (cost > lowest),
            "A wrong answer": self.fate == WRONG,
            "Too unsure to answer": self.fate == UNSURE,
            "No certificate here": self.fate == UNCERTIFIED,
        }
        rows = {heading: np.flatnonzero(members) for heading, members in kinds.items() if members.any()}
        return [
            self._trace(heading, members[np.argsort(self.cases.confidence[members])[len(members) // 2]])
            for heading, members in rows.items()
        ]

    def _trace(self, heading: str, row: int) -> Trace:
        cases, task, target = self.cases, self.cases.task, self.target[row]
        steps = [(task.pattern_name(int(cases.start[row])), task.cost_of(task.mandatory_pattern))]
        for group in filter(None, cases.route[row].tolist()):
            steps.append((task.pattern_name(group), steps[-1][1] + task.cost_of(group)))
        leaning, truth = (
            task.classes[cases.prediction[row]],
            None if target == NO_TARGET else task.classes[target],
        )
        if task.truth:  # a report is shared, and one case's own number could tell who it is
            leaning, truth = f"{cases.answer[row]:.3g}", None
        if task.truth and task.calls and np.isfinite(cases.answer[row]):
            leaning = f"the answer of {task.names[int(cases.answer[row])]}"
        return Trace(
            heading,
            int(self.fate[row]),
            int(row),
            steps,
            leaning,
            float(cases.confidence[row]),
            self.decide(row),
            truth,
        )


def status_of(entry: PatternEntry, certificate: Certificate) -> str:
    return "gives up" if entry.reason and certificate.gives_up(entry.pattern) else entry.status


def remedy(entry: PatternEntry, certificate: Certificate) -> str:
    """What would let a declined entry answer."""
    options = certificate.options
    if entry.audit is not None:
        return "A fresh and larger audit, a better reference model, or a higher certification.audit_cap."
    if entry.n_missing and certificate.per_unit == "all":
        return f"A fresh sample with more {certificate.population.unit}s. More cases of each help little."
    if entry.n_missing:
        advice = (
            f"A fresh sample with about {entry.n_missing:,} more calibration "
            f"case{'s' * (entry.n_missing > 1)} at this pattern"
        )
        if entry.n_routed:
            in_all = entry.n_missing * certificate.calibration["n_cases"] / entry.n_routed
            advice += f", which takes roughly {float(f'{in_all:.2g}'):,.0f} more in all"
        return advice + "."
    causes = {
        "listed patterns": "Listing it in certification.patterns.",
        "tuning cases": "More tuning cases, or listing the patterns in certification.patterns.",
        "the cap on miss": "More calibration cases of the capped class, or a higher certification.miss_cap.",
        "cap on declines": "A higher certification.decline_cap or mean cost, or more evaluation cases.",
        "a_min": "A lower certification.a_min, or a more confident model.",
        "the sequence": "Another order of policies, or certification.family simultaneous.",
        "no finite confidence": "A model that gives finite probabilities on these sources.",
    }
    cap = "class_alpha" if entry.emitted_class in options.class_alpha else "alpha"
    otherwise = f"A better model on these sources, a policy that buys on, or a higher certification.{cap}."
    return next((advice for cause, advice in causes.items() if cause in (entry.reason or "")), otherwise)
