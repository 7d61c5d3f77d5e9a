"""Following the certified routes as far as the sources at hand allow, for a block of cases at once."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from routecert.acquire.engine import Engine, case_keys
from routecert.acquire.guard.limits import Guard, obtainable
from routecert.acquire.head_predictor import HeadPredictor
from routecert.acquire.policies.base import Policy
from routecert.acquire.progress import UNCOVERED_START, Progress, Stop
from routecert.data.live import UNSTATED, LiveCases, Patterns, Rows
from routecert.errors import InputError
from routecert.networks.plain_values import plain_of, plain_width
from routecert.networks.precision import full_precision
from routecert.networks.reference import ReferenceNetwork

_ENCODED_FLOATS = 1 << 17  # at a time, so that an encoder's activations stay in the cache


@dataclass(frozen=True)
class Coverage:
    """The circumstances that calibration covered.

    Attributes:
        starts: The patterns that a case may begin with, or None for any.
        always_available: Sources whose absence the policy may not plan around.
        can_buy: Whether cases could buy at all.
        guard: Limits on the inputs.
        only_warns: The guard was no part of calibration, so declining by it could void the certificate.
    """

    starts: Collection[int] | None
    always_available: int
    can_buy: bool
    guard: Guard
    only_warns: bool = False


class Server:
    """It keeps no state between calls. Each source is read and encoded only for the cases that buy it."""

    def __init__(
        self, reference: ReferenceNetwork, engine: Engine, policy: Policy, seed: int, coverage: Coverage
    ) -> None:
        self.reference, self.engine, self.policy, self.seed = reference, engine, policy, seed
        self.task, self.coverage, self.size = engine.task, coverage, reference.shape.embedding_size
        self.bits = 1 << np.arange(len(self.task.sources))
        self.mandatory = self.task.mandatory_pattern
        self.embedded: Collection[int] = range(len(self.bits))
        self.n_values = 0
        if isinstance(engine.predictor, HeadPredictor):
            self.embedded = engine.predictor.embedded_sources(self.size)
            self.n_values = engine.predictor.n_values
        self._first_purchases: dict[int, int] = {}

    def advance(self, cases: LiveCases, outage: int = 0, scarce: int = 0) -> Progress:
        """No case can have the sources of `outage`. None is routed around those, or the `scarce` ones."""
        n, n_sources = len(cases), len(self.bits)
        absent, available = cases.unavailable, np.full(n, self.task.full_pattern)
        if absent.any() and not self.coverage.only_warns:  # as in calibration, dependants are absent too
            absent = self.task.full_pattern & ~obtainable(self.task, absent & ~(outage | scarce)) | absent
        planned_around = absent & ~(self.coverage.always_available | outage | scarce)
        if planned_around.any():
            available = obtainable(self.task, planned_around)
        start = (self.starts(cases.start) | self.mandatory) & available
        progress = Progress(
            start,
            available if self.coverage.can_buy else start,
            observed=np.zeros(n, np.int64),
            groups=np.zeros((n, n_sources), np.int64),
            to_order=np.zeros(n, np.int64),
            probabilities=np.full((n, len(self.task.classes)), np.nan),
        )
        for uncovered in set(start.tolist()).difference(self.coverage.starts or ()):
            rows = np.flatnonzero((start == uncovered) & (self.coverage.starts is not None))
            progress.observed[rows] = uncovered
            progress.stops.update(dict.fromkeys(rows.tolist(), Stop(UNCOVERED_START, UNCOVERED_START)))
        for row, fault in cases.faults.items():
            progress.observed[row], progress.stops[row] = 0, Stop("the case cannot be read", fault)
        with full_precision(self.engine.device), torch.inference_mode():
            _Walk(self, cases, progress, absent | outage).finish()
        return progress

    def masks(self, patterns: Patterns) -> Tensor:
        return torch.from_numpy(patterns[:, None] & self.bits > 0)

    def first_purchase(self, available: int) -> int:
        """At a cold start, cases differ only in what is available."""
        if available not in self._first_purchases:
            none, key = self.masks(np.zeros(1, np.int64)), torch.zeros(1, dtype=torch.int64)
            blank = torch.zeros(1, len(self.bits), self.size + self.n_values)
            state = self.engine.state(blank, none, self.masks(np.array([available])), none, key, 0)
            self._first_purchases[available] = int(
                self.engine.decide(self.policy, state).numpy()[0] @ self.bits
            )
        return self._first_purchases[available]

    def starts(self, stated: Patterns) -> Patterns:
        """Where calibration had one start, a case need not state it."""
        if (stated != UNSTATED).all():
            return stated
        covered = {pattern & ~self.mandatory for pattern in self.coverage.starts or ()}
        if len(covered) > 1:
            raise InputError(
                "Calibration cases began with different sources at hand, and the risk depends on that. "
                "Give the case's start: the sources that it had before any purchase."
            )
        return np.where(stated == UNSTATED, min(covered, default=0), stated)


class _Walk:
    """One block on its way. `rows` are the cases that are still going, and `wanted` what each buys next."""

    def __init__(self, server: Server, cases: LiveCases, progress: Progress, absent: Patterns) -> None:
        self.server, self.task, self.cases, self.progress = server, server.task, cases, progress
        self.absent, self.rows, self.wanted = absent, np.arange(len(cases)), progress.start
        self.known = np.zeros((len(cases), len(server.bits), server.size + server.n_values), np.float32)
        self.values: dict[str, NDArray[np.float32]] = {}
        self.key = np.zeros(len(cases), np.int64)
        if server.policy.reads_key:
            self.key = case_keys(cases.case_id, server.seed).numpy()

    def finish(self) -> None:
        self._drop_stopped()
        for purchases in range(len(self.server.bits) + 1):
            self._wait_for_what_is_lacking()
            self._buy(purchases)
            if len(self.rows):
                self._decide(purchases)
            if not len(self.rows):
                return

    def _wait_for_what_is_lacking(self) -> None:
        lacking = self.wanted & (self.absent | ~self.cases.at_hand)[self.rows]
        if not lacking.any():
            return
        blocked = lacking & self.absent[self.rows]
        self.progress.to_order[self.rows] = np.where(blocked, 0, lacking)
        for pattern in set(blocked.tolist()) - {0}:
            reason = f"the certified route needs {self.task.pattern_name(pattern)}, which cannot be had"
            self.progress.stops.update(
                dict.fromkeys(self.rows[blocked == pattern].tolist(), Stop(reason, reason))
            )
        self._keep(lacking == 0)

    def _buy(self, purchases: int) -> None:
        if not self.wanted.any():
            return
        members = self.task.members(int(np.bitwise_or.reduce(self.wanted)))
        unreadable = {row for index in members for row in self._read(index)}
        if unreadable:
            self._keep(~np.isin(self.rows, list(unreadable)))
        self.progress.observed[self.rows] |= self.wanted
        if purchases:
            self.progress.groups[self.rows, purchases - 1] = self.wanted
        self._drop_stopped()
        for index in members:
            if len(rows := self._buyers(index)):
                self._encode(index, rows)

    def _buyers(self, index: int) -> Rows:
        return self.rows[np.flatnonzero(self.wanted >> index & 1)]

    def _read(self, index: int) -> Collection[int]:
        """Hold the source to the guard, and return the rows at which it cannot be read."""
        source, rows, progress = self.task.sources[index], self._buyers(index), self.progress
        coverage, (values, faults) = self.server.coverage, self.cases.read(source, rows)
        for row, fault in faults.items():
            progress.stops[row] = Stop(f"{source.name} cannot be read", fault)
        for place in np.flatnonzero(coverage.guard.outside(source, values)).tolist():
            cause = f"{source.name} is unlike the training inputs"
            reason = f"{cause}: {coverage.guard.complaint(source, values[place])}"
            if coverage.only_warns:
                progress.doubts.setdefault(int(rows[place]), reason)
            else:
                progress.stops.setdefault(int(rows[place]), Stop(cause, reason))
        if source.name not in self.values:
            self.values[source.name] = np.empty((len(self.cases), *source.format.shape), np.float32)
        self.values[source.name][rows] = values
        return faults

    def _encode(self, index: int, rows: Rows) -> None:
        server, source = self.server, self.task.sources[index]
        if index in server.embedded:
            needed = (self.task.names[i] for i in self.task.members(self.task.with_prerequisites(1 << index)))
            visible = {name: self.values[name] for name in needed}
            size = max(1, _ENCODED_FLOATS // sum(values[0].size for values in visible.values()))
            for part in (rows[first : first + size] for first in range(0, len(rows), size)):
                own = {name: torch.from_numpy(values[part]) for name, values in visible.items()}
                self.known[part, index, : server.size] = server.reference.encode(source.name, own).numpy()
        if server.n_values and (width := plain_width(source)):
            columns = slice(server.size, server.size + width)
            self.known[rows, index, columns] = plain_of(
                source, torch.from_numpy(self.values[source.name][rows])
            ).numpy()

    def _decide(self, purchases: int) -> None:
        server, progress, rows = self.server, self.progress, self.rows
        if not progress.observed[rows].any() and not server.policy.reads_key:
            self.wanted = np.array(list(map(server.first_purchase, progress.available[rows].tolist())))
            if self.wanted.all():
                return
        observed, available, start = (
            server.masks(patterns[rows])
            for patterns in (progress.observed, progress.available, progress.start)
        )
        known, key = torch.from_numpy(self.known[rows]), torch.from_numpy(self.key[rows])
        state = server.engine.state(known, observed, available, start, key, purchases)
        self.wanted = server.engine.decide(server.policy, state).numpy() @ server.bits
        if (done := self.wanted == 0).any():
            served = server.engine.predictor.served(state.probabilities, observed)
            progress.probabilities[rows[done]] = served.numpy()[done]
            self._keep(~done)

    def _drop_stopped(self) -> None:
        if self.progress.stops:
            self._keep(~np.isin(self.rows, list(self.progress.stops)))

    def _keep(self, kept: NDArray[np.bool_]) -> None:
        self.rows, self.wanted = self.rows[kept], self.wanted[kept]
