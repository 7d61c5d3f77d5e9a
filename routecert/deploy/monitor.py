"""Watching a deployed policy for excess risk, and for a changed mix of patterns."""

from array import array
from functools import cache

import numpy as np

from routecert.acquire.progress import UNCOVERED_START
from routecert.arrays import Ints
from routecert.certify import Certificate
from routecert.certify.bounds import error_free_cases, upper_bound
from routecert.data.answers import is_wrong_outcome
from routecert.deploy.evidence import evidence_against, first_alarm
from routecert.deploy.steps import Answer, Decline, Fallback
from routecert.deploy.watches import MixWatch, RiskWatch
from routecert.errors import InputError
from routecert.readers.names import canonical, identity, position_of
from routecert.truth import Rule, hold_rule

_NONE, _NEVER = -1, -2  # of an outcome: it is not known yet, or is not awaited
OTHER = "(any other)"


class Monitor:
    """Tests of the certified caps and of the mix. Each of the two kinds raises a false alarm with chance ≤ δ.

    Like the certificate, they are of a random case of a unit, so a unit counts with the mean over its cases.
    Look whenever the units that it has seen are whole: after any independent case, or at the end of a window.
    An answer with no outcome yet counts as right, so errors that are known sooner raise no false alarm.

    Feed it from one thread: each case in the order of routing, and its outcome whenever that is known.

    Attributes:
        threshold: The evidence at which a risk alarm is raised.
        n_outside: The cases that began outside the certificate's population.
    """

    def __init__(
        self, certificate: Certificate, delta: float | None = None, *, wrong: Rule | None = None
    ) -> None:
        """`wrong` is the rule that `fit` was given, if it cannot be imported."""
        self._delta = delta = certificate.options.delta if delta is None else delta
        if not 0 < delta < 1:
            raise InputError(f"delta is {delta}. Give a number strictly between 0 and 1.")
        if certificate.task is None:
            raise InputError("This certificate is of a table. The monitor needs one from a run or a bundle.")
        self._certificate, self._task = certificate, certificate.task
        if wrong:
            hold_rule(self._task.truth, wrong)
        capped = [e for e in certificate.patterns if e.status == "certified" and not certificate.gives_sets]
        # Outcomes are of the target, and a cap on misses is about true labels.
        misses = certificate.misses if capped and certificate.options.targets_label else ()
        self._missed = {f"missed {miss.true_class}": self._class_of(miss.true_class, True) for miss in misses}
        self._caps = {entry.title: entry.alpha for entry in capped}
        self._caps |= {title: miss.cap for title, miss in zip(self._missed, misses, strict=True)}
        self.threshold = max(len(self._caps), 1) / delta
        # By case: the numbers of its unit, pattern and entry, and its predicted and true classes.
        self._seen = {name: array("i") for name in ("unit", "pattern", "entry", "prediction", "outcome")}
        self._cases: dict[str, int] = {}
        self._answers: dict[int, str] = {}  # the open ones that await their outcomes
        self._unit_named: dict[str, int] = {}
        self._entries = {entry.title: number for number, entry in enumerate(capped)}
        self._n_units = self.n_outside = 0
        self._place_of, self._class = cache(self._place), cache(self._class_of)

        counts = {**certificate.calibration["patterns"], OTHER: 0}
        total = sum(counts.values())
        self._shares = {name: count / total for name, count in counts.items()}
        # Each share is tested in both directions. The calibration mix is an estimate, so half of δ pays
        # for intervals around it, and only a share outside its interval counts as drift.
        level = delta / (4 * len(counts))
        # Calibration also counted cases with an uncovered start, which may have ended anywhere.
        covered = min(sum(certificate.starts.values()) or total, total)
        self._mix_caps = [[upper_bound(k, covered, level) for k in (n, total - n)] for n in counts.values()]
        self._mix_threshold = 1 / level

    @property
    def risk(self) -> dict[str, RiskWatch]:
        """By certified entry, and for each cap on misses. Empty for Cov, which certifies no cap on risk."""
        unit, pattern, entry, prediction, outcome = self._columns()
        known, watches = outcome >= 0, {}
        wrong, sizes = known & (entry >= 0) & (outcome != prediction), np.bincount(unit)
        for title, cap in self._caps.items():
            if title in self._missed:
                # A case with no outcome may be of the class, and no miss. Answers that were counted without
                # their routes lack the declined cases of the class.
                own = outcome == self._missed[title]
                counted = (pattern >= 0) & (own | ~known)
                n_waiting = round((outcome == _NONE).sum() * own.sum() / max(known.sum(), 1))
            else:
                counted = entry == self._entries[title]
                own, n_waiting = counted & known, (counted & ~known).sum()
            events, shares = (
                np.bincount(unit, flags, len(sizes)) / sizes for flags in (counted & wrong, counted)
            )
            evidence = evidence_against(cap, events[shares > 0], shares[shares > 0])
            counts = int(own.sum()), int((own & wrong).sum())
            alarm_at, n_needed = first_alarm(evidence, self.threshold), error_free_cases(cap, self._delta)
            watches[title] = RiskWatch(cap, *counts, float(evidence[-1]), alarm_at, int(n_waiting), n_needed)
        return watches

    @property
    def mix(self) -> dict[str, MixWatch]:
        """By terminal pattern."""
        (unit, pattern, *_), watches = self._columns(), {}
        sizes, routed = np.bincount(unit), np.bincount(unit, pattern >= 0) > 0
        for place, (name, share) in enumerate(self._shares.items()):
            own = (np.bincount(unit, pattern == place) / sizes)[routed]
            sides = map(evidence_against, self._mix_caps[place], (own, 1 - own))
            alarms = filter(None, (first_alarm(side, self._mix_threshold) for side in sides))
            watches[name] = MixWatch(share, int((pattern == place).sum()), min(alarms, default=None))
        return watches

    def see_case(self, case_id: str, end: Answer | Decline | Fallback, *, unit: str | None = None) -> None:
        """Count how a case ended. Give its `unit` wherever one can have several."""
        if isinstance(end, Answer):
            self.see_row(case_id, end.pattern, end.certificate.title, end.prediction, "", unit)
        else:
            self.see_row(case_id, end.pattern, "", "", end.reason, unit)

    def see_row(
        self, case_id: str, pattern: str, entry: str, prediction: object, reason: str, unit: str | None = None
    ) -> None:
        """As `see_case`, from the cells of `predict`'s file."""
        if (key := canonical(str(case_id))) in self._cases:
            raise InputError(
                f"the case {case_id!r} comes twice. Keep one row per case, and give `predict` an --id_column "
                "where row numbers repeat."
            )
        if reason == UNCOVERED_START or (place := self._place_of(pattern)) == _NONE:
            self._cases[key], self.n_outside = _NONE, self.n_outside + 1
        else:
            self._cases[key] = self._add(
                place, "" if self._certificate.gives_sets else entry, prediction, unit
            )

    def see_result(self, case_id: str, outcome: object) -> bool:
        """Take the outcome of a case that was seen, and say whether it bears on a cap.

        That is the target's class, the true number or text, or where answers are graded whether it was right.
        """
        self._refuse_sets()
        if (key := canonical(str(case_id))) not in self._cases:
            raise InputError(f"the case {case_id!r} is in none of the routes. Add its routes file.")
        if (case := self._cases[key]) == _NONE or (self._seen["entry"][case] == _NONE and not self._missed):
            return False
        if self._seen["outcome"][case] >= 0:
            raise InputError("This case has an outcome already. Give each case one.")
        self._seen["outcome"][case] = self.judged(outcome, self._answers.get(case, ""))
        self._answers.pop(case, None)
        return True

    def judged(self, outcome: object, answer: object) -> int:
        """The outcome's class, or an open answer's grade. An outcome that makes no sense is refused."""
        truth = self._task.truth
        return (
            int(is_wrong_outcome(truth, str(outcome), str(answer)))
            if truth
            else self._class(str(outcome), False)
        )

    def see_route(self, pattern: str) -> None:
        """Count the terminal pattern of an independent case with a covered start, answered or not."""
        self._seen["outcome"][self._add(self._place_of(pattern), "", "", None)] = _NEVER

    def see_outcome(self, entry: str, prediction: object, outcome: object) -> None:
        """Count one answer at once. Cases must be independent, and errors be known no sooner than others.

        Args:
            entry: The answer's `certificate.title`.
            prediction: The answered class.
            outcome: The target's class.
        """
        self._refuse_sets()
        judged = self.judged(outcome, prediction)
        self._seen["outcome"][case := self._add(_NONE, entry, prediction, None)] = judged
        self._answers.pop(case, None)

    def _add(self, place: int, entry: str, prediction: object, unit: str | None) -> int:
        if entry and entry not in self._entries:
            raise InputError(
                f"{entry!r} is not certified here, so another bundle gave this answer. Check the bundle."
            )
        case, answer = len(self._seen["unit"]), _NONE
        if entry and self._task.truth:
            answer, self._answers[case] = 0, str(prediction)
        elif entry:
            answer = self._class(str(prediction), True)
        number = (
            self._n_units if unit is None else self._unit_named.setdefault(identity(str(unit)), self._n_units)
        )
        self._n_units += number == self._n_units
        values = number, place, self._entries.get(entry, _NONE), answer, _NONE
        for column, value in zip(self._seen.values(), values, strict=True):
            column.append(value)
        return case

    def _place(self, pattern: str) -> int:
        """Among the shares. A case that lacks a mandatory source has none."""
        if self._task.mandatory_pattern & ~(parsed := self._task.parse_pattern(pattern)):
            return _NONE
        name = self._task.pattern_name(parsed)
        return list(self._shares).index(name if name in self._shares else OTHER)

    def _columns(self) -> list[Ints]:
        return [np.array(column, dtype=np.int64) for column in self._seen.values()]

    def _refuse_sets(self) -> None:
        if self._certificate.gives_sets:
            raise InputError(
                "A Cov certificate has no cap on risk to test. Monitor its mix of patterns alone."
            )

    def _class_of(self, text: str, named: bool) -> int:
        """Of a label as the training file spelt it, or with `named` of a class's name."""
        index = position_of(text, self._task.classes) if named else self._task.class_of(text)
        if index is None:
            raise InputError(f"{text!r} is no class. Choose from {', '.join(self._task.classes)}.")
        return index
