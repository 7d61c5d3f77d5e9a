"""The guarantee, as a certificate states it."""

from typing import Any

from routecert.certify.cells import CellRule
from routecert.certify.certifiers.base import Certifier
from routecert.parts import class_path, is_ours
from routecert.splits import Population


def guarantee_of(certifier: Certifier, cell_rule: CellRule, population: Population) -> dict[str, Any]:
    options, kind = cell_rule.options, type(certifier)
    target = "the true label" if options.targets_label else "the reference model's decision on all sources"
    caveats = {
        "no single pattern has a guarantee": not cell_rule.covers_each_pattern,
        f"nothing is promised for another {population.unit}": population.kind == "these_units",
        "the data is simulated": population.simulated,
        f"this rests on {class_path(kind)}, a certifier from outside RouteCert": not is_ours(kind),
    }
    claim = f"For {population.description}, {certifier.claim(cell_rule, target)}"
    return {
        "kind": certifier.kind,
        "scope": "simultaneous" if options.is_simultaneous else "pointwise",
        "target": options.target,
        "alpha": options.alpha,
        **({"delta": options.delta} if certifier.has_delta else {}),
        "per_pattern": cell_rule.covers_each_pattern,
        "statement": "; ".join([claim, *(caveat for caveat, applies in caveats.items() if applies)]) + ".",
    }
