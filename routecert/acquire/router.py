"""Routing whole data roles into `RoutedCases`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields
from itertools import chain

import numpy as np
import torch
from tqdm import tqdm

from routecert.acquire.embedding import EmbeddedCases, embed
from routecert.acquire.engine import Engine, case_keys
from routecert.acquire.foresight import Foresight
from routecert.acquire.market import to_patterns
from routecert.acquire.noise import NoiseBank
from routecert.acquire.options import PolicyOptions
from routecert.acquire.policies import Policy, policy_from_json
from routecert.acquire.stop_rule import Aim
from routecert.acquire.tuning import PolicyTuner
from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions
from routecert.errors import InputError
from routecert.networks.weights import hash_tensors
from routecert.protocols import Batch, CompletionModel, ReferenceModel, RoleData
from routecert.splits import Role

BLOCK_CASES = 2048  # embedded and routed together; also the share that a process takes at a time
MAX_TUNING_CASES = 20_000  # more would slow the search for a stop rule, and barely sharpen it

# A block's place in the data, and its routes under each policy.
Block = tuple[int, list[RoutedCases]]


def routing_device(device: torch.device) -> torch.device:
    # Costs are summed in float64, which Apple's GPUs lack.
    return device if device.type == "cuda" else torch.device("cpu")


class Router:
    """The two models, a noise bank and a data set, on one device."""

    def __init__(
        self,
        data: RoleData,
        reference: ReferenceModel,
        completion: CompletionModel,
        options: PolicyOptions,
        device: torch.device,
        progress: bool = True,
    ) -> None:
        self.data, self.reference, self.options, self.progress = data, reference, options, progress
        bank = NoiseBank.draw(completion.noise_size, options.completions, options.hypotheticals, options.seed)
        self._bank = {
            "completions": options.completions,
            "hypotheticals": options.hypotheticals,
            "seed": options.seed,
            "hash": hash_tensors(vars(bank)),
        }
        foresight = Foresight(reference, completion, bank.to(device), options.confidence == "direct")
        self.engine = Engine(data.task, foresight)
        # Blocks that need not be encoded again. Routers of one reference model and data set may share it.
        self.embedded: dict[tuple[Role, int], EmbeddedCases] = {}

    def tuning_cases(self) -> EmbeddedCases:
        parts = []
        for index, batches in enumerate(self._blocks("tuning")):
            parts.append(self._embed("tuning", index, batches))
            if sum(map(len, parts)) >= MAX_TUNING_CASES:
                break
        return EmbeddedCases.join(parts)

    def tune(
        self, certification: CertificationOptions, variants: Sequence[PolicyOptions]
    ) -> list[PolicyRecord]:
        """Complete each variant's policies on the tuning role. Variants share this router's noise bank."""
        cases, classes = self.tuning_cases(), self.data.task.classes
        aim = Aim(
            alpha=tuple(certification.class_alpha.get(name, certification.alpha) for name in classes),
            per_class=bool(certification.class_alpha),
            delta=certification.delta,
            simultaneous=certification.scope == "simultaneous",
            n_calibration=len(self.data.splits.case_ids["calibration"]),
        )
        target = cases.label if certification.target == "label" else cases.reference
        tuner = PolicyTuner(self.engine, cases, target, aim)
        shared = {"bank": self._bank, "confidence": self.options.confidence}
        return [
            PolicyRecord(label, {"rule": policy.to_json(), **shared}, options.n_policies > 1, answer_cutoff)
            for options in tqdm(variants, "Tuning the policy", unit="policy", disable=not self.progress)
            for label, policy, answer_cutoff in tuner.family(options)
        ]

    def route(
        self,
        records: Sequence[PolicyRecord],
        roles: Sequence[Role],
        rank: int = 0,
        world_size: int = 1,
        gather: Callable[[list[Block]], Sequence[list[Block]]] = lambda own: [own],
    ) -> list[RoutedCases]:
        """Route the roles under each policy. Processes take whole blocks in turn, so none is padded."""
        policies = [policy_from_json(record.settings["rule"]) for record in records]
        expected = {role: self.data.splits.case_ids.get(role, ()) for role in roles}
        blocks = (
            (role, index, batches)
            for role in roles
            if expected[role]
            for index, batches in enumerate(self._blocks(role))
        )
        own: list[Block] = []
        total = sum(map(len, expected.values())) * len(records)
        with tqdm(total=total, desc="Routing", unit="case", disable=not self.progress) as bar:
            for place, (role, index, batches) in enumerate(blocks):
                if place % world_size != rank:
                    bar.update(len(records) * sum(len(batch["case_id"]) for batch in batches))
                    continue
                cases = self._embed(role, index, batches)
                keys = case_keys(cases.case_id, self.options.seed).to(self.engine.device)
                own.append((place, []))
                for record, policy in zip(records, policies, strict=True):
                    own[-1][1].append(self._route_block(record, policy, role, cases, keys))
                    bar.update(len(cases))
        ordered = [routed for _, routed in sorted(chain(*gather(own)), key=lambda block: block[0])]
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

    def _route_block(
        self, record: PolicyRecord, policy: Policy, role: Role, cases: EmbeddedCases, keys: torch.Tensor
    ) -> RoutedCases:
        routes = self.engine.route(policy, cases.embeddings, cases.start, cases.available, keys)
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
