"""Routing whole data roles into `RoutedCases`."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from itertools import chain
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from routecert.acquire.engine import Engine, Obstacles, case_keys
from routecert.acquire.guard.fitting import fit_guard
from routecert.acquire.guard.limits import Guard, obtainable
from routecert.acquire.noise import NoiseBank
from routecert.acquire.options import PolicyOptions
from routecert.acquire.planning.heads import Heads
from routecert.acquire.policies.base import Policy
from routecert.acquire.predictor import CompletingPredictor, Predictor
from routecert.acquire.translation import fit_family, policy_from_json
from routecert.acquire.tuning import TuningCases
from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions
from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases, embed
from routecert.networks.masks import to_masks, to_patterns
from routecert.networks.weights import hash_tensors
from routecert.parts import is_ours
from routecert.protocols import Batch, CompletionModel, ReferenceModel, RoleData
from routecert.splits import Role

BLOCK_CASES = 2048  # embedded and routed together; also the share that a process takes at a time
MAX_TUNING_CASES = 20_000  # more would slow the search for a stop rule, and barely sharpen it

_REPLAYED_CASES = 40

# A fitted policy, and what a run stores of it.
Fitted = tuple[PolicyRecord, Policy]
# A block's place in the data, and its routes under each policy.
Block = tuple[int, list[RoutedCases]]


def routing_device(device: torch.device) -> torch.device:
    # Costs are summed in float64, which Apple's GPUs lack.
    return device if device.type == "cuda" else torch.device("cpu")


class Router:
    """A data set and the models on one device. Without a completion model there is no noise bank.

    Where it is `guarded`, the policies that it fits decline unusual inputs. Only a bundle can serve those.
    """

    def __init__(
        self,
        data: RoleData,
        reference: ReferenceModel,
        completion: CompletionModel | None,
        options: PolicyOptions,
        device: torch.device,
        progress: bool = True,
        guarded: bool = False,
    ) -> None:
        self.guarded = guarded
        self.data, self.reference, self.options, self.progress = data, reference, options, progress
        predictor = Predictor(reference, device)
        self._chance: dict[str, Any] = {"seed": options.seed}
        if completion is not None:
            drawn = {name: getattr(options, name) for name in ("completions", "hypotheticals", "seed")}
            bank = NoiseBank.draw(completion.noise_size, **drawn)
            self._chance = {"bank": drawn | {"hash": hash_tensors(vars(bank))}}
            predictor = CompletingPredictor(reference, completion, bank.to(device), options.is_direct)
        self.engine = Engine(data.task, predictor)
        # Blocks that need not be encoded again. Routers of one reference model and data set may share it.
        self.embedded: dict[tuple[Role, int], EmbeddedCases] = {}
        self.training: dict[Role, EmbeddedCases] = {}  # likewise, for policies with models of their own

    def on(self, data: RoleData) -> "Router":
        """The same models on another view of the data, such as one with every case of each unit."""
        if data is self.data:
            return self
        other = copy.copy(self)
        other.data, other.embedded = data, {}
        return other

    def tuning_cases(self) -> EmbeddedCases:
        parts = []
        for index, batches in enumerate(self._blocks("tuning")):
            parts.append(self._embed("tuning", index, batches))
            if sum(map(len, parts)) >= MAX_TUNING_CASES:
                break
        return EmbeddedCases.join(parts)

    def _training_cases(self, role: Role) -> EmbeddedCases:
        if role not in self.training:
            batches = tqdm(
                self.data.loader(role), f"Embedding {role} cases", delay=1, disable=not self.progress
            )
            self.training[role] = embed(self.reference, self.data.task, batches, self.engine.device)
        return self.training[role]

    def tune(
        self,
        certification: CertificationOptions,
        variants: Sequence[PolicyOptions],
        heads: Callable[[EmbeddedCases], Heads] | None = None,
    ) -> list[Fitted]:
        """Fit each variant's policies on the tuning role. Variants share this router's noise bank.

        With no training roles, `heads` gives a planner its models for the tuning cases.
        """
        cases, family = self.tuning_cases(), []
        n_calibration = len(self.data.splits.case_ids["calibration"])
        training = heads(cases) if heads else self._training_cases
        tuning = TuningCases(self.engine, cases, certification, n_calibration, training)
        guard = {"guard": fit_guard(self.data).to_json()} if self.guarded else {}
        for options in tqdm(variants, "Tuning the policy", unit="policy", disable=not self.progress):
            for label, fitted, answer_cutoff in fit_family(options, tuning):
                settings = {"rule": fitted.to_json(), **self._chance, "confidence": self.options.confidence}
                if fitted.has_own_models:
                    settings = {"rule": settings["rule"], "seed": self.options.seed, "confidence": "direct"}
                # Only what is stored can be served, so only that is routed.
                policy = policy_from_json(fitted.to_json(), fitted.weights).to(torch.device("cpu"))
                if not is_ours(type(policy)):
                    self._check_case_by_case(policy.to(self.engine.device), cases)
                record = PolicyRecord(label, settings | guard, options.n_policies > 1, answer_cutoff)
                family.append((record, policy))
        return family

    def _check_case_by_case(self, policy: Policy, cases: EmbeddedCases) -> None:
        """A live case comes alone, and must take the route that it took in calibration's batches."""
        keys = case_keys(cases.case_id, self.options.seed).to(self.engine.device)
        engine = self.engine.for_policy(policy)
        known = engine.predictor.inputs(cases.embeddings, cases.values)
        inputs = [part[: 10 * _REPLAYED_CASES] for part in (known, cases.start, cases.available, keys)]
        together = engine.route(policy, *inputs).groups[:_REPLAYED_CASES]
        alone = [
            engine.route(policy, *(part[[row]] for part in inputs)).groups for row in range(len(together))
        ]
        if (n_moved := int((torch.cat(alone) != together).any(dim=1).sum())) > 1:  # one may be a near-tie
            raise InputError(
                f"{type(policy).__name__} routes {n_moved} of {len(together)} tuning cases differently alone "
                "than in a batch, so a certificate would not cover live cases. Let it read nothing of other "
                "cases, and take any chance from `cases.key`."
            )

    @torch.inference_mode()
    def route(
        self,
        fitted: Sequence[Fitted],
        roles: Sequence[Role],
        rank: int = 0,
        world_size: int = 1,
    ) -> list[RoutedCases]:
        """Route the roles under each policy. Processes take whole blocks in turn, so none is padded."""
        policies = [(record, policy.to(self.engine.device)) for record, policy in fitted]
        engines = [self.engine.for_policy(policy) for _, policy in policies]
        stored = fitted[0][0].settings.get("guard")
        guard = Guard.from_json(stored) if stored else None
        expected = {role: self.data.splits.case_ids.get(role, ()) for role in roles}
        blocks = (
            (role, index, batches)
            for role in roles
            if expected[role]
            for index, batches in enumerate(self._blocks(role))
        )
        own: list[Block] = []
        total = sum(map(len, expected.values())) * len(fitted)
        with tqdm(total=total, desc="Routing", unit="case", disable=not self.progress) as bar:
            for place, (role, index, batches) in enumerate(blocks):
                if place % world_size != rank:
                    bar.update(len(fitted) * sum(len(batch["case_id"]) for batch in batches))
                    continue
                cases = self._embed(role, index, batches)
                obstacles = self._obstacles(guard, batches, cases) if guard else None
                own.append((place, []))
                for (record, policy), engine in zip(policies, engines, strict=True):
                    own[-1][1].append(self._route_block(engine, record, policy, role, cases, obstacles))
                    bar.update(len(cases))
        everyone = [own] * world_size
        if world_size > 1:
            with torch.inference_mode(False):
                torch.distributed.all_gather_object(everyone, own)
        ordered = [routed for _, routed in sorted(chain(*everyone), key=lambda block: block[0])]
        family = [RoutedCases.join(parts) for parts in zip(*ordered, strict=True)]
        for role in roles:
            self._check_complete(family[0].of_role(role), role)
        return family

    def _check_complete(self, routed: RoutedCases, role: Role) -> None:
        splits = self.data.splits
        expected = sorted(zip(splits.case_ids.get(role, ()), splits.units.get(role, ()), strict=True))
        if sorted(zip(routed.case_id.tolist(), routed.unit.tolist(), strict=True)) != expected:
            raise InputError(
                f"The {role} loader gave {len(routed)} cases, which are not the {len(expected)} of the split "
                "record. A loader must give each case once: turn off padding samplers and drop_last."
            )

    def _blocks(self, role: Role) -> Iterator[list[Batch]]:
        block: list[Batch] = []
        size = floats = 0
        for batch in self.data.loader(role):
            block.append(batch)
            size += len(batch["case_id"])
            floats += sum(values.numel() for values in batch["sources"].values())
            if size >= BLOCK_CASES or floats >= 1 << 25:
                yield block
                block, size, floats = [], 0, 0
        if block:
            yield block

    def _embed(self, role: Role, index: int, batches: Sequence[Batch]) -> EmbeddedCases:
        cases = self.embedded.get((role, index)) or embed(
            self.reference, self.data.task, batches, self.engine.device
        )
        if len(self.embedded) * BLOCK_CASES < MAX_TUNING_CASES:
            self.embedded[role, index] = cases
        return cases

    def _obstacles(self, guard: Guard, batches: Sequence[Batch], cases: EmbeddedCases) -> Obstacles:
        task, device = self.data.task, self.engine.device
        unusual = [
            np.concatenate([guard.outside(s, b["sources"][s.name].float().numpy()) for b in batches])
            for s in task.sources
        ]
        absent = to_patterns(~cases.present).cpu().numpy() & ~task.pattern_of(guard.seldom_missing)
        seeming = to_masks(torch.from_numpy(obtainable(task, absent)).to(device), len(task.sources))
        return Obstacles(torch.from_numpy(np.stack(unusual, axis=1)).to(device), seeming & ~cases.present)

    def _route_block(
        self,
        engine: Engine,
        record: PolicyRecord,
        policy: Policy,
        role: Role,
        cases: EmbeddedCases,
        obstacles: Obstacles | None,
    ) -> RoutedCases:
        routes = engine.route_cases(policy, cases, self.options.seed, obstacles)
        arrays = {field.name: getattr(routes, field.name).cpu().numpy() for field in fields(routes)}
        return RoutedCases(
            task=self.data.task,
            policy=record,
            population=self.data.splits.population,
            case_id=np.array(cases.case_id, dtype=str),
            unit=np.array(cases.unit, dtype=str),
            role=np.array([role] * len(cases)),
            start=to_patterns(cases.start).cpu().numpy(),
            available=to_patterns(cases.available).cpu().numpy(),
            route=arrays["groups"],
            terminal=arrays["terminal"],
            cost=arrays["spent"],
            probabilities=arrays["probabilities"].astype(np.float64),
            residual_size=arrays["residual_size"],
            reference=cases.reference.cpu().numpy(),
            label=cases.label.cpu().numpy(),
            attributes={name: np.array(values, dtype=str) for name, values in cases.attributes.items()},
        )
