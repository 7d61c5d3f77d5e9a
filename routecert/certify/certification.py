"""From routed cases to a certificate."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify.assembly import assemble
from routecert.certify.bounds import error_free_cases
from routecert.certify.cells import CellRule
from routecert.certify.certificate import Certificate
from routecert.certify.entries import PatternEntry
from routecert.certify.independence import check_independence, check_planning
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex
from routecert.certify.routes import RouteKinds, outcomes_of
from routecert.certify.sampling import at_prevalence, with_units
from routecert.certify.translation import cell_rule_of, certifier_of
from routecert.errors import InputError
from routecert.splits import HELD_OUT_ROLES, POPULATION_ROLES, ROUTED_ROLES, first_repeat
from routecert.task import Task

_EVIDENCE = ("tuning", "calibration", "audit")
_SURELY_SEEN = 20  # a start that is expected this often in calibration, and absent, is another population's


def certify(family: Sequence[RoutedCases], options: CertificationOptions) -> Certificate:
    """Certify one policy, or choose and certify one of a family.

    Args:
        family: The same cases as each policy routed them, in an order fixed in advance. The evaluation
            role feeds the bill and reported metrics only, and the unseen role metrics. Cases in the
            planning role guide the tests, as those in the tuning role do.
        options: The guarantee to certify.
    """
    first = family[0]
    rows: dict[str, NDArray[np.int64]] = {role: np.flatnonzero(first.role == role) for role in ROUTED_ROLES}
    _check(family, options, rows)
    certifier, cell_rule = certifier_of(options), cell_rule_of(options, first.task)
    starts = _covered_starts(first, cell_rule, rows)
    routes = [RouteKinds.of(cases) for cases in family]
    index = _index(first.task, cell_rule, routes, starts, certifier.kind == "cov")
    declined_at = (
        end for own in family for end in np.unique((own.terminal | own.owed)[own.owed > 0]).tolist()
    )
    index = replace(
        index, patterns=list(dict.fromkeys([*index.patterns, *map(first.task.pattern_name, declined_at)]))
    )
    outcomes = [outcomes_of(*member, index, starts) for member in zip(family, routes, strict=True)]
    units = {role: first.unit[of_role] for role, of_role in rows.items()}
    rows["tuning"], units["tuning"] = _guides(first, rows["tuning"], starts)
    roles = {role: [own.take(of_role) for own in outcomes] for role, of_role in rows.items()}
    cutoffs, cost_limit = [cases.policy.answer_cutoff for cases in family], _cost_limit(family)
    certificate, tried = assemble(index, roles, units, cutoffs, first.population, cost_limit)
    notes = _uncovered_note(len(rows["calibration"]) - sum(starts.values()))
    notes += (
        _units_note(first, rows["calibration"], options) if options.per_unit and certifier.has_delta else []
    )
    return replace(
        certificate,
        patterns=_with_every_stage(certificate.patterns, first.task, cell_rule),
        task=first.task,
        policy=family[certificate.policy_index].policy,
        family=[
            {
                "policy": family[candidate.position].policy.name,
                "answered_fraction": candidate.answered_fraction,
                "mean_cost": candidate.mean_cost,
            }
            for candidate in tried
        ],
        starts={first.task.pattern_name(start): count for start, count in starts.items()},
        notes=[*certificate.notes, *notes],
    ).with_statement_kept()


def independent_sample(cases: RoutedCases, options: CertificationOptions) -> RoutedCases:
    """Of one role's cases, those that stand for the population one by one, as a binomial test needs."""
    by_unit = options.per_unit and cases.population.kind == "new_units"
    if not (by_unit or options.prevalence):
        return cases
    routes, starts = RouteKinds.of(cases), dict.fromkeys(cases.start.tolist(), 0)
    index = _index(cases.task, cell_rule_of(options, cases.task), [routes], starts, gives_sets=False)
    outcomes, rows = outcomes_of(cases, routes, index, starts), np.arange(len(cases))
    if by_unit:
        rows = rows[with_units([outcomes], cases.unit, options.seed)[0].picked]
    if options.prevalence:
        rows = rows[at_prevalence([outcomes.take(rows)], index.classes, options.prevalence, options.seed)]
    return cases.take(np.sort(rows))


def _guides(
    cases: RoutedCases, tuning: NDArray[np.int64], starts: Collection[int]
) -> tuple[NDArray[np.int64], NDArray[np.str_]]:
    """The rows of the tuning and planning cases, and their units.

    Training roles keep every case of a unit. Where the routed roles keep one, each guide stands alone too.
    """
    planning = np.flatnonzero((cases.role == "planning") & np.isin(cases.start, list(starts)))
    rows = np.append(tuning, planning)
    if len(planning) and first_repeat(cases.unit[tuning].tolist()) is None:
        return rows, rows.astype(str)
    return rows, cases.unit[rows]


def _index(
    task: Task, cell_rule: CellRule, routes: Sequence[RouteKinds], starts: Mapping[int, int], gives_sets: bool
) -> CellIndex:
    kinds = sorted(
        {kind for member in routes for kind in member.kinds}, key=lambda kind: (*kind[1:], kind[0])
    )
    reached = (cell_rule.of_case(*kind) for kind in kinds if kind[0] in starts)
    names = dict.fromkeys([*filter(None, reached), *cell_rule.listed()])
    if not cell_rule.is_pattern:  # an order that no evaluation case can change
        names = dict.fromkeys(sorted(names))
    patterns = list(dict.fromkeys(task.pattern_name(end) for _, end, _ in kinds))
    return CellIndex(
        cell_rule, cell_rule.split_by_class(list(names), task.classes), patterns, task.classes, gives_sets
    )


def _covered_starts(
    cases: RoutedCases, cell_rule: CellRule, rows: Mapping[str, NDArray[np.int64]]
) -> dict[int, int]:
    """The starts that may be answered, with their calibration counts.

    Answering just the starts that calibration happened to hold would drop rare starts from deployment but
    not from the test. So where cells mix starts, the tuning cases fix them.
    """
    seen, tuned = (
        dict(sorted(Counter(cases.start[rows[r]].tolist()).items())) for r in ("calibration", "tuning")
    )
    if cell_rule.separates_starts or len(seen) == 1:
        return seen
    if not tuned:
        if min(seen.values()) == 1:
            raise InputError(
                "Some starts are so rare that calibration cannot tell which ones it covers. Give tuning "
                "cases, or set certification.cells to start."
            )
        return seen
    scale = len(rows["calibration"]) / len(rows["tuning"])
    return {
        start: seen.get(start, 0) for start, n in tuned.items() if start in seen or n * scale < _SURELY_SEEN
    }


def _with_every_stage(
    entries: Sequence[PatternEntry], task: Task, cell_rule: CellRule
) -> Sequence[PatternEntry]:
    """Where each source requires the last, a stage at which nothing stops says so. It takes no share of δ."""
    stages = sorted(task.with_prerequisites(1 << position) for position in range(len(task.sources)))
    if not cell_rule.is_pattern or any(earlier & ~later for earlier, later in pairwise(stages)):
        return entries
    listed = {entry.pattern for entry in entries}
    reason = "no tuning or calibration case stops at this stage"
    unused = (name for name in map(task.pattern_name, stages) if name not in listed)
    blanks = [PatternEntry(name, alpha=cell_rule.options.alpha).declined(reason) for name in unused]
    places = {task.pattern_name(pattern): pattern for pattern in (0, *stages)}  # detours come last
    return sorted([*entries, *blanks], key=lambda entry: places.get(entry.pattern, task.full_pattern + 1))


def _cost_limit(family: Sequence[RoutedCases]) -> float | None:
    """The price of all sources, unless some case paid more. Then nothing bounds the cost."""
    limit = family[0].task.most_cost
    return limit if all(cases.cost.max() <= limit * (1 + 1e-9) for cases in family) else None


def _uncovered_note(n_cases: int) -> list[str]:
    return [f"{n_cases} calibration cases have a start that no tuning case has, and decline."] * (n_cases > 0)


def _units_note(
    cases: RoutedCases, calibration: NDArray[np.int64], options: CertificationOptions
) -> list[str]:
    """Why new units were asked for, and are not covered."""
    word, n_units = cases.population.unit, len(np.unique(cases.unit[calibration]))
    fewest = error_free_cases(
        max([options.alpha, *options.class_alpha.values()]), options.spendable(options.delta)
    )
    if n_units < fewest:
        return [
            f"There are too few {word}s to certify new ones: calibration has {n_units}, and no test passes "
            f"with under {fewest}."
        ]
    if cases.population.kind == "these_units" and options.tests_all_cases:
        return [f"per_unit all covers new {word}s only where data.population is new_units."]
    return []


def _check(
    family: Sequence[RoutedCases], options: CertificationOptions, rows: Mapping[str, NDArray[np.int64]]
) -> None:
    first = family[0]
    options.check(first.task, n_policies=len(family), roles=[role for role in rows if len(rows[role])])
    if first.policy.calibration_aware and not options.chooses_policy:
        raise InputError(
            f"Calibration data has a say in the policy {first.policy.name!r}, which voids a plain "
            "certificate. Certify its whole family, with certification.family set."
        )
    if not len(rows["calibration"]):
        raise InputError("No routed case has the calibration role. Give the data one.")
    for other in family[1:]:
        shared = ["case_id", "unit", "role", "start", *["reference", "label"] * (first.task.truth is None)]
        if other.task != first.task or not all(
            np.array_equal(getattr(first, c), getattr(other, c)) for c in shared
        ):
            raise InputError(
                f"The policies {first.policy.name!r} and {other.policy.name!r} routed different cases. "
                "Route the same cases, in the same order, with every policy of the family."
            )
    evidence = (*_EVIDENCE, "evaluation") if options.bill_delta or options.decline_cap else _EVIDENCE
    check_independence(first, {role: rows[role] for role in evidence}, by_unit=bool(options.per_unit))
    check_planning(first, {role: rows[role] for role in HELD_OUT_ROLES})
    needs = [("calibration", options.target)]
    needs += [("calibration", "label")] if options.needs_labels else []
    needs += [("evaluation", "label")] if options.decline_cap else []
    needs += [(role, "label") for role in POPULATION_ROLES] if options.prevalence else []
    needs += [] if options.audit_cap is None else [("audit", "reference"), ("audit", "label")]
    for role, target in needs:
        if lacking := int((getattr(first, target)[rows[role]] == NO_TARGET).sum()):
            raise InputError(
                f"{lacking} {role} cases lack some source, so the reference model has no decision for them, "
                "and leaving them out would bias the certificate. Set certification.target to label."
                if target == "reference"
                else f"{lacking} {role} cases have no label, and leaving them out could bias the "
                "certificate. Label them, or certify against the reference model only."
            )
