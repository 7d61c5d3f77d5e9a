"""The `--policy.*` options."""

from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Literal, Self

from routecert.errors import InputError
from routecert.estimators.spec import spec_of
from routecert.parts import Part, check_name, is_class_path, name_of
from routecert.ranges import Count, NotNegative, Probability, Range, check_ranges
from routecert.store.formats import Stored, to_plain
from routecert.store.weights import hash_weights
from routecert.task import Task

POLICY_CLASSES = {
    "look_ahead": "gain:LookAhead",
    "greedy": "gain:Greedy",
    "open_loop": "gain:OpenLoop",
    "replan": "gain:Replan",
    "information_gain": "gain:InformationGain",
    "random": "controls:Random",
    "fixed_order": "ordered:FixedOrder",
    "stop_on_confidence": "ordered:StopOnConfidence",
    "buy_nothing": "controls:BuyNothing",
    "buy_everything": "ordered:BuyEverything",
    "planner": "planned:Planner",
    "best_subset": "planned:BestSubset",
    "learned_greedy": "learned_greedy:LearnedGreedy",
}
POLICY_NAMES = tuple(POLICY_CLASSES)
STOP_OPTIONS = ("cutoff", "max_mean_cost", "min_answered")
SHARED_OPTIONS = ("budget", "tolerance", *STOP_OPTIONS)
PLANNERS = ("planner", "best_subset")
_TAKEN_BY = {"policy.max_mean_cost": (*PLANNERS, "learned_greedy"), "policy.min_answered": PLANNERS}
MAX_FAMILY = 4096


@dataclass(frozen=True)
class PolicyOptions(Stored):
    """How cases buy sources. A change needs rerouting, but no training.

    Attributes:
        name: The rule that picks the next sources: look_ahead, greedy, open_loop, replan, information_gain,
            random, fixed_order, stop_on_confidence, buy_nothing, buy_everything, planner, best_subset,
            learned_greedy, or the class path of your own `Policy`.
        budget: The most that one case may pay, mandatory sources included. No limit if null.
        completions: K, the completions behind each prediction and residual set.
        hypotheticals: J, the imagined versions of each candidate group.
        tolerance: The expected fall in the residual set's size that a gain must exceed.
        seed: Seeds the noise bank and the random policy.
        confidence: `completions` averages the K completions. `direct` asks the reference head with the
            missing embeddings at zero, and needs one trained with `reference.source_dropout`.
        cutoff: For stop_on_confidence, the confidence that stops buying. If null, tuning data chooses a
            cutoff per step, for the most answers or for the aim below.
        max_mean_cost: For the planner or stop_on_confidence, aim at the most answers within this mean cost.
        min_answered: For the same two, aim at the least cost that answers this share.
        family_cutoffs: Route one stop_on_confidence policy per cutoff, for calibration to choose from.
        family_budgets: Route one policy per budget, for calibration to choose from.
        continue_from: Patterns at which buying on is an option. Each doubles the family.
        guard: Decline inputs that are unlike any in training, in calibration and in service alike.
        init_args: The options of your own policy.
        decline_only_after: For the planner, sources that a case must have bought before it is declined.
    """

    name: str = "planner"
    budget: NotNegative | None = None
    completions: Annotated[int, Range(ge=2)] = 16
    hypotheticals: Count = 8
    tolerance: NotNegative = 0.2
    seed: Annotated[int, Range(ge=0, le=2**32)] = 0
    confidence: Literal["completions", "direct"] = "completions"
    cutoff: Probability | None = None
    max_mean_cost: NotNegative | None = None
    min_answered: Probability | None = None
    family_cutoffs: list[Probability] = field(default_factory=list)
    family_budgets: list[NotNegative] = field(default_factory=list)
    continue_from: list[str] = field(default_factory=list)
    init_args: dict[str, Any] = field(default_factory=dict)
    guard: bool = True
    decline_only_after: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_name("policy.name", self.name, POLICY_NAMES)
        if isinstance(needed := self.decline_only_after, str | tuple | set):
            object.__setattr__(
                self, "decline_only_after", [needed] if isinstance(needed, str) else sorted(needed)
            )
        if needed and (self.name not in PLANNERS or self.budget is not None or self.family_budgets):
            raise InputError("policy.decline_only_after needs the planner, and no policy.budget. Drop one.")
        check_ranges("policy.", PolicyOptions, vars(self))
        rules = [f"policy.{option}" for option in STOP_OPTIONS if getattr(self, option) is not None]
        rules += ["policy.family_cutoffs"] * bool(self.family_cutoffs)
        if len(rules) > 1:
            raise InputError(f"{' and '.join(rules)} each decide when to stop. Set all but one to null.")
        takers = ("stop_on_confidence", *_TAKEN_BY.get("".join(rules), ()))
        if rules and self.name not in takers and not is_class_path(self.name):
            raise InputError(
                f"{rules[0]} has no effect on the {self.name} policy. "
                f"Set it to null, or set policy.name to {' or '.join(takers[:2])}."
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

    @classmethod
    def of(cls, policy: Part, **options: Any) -> Self:
        """The options that stand for a `Policy` object, with any others."""
        own = to_plain(policy.given_options())
        shared = {name: own.pop(name) for name in (*SHARED_OPTIONS, "decline_only_after") if name in own}
        return cls(name=name_of(type(policy)), init_args=own, **shared | options)

    @property
    def model(self) -> Any:
        """What describes the user's estimator, where a planner has one."""
        return self.init_args.get("model") if self.name in PLANNERS else None

    def with_model(self, model: Any) -> Self:
        """With a scikit-learn classifier as its specialists. One that cannot serve is refused."""
        if model is None:
            return self
        if self.name not in PLANNERS:
            raise InputError(
                f"Only a planner can use your model, and the policy is {self.name}. "
                "Set policy.name to planner."
            )
        return replace(self, init_args=self.init_args | {"model": spec_of(model)})

    def to_json(self) -> dict[str, Any]:
        """With a hash in place of any weights that the policy was given."""
        stored = super().to_json()
        if isinstance(weights := self.init_args.get("weights"), dict):
            stored["init_args"]["weights"] = hash_weights(weights)
        return stored

    @property
    def is_direct(self) -> bool:
        return self.confidence == "direct"

    @property
    def n_policies(self) -> int:
        return max(len(self.family_cutoffs), 1) * max(len(self.family_budgets), 1) << len(self.continue_from)

    @property
    def tuned_to(self) -> tuple[str, ...]:
        """The certification options that shape this policy, so that changing them needs rerouting."""
        from routecert.acquire.translation import policy_of  # it imports this module

        return policy_of(self).tuned_to()

    def check(self, task: Task) -> None:
        """Refuse, before any training, what this task cannot meet."""
        if (task.truth or task.calls) and (self.name not in PLANNERS or self.model):
            what = "a cascade" if task.calls else "a numeric label"
            raise InputError(
                f"{'Your model' if self.model else f'The {self.name} policy'} is for classes, and this is "
                f"{what}. Use the planner or best_subset, with no model of yours."
            )
        if task.has_prices and (self.budget is not None or self.family_budgets):
            raise InputError(
                "policy.budget cannot be kept where a price is known only after its call. "
                "Use policy.max_mean_cost."
            )
        task.pattern_of(self.decline_only_after)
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
