"""Turning options into complete policies. Whatever is fitted here sees the tuning role alone."""

from dataclasses import replace
from itertools import compress, product

import torch
from torch import Tensor

from routecert.acquire.embedding import EmbeddedCases
from routecert.acquire.engine import Engine, full_precision
from routecert.acquire.market import Standing, to_masks, to_patterns
from routecert.acquire.options import PolicyOptions
from routecert.acquire.policies import POLICIES, BuyEverything, FixedOrder, Planner, Policy, StopOnConfidence
from routecert.acquire.stop_rule import Aim, Paths, choose_stop_rule
from routecert.errors import InputError


class PolicyTuner:
    """Fits the order of purchase and the stop rule to one target of the tuning cases."""

    def __init__(self, engine: Engine, tuning: EmbeddedCases, target: Tensor, aim: Aim) -> None:
        self.engine, self.aim = engine, aim
        known = target >= 0
        self.embeddings, self.target = tuning.embeddings[known], target[known]
        self.start, self.available = tuning.start[known], tuning.available[known]
        self._order: tuple[int, ...] | None = None

    def family(self, options: PolicyOptions) -> list[tuple[str, Policy, float | None]]:
        """Each policy with its label and its own answer cutoff, in an order that the options fix."""
        task, members = self.engine.task, []
        patterns = [task.parse_pattern(text) for text in options.continue_from]
        budgets: list[float | None] = [*options.family_budgets] or [options.budget]
        cutoffs: list[float | None] = [*options.family_cutoffs] or [options.cutoff]
        for budget, cutoff in product(budgets, cutoffs):
            policy = self._policy(options, budget, cutoff)
            label = options.name + "".join(
                f", {word} {value:g}"
                for word, value in (("budget", budget), ("cutoff", cutoff))
                if value is not None
            )
            for choice in product((False, True), repeat=len(patterns)):
                onward = tuple(compress(patterns, choice))
                suffix = "".join(f", on from {task.pattern_name(pattern)}" for pattern in onward)
                answer_cutoff = cutoff if options.family_cutoffs else None
                members.append((label + suffix, replace(policy, continue_at=onward), answer_cutoff))
        return members

    def _policy(self, options: PolicyOptions, budget: float | None, cutoff: float | None) -> Policy:
        kind = POLICIES[options.name]
        if issubclass(kind, Planner):
            return kind(budget=budget, tolerance=options.tolerance)
        if not issubclass(kind, FixedOrder):
            return kind(budget=budget)
        if not len(self.target):
            raise InputError(
                f"The {options.name} policy is fitted on tuning cases, and none has a target. "
                "Label them, or change certification.target."
            )
        with full_precision(self.engine.device):
            order = self._order = self._order or self._best_order()
            if kind is not StopOnConfidence:
                return kind(budget=budget, order=order)
            if cutoff is not None:
                return StopOnConfidence(budget=budget, order=order, cutoffs=((cutoff,),) * (len(order) + 1))
            aim = replace(self.aim, max_mean_cost=options.max_mean_cost, min_answered=options.min_answered)
            rule = choose_stop_rule(self._paths(BuyEverything(budget=budget, order=order)), aim)
        if aim.min_answered is not None and rule.answered < aim.min_answered:
            print(
                f"No stop rule is expected to answer policy.min_answered = {aim.min_answered:g}. "
                f"Using the nearest, at {rule.answered:.3f}."
            )
        return StopOnConfidence(budget=budget, order=order, cutoffs=rule.cutoffs, give_up=rule.give_up)

    def _stand(self, observed: Tensor) -> Standing:
        key = torch.zeros_like(self.target)
        return self.engine.stand(self.embeddings, observed, self.available, self.start, key, 0)

    def _best_order(self) -> tuple[int, ...]:
        """Forward selection by the Brier score's fall per cost. A source comes with its prerequisites."""
        task = self.engine.task
        count, truth = len(task.sources), torch.eye(len(task.classes), device=self.engine.device)[self.target]

        def brier(pattern: int) -> float:
            extra = to_masks(torch.tensor(pattern, device=self.engine.device), count) & self.available
            return float((self._stand(self.start | extra).probabilities - truth).square().sum(1).nanmean())

        order = list(task.members(bought := task.mandatory_pattern))
        while bought != task.full_pattern:
            now = brier(bought)
            options = {
                task.with_prerequisites(bought | 1 << i) for i in task.members(task.full_pattern & ~bought)
            }
            worth = {p: (now - brier(p)) / max(task.cost_of(p & ~bought), 1e-12) for p in sorted(options)}
            best = max(worth, key=worth.__getitem__)
            order += task.members(best & ~bought)
            bought = best
        return tuple(order)

    def _paths(self, policy: BuyEverything) -> Paths:
        n, count = self.start.shape
        rows = torch.arange(n, device=self.engine.device)
        columns: dict[str, Tensor] = {}
        observed = self.start
        while True:
            cases = self._stand(observed)
            confidence, emitted = cases.probabilities.nan_to_num().max(dim=1)
            step = {
                "reached": torch.ones_like(rows, dtype=torch.bool),
                "pattern": to_patterns(observed),
                "cost": cases.spent,
                "confidence": confidence.double(),
                "emitted": emitted,
                "wrong": (emitted != self.target) | (cases.residual_size == 0),
            }
            for name, values in step.items():
                columns.setdefault(name, values.new_zeros(count + 1, n))[observed.sum(dim=1), rows] = values
            chosen = self.engine.decide(policy, cases)
            if not chosen.any():
                return Paths(**{name: values.cpu().numpy() for name, values in columns.items()})
            observed = observed | chosen
