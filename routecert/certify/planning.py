"""How many calibration cases a certificate needs."""

import math
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray

from routecert.certify.bounds import allowed_errors, cases_for_power, error_free_cases, upper_bound
from routecert.certify.certificate import Certificate
from routecert.certify.options import REDRAW_CHANCE, LookCount
from routecert.certify.procedures.betting import STAKES, gains, units_needed
from routecert.errors import InputError
from routecert.ranges import AboveZeroToOne, BelowOne, Probability, Range, Share, check_ranges
from routecert.store.formats import to_plain

_Level = Annotated[float, Range(ge=1e-12, lt=1)]
_BILLED_CASES = 1000
_Ways = Annotated[int, Range(ge=1, le=10**18)]


def plan_ahead(
    alpha: _Level,
    delta: _Level,
    patterns: _Ways,
    policies: _Ways,
    sequential: bool,
    continue_from: Annotated[int, Range(ge=0, le=64)],
    risk: BelowOne | None,
    power: _Level,
    share: AboveZeroToOne | None,
    looks: LookCount = 1,
    delta_shares: Literal["equal", "by_size"] = "equal",
    prevalence: tuple[Share, Share] | None = None,
    per_unit: Literal["one", "all", "auto"] | None = None,
    cases_per_unit: Annotated[int, Range(ge=1, le=500)] = 10,
    correlation: Probability = 0.1,
    bill_delta: Share | None = None,
) -> dict[str, Any]:
    """The arguments are the options of `routecert plan`."""
    check_ranges("--", plan_ahead, locals())
    by_size = delta_shares == "by_size"
    if (by_size or bill_delta) and share is None:
        raise InputError(f"{'--delta_shares by_size' if by_size else '--bill_delta'} needs --share. Give it.")
    if prevalence and per_unit == "all":
        raise InputError("--per_unit all does not go with --prevalence. Set --per_unit to one or auto.")
    spent = (1 - REDRAW_CHANCE if prevalence else 1) / looks
    ways = (1 / (share or 1) if by_size else patterns) * (1 if sequential else policies)
    level = delta * spent / (ways * 2**continue_from)
    plan: dict[str, Any] = {
        "alpha": alpha,
        "level": level,
        "error_free_answers": error_free_cases(alpha, level),
    }
    answers: Any = plan["error_free_answers"]
    if continue_from:
        plan["added_by_continuing"] = answers - error_free_cases(alpha, delta * spent / ways)
    if risk is not None:
        answers = cases_for_power(risk, alpha, level, power)
        if answers is None:
            raise InputError(f"--risk {risk} is not clearly below --alpha {alpha}. Lower it.")
        plan |= {"risk": risk, "power": power, "answers": answers}
        plan["allowed_errors"] = allowed_errors(answers, alpha, level)
    n_cases = math.ceil(answers / (share or 1) - 1e-9)
    if share is not None:
        plan |= {"share": share, "calibration_cases": n_cases}
    if looks > 1:
        plan["looks"] = looks
    if prevalence:
        plan |= {"prevalence": list(prevalence), "drawn_cases": n_cases}
        plan["cases_before_drawing"] = n_cases = _cases_before_drawing(n_cases, *prevalence)
    if per_unit:
        plan["units_with_one_case"] = n_cases
    if per_unit in ("all", "auto") and not prevalence:
        outcomes = _unit_outcomes(cases_per_unit, share or 1, risk or 0, correlation)
        gain = gains(outcomes[0], outcomes[1], alpha, STAKES[:, None])
        needed = units_needed(gain, outcomes[2], level, 0.5 if risk is None else power)
        plan |= {"cases_per_unit": cases_per_unit, "correlation": correlation, "units_with_all_cases": needed}
    if bill_delta and share:
        declined = round((1 - share) * _BILLED_CASES)
        bound = 1 - upper_bound(declined, _BILLED_CASES, bill_delta * spent / 2)
        plan |= {"evaluation_cases": _BILLED_CASES, "answered_bound": bound}
    return plan


def _cases_before_drawing(n_drawn: int, found: float, stated: float) -> int:
    """The cases at one prevalence that give so many at another, for two classes."""
    from scipy import stats  # slow to import

    pairs = ((stated, found), (1 - stated, 1 - found))
    sizes = [float(stats.binom.isf(REDRAW_CHANCE / 2, n_drawn, wanted)) / own for wanted, own in pairs]
    return math.ceil(max(sizes))


def _unit_outcomes(size: int, share: float, risk: float, correlation: float) -> NDArray[np.float64]:
    """For each possible unit: the share of its cases answered wrongly, the share answered, and its chance."""
    from scipy import stats

    answers, errors = np.tril_indices(size + 1)
    if risk == 0 or correlation == 0:
        chance = stats.binom.pmf(errors, answers, risk)
    else:
        weight = max(1 / correlation - 1, 1e-9)
        chance = stats.betabinom.pmf(errors, answers, risk * weight, (1 - risk) * weight)
    return np.stack([errors / size, answers / size, chance * stats.binom.pmf(answers, size, share)])


def plan_for_run(certificate: Certificate) -> dict[str, Any]:
    """What each declined entry lacks."""
    n_cases = certificate.calibration["n_cases"]
    declined: list[dict[str, Any]] = [
        {
            "pattern": entry.title,
            "n_routed": entry.n_routed,
            "n_missing": entry.n_missing,
            "calibration_cases": (
                math.ceil(entry.n_missing * n_cases / entry.n_routed)
                if entry.n_missing and entry.n_routed
                else None
            ),
            "reason": entry.reason,
        }
        for entry in certificate.patterns
        if entry.status == "declined"
    ]
    plan = {"n_cases": n_cases, "declined": declined}
    if certificate.per_unit:
        n_units = certificate.calibration.get("n_units", n_cases)
        plan |= {"per_unit": certificate.per_unit, "n_units": n_units}
        for row in declined:
            row["calibration_units"] = row["calibration_cases"] and math.ceil(
                row["calibration_cases"] * n_units / n_cases
            )
    if (looks := certificate.options.looks) > 1:
        plan["looks_left"] = looks - certificate.provenance.get("look", 1)
    return plan | ({"bill": to_plain(certificate.bill)} if certificate.bill else {})
