"""Running live cases through a certified policy."""

from collections.abc import Collection, Mapping
from contextlib import nullcontext
from pathlib import Path

import torch
from safetensors.torch import load

from routecert.acquire.engine import Engine, case_keys
from routecert.acquire.noise import NoiseBank
from routecert.acquire.predictor import CompletingPredictor, Predictor
from routecert.acquire.translation import policy_from_json
from routecert.certify import Certificate
from routecert.deploy.inputs import as_array
from routecert.deploy.manifest import TENSOR_FILES, changed, read_manifest
from routecert.deploy.steps import Acquire, Answer, Decline
from routecert.errors import InputError
from routecert.networks.embedding import encode_source
from routecert.networks.masks import to_masks, to_patterns
from routecert.networks.plain_values import plain_values
from routecert.networks.precision import full_precision
from routecert.networks.weights import build_completion, build_reference, hash_tensors
from routecert.parts import imports_refused, outside_code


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
        networks, rule = manifest["networks"], settings["rule"]
        tensors = _certified_tensors(folder, self.certificate)
        remedy = f"If you trust {folder}, pass allow_code=True, or --allow_code to `predict`."
        with nullcontext() if allow_code else imports_refused(remedy):
            self._reference = build_reference(self.task, networks["reference"], tensors["reference"])
            self._policy = policy_from_json(rule, tensors.get("policy"))
            parts = [self._policy, *self._reference.encoders]
            predictor = Predictor(self._reference, torch.device("cpu"))
            if "bank" in settings:
                parts.append(completion := build_completion(networks["completion"], tensors["completion"]))
                bank, direct = NoiseBank(**tensors["noise"]), settings["confidence"] == "direct"
                predictor = CompletingPredictor(self._reference, completion, bank, direct)
        self._seed = settings.get("bank", settings)["seed"]
        for name, code in outside_code(parts).items():
            if code != self.certificate.provenance.get("code", {}).get(name):
                raise InputError(
                    f"The file that defines {name} has changed since it was certified, so the certificate "
                    "does not cover it. Restore that file, or certify and export again."
                )
        self._engine = Engine(self.task, predictor).for_policy(self._policy)
        self._starts = [self.task.parse_pattern(name) for name in self.certificate.starts]
        self._always_available, self._can_buy = manifest["always_available"], manifest["can_buy"]

    @classmethod
    def load(cls, path: str | Path, *, expected_id: str | None = None, allow_code: bool = False) -> "Bundle":
        """Open a bundle, and refuse it if anything in it has changed or its id is not `expected_id`.

        A bundle with a user's policy, encoder or completion network imports it only with `allow_code`.
        """
        return cls(Path(path), expected_id, allow_code)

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
            case_id: Needed by a policy that draws on chance, such as `random`.
        """
        task = self.task
        at_hand, absent = task.pattern_of(sources), task.pattern_of(unavailable)
        if self._policy.reads_key and case_id is None:
            raise InputError("This policy takes its chances from the case's id. Pass case_id.")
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
                seen, predictor = self._mask(observed), self._engine.predictor
                known = embeddings
                if self._policy.has_own_models:
                    known = predictor.inputs(embeddings, plain_values(task, values, seen))
                case = self._engine.state(known, seen, available, start_mask, key, len(groups))
                groups.append(wanted)
                wanted, spent = int(to_patterns(self._engine.decide(self._policy, case))), float(case.spent)
                if not wanted:
                    return self._conclude(
                        groups, spent, predictor.served(case.probabilities, seen)[0].tolist()
                    )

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


def _certified_tensors(folder: Path, certificate: Certificate) -> dict[str, dict[str, torch.Tensor]]:
    """The tensors that the certificate names by hash, by part."""
    assert certificate.policy is not None
    settings, tensors = certificate.policy.settings, {}
    hashes = {stage: model["weights_hash"] for stage, model in certificate.provenance["models"].items()}
    hashes |= {"noise": settings.get("bank", {}).get("hash"), "policy": settings["rule"].get("weights")}
    for part in filter(hashes.get, hashes):
        path = folder / TENSOR_FILES[part]
        tensors[part] = load(path.read_bytes()) if path.is_file() else {}
        if hash_tensors(tensors[part]) != hashes[part]:
            raise changed(path)
    return tensors
