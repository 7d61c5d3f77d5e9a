"""From outcomes to a certificate, whether RouteCert routed the cases or a user's own system did."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.cases import NO_TARGET
from routecert.certify import families
from routecert.certify.certificate import Certificate
from routecert.certify.certifiers.base import Certifier
from routecert.certify.entries import settled
from routecert.certify.families import Candidate
from routecert.certify.metrics import calibration_metrics, cell_counts, evaluation_metrics, true_classes
from routecert.certify.outcomes import CellIndex, Outcomes, PolicyOutcomes
from routecert.certify.procedures.audit import audit_cells
from routecert.certify.procedures.bill import bound_bill
from routecert.certify.procedures.claims import claim_by_guides, needs_guides
from routecert.certify.procedures.declines import certify_declines
from routecert.certify.sampling import at_prevalence, guide_units, strata, with_units
from routecert.certify.translation import FAMILY_RULES, certifier_of, unit_certifier_of
from routecert.errors import InputError
from routecert.splits import HELD_OUT_ROLES, ROUTED_ROLES, Population

# For each role, its cases under each policy.
Roles = Mapping[str, Sequence[Outcomes]]


class AbsentClass(InputError):
    """No sample can be drawn at the stated prevalence."""


def assemble(
    index: CellIndex,
    roles: Roles,
    units: Mapping[str, NDArray[Any]],
    answer_cutoffs: Sequence[float | None],
    population: Population,
    cost_limit: float | None,
) -> tuple[Certificate, list[Candidate]]:
    """Test the policies, choose one, audit it, bound its bill, and add the reported metrics.

    Args:
        index: The cells, and the options.
        roles: The roles that have cases. The `tuning` role holds all the guide cases.
        units: The unit of each case, for the roles in which it is known.
        answer_cutoffs: For each policy, the confidence from which it answers, if it fixes one.
        population: Whom the calibration cases stand for.
        cost_limit: The most that a case can cost, if that is known.
    """
    options, roles = index.options, _with_units(index, roles, units, population)
    per_unit, notes = _per_unit(index, roles, answer_cutoffs, population), []
    if per_unit == "all" and options.shares_by_counts and needs_guides(index) and not len(roles["tuning"][0]):
        roles = _with_guides_from_calibration(roles, options.seed)
        notes.append(
            f"There are no tuning cases, so {roles['tuning'][0].n_units:,} calibration {population.unit}s "
            "chose the patterns, and are not tested."
        )
    given = roles["calibration"][0]
    certifier = unit_certifier_of(options) if per_unit == "all" else certifier_of(options)
    roles = _as_tested(index, roles, one_per_unit=per_unit == "one")
    members = _members(roles, answer_cutoffs)
    tried = FAMILY_RULES[options.family](certifier, index, members)
    chosen = tried[families.choose(options, [(c.answered_fraction, c.mean_cost) for c in tried])]
    member, verdicts = members[chosen.position], chosen.verdicts
    evaluation, unseen = (roles[role][chosen.position] for role in ("evaluation", "unseen"))
    if options.audit_cap is not None:
        verdicts = audit_cells(index, verdicts, member.audit.one_per_unit(), certifier.tests_once)
    (entries, declines), listed = (
        certify_declines(index, verdicts.entries, evaluation),
        set(index.cell_rule.listed()),
    )
    calibration, evaluation, unseen = (
        settled(entries, own) for own in (member.calibration, evaluation, unseen)
    )
    shown = [
        replace(entry, evaluation=counts)
        for cell, (entry, counts) in enumerate(zip(entries, cell_counts(entries, evaluation), strict=True))
        if member.calibration.n_routed(cell) or member.tuning.n_routed(cell) or entry.pattern in listed
    ]
    notes += _notes(index, member.calibration, chosen)
    notes += _sampling_notes(index, given, member.calibration, per_unit, population.unit)
    if options.may_test_all_cases and per_unit == "one" and not len(member.tuning):
        notes.append("There are no tuning cases for per_unit auto to choose on. Give some, or set it to all.")
    bill, is_labelled = None, (evaluation.label != NO_TARGET).any()
    if options.bill_delta is not None and len(evaluation):
        bill = bound_bill(index, entries, calibration, evaluation, cost_limit)
    certificate = Certificate(
        options,
        population,
        shown,
        verdicts.misses,
        calibration_metrics(index, entries, calibration),
        evaluation_metrics(index, entries, evaluation),
        evaluation_metrics(index, entries, unseen) if len(unseen) else None,
        policy_index=chosen.position,
        notes=notes,
        per_unit=per_unit,
        bill=bill,
        declines=declines,
        true_classes=true_classes(index, entries, evaluation if is_labelled else member.calibration),
    )
    return certificate, tried


def _with_units(
    index: CellIndex, roles: Roles, units: Mapping[str, NDArray[Any]], population: Population
) -> Roles:
    """Every role, empty or not, with its cases grouped by unit where the options count units."""
    options = index.options
    empty = [cases.take(np.empty(0, dtype=np.int64)) for cases in roles["calibration"]]
    complete: dict[str, Sequence[Outcomes]] = {role: roles.get(role, empty) for role in ROUTED_ROLES}
    if options.per_unit and population.kind == "new_units":
        complete |= {role: with_units(roles[role], names, options.seed) for role, names in units.items()}
    return complete


def _with_guides_from_calibration(roles: Roles, seed: int) -> Roles:
    members = roles["calibration"]
    guides = guide_units(members, seed)
    return {
        **roles,
        "tuning": [cases.take(guides) for cases in members],
        "calibration": [cases.take(~guides) for cases in members],
    }


def _members(roles: Roles, answer_cutoffs: Sequence[float | None]) -> list[PolicyOutcomes]:
    parts = zip(roles["tuning"], roles["calibration"], roles["audit"], answer_cutoffs, strict=True)
    return [PolicyOutcomes(*of_policy) for of_policy in parts]


def _per_unit(
    index: CellIndex, roles: Roles, answer_cutoffs: Sequence[float | None], population: Population
) -> Literal["one", "all"] | None:
    """The cases of a unit that are tested. Of calibration, only the number of units may sway the choice."""
    options, tuning, n_units = index.options, roles["tuning"][0], roles["calibration"][0].n_units
    if population.kind != "new_units":
        return None
    if options.tests_all_cases:
        return "all"
    if options.may_test_all_cases and tuning.n_units < len(tuning):
        members = _members(roles, answer_cutoffs)
        claim = claim_by_guides(index, roles["tuning"], n_units, ways=len(members))

        def prospect(certifier: Certifier) -> float:
            return max(certifier.expected_answers(index, member, claim) for member in members)

        if prospect(unit_certifier_of(options)) > prospect(certifier_of(options)):
            return "all"
    return "one" if any(roles[role][0].n_units < len(roles[role][0]) for role in HELD_OUT_ROLES) else None


def _as_tested(index: CellIndex, roles: Roles, one_per_unit: bool) -> Roles:
    options, drawn = index.options, dict(roles)
    if one_per_unit:
        for role in ("calibration", "audit", "evaluation") if options.prevalence else ("calibration",):
            drawn[role] = [cases.one_per_unit() for cases in roles[role]]
    for role, members in drawn.items() if options.prevalence else ():
        rows = at_prevalence(members, index.classes, options.prevalence, options.seed)
        if role in ("calibration", "evaluation") and len(members[0]) and not len(rows):
            found = strata(members[0].label, index.classes, options.prevalence)
            absent = next(name for name, (cases, _) in found.items() if not cases.any())
            raise AbsentClass(
                f"No {role} case is of the class {absent}, so none can be drawn at the stated prevalence. "
                "Supply some, or drop the option prevalence."
            )
        if len(rows) or role != "tuning":  # any guide is better than none
            drawn[role] = [cases.take(rows) for cases in members]
    return drawn


def _notes(index: CellIndex, calibration: Outcomes, chosen: Candidate) -> list[str]:
    options, notes = index.options, []
    if options.max_cost is not None and chosen.mean_cost > options.max_cost:
        notes.append(f"The policy costs more than the aim of {options.max_cost}. It came nearest.")
    if options.min_answered is not None and chosen.answered_fraction < options.min_answered:
        notes.append(f"The policy answers less than the aim of {options.min_answered}. It came nearest.")
    if options.a_min is not None:
        notes += [
            f"{e.title} answers {e.n_answered / e.n_routed:.1%} of its calibration cases, less than a_min of "
            f"{options.a_min}. Its coverage holds, but the cap on errors among its answers may not."
            for e in chosen.verdicts.entries
            if e.status == "certified" and e.n_answered < options.a_min * e.n_routed
        ]
    if failed := calibration.n_failed:
        notes.append(
            f"There is no finite confidence for {failed} calibration cases, as a guard on their inputs "
            "or the model failed. Such cases decline."
        )
    return notes


def _sampling_notes(
    index: CellIndex, given: Outcomes, tested: Outcomes, per_unit: str | None, unit: str
) -> list[str]:
    notes, n_units = [], given.n_units
    if per_unit == "all":
        notes.append(
            f"The test counts {n_units:,} calibration {unit}s, with all {len(given):,} of their cases."
        )
    elif n_units < len(given):
        notes.append(
            f"The test takes one random case of each of {n_units:,} calibration {unit}s, and leaves out "
            f"{len(given) - n_units:,} others."
        )
    if index.options.prevalence:
        notes.append(
            f"The test takes {len(tested):,} of {n_units:,} calibration cases, drawn at the stated "
            "prevalence. Evaluation cases are drawn alike."
        )
    return notes
