"""`routecert plan`: count the calibration cases that a certificate needs."""

import inspect
from collections.abc import Callable
from functools import partial
from json import dumps
from pathlib import Path
from typing import Any, Literal

from routecert.certify import Certificate, CertificationOptions
from routecert.certify.planning import plan_ahead, plan_for_run
from routecert.errors import InputError
from routecert.report.terminal import more_cases_advice, print_line, print_look, print_table
from routecert.store.verification import locate


def plan(
    *,
    alpha: float = CertificationOptions.alpha,
    delta: float = CertificationOptions.delta,
    patterns: int = 1,
    policies: int = 1,
    sequential: bool = False,
    continue_from: int = 0,
    risk: float | None = None,
    power: float = 0.8,
    share: float | None = None,
    looks: int = 1,
    delta_shares: Literal["equal", "by_size"] = "equal",
    prevalence: tuple[float, float] | None = None,
    per_unit: Literal["one", "all", "auto"] | None = None,
    cases_per_unit: int = 10,
    correlation: float = 0.1,
    bill_delta: float | None = None,
    run_dir: Path | None = None,
    json: bool = False,
) -> None:
    """Count the calibration cases that a certificate needs.

    Args:
        alpha: The cap on errors among answers.
        delta: The chance of a false certificate.
        patterns: The number of patterns in a simultaneous claim.
        policies: The number of policies that calibration chooses among.
        sequential: Test the policies in order, so that their number costs nothing.
        continue_from: The number of patterns from which a policy may buy on.
        risk: The true risk that you expect among answers.
        power: The wanted chance to pass at that risk.
        share: The share of all cases that is answered at the pattern.
        looks: How many times you may add cases and certify.
        delta_shares: by_size gives the pattern --share of delta.
        prevalence: A class's share in calibration, and then in deployment.
        per_unit: Count the units that a claim on new units needs.
        cases_per_unit: For --per_unit all.
        correlation: Of the errors within a unit.
        bill_delta: Show how tightly evaluation cases bound the answered --share.
        run_dir: Instead, say what each declined pattern of this run or table lacks.
        json: Print one line of JSON.
    """
    settings = {name: value for name, value in locals().items() if name not in ("run_dir", "json")}
    show: Callable[[dict[str, Any]], None]
    if run_dir is None:
        counts, show = plan_ahead(**settings), _print_ahead
    else:
        for name, value in settings.items():
            if value != inspect.signature(plan).parameters[name].default:
                raise InputError(
                    f"--run_dir reads the run's own settings, so --{name} has no effect. Drop one."
                )
        certificate = Certificate.load(locate(run_dir)[1])
        counts, show = plan_for_run(certificate), partial(_print_for_run, certificate)
    if json:
        print(dumps(counts))
    else:
        show(counts)


def _print_ahead(plan: dict[str, Any]) -> None:
    sentences = {
        "error_free_answers": "{error_free_answers} error-free answers certify a pattern, at a cap of "
        "{alpha:g} and a test level of {level:.3g}.",
        "added_by_continuing": "The choice to buy on accounts for +{added_by_continuing} of them.",
        "answers": "{answers} answers, with up to {allowed_errors} errors, pass with probability {power:g} "
        "at a true risk of {risk:g}.",
        "calibration_cases": "{calibration_cases} calibration cases give that many on average, if a share "
        "of {share:g} is answered at the pattern.",
        "looks": "You may then certify up to {looks} times as cases come in.",
        "cases_before_drawing": "{cases_before_drawing} cases at a prevalence of {prevalence[0]:g} give the "
        "{drawn_cases} at {prevalence[1]:g} that are tested.",
        "units_with_one_case": "New units take {units_with_one_case} calibration units, with one case each.",
        "units_with_all_cases": "With all their cases they take about {units_with_all_cases}, at "
        "{cases_per_unit} cases per unit whose errors have a correlation of {correlation:g}.",
        "answered_bound": "{evaluation_cases} evaluation cases would bound that share from below by about "
        "{answered_bound:.3f}. The margin halves with four times the cases.",
    }
    for key, sentence in sentences.items():
        if plan.get(key) is not None:
            print_line(sentence.format(**plan))


def _print_for_run(certificate: Certificate, plan: dict[str, Any]) -> None:
    print_line(certificate.statement)
    print_look(certificate)
    if not plan["declined"]:
        print_line(f"No pattern declines, with {plan['n_cases']} calibration cases.")
        return
    figures = {
        "n_routed": "routed",
        "n_missing": "more cases\nat the pattern",
        "calibration_cases": "more calibration\ncases in all",
    }
    if certificate.per_unit:
        figures["calibration_units"] = f"more calibration\n{certificate.population.unit}s"
    print_table(
        ["pattern", *figures.values()],
        [
            [row["pattern"], *("-" if row[n] is None else str(row[n]) for n in figures)]
            for row in plan["declined"]
        ],
    )
    for row in plan["declined"]:
        print_line(f"{row['pattern']}: {row['reason']}.")
    print_line(
        "These counts assume that errors go on at the observed rate, or at none where too few cases were "
        f"tested. {more_cases_advice(certificate)}"
    )
