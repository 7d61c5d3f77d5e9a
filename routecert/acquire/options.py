"""The `--policy.*` options."""

import math
from dataclasses import dataclass, field
from typing import Literal

from routecert.errors import InputError
from routecert.task import Task

PolicyName = Literal[
    "look_ahead", "greedy", "open_loop", "replan", "information_gain",
    "random", "fixed_order", "stop_on_confidence", "buy_nothing", "buy_everything",
]  # fmt: skip
MAX_FAMILY = 4096


@dataclass(frozen=True)
class PolicyOptions:
    """How cases buy sources. A change needs rerouting, but no training.

    Attributes:
        name: The rule that picks the next sources.
        budget: The most that one case may pay, mandatory sources included. No limit if null.
        completions: K, the completions behind each prediction and residual set.
        hypotheticals: J, the imagined versions of each candidate group.
        tolerance: The expected fall in the residual set's size that a gain must exceed.
        seed: Seeds the noise bank and the random policy.
        confidence: `completions` averages the K completions. `direct` asks the reference head with the
            missing embeddings at zero, and needs one trained with `reference.source_dropout`.
        cutoff: For stop_on_confidence, the confidence that stops buying. If null, tuning data chooses a
            cutoff per step, for the most answers or for the aim below.
        max_mean_cost: For stop_on_confidence, aim at the most answers within this mean cost.
        min_answered: For stop_on_confidence, aim at the least cost that answers this share.
        family_cutoffs: Route one stop_on_confidence policy per cutoff, for calibration to choose from.
        family_budgets: Route one policy per budget, for calibration to choose from.
        continue_from: Patterns at which buying on is an option. Each doubles the family.
    """

    name: PolicyName = "look_ahead"
    budget: float | None = None
    completions: int = 16
    hypotheticals: int = 8
    tolerance: float = 0.2
    seed: int = 0
    confidence: Literal["completions", "direct"] = "completions"
    cutoff: float | None = None
    max_mean_cost: float | None = None
    min_answered: float | None = None
    family_cutoffs: list[float] = field(default_factory=list)
    family_budgets: list[float] = field(default_factory=list)
    continue_from: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        ranges = {
            "completions": (2, math.inf), "hypotheticals": (1, math.inf), "seed": (0, 2**32),
            **dict.fromkeys(("budget", "tolerance", "max_mean_cost", "family_budgets"), (0, math.inf)),
            **dict.fromkeys(("cutoff", "min_answered", "family_cutoffs"), (0, 1)),
        }  # fmt: skip
        for option, (low, high) in ranges.items():
            given = getattr(self, option)
            for value in given if isinstance(given, list | tuple) else [given]:
                if value is not None and not (math.isfinite(value) and low <= value <= high):
                    span = f"of at least {low}" if high == math.inf else f"from {low} to {high}"
                    raise InputError(f"policy.{option} is {value}. Give a finite number {span}.")
        rules = [
            f"policy.{o}" for o in ("cutoff", "max_mean_cost", "min_answered") if getattr(self, o) is not None
        ]
        rules += ["policy.family_cutoffs"] * bool(self.family_cutoffs)
        if len(rules) > 1:
            raise InputError(f"{' and '.join(rules)} each decide when to stop. Set all but one to null.")
        if rules and self.name != "stop_on_confidence":
            raise InputError(
                f"{rules[0]} has no effect on the {self.name} policy. "
                "Set it to null, or set policy.name to stop_on_confidence."
            )
        if self.budget is not None and self.family_budgets:
            raise InputError(
                "policy.budget and policy.family_budgets are both set. Set policy.budget to null."
            )
        if self.n_policies > MAX_FAMILY:
            raise InputError(
                f"The family has {self.n_policies} policies, and the limit is {MAX_FAMILY}. "
                "Shorten policy.continue_from, policy.family_cutoffs or policy.family_budgets."
            )

    @property
    def n_policies(self) -> int:
        return max(len(self.family_cutoffs), 1) * max(len(self.family_budgets), 1) << len(self.continue_from)

    @property
    def tuned_to(self) -> tuple[str, ...]:
        """The certification options that shape this policy, so that changing them needs rerouting."""
        if self.name == "stop_on_confidence" and self.cutoff is None and not self.family_cutoffs:
            return "target", "alpha", "class_alpha", "delta", "scope"
        return ("target",) if self.name in ("fixed_order", "stop_on_confidence", "buy_everything") else ()

    def check(self, task: Task) -> None:
        """Refuse, before any training, what this task cannot meet."""
        first, cost = task.mandatory_pattern, task.cost_of(task.mandatory_pattern)
        limits = [("budget", self.budget), ("max_mean_cost", self.max_mean_cost)]
        for option, limit in limits + [("family_budgets", budget) for budget in self.family_budgets]:
            if limit is not None and limit < cost * (1 - 1e-9):
                raise InputError(
                    f"policy.{option} is {limit:g}, below the {cost:g} that every case pays for "
                    f"{task.pattern_name(first)}. Raise it to at least {cost:g}."
                )
        for text in self.continue_from:
            try:
                task.parse_pattern(text)
            except InputError as error:
                raise InputError(f"policy.continue_from: {error}") from None
