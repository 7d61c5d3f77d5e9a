"""The guarantee, as a certificate states it."""

import math
from decimal import ROUND_CEILING, Context
from typing import TYPE_CHECKING, Any

from routecert.certify.certifiers.base import percent
from routecert.certify.entries import Bill
from routecert.certify.translation import certifier_of
from routecert.parts import class_path, is_ours

if TYPE_CHECKING:
    from routecert.certify.certificate import Certificate


def guarantee_of(certificate: "Certificate") -> dict[str, Any]:
    options, cell_rule, population = certificate.options, certificate.cell_rule, certificate.population
    certifier = certifier_of(options)
    kind = type(certifier)
    target = "the true label" if options.targets_label else "the reference model's decision on all sources"
    caveats = {
        "no single pattern has a guarantee": not cell_rule.covers_each_pattern,
        f"nothing is promised for another {population.unit}": population.kind == "these_units",
        "the data is simulated": population.simulated,
        f"this rests on {class_path(kind)}, a certifier from outside RouteCert": not is_ours(kind),
    }
    clauses = [f"For {population.description}, {certifier.claim(cell_rule, target)}"]
    clauses += [bill_clause(certificate.bill)] if certificate.bill else []
    clauses += _assumptions(certificate)
    clauses += [caveat for caveat, applies in caveats.items() if applies]
    return {
        "kind": certifier.kind,
        "scope": "simultaneous" if options.is_simultaneous and certifier.has_delta else "pointwise",
        "target": options.target,
        "alpha": options.alpha,
        **({"delta": options.delta} if certifier.has_delta else {}),
        "per_pattern": cell_rule.covers_each_pattern,
        "statement": "; ".join(clauses) + ".",
    }


def bill_clause(bill: Bill) -> str:
    """Its figures are rounded outwards."""
    bounds = f"at least {percent(math.floor(1000 * bill.answered_bound) / 1000)} of cases are answered"
    if bill.cost_bound is not None:
        cost = Context(prec=3, rounding=ROUND_CEILING).create_decimal(repr(bill.cost_bound))
        bounds += f", at a mean cost of at most {cost:f}"
    return f"with probability at least {percent(1 - bill.delta)} over the evaluation cases, {bounds}"


def _assumptions(certificate: "Certificate") -> list[str]:
    options, population, policy = certificate.options, certificate.population, certificate.policy
    unit, clauses = population.unit, []
    if certificate.per_unit:
        clauses.append(f"rates are of a random case of a new {unit}, so each {unit} counts equally")
    if options.looks > 1:
        clauses.append(
            f"this holds over at most {options.looks} looks at the data, declared before the first"
        )
    if options.prevalence:
        shares = " and ".join(
            f"{percent(share)} {name}" for name, share in sorted(options.prevalence.items())
        )
        clauses.append(f"it assumes that cases are {shares}, and differ from calibration's in that mix alone")
    if certificate.task is None:
        clauses.append("it assumes that cases start, and sources are available, as in the table")
    else:
        clauses.append(
            f"it assumes that sources are as available as in calibration, and that {population.starts}"
        )
    if policy is not None and "guard" in policy.settings:
        clauses.append("a case whose inputs fail the guard must decline, as it did in calibration")
    return clauses
