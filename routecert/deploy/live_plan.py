"""A policy with its models, ready for live cases. It routes them, and only a certificate can answer."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from routecert.acquire.guard.limits import Guard
from routecert.acquire.loop import Loop
from routecert.acquire.translation import policy_from_json
from routecert.arrays import Arrays
from routecert.cases import PolicyRecord
from routecert.data.live import Learn, Reading
from routecert.deploy.serving import Coverage, Server
from routecert.errors import InputError
from routecert.parts import outside_code
from routecert.predictors.base import Predictor
from routecert.rules import Rules
from routecert.store.migrations.models import missing_guard, policy_weights
from routecert.task import Task


class LivePlan:
    """`stored` holds the `networks`, and the conditions of calibration: `always_available` and `can_buy`."""

    def __init__(
        self,
        task: Task,
        record: PolicyRecord,
        provenance: Mapping[str, Any],
        starts: Collection[str],
        stored: Mapping[str, Any],
        weights: Mapping[str, Arrays],
        folder: Path | None = None,
    ) -> None:
        self.task, self.record, settings, networks = task, record, record.settings, stored["networks"]
        self.models: Predictor | None = None
        parts: list[object] = []
        own_weights = policy_weights(task, weights.get("policy", {}), networks)
        if networks and not _reads_plain_values_only(own_weights):
            from routecert.deploy.networks import load_networks  # this imports torch

            self.models, parts = load_networks(task, networks, weights, settings)
        self.policy = policy_from_json(settings["rule"], own_weights)
        predictor = self.policy.predictor(task, self.models)
        self.learnt: dict[str, Learn] = {}
        for index, source in ((index, own) for index, own in enumerate(task.sources) if own.format.learnt):
            from routecert.data.raw.learnt import LearntSource

            self.learnt[source.name] = LearntSource(source, weights[source_part(index)], folder)
        for name, code in outside_code([self.policy, *parts]).items():
            if code != provenance.get("code", {}).get(name):
                raise InputError(
                    f"The file that defines {name} has changed since it was certified, so the certificate "
                    "does not cover it. Restore that file, or certify and export again."
                )
        if "guard" in settings:
            guard: Guard | None = Guard.from_json(settings["guard"])
            always_available = task.pattern_of(settings["guard"]["seldom_missing"])
        else:
            guard = missing_guard(task, provenance, weights.get("reference", {}))
            always_available = stored["always_available"]
        loop = Loop(predictor, self.policy, settings.get("bank", settings)["seed"], guard)
        self.server = Server(
            loop, Coverage(set(map(task.parse_pattern, starts)), always_available, stored["can_buy"])
        )

    @property
    def keeper_of_rows(self) -> str | None:
        """The name of a user's model or transformer within it that holds training rows."""
        learnt = (source.format.learnt for source in self.task.sources)
        transforms = (own.transform for own in learnt if own and own.keeps_rows)
        return next(transforms, None) or self.server.loop.predictor.keeper_of_rows

    def reading(self, reading: Reading) -> Reading:
        """With what its sources have learnt."""
        return replace(reading, learnt=self.learnt)

    def rules(self) -> Rules:
        """The plan in a few lines."""
        return rules_of(self.record)


def rules_of(record: PolicyRecord) -> Rules:
    if "rules" not in record.settings:
        raise InputError(f"No rules are stored for the {record.name} policy. Plan again, with the planner.")
    return Rules.from_json(record.settings["rules"])


def source_part(index: int) -> str:
    """The name of a learnt source's weights."""
    return f"source{index}"


def _reads_plain_values_only(policy: Arrays) -> bool:
    """Whether a policy has models of its own, and they read no embedding."""
    return "design.widths" in policy and not policy["design.widths"][0].any()
