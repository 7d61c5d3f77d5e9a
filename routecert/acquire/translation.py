"""The one place where `PolicyOptions` and stored rules become policies."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pkgutil import resolve_name
from typing import Any

from routecert.acquire.options import PLANNERS, POLICY_CLASSES, SHARED_OPTIONS, STOP_OPTIONS, PolicyOptions
from routecert.acquire.policies.base import Policy
from routecert.errors import InputError
from routecert.parts import find_class, is_class_path, make_module
from routecert.task import Task


def policy_class(name: str) -> type[Policy]:
    """Only the named policy is imported, as most need torch and a plan does not."""
    known = POLICY_CLASSES if is_class_path(name) or name not in POLICY_CLASSES else [name]
    ours = {short: resolve_name(f"routecert.acquire.policies.{POLICY_CLASSES[short]}") for short in known}
    return find_class("policy.name", name, Policy, ours)


def policy_from_json(stored: Mapping[str, Any], weights: Mapping[str, Any] | None = None) -> Policy:
    own = {key: value for key, value in stored.items() if key != "name"}
    return policy_class(stored["name"]).of("policy", own | {"weights": weights or {}})


def policy_of(options: PolicyOptions) -> Policy:
    """The first policy that the options stand for, unfitted. Options reach its fields of the same name."""
    kind, options = policy_class(options.name), next(members_of(options))
    for name in STOP_OPTIONS:
        if getattr(options, name) is not None and name not in kind.model_fields:
            raise InputError(
                f"policy.{name} has no effect on {kind.__name__}, which has no such field. Set it to null."
            )
    needed = {"decline_only_after": options.decline_only_after} if options.decline_only_after else {}
    policy = kind.of(
        "policy.init_args", kind.taken_from(options, SHARED_OPTIONS) | needed | options.init_args
    )
    policy.to_json()
    return policy


def options_of(policy: str | Policy | PolicyOptions, *, direct: bool) -> PolicyOptions:
    """A name or an object takes the default options, but for `direct` confidence."""
    if isinstance(policy, PolicyOptions):
        return policy
    confidence: Any = "direct" if direct else "completions"
    if isinstance(policy, str):
        return PolicyOptions(policy, confidence=confidence)
    return PolicyOptions.of(make_module("policy", policy, Policy, {}), confidence=confidence)


def needs_completions(options: PolicyOptions) -> bool:
    policy = policy_of(options)
    return policy.needs_completions or not (options.is_direct or policy.has_own_models)


def across_budgets(
    base: PolicyOptions,
    policies: Sequence[str | Policy | PolicyOptions],
    budgets: Sequence[float],
    task: Task,
) -> list[PolicyOptions]:
    """Each policy at each budget, with the noise bank and confidence of `base`."""
    budgets = sorted(set(budgets or _default_budgets(base, task)))
    shared = {name: getattr(base, name) for name in ("completions", "hypotheticals", "seed", "confidence")}
    variants = []
    for given in {given if isinstance(given, str) else id(given): given for given in policies}.values():
        policy = replace(options_of(given, direct=False), **shared)
        if isinstance(given, str):
            policy = replace(
                policy, tolerance=base.tolerance, init_args=base.init_args if given == base.name else {}
            )
            policy = policy.with_model(base.model if given in PLANNERS else None)
        if policy.n_policies > 1:
            raise InputError(f"The {policy.name} policy to compare is a family. Give each member on its own.")
        limits: Sequence[float | None] = (
            [None] if policy.name in ("buy_nothing", "buy_everything") else budgets
        )
        if policy.name in PLANNERS and isinstance(given, str):
            limits = []  # they plan for a mean cost
        variants += [replace(policy, budget=budget) for budget in limits]
        takes_an_aim = "max_mean_cost" in type(policy_of(policy)).model_fields
        if takes_an_aim and policy.cutoff is None and policy.min_answered is None:
            variants += [replace(policy, max_mean_cost=budget) for budget in budgets]
    return variants


def _default_budgets(base: PolicyOptions, task: Task) -> list[float]:
    """Mostly small, where policies differ, but never too small to buy. The run's own limit is one."""
    first = task.mandatory_pattern
    entry, rest = task.cost_of(first), task.members(task.full_pattern & ~first)
    prices = (task.cost_of(task.with_prerequisites(first | 1 << index)) for index in rest)
    cheapest = min((price for price in prices if price > entry), default=entry)
    shares = (1 / 8, 1 / 4, 1 / 2) if len(rest) > 8 else (1 / 4, 1 / 2)
    budgets = [max(float(f"{entry + (task.full_cost - entry) * share:.7g}"), cheapest) for share in shares]
    if own := base.max_mean_cost or base.budget:
        budgets = [own, *sorted(budgets, key=lambda budget: abs(budget - own))[1:]]
    return [*budgets, task.full_cost]


def members_of(options: PolicyOptions) -> Iterator[PolicyOptions]:
    """One for each budget and cutoff of a family."""
    budgets: list[float | None] = [*options.family_budgets] or [options.budget]
    cutoffs: list[float | None] = [*options.family_cutoffs] or [options.cutoff]
    for budget, cutoff in product(budgets, cutoffs):
        yield replace(options, budget=budget, cutoff=cutoff, family_budgets=[], family_cutoffs=[])
