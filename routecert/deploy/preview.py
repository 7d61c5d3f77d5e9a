"""A run's plan before it is certified. No calibration case has a say in it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from routecert.cases import PolicyRecord, RoutedCases
from routecert.deploy.export import calibration_conditions, stored_parts
from routecert.deploy.live_plan import LivePlan
from routecert.run_folder import RunFolder
from routecert.store.files import FORMAT_VERSION, read_json, write_json
from routecert.store.formats import Stored
from routecert.task import Task


@dataclass(frozen=True)
class Preview(Stored):
    task: Task
    policy: PolicyRecord
    provenance: Mapping[str, Any]
    starts: list[str]
    conditions: Mapping[str, Any]

    @classmethod
    def of(cls, routed: RoutedCases, provenance: Mapping[str, Any]) -> Self:
        starts = list(map(routed.task.pattern_name, sorted(set(routed.of_role("tuning").start.tolist()))))
        return cls(routed.task, routed.policy, provenance, starts, calibration_conditions(routed))

    @classmethod
    def load(cls, run: RunFolder) -> Self:
        return cls.from_json(read_json(run.preview))

    def save(self, run: RunFolder) -> None:
        write_json(run.preview, {"format_version": FORMAT_VERSION, **self.to_json()})

    def live(self, run: RunFolder) -> LivePlan:
        networks, weights = stored_parts(run, self.task, self.provenance, self.policy.settings)
        stored = {"networks": networks, **self.conditions}
        return LivePlan(self.task, self.policy, self.provenance, self.starts, stored, weights)  # type: ignore[arg-type]
