"""Watching a deployed policy for excess risk, and for a changed mix of patterns."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from routecert.acquire.progress import UNCOVERED_START
from routecert.certify import Certificate
from routecert.certify.bounds import error_free_cases, upper_bound
from routecert.deploy.evidence import Stream
from routecert.deploy.steps import Answer, Decline
from routecert.deploy.watches import MixWatch, RiskWatch, SeenCase
from routecert.errors import InputError
from routecert.readers.names import canonical, identity, position_of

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

    def __init__(self, certificate: Certificate, delta: float | None = None) -> None:
        self._delta = delta = certificate.options.delta if delta is None else delta
        if not 0 < delta < 1:
            raise InputError(f"delta is {delta}. Give a number strictly between 0 and 1.")
        if certificate.task is None:
            raise InputError("This certificate is of a table. The monitor needs one from a run or a bundle.")
        self._certificate, self._task = certificate, certificate.task
        capped = [e for e in certificate.patterns if e.status == "certified" and not certificate.gives_sets]
        # Outcomes are of the target, and a cap on misses is about true labels.
        misses = certificate.misses if capped and certificate.options.targets_label else ()
        self._missed = {
            f"missed {miss.true_class}": self._class(miss.true_class, named=True) for miss in misses
        }
        self._caps = {entry.title: entry.alpha for entry in capped}
        self._caps |= {title: miss.cap for title, miss in zip(self._missed, misses, strict=True)}
        self.threshold = max(len(self._caps), 1) / delta
        self._streams = {title: Stream(cap, self.threshold) for title, cap in self._caps.items()}
        self._units: list[list[SeenCase]] = []
        self._unit_named: dict[str, int] = {}
        self._cases: dict[str, SeenCase | None] = {}
        self._counts = Counter[tuple[str, int | None, int | None]]()  # by entry, prediction and outcome
        self._pattern_counts = Counter[int | None]()
        self.n_outside = 0

        counts = {**certificate.calibration["patterns"], OTHER: 0}
        total = sum(counts.values())
        self._shares = {name: count / total for name, count in counts.items()}
        # Each share is tested in both directions. The calibration mix is an estimate, so half of δ pays
        # for intervals around it, and only a share outside its interval counts as drift.
        level = delta / (4 * len(counts))
        # Calibration also counted cases with an uncovered start, which may have ended anywhere.
        covered = min(sum(certificate.starts.values()) or total, total)
        sides = [[upper_bound(k, covered, level) for k in (n, total - n)] for n in counts.values()]
        self._mix_stream = Stream(np.array(sides), 1 / level)

    @property
    def risk(self) -> dict[str, RiskWatch]:
        """By certified entry, and for each cap on misses. Empty for Cov, which certifies no cap on risk."""
        return {title: self._watch(title) for title in self._caps}

    @property
    def mix(self) -> dict[str, MixWatch]:
        """By terminal pattern."""
        for cases in self._units[len(self._mix_stream) :]:
            ends = [case.pattern for case in cases if case.pattern is not None]
            shares = np.bincount(ends, minlength=len(self._shares)) / len(cases)
            self._mix_stream.add(np.stack([shares, 1 - shares], axis=1), counted=bool(ends))
        alarms = (min(filter(None, sides), default=None) for sides in self._mix_stream.alarm_at.tolist())
        return {
            name: MixWatch(share, self._pattern_counts[index], alarm_at)
            for index, ((name, share), alarm_at) in enumerate(zip(self._shares.items(), alarms, strict=True))
        }

    def see_case(self, case_id: str, end: Answer | Decline, *, unit: str | None = None) -> None:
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
        if reason == UNCOVERED_START or self._task.mandatory_pattern & ~self._task.parse_pattern(pattern):
            self._cases[key], self.n_outside = None, self.n_outside + 1
        else:
            self._cases[key] = self._add(
                pattern, "" if self._certificate.gives_sets else entry, prediction, unit
            )

    def see_result(self, case_id: str, outcome: object) -> bool:
        """Take the target's class for a case that was seen, and say whether it bears on a cap."""
        self._refuse_sets()
        if (key := canonical(str(case_id))) not in self._cases:
            raise InputError(f"the case {case_id!r} is in none of the routes. Add its routes file.")
        if (case := self._cases[key]) is None or not (case.entry or self._missed):
            return False
        self._settle(case, outcome)
        return True

    def see_route(self, pattern: str) -> None:
        """Count the terminal pattern of an independent case with a covered start, answered or not."""
        self._add(pattern, "", "", None, for_mix_only=True)

    def see_outcome(self, entry: str, prediction: object, outcome: object) -> None:
        """Count one answer at once. Cases must be independent, and errors be known no sooner than others.

        Args:
            entry: The answer's `certificate.title`.
            prediction: The answered class.
            outcome: The target's class.
        """
        self._refuse_sets()
        self._class(outcome)
        self._settle(self._add(None, entry, prediction, None), outcome)

    def _add(
        self,
        pattern: str | None,
        entry: str,
        prediction: object,
        unit: str | None,
        *,
        for_mix_only: bool = False,
    ) -> SeenCase:
        if entry and (entry not in self._caps or entry in self._missed):
            raise InputError(
                f"{entry!r} is not certified here, so another bundle gave this answer. Check the bundle."
            )
        place, answer = None, self._class(prediction, named=True) if entry else None
        if pattern is not None:
            name = self._task.pattern_name(self._task.parse_pattern(pattern))
            place = list(self._shares).index(name if name in self._shares else OTHER)
        number = len(self._units)
        if unit is not None:
            number = self._unit_named.setdefault(identity(str(unit)), number)
        if number == len(self._units):
            self._units.append([])
        self._units[number].append(case := SeenCase(number, place, entry, answer))
        self._pattern_counts[place] += 1
        self._counts[entry, answer, None] += not for_mix_only
        for stream in (*self._streams.values(), self._mix_stream):
            stream.forget_from(number)
        return case

    def _settle(self, case: SeenCase, outcome: object) -> None:
        if case.outcome is not None:
            raise InputError("This case has an outcome already. Give each case one.")
        case.outcome = self._class(outcome)
        self._counts[case.entry, case.prediction, None] -= 1
        self._counts[case.entry, case.prediction, case.outcome] += 1
        for stream in self._streams.values():
            stream.forget_from(case.unit)

    def _watch(self, title: str) -> RiskWatch:
        stream, cap = self._streams[title], self._caps[title]
        for cases in self._units[len(stream) :]:
            counted = self._counted(title, cases)
            stream.add(sum(case.is_wrong for case in counted) / len(cases), len(counted) / len(cases))
        kinds = {kind: SeenCase(0, 0, *kind) for kind in self._counts}
        own = [(case, self._counts[kind]) for kind, case in kinds.items() if self._counted(title, [case])]
        n_waiting = sum(n for case, n in own if case.outcome is None)
        if title in self._missed:  # of the cases with no outcome, only some are of the class
            known = sum(n for (_, _, outcome), n in self._counts.items() if outcome is not None)
            n_waiting = round(
                n_waiting * sum(n for case, n in own if case.outcome is not None) / max(known, 1)
            )
        return RiskWatch(
            cap,
            n_outcomes=sum(n for case, n in own if case.outcome is not None),
            n_errors=sum(n for case, n in own if case.is_wrong),
            evidence=float(stream.evidence),
            alarm_at=int(stream.alarm_at) or None,
            n_waiting=n_waiting,
            n_needed=error_free_cases(cap, self._delta),
        )

    def _counted(self, title: str, cases: Sequence[SeenCase]) -> list[SeenCase]:
        """The cases that a cap is about. One with no outcome may be of a capped class, and no miss."""
        if title not in self._missed:
            return [case for case in cases if case.entry == title]
        # Answers that were counted without their routes lack the declined cases of the class.
        return [
            case for case in cases if case.pattern is not None and case.outcome in (None, self._missed[title])
        ]

    def _refuse_sets(self) -> None:
        if self._certificate.gives_sets:
            raise InputError(
                "A Cov certificate has no cap on risk to test. Monitor its mix of patterns alone."
            )

    def _class(self, given: object, *, named: bool = False) -> int:
        """Of a label as the training file spelt it, or with `named` of a class's name."""
        text = str(given)
        index = position_of(text, self._task.classes) if named else self._task.class_of(text)
        if index is None:
            raise InputError(f"{text!r} is no class. Choose from {', '.join(self._task.classes)}.")
        return index
