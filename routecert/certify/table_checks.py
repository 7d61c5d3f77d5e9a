"""Refuses tables that cannot give a true certificate."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
import scipy

from routecert.certify.case_table import CaseTable, Tables
from routecert.certify.independence import first_shared
from routecert.certify.options import CertificationOptions
from routecert.certify.translation import cell_rule_of, certifier_of
from routecert.errors import InputError
from routecert.splits import first_repeat

_BY_CHANCE = 1e-6  # that tables of different cases are taken to overlap
_BY_CHANCE_WITH_NO_TIES = 1e-3  # where no row occurs twice in one table, any shared row is suspect
_TELLTALE_CONFIDENCES = 10  # two tables that agree on this many distinct confidences are one table


def check_options(tables: Tables, options: CertificationOptions, new_units: bool) -> None:
    beyond_a_table = {
        "kind cov": certifier_of(options).kind == "cov",
        "audit_cap": options.audit_cap is not None,
        "family": options.chooses_policy,
        f"cells {options.cells}": cell_rule_of(options, None).needs_routes,
    }
    for name in (name for name, used in beyond_a_table.items() if used):
        raise InputError(f"{name} needs more than a table holds. Drop it, or pass routed cases to `certify`.")
    mapped = [name for names in options.cell_map.values() for name in names]
    if len(set(mapped)) < len(mapped):
        raise InputError("cell_map names a pattern twice. Put each pattern in one cell.")
    if options.tests_all_cases and not new_units:
        raise InputError("per_unit all certifies new units, and the population is these_units. Drop one.")
    if options.cost_limit is not None and "evaluation" not in tables:
        raise InputError(
            "cost_limit serves the bill, which is bounded on an evaluation table of other cases, since the "
            "calibration cases choose the cutoffs. Give evaluation too, or drop cost_limit."
        )
    if options.bill_delta is None and "evaluation" in tables:
        raise InputError("The evaluation table serves the bill, and bill_delta is null. Set bill_delta.")
    needs: dict[str, tuple[str, ...]] = {"class_alpha": ("prediction",), "prevalence": ("label",)}
    needs |= {"miss_cap": ("prediction", "label")} if options.miss_limits else {}
    needs |= {"cost_limit": ("cost",)}
    # Where units repeat in one table, another's rows cannot be taken for independent cases.
    if options.tests_all_cases or any(first_repeat(list(t.columns.get("unit", ()))) for t in tables.values()):
        needs |= {"per_unit": ("unit",)}
    for role, table in tables.items():
        for option, needed in needs.items():
            is_set = getattr(options, option) not in (None, {}) and (role, option) != ("tuning", "cost_limit")
            if is_set and not all(name in table.columns for name in needed):
                raise InputError(f"{option} needs {' and '.join(needed)} in the {role} table. Add that.")
    if "evaluation" in tables:
        _check_costs(tables["evaluation"], options.cost_limit)
        for table in tables.values() if options.cost_limit is not None else ():
            _check_costs(table, options.cost_limit)


def _check_costs(table: CaseTable, limit: float | None) -> None:
    if (cost := table.columns.get("cost")) is None:
        return
    if limit is None:
        raise InputError("A bound on the mean cost needs the most that one case can cost. Give cost_limit.")
    if cost.max() > limit:
        raise InputError(
            f"{table.where(int(cost.argmax()))}: cost is {cost.max():g}, above the cost_limit of {limit:g}. "
            "Give the most that any case could ever cost."
        )


def check_correct(
    prediction: Sequence[str], label: Sequence[str], correct: Sequence[float], where: Callable[[int], str]
) -> None:
    """Against the true label, `correct` follows from the other two wherever both are given."""
    for row, (answer, truth, is_right) in enumerate(zip(prediction, label, correct, strict=True)):
        if answer and truth and (answer == truth) != is_right:
            raise InputError(
                f"{where(row)}: correct contradicts prediction and label. Correct the row, or set the "
                "target to reference if that is what `correct` is about."
            )


def check_units(tables: Tables, as_given: Tables, may_repeat: bool, new_units: bool) -> None:
    """Messages name the units as they were given."""
    units = {role: table.columns["unit"] for role, table in tables.items() if "unit" in table.columns}
    for role in (role for role in units if role != "tuning" and not may_repeat):
        if repeat := first_repeat(units[role].tolist()):
            table, (first, second) = as_given[role], as_given[role].columns["unit"][list(repeat)]
            raise InputError(
                f"{table.where(repeat[1])} repeats the unit {first!r} of {table.where(repeat[0])}"
                f"{f' as {second!r}' if second != first else ''}, so the cases are not independent. Keep "
                "one case per unit, chosen without looking at its outcome, set per_unit to one, all or auto, "
                "or set the population to these_units."
            )
    for role, other in combinations(units, 2):
        must_differ = new_units or "tuning" in (role, other)
        if must_differ and (row := first_shared(units[role], units[other])) is not None:
            n_shared, table = len(set(units[role]) & set(units[other])), as_given[role]
            raise InputError(
                f"{table.where(row)}: the unit {table.columns['unit'][row]!r} is in the {other} table too, "
                f"which would void the certificate. The tables share {n_shared:,} of their units. Keep each "
                "unit in one table."
            )


def check_overlap(tables: Tables, new_units: bool) -> None:
    """Where units do not show that two tables hold other cases, their rows must not show the opposite."""
    for role, other in combinations(tables, 2):
        pair = tables[role], tables[other]
        if all("unit" in table.columns for table in pair) and (new_units or "tuning" in (role, other)):
            continue
        rows = [
            Counter(zip(t.columns["pattern"], t.columns["confidence"].tolist(), strict=True)) for t in pair
        ]
        own, others = (np.sort(table.columns["confidence"]) for table in pair)
        is_copy = np.array_equal(own, others) and len(np.unique(own)) >= _TELLTALE_CONFIDENCES
        has_ties = any(max(counts.values()) > 1 for counts in rows)
        if is_copy or _chance_of_likeness(*rows) < (_BY_CHANCE if has_ties else _BY_CHANCE_WITH_NO_TIES):
            raise InputError(
                f"The {other} table holds {role} cases again, which would void the certificate: "
                f"{(rows[0] & rows[1]).total():,} rows are in both, more than chance explains. Keep each "
                "case in one table. If they do differ, show it with a unit column in both."
            )


def _chance_of_likeness(first: Counter[tuple[str, float]], second: Counter[tuple[str, float]]) -> float:
    """A bound on the chance that equal rows lie so often in different tables, if their cases differ.

    Rounded confidences are often equal by chance, but then as often within a table as across the two.
    """
    share = first.total() / (first.total() + second.total())
    groups = Counter((first[row], count) for row, count in (first + second).items() if count > 1)
    rates = np.geomspace(0.01, 100, 41)[:, None]
    logarithm = np.zeros(len(rates))  # of Chernoff's bound, at each rate
    for size in {size for _, size in groups}:
        own = np.arange(size + 1)
        together = ((own - size * share) ** 2 - own * (1 - share) ** 2 - (size - own) * share**2) / size
        chance = scipy.special.xlogy(own, share) + scipy.special.xlogy(size - own, 1 - share)
        chance -= scipy.special.betaln(own + 1, size - own + 1) + math.log(size + 1)
        moment = scipy.special.logsumexp(chance - rates * together, axis=1)
        for (n_first, its_size), n_groups in groups.items():
            if its_size == size:
                logarithm += n_groups * (moment + rates[:, 0] * together[n_first])
    return math.exp(min(float(logarithm.min()), 0))
