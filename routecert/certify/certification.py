"""From routed cases to a certificate."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import families
from routecert.certify.cells import CellRule
from routecert.certify.certificate import Certificate
from routecert.certify.certifiers.base import Certifier
from routecert.certify.entries import PatternEntry
from routecert.certify.families import Candidate
from routecert.certify.independence import check_independence
from routecert.certify.metrics import calibration_metrics, cell_counts, evaluation_metrics
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import CellIndex, Outcomes, PolicyOutcomes
from routecert.certify.procedures.audit import audit_cells
from routecert.certify.routes import RouteKinds, outcomes_of
from routecert.certify.statement import guarantee_of
from routecert.certify.translation import FAMILY_RULES, cell_rule_of, certifier_of
from routecert.errors import InputError
from routecert.parts import is_ours
from routecert.splits import ROUTED_ROLES, Population
from routecert.task import Task

_EVIDENCE = ("tuning", "calibration", "audit")
_SURELY_SEEN = 20  # a start that is expected this often in calibration, and absent, is another population's


def certify(family: Sequence[RoutedCases], options: CertificationOptions) -> Certificate:
    """Certify one policy, or choose and certify one of a family.

    Args:
        family: The same cases as each policy routed them, in an order fixed in advance. The evaluation
            and unseen roles feed reported metrics only.
        options: The guarantee to certify.
    """
    first = family[0]
    rows: dict[str, NDArray[np.int64]] = {role: np.flatnonzero(first.role == role) for role in ROUTED_ROLES}
    _check(family, options, rows)
    certifier, cell_rule = certifier_of(options), cell_rule_of(options, first.task)
    starts = _covered_starts(first, cell_rule, rows)
    routes = [RouteKinds.of(cases) for cases in family]
    index = _index(first.task, cell_rule, routes, starts, certifier.kind == "cov")
    outcomes = [outcomes_of(*member, index, starts) for member in zip(family, routes, strict=True)]
    tuning, calibration, audit = (rows[role] for role in _EVIDENCE)
    members = [
        PolicyOutcomes(own.take(tuning), own.take(calibration), own.take(audit), cases.policy.answer_cutoff)
        for own, cases in zip(outcomes, family, strict=True)
    ]
    tried = FAMILY_RULES[options.family](certifier, index, members)
    chosen = tried[families.choose(options, [(c.answered_fraction, c.mean_cost) for c in tried])]
    evaluation, unseen = (outcomes[chosen.position].take(rows[role]) for role in ("evaluation", "unseen"))
    certificate = assemble(
        certifier, index, members[chosen.position], chosen, first.population, evaluation, unseen
    )
    return replace(
        certificate,
        patterns=_with_every_stage(certificate.patterns, first.task, cell_rule),
        task=first.task,
        policy=family[chosen.position].policy,
        family=[
            {
                "policy": family[candidate.position].policy.name,
                "answered_fraction": candidate.answered_fraction,
                "mean_cost": candidate.mean_cost,
            }
            for candidate in tried
        ],
        starts={first.task.pattern_name(start): count for start, count in starts.items()},
        notes=[*certificate.notes, *_uncovered_note(len(rows["calibration"]) - sum(starts.values()))],
    )


def assemble(
    certifier: Certifier,
    index: CellIndex,
    member: PolicyOutcomes,
    chosen: Candidate,
    population: Population,
    evaluation: Outcomes,
    unseen: Outcomes,
) -> Certificate:
    """Audit the chosen candidate if asked, and add the reported metrics."""
    options, verdicts = index.options, chosen.verdicts
    if options.audit_cap is not None:
        verdicts = audit_cells(index, verdicts, member.audit, certifier.tests_once)
    entries, listed = verdicts.entries, set(index.cell_rule.listed())
    shown = [
        replace(entry, evaluation=counts)
        for cell, (entry, counts) in enumerate(zip(entries, cell_counts(entries, evaluation), strict=True))
        if member.calibration.n_routed(cell) or member.tuning.n_routed(cell) or entry.pattern in listed
    ]
    notes = []
    if options.max_cost is not None and chosen.mean_cost > options.max_cost:
        notes.append(f"The policy costs more than the aim of {options.max_cost}. It came nearest.")
    if options.min_answered is not None and chosen.answered_fraction < options.min_answered:
        notes.append(f"The policy answers less than the aim of {options.min_answered}. It came nearest.")
    if failed := int(np.isnan(member.calibration.confidence).sum()):
        notes.append(
            f"The model gave no finite confidence for {failed} calibration cases. Such cases decline."
        )
    stated = None if is_ours(type(certifier)) else guarantee_of(certifier, index.cell_rule, population)
    return Certificate(
        options,
        population,
        shown,
        verdicts.misses,
        calibration_metrics(index, entries, member.calibration),
        evaluation_metrics(index, entries, evaluation),
        evaluation_metrics(index, entries, unseen) if len(unseen) else None,
        policy_index=chosen.position,
        notes=notes,
        outside_guarantee=stated,
    )


def _index(
    task: Task, cell_rule: CellRule, routes: Sequence[RouteKinds], starts: Mapping[int, int], gives_sets: bool
) -> CellIndex:
    pairs = sorted({pair for member in routes for pair in member.pairs}, key=lambda pair: pair[::-1])
    reached = (cell_rule.of_route(start, end) for start, end in pairs if start in starts)
    names = dict.fromkeys([*filter(None, reached), *cell_rule.listed()])
    if not cell_rule.is_pattern:  # an order that no evaluation case can change
        names = dict.fromkeys(sorted(names))
    patterns = list(dict.fromkeys(task.pattern_name(end) for _, end in pairs))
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
    return sorted([*entries, *blanks], key=lambda entry: task.parse_pattern(entry.pattern))


def _uncovered_note(n_cases: int) -> list[str]:
    return [f"{n_cases} calibration cases have a start that no tuning case has, and decline."] * (n_cases > 0)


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
        shared = ("case_id", "unit", "role", "start", "reference", "label")
        if other.task != first.task or not all(
            np.array_equal(getattr(first, c), getattr(other, c)) for c in shared
        ):
            raise InputError(
                f"The policies {first.policy.name!r} and {other.policy.name!r} routed different cases. "
                "Route the same cases, in the same order, with every policy of the family."
            )
    check_independence(first, {role: rows[role] for role in _EVIDENCE})
    needs = [("calibration", options.target)]
    needs += [("calibration", "label")] if options.miss_cap else []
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
