"""The method written plainly, one case at a time. It shares no logic with the engine.

Only the K completions of one prediction are batched. `margin` tells how close a case came to a
numerical tie, where the engine may rightly differ.
"""

import math
from dataclasses import dataclass, field
from itertools import combinations

import torch


@dataclass
class OracleRoute:
    groups: list = field(default_factory=list)
    terminal: int = 0
    cost: float = 0.0
    probabilities: torch.Tensor = None
    residual_size: int = 0
    margin: float = math.inf


def as_pattern(sources):
    return sum(1 << source for source in sources)


class Oracle:
    def __init__(self, task, reference, completion, bank, policy, direct=False, track_ties=True):
        self.task, self.reference, self.completion = task, reference, completion
        self.bank, self.policy, self.direct, self.track_ties = bank, policy, direct, track_ties
        self.everything = set(range(len(task.sources)))

    @torch.no_grad()
    def route(self, embeddings, start, available, key):
        self.result = result = OracleRoute(
            cost=self.cost(i for i in self.everything if self.task.sources[i].mandatory)
        )
        self.available, self.key = set(available), key
        known = {source: embeddings[source] for source in start}
        while True:
            logits = self.logits(known, self.bank.current)
            result.probabilities = logits.softmax(dim=1).mean(dim=0)
            if self.direct:
                result.probabilities = self.reference.fuse(self.padded(known)[0][None])[0].softmax(dim=0)
            result.residual_size = len(set(logits.argmax(dim=1).tolist()))
            group = self.choose(known)
            if not group and as_pattern(known) in self.policy.continue_at:
                group = min(self.candidates(known, 1), key=self.cost, default=())
            if not group:
                result.terminal = as_pattern(known)
                return result
            result.groups.append(as_pattern(group))
            result.cost += self.cost(group)
            known |= {source: embeddings[source] for source in group}

    def choose(self, known):
        policy, result, singles = self.policy, self.result, self.candidates(known, 1)
        if policy.name == "buy_nothing":
            return ()
        if policy.name == "stop_on_confidence":
            confidence, emitted = result.probabilities.max(dim=0)
            rows = (end[len(known) % len(end)] for end in (policy.give_up, policy.cutoffs))
            give_up, cutoff = (row[emitted % len(row)] for row in rows)
            self.near(float(confidence) - give_up)
            self.near(float(confidence) - cutoff)
            if not give_up <= confidence < cutoff:
                return ()
        elif policy.name != "buy_everything" and result.residual_size == 1:
            return ()
        if policy.name in ("fixed_order", "stop_on_confidence", "buy_everything"):
            return min(singles, key=lambda group: policy.order.index(group[0]), default=())
        if policy.name == "random":
            return max(singles, key=lambda group: self.lot(group[0]), default=())
        versions = self.complete(known, self.bank.hypothetical)
        if policy.name == "information_gain":
            gains = {group: self.information(known, group, versions) for group in singles}
            scores = [gain / max(self.cost(group), 1e-12) for group, gain in gains.items()]
            for gain in gains.values():
                self.near(gain - policy.least)
            if len(scores) > 1:
                best, second = sorted(scores)[:-3:-1]
                self.near((best - second) / max(best, 1))
            return self.best_per_cost(gains, policy.least)
        return self.plan(known, singles, versions)

    def plan(self, known, singles, versions):
        policy = self.policy
        if policy.name == "open_loop" and self.result.groups:
            return ()
        gains = {group: self.gain(known, group, versions) for group in singles}
        single = self.best_per_cost(gains, policy.tolerance)
        if policy.name == "greedy" or (policy.name == "look_ahead" and single):
            return single
        gains |= {group: self.gain(known, group, versions) for group in self.candidates(known, 2)}
        if policy.name == "open_loop":
            positive = [group for group in gains if gains[group] > policy.tolerance]
            return max(positive, key=lambda group: (gains[group], -self.cost(group)), default=())
        plan = self.best_per_cost(gains, policy.tolerance)
        if policy.name == "look_ahead":
            return plan
        return self.best_per_cost({group: gains[group] for group in singles if group[0] in plan}, -math.inf)

    def best_per_cost(self, gains, least):
        positive = [group for group in gains if gains[group] > least]
        return max(positive, key=lambda group: gains[group] / max(self.cost(group), 1e-12), default=())

    def candidates(self, known, size):
        groups = []
        for group in combinations(sorted(self.available - set(known)), size):
            needed = {self.task.names.index(name) for i in group for name in self.task.sources[i].requires}
            budget = math.inf if self.policy.budget is None else self.policy.budget
            if needed <= {*known, *group} and self.result.cost + self.cost(group) <= budget * (1 + 1e-9):
                groups.append(group)
        return groups

    def futures(self, known, group, versions):
        for version, noise in zip(versions, self.bank.fresh, strict=True):
            yield self.logits(known | {source: version[source] for source in group}, noise)

    def gain(self, known, group, versions):
        if {*known, *group} == self.everything:
            return self.result.residual_size - 1
        sizes = [len(set(logits.argmax(dim=1).tolist())) for logits in self.futures(known, group, versions)]
        return self.result.residual_size - sum(sizes) / len(sizes)

    def information(self, known, group, versions):
        futures = [
            logits.softmax(dim=1).mean(dim=0).double() for logits in self.futures(known, group, versions)
        ]
        entropies = [float(torch.special.entr(p).sum()) for p in (sum(futures) / len(futures), *futures)]
        return entropies[0] - sum(entropies[1:]) / len(futures)

    def lot(self, source):
        mixed = self.key + 0x9E3779B9 * source
        for _ in range(3):
            mixed %= 2**32
            mixed = (mixed ^ mixed >> 16) * 0x45D9F3B
        return mixed % 2**32

    def padded(self, known):
        blank = torch.zeros(self.reference.shape.embedding_size)
        sources = range(len(self.everything))
        return torch.stack([known.get(i, blank) for i in sources]), torch.tensor(
            [i in known for i in sources]
        )

    def complete(self, known, noise):
        embeddings, observed = self.padded(known)
        drawn = self.completion.complete(embeddings[None], observed[None], noise[None])[0]
        return torch.where(observed[:, None], embeddings, drawn)

    def logits(self, known, noise):
        logits = self.reference.fuse(self.complete(known, noise))
        if self.track_ties:
            top = logits.topk(2, dim=1).values
            self.near(float((top[:, 0] - top[:, 1]).min()))
        return logits

    def near(self, difference):
        self.result.margin = min(self.result.margin, abs(difference))

    def cost(self, group):
        return math.fsum(self.task.sources[source].cost for source in group)
