"""Running live cases through a certified policy."""

from collections.abc import Collection, Mapping
from pathlib import Path

import torch
from safetensors.torch import load

from routecert.acquire.embedding import encode_source
from routecert.acquire.engine import Engine, case_keys, full_precision
from routecert.acquire.foresight import Foresight
from routecert.acquire.market import to_masks, to_patterns
from routecert.acquire.noise import NoiseBank
from routecert.acquire.policies import policy_from_json
from routecert.deploy.inputs import as_array
from routecert.deploy.manifest import TENSOR_FILES, changed, read_manifest
from routecert.deploy.steps import Acquire, Answer, Decline
from routecert.errors import InputError
from routecert.networks.weights import build_completion, build_reference, hash_tensors


class Bundle:
    """Models, preprocessing, policy, noise bank and certificate. It runs on the CPU.

    A bundle keeps no state between calls, so any number of threads may share one.

    Attributes:
        id: A hash of all that it holds.
        task: The sources, with their costs and formats, and the classes.
        certificate: What is guaranteed.
    """

    def __init__(self, folder: Path, expected_id: str | None = None) -> None:
        manifest, self.certificate = read_manifest(folder, expected_id)
        assert self.certificate.task is not None
        assert self.certificate.policy is not None
        self.id: str = manifest["bundle_id"]
        self.task, settings = self.certificate.task, self.certificate.policy.settings
        certified = {
            stage: model["weights_hash"] for stage, model in self.certificate.provenance["models"].items()
        }
        certified["noise"] = settings["bank"]["hash"]
        tensors = {part: load((folder / name).read_bytes()) for part, name in TENSOR_FILES.items()}
        for part, name in TENSOR_FILES.items():
            if hash_tensors(tensors[part]) != certified[part]:
                raise changed(folder / name)
        self._reference = build_reference(self.task, manifest["networks"]["reference"], tensors["reference"])
        completion = build_completion(manifest["networks"]["completion"], tensors["completion"])
        direct = settings["confidence"] == "direct"
        self._engine = Engine(
            self.task, Foresight(self._reference, completion, NoiseBank(**tensors["noise"]), direct)
        )
        self._policy, self._seed = policy_from_json(settings["rule"]), settings["bank"]["seed"]
        self._starts = [self.task.parse_pattern(name) for name in self.certificate.starts]
        self._always_available, self._can_buy = manifest["always_available"], manifest["can_buy"]

    @classmethod
    def load(cls, path: str | Path, *, expected_id: str | None = None) -> "Bundle":
        """Open a bundle, and refuse it if anything in it has changed or its id is not `expected_id`."""
        return cls(Path(path), expected_id)

    def step(
        self,
        sources: Mapping[str, object],
        *,
        unavailable: Collection[str] = (),
        start: Collection[str] | None = None,
        case_id: str | None = None,
    ) -> Acquire | Answer | Decline:
        """Follow the certified route as far as the sources at hand allow.

        A source at hand is not read until the policy buys it, because the certificate covers that route only.

        Args:
            sources: By name: an array, a mapping by lead or column, or a `Signal`.
            unavailable: Sources that cannot be had for this case.
            start: What the case had before any purchase. Needed if calibration had several starts.
            case_id: Needed by the random policy, whose order it decides.
        """
        task = self.task
        at_hand, absent = task.pattern_of(sources), task.pattern_of(unavailable)
        if self._policy.reads_key and case_id is None:
            raise InputError("The random policy takes its order from the case's id. Pass case_id.")
        # The policy may plan around an absence only if calibration cases had such absences too.
        known_absent = absent & ~self._always_available
        reachable = sum(
            1 << i for i in range(len(task.sources)) if not task.with_prerequisites(1 << i) & known_absent
        )
        first = (self._start(start) | task.mandatory_pattern) & reachable
        if first not in self._starts:
            return Decline(task.pattern_name(first), (), 0.0, "calibration did not cover this start")
        start_mask, available = self._mask(first), self._mask(reachable if self._can_buy else first)
        key = case_keys([case_id or ""], self._seed)
        embeddings = torch.zeros(1, len(task.sources), self._reference.shape.embedding_size)
        values: dict[str, torch.Tensor] = {}
        groups: list[int] = []
        observed, wanted, spent = 0, first, 0.0
        with full_precision(embeddings.device):
            while True:
                route = tuple(map(self._names, groups[1:]))
                if lacking := wanted & absent:
                    reason = f"the certified route needs {task.pattern_name(lacking)}, which cannot be had"
                    return Decline(task.pattern_name(observed), route, spent, reason)
                if lacking := wanted & ~at_hand:
                    return Acquire(
                        self._names(lacking), task.cost_of(lacking & (~first | task.mandatory_pattern))
                    )
                for source in (task.sources[i] for i in task.members(wanted)):
                    values[source.name] = torch.from_numpy(as_array(source, sources[source.name]))[None]
                for index in task.members(wanted):
                    embeddings[:, index] = encode_source(self._reference, task, index, values)
                observed |= wanted
                case = self._engine.stand(
                    embeddings, self._mask(observed), available, start_mask, key, len(groups)
                )
                groups.append(wanted)
                wanted, spent = int(to_patterns(self._engine.decide(self._policy, case))), float(case.spent)
                if not wanted:
                    return self._conclude(groups, spent, case.probabilities[0].tolist())

    def _conclude(self, groups: list[int], cost: float, probabilities: list[float]) -> Answer | Decline:
        decision = self.certificate.decide(groups[0], sum(groups), probabilities)
        ending = self.task.pattern_name(sum(groups)), tuple(map(self._names, groups[1:])), cost
        if decision.prediction is None or decision.entry is None:
            return Decline(*ending, decision.reason or "")
        name, confidence = self.task.classes[decision.prediction], probabilities[decision.prediction]
        return Answer(*ending, name, confidence, decision.entry, self.certificate.statement)

    def _start(self, start: Collection[str] | None) -> int:
        if start is not None:
            return self.task.pattern_of(start)
        if len({pattern & ~self.task.mandatory_pattern for pattern in self._starts}) > 1:
            raise InputError(
                "Calibration cases began with different sources at hand, and the risk depends on that. "
                "Give the case's start: the sources that it had before any purchase."
            )
        return self._starts[0] if self._starts else 0

    def _mask(self, pattern: int) -> torch.Tensor:
        return to_masks(torch.tensor([pattern]), len(self.task.sources))

    def _names(self, pattern: int) -> tuple[str, ...]:
        return tuple(self.task.sources[index].name for index in self.task.members(pattern))
