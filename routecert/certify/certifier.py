"""From routed cases to a certificate."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET, RoutedCases
from routecert.certify import families
from routecert.certify.audit import audit_cells
from routecert.certify.cells import CellMap
from routecert.certify.certificate import Certificate
from routecert.certify.coverage import calibrate_sets
from routecert.certify.entries import PatternEntry
from routecert.certify.families import Candidate
from routecert.certify.figures import calibration_figures, cell_counts, evaluation_figures
from routecert.certify.independence import check_independence
from routecert.certify.options import CertificationOptions
from routecert.certify.outcomes import Member, Outcomes, Problem
from routecert.certify.risk import global_cutoff
from routecert.certify.routes import Routes, outcomes_of
from routecert.errors import InputError
from routecert.splits import ROUTED_ROLES, Population
from routecert.task import Task

_EVIDENCE = ("tuning", "calibration", "audit")
_SURELY_SEEN = 20  # a start that is expected this often in calibration, and absent, is another population's


def certify(family: Sequence[RoutedCases], options: CertificationOptions) -> Certificate:
    """Certify one policy, or choose and certify one of a family.

    Args:
        family: The same cases as each policy routed them, in an order fixed in advance. The evaluation
            and unseen roles feed reported figures only.
        options: The guarantee to certify.
    """
    first = family[0]
    rows: dict[str, NDArray[np.int64]] = {role: np.flatnonzero(first.role == role) for role in ROUTED_ROLES}
    _check(family, options, rows)
    starts = _covered_starts(first, options, rows)
    routes = [Routes.of(cases) for cases in family]
    problem = _problem(first, options, routes, starts)
    outcomes = [outcomes_of(*member, problem, starts) for member in zip(family, routes, strict=True)]
    tuning, calibration, audit = (rows[role] for role in _EVIDENCE)
    members = [
        Member(own.take(tuning), own.take(calibration), own.take(audit), cases.policy.answer_cutoff)
        for own, cases in zip(outcomes, family, strict=True)
    ]
    tried = run_tests(problem, members)
    chosen = tried[families.choose(options, [(c.answered_fraction, c.mean_cost) for c in tried])]
    evaluation, unseen = (outcomes[chosen.index].take(rows[role]) for role in ("evaluation", "unseen"))
    certificate = assemble(problem, members[chosen.index], chosen, first.population, evaluation, unseen)
    return replace(
        certificate,
        patterns=_with_every_stage(certificate.patterns, first.task, options),
        task=first.task,
        policy=family[chosen.index].policy,
        family=[
            {
                "policy": family[candidate.index].policy.name,
                "answered_fraction": candidate.answered_fraction,
                "mean_cost": candidate.mean_cost,
            }
            for candidate in tried
        ],
        starts={first.task.pattern_name(start): count for start, count in starts.items()},
        notes=[*certificate.notes, *_uncovered_note(len(rows["calibration"]) - sum(starts.values()))],
    )


def run_tests(problem: Problem, members: Sequence[Member]) -> list[Candidate]:
    if problem.options.kind == "cov":
        return [families.candidate(members, 0, calibrate_sets(problem, members[0].calibration))]
    if problem.options.cells == "global_cutoff":
        return [families.candidate(members, 0, global_cutoff(problem, members[0].calibration))]
    return families.candidates(problem, members)


def assemble(
    problem: Problem,
    member: Member,
    chosen: Candidate,
    population: Population,
    evaluation: Outcomes,
    unseen: Outcomes,
) -> Certificate:
    """Audit the chosen candidate if asked, and add the reported figures."""
    options, verdicts = problem.options, chosen.verdicts
    if options.audit_cap is not None:
        verdicts = audit_cells(problem, verdicts, member.audit)
    entries, listed = verdicts.entries, set(problem.cell_map.listed())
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
    return Certificate(
        options,
        population,
        shown,
        verdicts.misses,
        calibration_figures(problem, entries, member.calibration),
        evaluation_figures(problem, entries, evaluation),
        evaluation_figures(problem, entries, unseen) if len(unseen) else None,
        policy_index=chosen.index,
        notes=notes,
    )


def _problem(
    cases: RoutedCases, options: CertificationOptions, routes: Sequence[Routes], starts: Mapping[int, int]
) -> Problem:
    task = cases.task
    cell_map = CellMap(options, task)
    pairs = sorted({pair for member in routes for pair in member.pairs}, key=lambda pair: pair[::-1])
    reached = (cell_map.of_route(start, end) for start, end in pairs if start in starts)
    names = dict.fromkeys([*filter(None, reached), *cell_map.listed()])
    if options.cells != "pattern":  # an order that no evaluation case can change
        names = dict.fromkeys(sorted(names))
    patterns = list(dict.fromkeys(task.pattern_name(end) for _, end in pairs))
    return Problem(cell_map, cell_map.split_by_class(list(names), task.classes), patterns, task.classes)


def _covered_starts(
    cases: RoutedCases, options: CertificationOptions, rows: Mapping[str, NDArray[np.int64]]
) -> dict[int, int]:
    """The starts that may be answered, with their calibration counts.

    Answering just the starts that calibration happened to hold would drop rare starts from deployment but
    not from the test. So where cells mix starts, the tuning cases fix them.
    """
    seen, tuned = (
        dict(
            zip(
                *(part.tolist() for part in np.unique(cases.start[rows[role]], return_counts=True)),
                strict=True,
            )
        )
        for role in ("calibration", "tuning")
    )
    if options.cells == "start" or len(seen) == 1:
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
    entries: Sequence[PatternEntry], task: Task, options: CertificationOptions
) -> Sequence[PatternEntry]:
    """Where each source requires the last, a stage at which nothing stops says so. It takes no share of δ."""
    stages = sorted(task.with_prerequisites(1 << index) for index in range(len(task.sources)))
    if options.cells != "pattern" or any(earlier & ~later for earlier, later in pairwise(stages)):
        return entries
    listed = {entry.pattern for entry in entries}
    reason = "no tuning or calibration case stops at this stage"
    unused = (name for name in map(task.pattern_name, stages) if name not in listed)
    blanks = [PatternEntry(name, alpha=options.alpha).declined(reason) for name in unused]
    return sorted([*entries, *blanks], key=lambda entry: task.parse_pattern(entry.pattern))


def _uncovered_note(n_cases: int) -> list[str]:
    return [f"{n_cases} calibration cases have a start that no tuning case has, and decline."] * (n_cases > 0)


def _check(
    family: Sequence[RoutedCases], options: CertificationOptions, rows: Mapping[str, NDArray[np.int64]]
) -> None:
    first = family[0]
    options.check(first.task, n_policies=len(family), roles=[role for role in rows if len(rows[role])])
    if first.policy.calibration_aware and options.family == "none":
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
