"""`routecert plan`: count the calibration cases that a certificate needs."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from routecert.certify import Certificate
from routecert.certify.planning import plan_ahead, plan_for_run
from routecert.cli.parsing import CommandParser
from routecert.errors import InputError
from routecert.report.terminal import more_cases_advice, print_line, print_look, print_table
from routecert.store.verification import locate


def main(args: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(args)
    ahead = {name: value for name, value in vars(given).items() if name not in ("run_dir", "json")}
    show: Callable[[dict[str, Any]], None]
    if given.run_dir is None:
        plan, show = plan_ahead(**ahead), _print_ahead
    else:
        for name, value in ahead.items():
            if value != parser.get_default(name):
                raise InputError(
                    f"--run_dir reads the run's own settings, so --{name} has no effect. Drop one."
                )
        certificate = Certificate.load(locate(given.run_dir)[1])
        plan, show = plan_for_run(certificate), partial(_print_for_run, certificate)
    if given.json:
        print(json.dumps(plan))
    else:
        show(plan)
    return 0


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


def _parser() -> CommandParser:
    parser = CommandParser("plan")
    add = parser.add_argument
    add("--alpha", type=float, default=0.1, help="the cap on errors among answers (%(default)s)")
    add("--delta", type=float, default=0.1, help="the chance of a false certificate (%(default)s)")
    add("--patterns", type=int, default=1, help="the patterns of a simultaneous claim (%(default)s)")
    add("--policies", type=int, default=1, help="the policies that calibration chooses among (%(default)s)")
    add("--sequential", action="store_true", help="walk the policies in order, so that their number is free")
    add("--continue_from", type=int, default=0, metavar="N", help="patterns from which a policy may buy on")
    add("--risk", type=float, help="the true risk that you expect among answers")
    add("--power", type=float, default=0.8, help="the wanted chance to pass at that risk (%(default)s)")
    add("--share", type=float, help="the share of all cases that is answered at the pattern")
    add("--looks", type=int, default=1, help="the times that you may add cases and certify (%(default)s)")
    add(
        "--delta_shares",
        choices=("equal", "by_size"),
        default="equal",
        help="by_size gives the pattern --share of delta",
    )
    add(
        "--prevalence",
        type=float,
        nargs=2,
        metavar=("FOUND", "STATED"),
        help="a class's share in calibration, and in deployment",
    )
    add("--per_unit", choices=("one", "all", "auto"), help="count the units that a claim on new units needs")
    add("--cases_per_unit", type=int, default=10, metavar="N", help="for --per_unit all (%(default)s)")
    add("--correlation", type=float, default=0.1, help="of the errors within a unit (%(default)s)")
    add("--bill_delta", type=float, help="show how tightly evaluation cases bound the answered --share")
    add("--run_dir", type=Path, help="instead, say what each declined pattern of this run or table lacks")
    add("--json", action="store_true", help="print one line of JSON")
    return parser
