"""The monitor's state, from the ledger. Nothing of a case stays in memory."""

import threading
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from routecert.acquire.progress import UNCOVERED_START
from routecert.deploy import Bundle, Monitor
from routecert.server.ledger import Ledger

_QUICK = 0.2  # seconds
_REST = 10  # times as long as a slower replay took, before health or metrics cause another


class Watcher(Collector):
    def __init__(self, bundle: Bundle, ledger: Ledger) -> None:
        self._bundle, self._ledger, self._lock = bundle, ledger, threading.Lock()
        self._state: dict[str, Any] = {}
        self._n_writes, self._rested_at = -1, 0.0

    def state(self, *, fresh: bool = False) -> dict[str, Any]:
        with self._lock:
            if self._n_writes != self._ledger.n_writes and (fresh or time.monotonic() >= self._rested_at):
                self._n_writes, started = self._ledger.n_writes, time.monotonic()
                with self._bundle.trusted_code_only():
                    self._state = self._replayed()
                took = time.monotonic() - started
                self._rested_at = started + _REST * took * (took > _QUICK)
            return self._state

    def collect(self) -> Iterator[Metric]:
        state = self.state()
        yield GaugeMetricFamily("routecert_alarm", "1 after any alarm of the monitor", int(state["alarm"]))
        yield GaugeMetricFamily("routecert_spend", "What all finished cases cost", state["spend"])
        yield _family("cases", "Cases by their latest status", "status", state["cases"])
        for name, meaning in (
            ("n_outcomes", "Known outcomes"),
            ("n_errors", "Wrong answers"),
            ("evidence", "Evidence"),
        ):
            values = {entry: own[name] for entry, own in state["risk"].items()}
            yield _family(name.removeprefix("n_"), f"{meaning}, by cap", "entry", values)
        for kind, label in (("risk", "entry"), ("mix", "pattern")):
            alarms = {name: own["alarm_at"] is not None for name, own in state[kind].items()}
            yield _family(f"{kind}_alarm", f"1 after an alarm, by {label}", label, alarms)

    def _replayed(self) -> dict[str, Any]:
        monitor, statuses = (
            Monitor(self._bundle.certificate),
            Counter({"answered": 0, "declined": 0, "acquire": 0}),
        )
        spend, n_outcomes = 0.0, 0
        for case, outcome in self._ledger.all():
            statuses[case.status] += 1
            if case.status != "acquire":
                reason = UNCOVERED_START * case.is_outside
                monitor.see_row(case.case_id, case.pattern, case.entry, case.prediction, reason, case.unit)
                spend, n_outcomes = spend + case.cost, n_outcomes + (outcome is not None)
                if outcome is not None and not self._bundle.certificate.gives_sets:
                    monitor.see_result(case.case_id, outcome)
        risk = {title: asdict(watch) | {"verdict": watch.verdict} for title, watch in monitor.risk.items()}
        mix = {name: asdict(watch) for name, watch in monitor.mix.items()}
        alarm = any(own["alarm_at"] for own in (*risk.values(), *mix.values()))
        return {
            "alarm": alarm,
            "cases": statuses,
            "outcomes": n_outcomes,
            "spend": spend,
            "risk": risk,
            "mix": mix,
        }


def _family(name: str, meaning: str, label: str, values: dict[str, Any]) -> Metric:
    family = GaugeMetricFamily(f"routecert_{name}", meaning, labels=[label])
    for key, value in values.items():
        family.add_metric([key], float(value))
    return family
