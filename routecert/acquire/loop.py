"""The acquisition loop, for calibration cases and live ones alike."""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from routecert.acquire.guard.limits import Guard, obtainable
from routecert.acquire.policies.base import Policy
from routecert.acquire.position import Position, Step
from routecert.acquire.progress import Progress, Stop
from routecert.arrays import Bools, Floats, Ints, rows_by_value
from routecert.data.answers import WIDTH, price_in
from routecert.data.live import ReadSource
from routecert.predictors.base import Predictor


def case_keys(case_ids: Iterable[str], seed: int) -> Ints:
    """(n,) 32-bit hashes, from which the random policy takes its order."""
    digests = (hashlib.blake2s(f"{seed}:{case_id}".encode(), digest_size=4).digest() for case_id in case_ids)
    return np.array([int.from_bytes(digest) for digest in digests], dtype=np.int64)


@dataclass(frozen=True)
class CasesToRoute:
    """n cases, with patterns (n,).

    Attributes:
        available: What the policy may ask for.
        at_hand: What can be read now. A case that wants anything else waits for it.
        absent: What cannot be had after all. A case that wants it ends with no answer.
        avoidable: Of what is absent, the sources without which it takes a detour instead.
        read: Called only for what a case has bought. Only the guard and the predictor see the result.
        features: Those of every source at hand, where they are known already. Only bought ones are read.
        stops: By row, why a case cannot be routed at all.
    """

    case_id: Sequence[str]
    start: Ints
    available: Ints
    at_hand: Ints
    absent: Ints
    read: ReadSource | None = None
    features: Floats | None = None
    stops: Mapping[int, Stop] = field(default_factory=dict)
    avoidable: Ints | None = None


class Loop:
    """Routes a block of cases at once. A case's route depends on that case alone, so threads may share it."""

    def __init__(
        self, predictor: Predictor, policy: Policy, seed: int = 0, guard: Guard | None = None
    ) -> None:
        self.task, self.predictor, self.policy = predictor.task, predictor, policy
        self.seed, self.guard, self._decider = seed, guard, policy.decider(predictor)
        self._first_steps: dict[int, Step] = {}

    def run(self, cases: CasesToRoute) -> Progress:
        block = _Block(self, cases)
        for purchases in range(len(self.task.sources) + 1):
            block.pause_at_missing_sources()
            block.buy(purchases)
            if len(block.rows):
                block.decide(purchases)
            if not len(block.rows):
                break
        return block.progress

    def step(self, position: Position) -> Step:
        if self.policy.reads_key or position.observed.any():
            return self._with_continuing(position, self._decider(position))
        # Cases that have nothing yet differ only in what is available, so one decides for all like it.
        kinds, first, kind = np.unique(position.available, return_index=True, return_inverse=True)
        if len(new := first[[available not in self._first_steps for available in kinds.tolist()]]):
            found = self._with_continuing(examples := position.take(new), self._decider(examples))
            for row, available in enumerate(examples.available.tolist()):
                self._first_steps[available] = Step(*(own[row] for own in vars(found).values()))
        steps = [vars(self._first_steps[available]).values() for available in kinds.tolist()]
        return Step(*(np.array(column)[kind] for column in zip(*steps, strict=True)))

    def _with_continuing(self, position: Position, step: Step) -> Step:
        """At the policy's `continue_at` patterns, a case buys the cheapest source in place of stopping."""
        if not self.policy.continue_at:
            return step
        stops_there = np.isin(position.observed, self.policy.continue_at) & (step.wanted == 0)
        continues = stops_there & (step.residual_size > 0)
        allowed = position.affordable(self.task, self.policy.budget) & continues[:, None]
        cheapest = np.where(allowed, [source.cost for source in self.task.sources], np.inf).argmin(axis=1)
        return replace(step, wanted=np.where(allowed.any(axis=1), 1 << cheapest, step.wanted))


class _Block:
    """One block of cases while it is routed. `rows` are still going, and `wanted` is what each buys next."""

    def __init__(self, loop: Loop, cases: CasesToRoute) -> None:
        self.loop, self.task, self.cases, n = loop, loop.task, cases, len(cases.start)
        self.features = np.zeros((n, sum(loop.predictor.widths)), np.float32)
        listed = [source.cost for source in self.task.sources]
        self.progress = Progress(
            cases.start,
            observed=np.zeros(n, np.int64),
            groups=np.zeros((n, len(self.task.sources)), np.int64),
            to_order=np.zeros(n, np.int64),
            lacked=np.zeros(n, np.int64),
            probabilities=np.full((n, len(self.task.classes)), np.nan),
            residual_size=np.zeros(n, np.int64),
            confidence=np.full(n, np.nan),
            answer=np.full(n, np.nan),
            prices=np.tile(listed, (n, 1)) if self.task.has_prices else None,
            features=self.features,
            stops=dict(cases.stops),
        )
        self.rows, self.wanted, self.available = np.arange(n), cases.start, cases.available.copy()
        self.values: dict[str, Floats] = {}
        self.key = case_keys(cases.case_id, loop.seed) if loop.policy.reads_key else np.zeros(n, np.int64)
        self._drop(cases.stops)

    def pause_at_missing_sources(self) -> None:
        lacking = self.wanted & (self.cases.absent | ~self.cases.at_hand)[self.rows]
        if not lacking.any():
            return
        blocked = lacking & self.cases.absent[self.rows]
        self.progress.to_order[self.rows] = np.where(blocked, 0, lacking)
        for pattern, places in rows_by_value(blocked):
            if pattern:
                reason = f"the certified route needs {self.task.pattern_name(pattern)}, which cannot be had"
                self.progress.stops.update(dict.fromkeys(self.rows[places].tolist(), Stop(reason, reason)))
        self._keep(lacking == 0)

    def buy(self, purchases: int) -> None:
        if not self.wanted.any():
            return
        members, n_stops = self.task.members(int(np.bitwise_or.reduce(self.wanted))), len(self.progress.stops)
        self._drop({row for index in members for row in self._read(index)})
        self.progress.observed[self.rows] |= self.wanted
        if purchases:
            self.progress.groups[self.rows, purchases - 1] = self.wanted
        if len(self.progress.stops) > n_stops:
            self._drop(self.progress.stops)
        for index in members:
            if len(rows := self._buyers(index)):
                self.features[rows, self.loop.predictor.spans[index]] = self._features(index, rows)
                if index in self.task.calls and self.cases.read is None:
                    self._note_call(
                        index, rows, self.features[rows, self.loop.predictor.spans[index]][:, -WIDTH:]
                    )

    def _note_call(self, index: int, rows: Ints, values: Floats) -> None:
        """A case whose model gave no answer is certified apart, so that a model that falls silent is safe."""
        self.progress.lacked[rows[np.isnan(values[:, 0])]] |= 1 << index
        if self.progress.prices is not None and self.task.calls[index].price:
            self.progress.prices[rows, index] = price_in(values)

    def decide(self, purchases: int) -> None:
        progress, rows = self.progress, self.rows
        step = self._step(rows, purchases)
        self.wanted = step.wanted
        if (done := step.wanted == 0).any():
            progress.probabilities[rows[done]] = step.scores[done]
            progress.residual_size[rows[done]] = step.residual_size[done]
            progress.confidence[rows[done]], progress.answer[rows[done]] = (
                step.confidence[done],
                step.answer[done],
            )
            self._keep(~done)

    def _step(self, rows: Ints, purchases: int) -> Step:
        """A policy learns that a source is absent only by asking for it, and then chooses again."""
        progress, avoidable = self.progress, self.cases.avoidable
        patterns = progress.start[rows], progress.observed[rows], self.available[rows]
        step = self.loop.step(Position(self.features[rows], *patterns, self.key[rows], purchases))
        if avoidable is None or not len(places := np.flatnonzero(step.wanted & avoidable[rows])):
            return step
        blocked = rows[places]
        progress.lacked[blocked] |= step.wanted[places] & avoidable[blocked]
        self.available[blocked] &= obtainable(self.task, progress.lacked[blocked] & avoidable[blocked])
        detour = self._step(blocked, purchases)
        for name, column in vars(step).items():
            column[places] = getattr(detour, name)
        return step

    def _buyers(self, index: int) -> Ints:
        return self.rows[np.flatnonzero(self.wanted >> index & 1)]

    def _read(self, index: int) -> Collection[int]:
        """Hold the source to the guard, and return the rows at which it cannot be read."""
        if self.cases.read is None:
            return ()
        source, rows = self.task.sources[index], self._buyers(index)
        stops, guard = self.progress.stops, self.loop.guard
        values, faults = self.cases.read(source, rows)
        stops.update({row: Stop(f"{source.name} cannot be read", fault) for row, fault in faults.items()})
        if index in self.task.calls:  # the call is paid for, even if the guard then stops its case
            self._note_call(index, rows, values)
        if guard:
            cause = f"{source.name} is unlike the training inputs"
            for place in np.flatnonzero(guard.outside(source, values)).tolist():
                complaint = guard.complaint(source, values[place])
                stops.setdefault(int(rows[place]), Stop(cause, f"{cause}: {complaint}"))
        if self.cases.features is None:
            if source.name not in self.values:
                self.values[source.name] = np.empty((len(self.features), *values.shape[1:]), np.float32)
            self.values[source.name][rows] = values
        return faults

    def _features(self, index: int, rows: Ints) -> Floats:
        task, predictor = self.task, self.loop.predictor
        if self.cases.features is not None:
            return self.cases.features[rows, predictor.spans[index]]
        visible = (task.names[other] for other in task.members(task.with_prerequisites(1 << index)))
        return predictor.features(index, {name: self.values[name][rows] for name in visible})

    def _drop(self, rows: Collection[int]) -> None:
        if rows:
            self._keep(~np.isin(self.rows, list(rows)))

    def _keep(self, kept: Bools) -> None:
        self.rows, self.wanted = self.rows[kept], self.wanted[kept]
