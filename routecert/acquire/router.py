"""Fitting policies, and routing whole data roles into `RoutedCases`."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, compress, product
from typing import Any, NamedTuple

import numpy as np
import torch

from routecert.acquire.encoded import EncodedCases, values_of
from routecert.acquire.guard.fitting import fit_guard
from routecert.acquire.guard.limits import Guard
from routecert.acquire.loop import CasesToRoute, Loop
from routecert.acquire.memories import Memories
from routecert.acquire.options import PLANNERS, PolicyOptions
from routecert.acquire.policies.base import Policy
from routecert.acquire.translation import members_of, policy_from_json, policy_of
from routecert.acquire.tuning import Training, TuningCases, unguarded
from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions
from routecert.costs import paid_for
from routecert.data.answers import grades_of
from routecert.errors import InputError
from routecert.networks.reference import ReferenceNetwork
from routecert.parts import is_ours
from routecert.predictors.base import Predictor
from routecert.predictors.black_box import BlackBox
from routecert.predictors.completing import CompletingPredictor
from routecert.predictors.reference import ReferencePredictor
from routecert.predictors.specialists.design import sources_to_embed
from routecert.progress import bar
from routecert.protocols import Batch, RoleData
from routecert.splits import Role
from routecert.store.weights import as_arrays, hash_weights

BLOCK_CASES = 2048  # encoded and routed together; also the share that a process takes at a time
_BLOCK_FLOATS = 1 << 25  # large sources make a block smaller
MAX_TUNING_CASES = 20_000  # more would slow the fitting of a policy, and barely sharpen it
_REPLAYED_CASES = 40
_TESTED: tuple[Role, ...] = ("calibration", "evaluation")


class Fitted(NamedTuple):
    """A policy, what a run stores of it, and any simulated routes that guide its certificate's test."""

    record: PolicyRecord
    policy: Policy
    guides: RoutedCases | None = None


def routing_device(device: torch.device) -> torch.device:
    # Costs are summed in float64, which Apple's GPUs lack.
    return device if device.type == "cuda" else torch.device("cpu")


class Router:
    """A data set and a run's models, of which a table's plan needs none.

    Where it is `guarded`, the policies that it fits decline unusual inputs. Only a bundle can serve those.
    `seed` is that of training, for the models that a policy trains itself.
    """

    def __init__(
        self,
        data: RoleData,
        models: Predictor | None,
        options: PolicyOptions,
        *,
        device: torch.device | None = None,
        progress: bool = False,
        guarded: bool = False,
        seed: int = 0,
        memories: Memories | None = None,
    ) -> None:
        self.data, self.models, self.options = data, models, options
        self.device = device or torch.device("cpu")
        self.progress, self.guarded, self.seed = progress, guarded, seed
        self.memories = memories or Memories(None)
        self._blocks_encoded: dict[tuple[Role, int], EncodedCases] = {}

    def on(self, data: RoleData) -> "Router":
        """The same models on another view of the data, such as one with every case of each unit."""
        if data is self.data:
            return self
        other = copy.copy(self)
        other.data, other._blocks_encoded = data, {}
        return other

    def encoded(self, role: Role, most: float = np.inf) -> EncodedCases:
        parts = []
        for index, batches in enumerate(self._blocks(role)):
            parts.append(self._encode(role, index, batches))
            if sum(map(len, parts)) >= most:
                break
        return EncodedCases.join(parts)

    def tuning_cases(
        self, certification: CertificationOptions, fixed: Predictor | None = None
    ) -> TuningCases:
        """With a `fixed` predictor, or a black box, a plan trains no models of its own."""
        task, splits = self.data.task, self.data.splits
        training = fixed or (self.models if isinstance(self.models, BlackBox) else self._training())
        cases = self.encoded("tuning", MAX_TUNING_CASES)
        sizes = [len(splits.case_ids.get(role, ())) for role in _TESTED]
        flags = self.memories.is_preview, getattr(self.data, "may_shift", False)
        return TuningCases(task, self.models, cases, certification, sizes[0], training, sizes[1], *flags)

    def tune(
        self,
        certification: CertificationOptions,
        variants: Sequence[PolicyOptions],
        fixed: Predictor | None = None,
    ) -> list[Fitted]:
        """Fit each variant's policies. Variants share this router's noise bank."""
        tuning, family = self.tuning_cases(certification, fixed), []
        guard = {"guard": fit_guard(self.data).to_json()} if self.guarded else {}
        for options in bar("Tuning", variants, unit="policy", shown=self.progress and len(variants) > 1):
            for label, fitted, guides, answer_cutoff in self._fit_family(options, tuning):
                # Only what is stored can be served, so only that is routed.
                policy = policy_from_json(rule := fitted.to_json(), as_arrays(fitted.weights))
                if not is_ours(type(policy)) or isinstance(self.models, BlackBox):
                    self._check_case_by_case(policy, tuning)
                settings = {"rule": rule, **self._draws(policy), **guard}
                if options.name in PLANNERS and len(variants) == options.n_policies == 1:
                    settings["rules"] = tuning.rules_of(policy).to_json()
                record = PolicyRecord(label, settings, options.n_policies > 1, answer_cutoff)
                family.append(Fitted(record, policy, guides))
        return family

    def route(
        self, fitted: Sequence[Fitted], roles: Sequence[Role], rank: int = 0, world_size: int = 1
    ) -> list[RoutedCases]:
        """Route the roles under each policy. Processes take whole blocks in turn, so none is padded."""
        own_blocks = list(self._route_blocks(fitted, roles, rank, world_size))
        everyone = [own_blocks] * world_size
        if world_size > 1:
            torch.distributed.all_gather_object(everyone, own_blocks)
        ordered = [routed for _, routed in sorted(chain(*everyone), key=lambda block: block[0])]
        family = [RoutedCases.join(parts) for parts in zip(*ordered, strict=True)]
        for role in roles:
            self._check_complete(family[0].of_role(role), role)
        for index, own in enumerate(fitted):
            # A family's members must hold the same cases, and only a plan that stands alone is sure to.
            if own.guides and not own.record.calibration_aware:
                family[index] = RoutedCases.join([family[index], own.guides])
        return family

    def _route_blocks(
        self, fitted: Sequence[Fitted], roles: Sequence[Role], rank: int, world_size: int
    ) -> Iterator[tuple[int, list[RoutedCases]]]:
        """This process's blocks, each with its place among all and its routes under every policy."""
        stored_guard = fitted[0].record.settings.get("guard")
        guard = Guard.from_json(stored_guard) if stored_guard else None
        task, seed = self.data.task, self.options.seed
        loops = [Loop(own.policy.predictor(task, self.models), own.policy, seed, guard) for own in fitted]
        sizes = {role: len(self.data.splits.case_ids.get(role, ())) for role in roles}
        blocks = ((role, *block) for role in roles if sizes[role] for block in enumerate(self._blocks(role)))
        with bar("Routing", unit="case", total=sum(sizes.values()), shown=self.progress) as progress:
            for place, (role, index, batches) in enumerate(blocks):
                if place % world_size == rank:
                    cases = self._encode(role, index, batches)
                    routed = [
                        self._route_block(loop, own.record, role, cases, batches)
                        for loop, own in zip(loops, fitted, strict=True)
                    ]
                    yield place, routed
                progress.update(sum(len(batch["case_id"]) for batch in batches))

    @cached_property
    def _can_buy(self) -> bool:
        """The tuning cases decide it, so that no calibration case bears on another's route."""
        role: Role = "tuning" if self.data.splits.case_ids.get("tuning") else "calibration"
        return any((batch["available"] != batch["observed"]).any() for batch in self.data.loader(role))

    def _training(self) -> Training:
        task, own_encoders = self.data.task, list[str]()
        if isinstance(self.models, ReferencePredictor):
            own_encoders = list(task.names)  # a ready model encodes every source in its own way
            if isinstance(self.models.reference, ReferenceNetwork):
                own_encoders = self.models.reference.own_encoders
        embedded = sources_to_embed(task, self.data.splits, own_encoders)
        return Training(self.encoded, embedded, self.seed << 33 | self.options.seed, self.memories.of)

    def _draws(self, policy: Policy) -> dict[str, Any]:
        """What else a bundle needs to take the same routes."""
        options = self.options
        if policy.has_own_models or not isinstance(self.models, CompletingPredictor):
            return {"seed": options.seed, "confidence": "direct"}
        drawn = {name: getattr(options, name) for name in ("completions", "hypotheticals", "seed")}
        return {
            "bank": drawn | {"hash": hash_weights(vars(self.models.bank))},
            "confidence": options.confidence,
        }

    def _fit_family(
        self, options: PolicyOptions, tuning: TuningCases
    ) -> Iterator[tuple[str, Policy, RoutedCases | None, float | None]]:
        """Each policy with its label, guides and own answer cutoff, in an order that the options fix."""
        task = tuning.task
        patterns = [task.parse_pattern(text) for text in options.continue_from]
        for member in members_of(options):
            unfitted = policy_of(member)
            # The same options must give the same policy.
            with torch.random.fork_rng([self.device] if self.device.type == "cuda" else []):
                torch.manual_seed(options.seed)
                policy, guides = unfitted.fit_and_simulate(tuning)
            if not isinstance(policy, Policy) or policy.budget != unfitted.budget:
                raise InputError(f"{options.name}.fit must keep the budget, and return `self.changed(...)`.")
            limits = {"budget": member.budget, "cutoff": member.cutoff}
            label = options.name + "".join(f", {word} {x:g}" for word, x in limits.items() if x is not None)
            for choice in product((False, True), repeat=len(patterns)):
                onward = tuple(compress(patterns, choice))
                suffix = "".join(f", on from {task.pattern_name(pattern)}" for pattern in onward)
                continuing = policy.changed(continue_at=policy.continue_at + onward)
                yield label + suffix, continuing, guides, member.cutoff if options.family_cutoffs else None

    def _check_case_by_case(self, policy: Policy, tuning: TuningCases) -> None:
        """Refuse a policy or model that routes a case differently alone, as in service, than in a batch."""
        together = tuning.route(policy, slice(10 * _REPLAYED_CASES), self.options.seed)
        n_moved, n = 0, min(_REPLAYED_CASES, len(together.start))
        for row in range(n):
            alone = tuning.route(policy, slice(row, row + 1), self.options.seed)
            same = np.allclose(alone.probabilities[0], together.probabilities[row], atol=1e-3, equal_nan=True)
            n_moved += not (same and np.array_equal(alone.groups[0], together.groups[row]))
        if n_moved > 1:  # one may be a near-tie
            culprit: object = policy
            if isinstance(self.models, BlackBox) and is_ours(type(policy)):
                culprit = self.models.model
            raise InputError(
                f"{type(culprit).__name__} routes {n_moved} of {n} tuning cases differently alone than in a "
                "batch, so a certificate would not cover live cases. Let it read nothing of other cases, and "
                "take any chance from `cases.key`."
            )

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
            if size >= BLOCK_CASES or floats >= _BLOCK_FLOATS:
                yield block
                block, size, floats = [], 0, 0
        if block:
            yield block

    def _encode(self, role: Role, index: int, batches: Sequence[Batch]) -> EncodedCases:
        if (role, index) in self._blocks_encoded:
            return self._blocks_encoded[role, index]
        cases = EncodedCases.of(self.data.task, self.models, batches)
        if role == "tuning" and index * BLOCK_CASES < MAX_TUNING_CASES:  # fitted on, and then routed
            self._blocks_encoded[role, index] = cases
        return cases

    def _route_block(
        self, loop: Loop, record: PolicyRecord, role: Role, cases: EncodedCases, batches: Sequence[Batch]
    ) -> RoutedCases:
        task, to_route = self.data.task, unguarded(cases, loop.predictor)
        if loop.guard:
            to_route = replace(
                to_route, read=lambda source, rows: (values_of(batches, source.name)[rows], {})
            )
        progress = loop.run(_as_in_service(to_route, loop, can_buy=self._can_buy))
        return RoutedCases(
            task=task,
            policy=record,
            population=self.data.splits.population,
            case_id=cases.case_id,
            unit=cases.unit,
            role=np.full(len(cases), role),
            start=cases.start,
            available=cases.available,
            route=progress.groups,
            terminal=progress.observed,
            cost=paid_for(task, cases.start, progress.observed, progress.prices),
            probabilities=progress.probabilities,
            residual_size=progress.residual_size,
            attributes=cases.attributes,
            lacked=progress.lacked,
            answer=progress.answer,
            number=cases.truth[:, 0] if task.answers_numbers else np.empty(0),
            **cases.targets(
                task, grades_of(task, cases.truth, progress.answer) if task.truth else cases.label
            ),
        )


def _as_in_service(cases: CasesToRoute, loop: Loop, *, can_buy: bool) -> CasesToRoute:
    """An absent source looks available until the policy asks for it."""
    if not can_buy:
        return replace(cases, available=cases.start)
    task = loop.task
    absent = task.full_pattern & ~cases.at_hand
    needed = task.pattern_of(loop.guard.seldom_missing) if loop.guard else 0
    return replace(cases, available=cases.available | absent, absent=absent, avoidable=absent & ~needed)
