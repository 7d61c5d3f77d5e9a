"""Running live cases through a certified policy."""

from collections.abc import Collection, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from safetensors.numpy import load

from routecert.acquire.guard.limits import Guard
from routecert.acquire.loop import Loop
from routecert.acquire.progress import UNCOVERED_START, Progress
from routecert.acquire.translation import policy_from_json
from routecert.arrays import Arrays
from routecert.certify import Certificate
from routecert.data.inputs import as_array
from routecert.data.live import UNSTATED, LiveCases, Reading
from routecert.deploy.manifest import TENSOR_FILES, changed, read_manifest
from routecert.deploy.serving import Coverage, Server
from routecert.deploy.steps import Acquire, Answer, Decline
from routecert.deploy.verdicts import paid
from routecert.errors import InputError
from routecert.parts import imports_refused, outside_code
from routecert.predictors.base import Predictor
from routecert.store.migrations.models import missing_guard, policy_weights
from routecert.store.weights import hash_weights

if TYPE_CHECKING:
    import pandas


class Bundle:
    """Models, preprocessing, policy, noise bank and certificate. It runs on the CPU.

    A bundle keeps no state between calls, so any number of threads may share one.

    Attributes:
        id: A hash of all that it holds.
        task: The sources, with their costs and formats, and the classes.
        certificate: What is guaranteed.
    """

    def __init__(self, folder: Path, expected_id: str | None = None, allow_code: bool = False) -> None:
        manifest, self.certificate = read_manifest(folder, expected_id)
        assert self.certificate.task is not None
        assert self.certificate.policy is not None
        self.id: str = manifest["bundle_id"]
        self.task, settings = self.certificate.task, self.certificate.policy.settings
        self.folder, self.manifest, networks = folder, manifest, manifest["networks"]
        weights = _certified_weights(folder, self.certificate)
        self.models: Predictor | None = None
        parts: list[object] = []
        self._allows_code = allow_code
        with self.trusted_code_only():
            own_weights = policy_weights(self.task, weights.get("policy", {}), networks)
            if networks and not _reads_plain_values_only(own_weights):
                from routecert.deploy.networks import load_networks  # this imports torch

                self.models, parts = load_networks(self.task, networks, weights, settings)
            self.policy = policy_from_json(settings["rule"], own_weights)
            predictor = self.policy.predictor(self.task, self.models)
        for name, code in outside_code([self.policy, *parts]).items():
            if code != self.certificate.provenance.get("code", {}).get(name):
                raise InputError(
                    f"The file that defines {name} has changed since it was certified, so the certificate "
                    "does not cover it. Restore that file, or certify and export again."
                )
        if "guard" in settings:
            guard: Guard | None = Guard.from_json(settings["guard"])
            always_available = self.task.pattern_of(settings["guard"]["seldom_missing"])
        else:
            guard = missing_guard(self.task, self.certificate.provenance, weights.get("reference", {}))
            always_available = manifest["always_available"]
        starts = set(map(self.task.parse_pattern, self.certificate.starts))
        loop = Loop(predictor, self.policy, settings.get("bank", settings)["seed"], guard)
        self.server = Server(loop, Coverage(starts, always_available, manifest["can_buy"]))

    @classmethod
    def load(cls, path: str | Path, *, expected_id: str | None = None, allow_code: bool = False) -> "Bundle":
        """Open a bundle, and refuse it if anything in it has changed or its id is not `expected_id`.

        A bundle with a user's policy, encoder or model loads it only with `allow_code`.
        """
        return cls(Path(path), expected_id, allow_code)

    def trusted_code_only(self) -> AbstractContextManager[None]:
        """Within this, nothing that the bundle names is imported, unless it was loaded with `allow_code`."""
        remedy = f"If you trust {self.folder}, load it with allow_code=True, or pass --allow_code."
        return nullcontext() if self._allows_code else imports_refused(remedy)

    def step(
        self,
        sources: Mapping[str, object],
        *,
        unavailable: Collection[str] = (),
        start: Collection[str] | None = None,
        case_id: str | None = None,
        outage: Collection[str] = (),
    ) -> Acquire | Answer | Decline:
        """Follow the certified route as far as the sources at hand allow.

        A source at hand is not read until the policy buys it, because the certificate covers that route only.

        Args:
            sources: By name: an array, a mapping by lead or column, or a `Signal`.
            unavailable: Sources that this case lacks, as calibration cases now and then did.
            start: What the case had before any purchase. Needed if calibration had several starts.
            case_id: Needed by a policy that draws on chance, such as `random`.
            outage: Sources that no case can have at present. A case that wants one declines.
        """
        task = self.task
        if self.policy.reads_key and case_id is None:
            raise InputError("This policy takes its chances from the case's id. Pass case_id.")
        stated = UNSTATED if start is None else task.pattern_of(start)
        case = LiveCases(
            case_id=[case_id or ""],
            at_hand=np.array([task.pattern_of(sources)]),
            unavailable=np.array([task.pattern_of(unavailable)]),
            start=np.array([stated]),
            read=lambda source, _: (as_array(source, sources[source.name])[None], {}),
        )
        return self._step_of(self.server.advance(case, task.pattern_of(outage)))

    def predict(
        self,
        cases: "pandas.DataFrame | Mapping[str, ArrayLike]",
        *,
        id_column: str | None = None,
        unit_column: str | None = None,
        unavailable: Collection[str] = (),
        pending: bool = False,
    ) -> "pandas.DataFrame":
        """Answer, decline or say what to order, for each row. The result is like `routecert predict`'s file.

        Args:
            cases: A data frame, whose index the result keeps, or arrays by name. A source whose columns are
                absent is not yet bought.
            id_column: The column of case ids. The default is the row's number, from 1.
            unit_column: The column of the patient or other unit, which is copied for the monitor.
            unavailable: Sources that no case can have at present.
            pending: An empty cell is not yet bought. Otherwise it cannot be had.
        """
        from routecert.deploy.predict import predict_frame  # this imports pandas

        return predict_frame(self, cases, Reading(id_column, unit_column, pending), unavailable)

    def _step_of(self, progress: Progress) -> Acquire | Answer | Decline:
        task, (start, observed) = self.task, (int(progress.start[0]), int(progress.observed[0]))
        if to_order := int(progress.to_order[0]):
            return Acquire(self._names(to_order), paid(task, start, to_order))
        route = tuple(self._names(group) for group in progress.groups[0].tolist() if group)
        stop = progress.stops.get(0)
        cost = 0.0 if stop and stop.cause == UNCOVERED_START else paid(task, start, observed)
        ending = task.pattern_name(observed), route, cost
        if stop:
            return Decline(*ending, stop.reason)
        probabilities = progress.probabilities[0].tolist()
        decision = self.certificate.decide(start, observed, probabilities, int(progress.lacked[0]))
        if decision.prediction is None or decision.entry is None:
            return Decline(*ending, decision.reason or "")
        name, confidence = task.labels[decision.prediction], probabilities[decision.prediction]
        return Answer(*ending, name, confidence, decision.entry, self.certificate.statement)

    def _names(self, pattern: int) -> tuple[str, ...]:
        return tuple(self.task.sources[index].name for index in self.task.members(pattern))


def _reads_plain_values_only(policy: Arrays) -> bool:
    """Whether a policy has models of its own, and they read no embedding."""
    return "design.widths" in policy and not policy["design.widths"][0].any()


def _certified_weights(folder: Path, certificate: Certificate) -> dict[str, Arrays]:
    """The arrays that the certificate names by hash, by part."""
    assert certificate.policy is not None
    settings, weights = certificate.policy.settings, {}
    hashes = {
        stage: own.get("stored", own["weights_hash"])
        for stage, own in certificate.provenance["models"].items()
    }
    hashes |= {"noise": settings.get("bank", {}).get("hash"), "policy": settings["rule"].get("weights")}
    for part in filter(hashes.get, hashes):
        path = folder / TENSOR_FILES[part]
        weights[part] = load(path.read_bytes()) if path.is_file() else {}
        if hash_weights(weights[part]) != hashes[part]:
            raise changed(path)
    return weights
