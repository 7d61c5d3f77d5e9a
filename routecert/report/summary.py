"""What a run means for its user: true errors, the plan, missed aims, and why little was certified."""

import math
from collections.abc import Iterator

import numpy as np

from routecert.cases import NO_TARGET, PolicyRecord, RoutedCases
from routecert.certify import Certificate
from routecert.certify.bounds import error_free_cases
from routecert.certify.certification import independent_sample
from routecert.costs import shown
from routecert.report.frontier import Frontier
from routecert.report.terminal import print_certificate, print_line, print_table
from routecert.rules import Rules

_FRESH = "Draw them afresh, unless certification.looks declared that you would add to these."
_LITTLE = 0.5  # answered
_COST_SLACK = 1.03
_ROOMY = 3  # times the cases that pass with no error: a smaller cell can afford hardly any


def print_run(certificate: Certificate, cases: RoutedCases) -> None:
    """`cases` are those that the certified policy routed."""
    print_plan(cases.policy)
    print_certificate(certificate)
    for line in true_errors(certificate, cases):
        print_line(line)
    for advice in (missed_aims, unanswered_classes, causes):
        for line in advice(certificate, cases):
            print_line(line, "yellow")


def print_plan(policy: PolicyRecord) -> None:
    if policy.forecast and policy.settings["rule"]["frontier"]:
        print_line("Predicted frontier:", "bold")
        header, *rows = Frontier.of(policy).cells()
        print_table(header, rows)
    for line in (
        repr(Rules.from_json(policy.settings["rules"])).splitlines() if "rules" in policy.settings else ()
    ):
        print_line(line)


def true_errors(certificate: Certificate, cases: RoutedCases) -> Iterator[str]:
    if cases.task.truth:
        return
    labelled = _labelled_evaluation(certificate, cases)
    if (whole := labelled.reference != NO_TARGET).any():
        accuracy = (labelled.reference == labelled.label)[whole].mean()
        yield f"With every source, the reference model is right in {accuracy:.1%} of {whole.sum()} cases."
    if (wrong := true_label_error(certificate, cases)) is not None:
        is_capped = certificate.options.targets_label or certificate.options.audit_cap is not None
        remedy = "" if is_capped else " The certificate does not cap that; certification.target label would."
        yield f"Against the true label, {wrong:.1%} of the answers are wrong.{remedy}"


def true_label_error(certificate: Certificate, cases: RoutedCases) -> float | None:
    """Among the answered evaluation cases that have a label, or None if there are none."""
    if certificate.options.targets_label:
        risk: float | None = certificate.evaluation["selective_risk"]
        return risk
    cases = _labelled_evaluation(certificate, cases)
    wrong = (cases.prediction != cases.label)[certificate.answers(cases)] if len(cases) else []
    return float(np.mean(wrong)) if len(wrong) else None


def _labelled_evaluation(certificate: Certificate, cases: RoutedCases) -> RoutedCases:
    cases = independent_sample(cases.of_role("evaluation"), certificate.options)
    return cases.take(cases.label != NO_TARGET)


def missed_aims(certificate: Certificate, cases: RoutedCases) -> Iterator[str]:
    aims, evaluation = certificate.provenance.get("policy_options", {}), certificate.evaluation
    forecast = cases.policy.forecast
    if (most := aims.get("max_mean_cost")) is not None and evaluation["mean_cost"] > most * _COST_SLACK:
        yield (
            f"The aim was missed: the mean cost is {shown(evaluation['mean_cost'])}, above {shown(most, 6)}."
        )
    if (least := aims.get("min_answered")) is None:
        return
    if forecast and forecast[1] < least - 0.01:
        yield (
            f"The aim of {least:.1%} answered is out of reach: the nearest plan expects {forecast[1]:.1%}. "
            "Lower policy.min_answered, or raise certification.alpha."
        )
    elif evaluation["answered_fraction"] < least:
        yield f"The aim was missed: {evaluation['answered_fraction']:.1%} are answered, below {least:.1%}."


def unanswered_classes(certificate: Certificate, cases: RoutedCases) -> Iterator[str]:
    """With caps per class, what it would take to certify each class that is never answered."""
    options, n_cases = certificate.options, certificate.calibration["n_cases"]
    targets = getattr(cases.of_role("calibration"), options.target)
    for index, name in enumerate(cases.task.classes if options.class_alpha else ()):
        entries = [entry for entry in certificate.patterns if entry.emitted_class == name]
        if any(entry.status != "declined" for entry in entries):
            continue
        # A plan sends no case to a cell that it cannot fill, so count the whole class.
        fewest = error_free_cases(options.alpha_of(name), options.delta)
        needed = math.ceil(fewest * n_cases / max(int((targets == index).sum()) * n_cases / len(targets), 1))
        if needed > n_cases:
            remedy = (
                f"Even with no error, it takes about {needed} calibration cases, and there are {n_cases}. "
                + _FRESH
            )
        elif sizes := [
            n_cases * (1 + e.n_missing / e.n_routed) for e in entries if e.n_missing and e.n_routed
        ]:
            remedy = f"As routed, it takes about {min(sizes):.0f} calibration cases, and there are {n_cases}."
            remedy += f" {_FRESH}"
        else:
            remedy = (
                "The model is too seldom sure of it. Buy more, or raise its cap in certification.class_alpha."
            )
        yield f"No answer of {name} is certified. {remedy}"


def causes(certificate: Certificate, cases: RoutedCases) -> Iterator[str]:
    """Why a run certifies little, each with the option that would help."""
    options, cases = certificate.options, cases.of_role("calibration")
    if certificate.calibration["answered_fraction"] >= _LITTLE or certificate.gives_sets:
        return
    for test in (test for test in certificate.declines if test.bound > test.cap):
        yield (
            f"Nothing is certified. Cause: the cap on declined {test.true_class}. "
            "Raise it, or the limit on cost."
        )
        return
    if short := [miss for miss in certificate.misses if miss.floor is None]:
        yield (
            f"Little is certified. Cause: the cap on misses. Calibration has {short[0].n_cases} cases of "
            f"{short[0].true_class}, and it takes {error_free_cases(short[0].cap, short[0].level)}. Raise "
            "certification.miss_cap, or start again with more cases."
        )
        return
    is_planned = bool(cases.policy.forecast)
    roomy = _ROOMY * error_free_cases(min([options.alpha, *options.class_alpha.values()]), options.delta)
    thin = [entry.n_routed for entry in certificate.patterns if 0 < entry.n_routed < roomy]
    can_buy = (cases.available != cases.terminal).mean() > 0.5
    wrong = (cases.prediction != getattr(cases, options.target)).mean()
    found, counted = [], cases.population.unit if certificate.per_unit else "case"
    n_tested = certificate.calibration.get("n_units", certificate.calibration["n_cases"])
    if n_tested < roomy or (wrong < options.alpha and sum(thin) < len(cases) / 4 and not options.miss_limits):
        found.append(
            f"too few {counted}s. Calibration has {n_tested}. Start again with more, or a larger part of "
            "data.shares, or raise certification.alpha"
        )
    if n_tested >= roomy and sum(thin) >= len(cases) / 4:
        remedy = "Coarsen certification.cells" if is_planned or not can_buy else "Use --config auto"
        found.append(
            f"scattered patterns. {sum(thin) / len(cases):.0%} of the calibration cases end in {len(thin)} "
            f"patterns of under {roomy} cases. {remedy}"
        )
    if can_buy and (cases.terminal == cases.start).mean() > 0.9:
        remedy = "Raise" if is_planned else "Use --config auto, or raise any"
        found.append(f"nothing bought. {remedy} policy.max_mean_cost or policy.budget")
    elif wrong >= options.alpha and (not found or wrong > 2 * options.alpha):
        remedies = "use --config auto, " * (not is_planned) + "raise any limit on cost, " * bool(can_buy)
        found.append(
            f"a weak model. With what is bought, {wrong:.1%} of its predictions are wrong, against a cap of "
            f"{options.alpha:.1%}. Train on more cases, {remedies}or raise certification.alpha"
        )
    for cause in found or ["the cap on misses. Raise certification.miss_cap, or start again with more cases"]:
        yield f"Little is certified. Cause: {cause}."
