"""Untrained networks with enough spread that routes differ from case to case."""

from dataclasses import dataclass

import numpy as np
import torch

from routecert.acquire.loop import CasesToRoute, Loop, case_keys
from routecert.acquire.policies.gain import GainPolicy
from routecert.acquire.policies.ordered import FixedOrder, StopOnConfidence
from routecert.acquire.translation import policy_class
from routecert.networks.completion import COMPLETION_NETWORKS, CompletionShape
from routecert.networks.masks import to_masks, to_patterns
from routecert.networks.noise import NoiseBank
from routecert.networks.reference import ReferenceNetwork, ReferenceShape
from routecert.predictors.loading import predictor_of
from routecert.task import Source, SourceFormat, Task
from tests.acquire.oracle import Oracle

NEAR_TIE = 2e-5


def make_task(costs, requires=None, mandatory=False, n_classes=3):
    sources = tuple(
        Source(
            f"s{i}",
            cost,
            tuple(f"s{j}" for j in (requires or {}).get(i, ())),
            mandatory and i == 0,
            SourceFormat(shape=(3,)),
        )
        for i, cost in enumerate(costs)
    )
    return Task(sources, tuple(f"c{i}" for i in range(n_classes)))


def make_policy(name, task, **shared):
    kind, count = policy_class(name), len(task.sources)
    if issubclass(kind, GainPolicy):
        shared["tolerance"] = 0.1
    if issubclass(kind, FixedOrder):
        shared["order"] = tuple(
            torch.randperm(count, generator=torch.Generator().manual_seed(count)).tolist()
        )
    if kind is StopOnConfidence:
        shared["cutoffs"] = tuple(
            tuple(0.7 + 0.1 * ((i + c) % 3) for c in range(len(task.classes))) for i in range(count + 1)
        )
        shared["give_up"] = tuple(
            tuple(0.55 * ((i + c) % 3 == 1) for c in range(len(task.classes))) for i in range(count + 1)
        )
    return kind(**shared)


@dataclass
class World:
    task: Task
    reference: ReferenceNetwork
    completion: torch.nn.Module
    bank: NoiseBank

    @classmethod
    def random(cls, task, seed=0, kind="vae", completions=6, hypotheticals=3, hidden=16, width=4):
        torch.manual_seed(seed)
        count = len(task.sources)
        reference = ReferenceNetwork(task, ReferenceShape(8, width, hidden, 0.0)).eval().requires_grad_(False)
        shape = CompletionShape(count, width, hidden, 8 if kind == "vae" else count * width, steps=2)
        completion = COMPLETION_NETWORKS[kind](shape).eval().requires_grad_(False)
        for weight in (*reference.hidden.parameters(), *completion.parameters()):
            weight *= 2
        reference.output.weight -= reference.output.weight.mean(dim=1, keepdim=True)
        reference.output.bias -= reference.fuse(torch.randn(500, count, width)).mean(dim=0)
        reference.temperature.fill_(0.3)
        if kind == "vae":
            completion.latent.weight *= 2
        completion.standardize.mean.normal_(0, 0.3)
        completion.standardize.scale.uniform_(0.7, 1.4)
        return cls(
            task,
            reference,
            completion,
            NoiseBank.draw(completion.noise_size, completions, hypotheticals, seed),
        )

    def predictor(self, direct=False, device="cpu"):
        size, completing = self.reference.shape.embedding_size, (self.completion, self.bank, direct)
        return predictor_of(self.task, self.reference, size, torch.device(device), completing)

    def route(self, policy, cases, **options):
        return Loop(self.predictor(**options), policy).run(to_route(*cases))

    def cases(self, n, masked=False):
        """Embeddings, starts, availability and ids."""
        task, count = self.task, len(self.task.sources)
        embeddings = torch.randn(n, count, self.reference.shape.embedding_size)
        starts, available = [task.mandatory_pattern] * n, [task.full_pattern] * n
        if masked:
            some = (torch.randint(1 << count, (n,)) & torch.randint(1 << count, (n,))).tolist()
            starts = [task.with_prerequisites(pattern | task.mandatory_pattern) for pattern in some]
            most = (torch.randint(1 << count, (n,)) | torch.randint(1 << count, (n,))).tolist()
            available = [
                task.with_prerequisites(start | pattern) for start, pattern in zip(starts, most, strict=True)
            ]
        masks = (to_masks(torch.tensor(patterns), count) for patterns in (starts, available))
        return embeddings, *masks, torch.arange(n)

    def oracle_routes(self, policy, cases, **options):
        oracle = Oracle(self.task, self.reference, self.completion, self.bank, policy, **options)
        return [
            oracle.route(
                embeddings, start.nonzero()[:, 0].tolist(), available.nonzero()[:, 0].tolist(), int(key)
            )
            for embeddings, start, available, key in zip(
                *cases[:3], case_keys(map(str, cases[3].tolist()), 0), strict=True
            )
        ]


def to_route(embeddings, start, available, ids):
    start, available = to_patterns(start).numpy(), to_patterns(available).numpy()
    names, features = list(map(str, ids.tolist())), embeddings.flatten(1).numpy()
    return CasesToRoute(names, start, available, available, np.zeros_like(start), features=features)


def groups_of(routes):
    return [[group for group in row if group] for row in routes.groups.tolist()]
