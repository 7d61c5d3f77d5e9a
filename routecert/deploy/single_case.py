"""One live case, step by step."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from routecert.acquire.progress import UNCOVERED_START, Progress
from routecert.costs import exact, paid_for
from routecert.data.inputs import Reply, read_given
from routecert.data.live import UNSTATED, LiveCases
from routecert.deploy.steps import Acquire, Answer, Decline
from routecert.deploy.verdicts import paid
from routecert.errors import InputError
from routecert.task import Source

if TYPE_CHECKING:
    from routecert.deploy.bundle import Bundle


class SingleCase:
    """It reads each source once, so a source must not change between its steps."""

    def __init__(
        self,
        bundle: "Bundle",
        case_id: str | None = None,
        start: Collection[str] | None = None,
        unavailable: int = 0,
        outage: int = 0,
    ) -> None:
        if bundle.policy.reads_key and case_id is None:
            raise InputError("This policy takes its chances from the case's id. Pass case_id.")
        self.bundle, self.task, self._outage = bundle, bundle.task, outage
        self._id, self._unavailable = case_id or "", np.array([unavailable])
        self._start = np.array([UNSTATED if start is None else self.task.pattern_of(start)])
        self._read: dict[str, Any] = {}

    def step(self, sources: Mapping[str, object]) -> Acquire | Answer | Decline:
        def read(source: Source, _: object) -> Any:
            if source.name not in self._read:
                self._read[source.name] = read_given(
                    source, sources[source.name], self.bundle.learnt.get(source.name)
                )
            return self._read[source.name]

        at_hand = np.array([self.task.pattern_of(sources)])
        case = LiveCases([self._id], at_hand, self._unavailable, self._start, read)
        return self._step_of(self.bundle.route(case, self._outage), sources)

    def _step_of(self, progress: Progress, sources: Mapping[str, object]) -> Acquire | Answer | Decline:
        task, (start, observed) = self.task, (int(progress.start[0]), int(progress.observed[0]))
        if to_order := int(progress.to_order[0]):
            return Acquire(self._names(to_order), paid(task, start, to_order))
        route = tuple(self._names(group) for group in progress.groups[0].tolist() if group)
        stop, cost = progress.stops.get(0), paid(task, start, observed)
        if progress.prices is not None:
            cost = exact(paid_for(task, progress.start, progress.observed, progress.prices)[0])
        ending = task.pattern_name(observed), route, 0.0 if stop and stop.cause == UNCOVERED_START else cost
        if stop:
            return Decline(*ending, stop.reason)
        certificate = self.bundle.certificate
        decision = certificate.decide(start, observed, progress.probabilities[0], int(progress.lacked[0]))
        if decision.prediction is None or decision.entry is None:
            return Decline(*ending, decision.reason or "")
        prediction: Any = task.labels[decision.prediction]
        model = task.sources[int(progress.answer[0])] if task.calls else None
        if task.truth:
            prediction = Reply.of(sources[model.name], model).answer if model else float(progress.answer[0])
        confidence, name = float(progress.confidence[0]), model.name if model else None
        return Answer(*ending, prediction, confidence, decision.entry, certificate.statement, name)

    def _names(self, pattern: int) -> tuple[str, ...]:
        return tuple(self.task.names[index] for index in self.task.members(pattern))
