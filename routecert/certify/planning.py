"""How many calibration cases a certificate needs."""

import math
from typing import Annotated, Any

from routecert.certify.bounds import allowed_errors, cases_for_power, error_free_cases
from routecert.certify.certificate import Certificate
from routecert.errors import InputError
from routecert.ranges import AboveZeroToOne, BelowOne, Range, check_ranges

_Level = Annotated[float, Range(ge=1e-12, lt=1)]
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
) -> dict[str, Any]:
    """The arguments are the options of `routecert plan`."""
    check_ranges("--", plan_ahead, locals())
    ways = patterns * (1 if sequential else policies)
    level = delta / (ways * 2**continue_from)
    plan: dict[str, Any] = {
        "alpha": alpha,
        "level": level,
        "error_free_answers": error_free_cases(alpha, level),
    }
    answers: Any = plan["error_free_answers"]
    if continue_from:
        plan["added_by_continuing"] = answers - error_free_cases(alpha, delta / ways)
    if risk is not None:
        answers = cases_for_power(risk, alpha, level, power)
        if answers is None:
            raise InputError(f"--risk {risk} is not clearly below --alpha {alpha}. Lower it.")
        plan |= {"risk": risk, "power": power, "answers": answers}
        plan["allowed_errors"] = allowed_errors(answers, alpha, level)
    if share is not None:
        plan |= {"share": share, "calibration_cases": math.ceil(answers / share - 1e-9)}
    return plan


def plan_for_run(certificate: Certificate) -> dict[str, Any]:
    """What each declined entry lacks."""
    n_cases = certificate.calibration["n_cases"]
    declined = [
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
    return {"n_cases": n_cases, "declined": declined}
