"""`routecert plan`: count the calibration cases that a certificate needs."""

import argparse
import json
import math
from pathlib import Path
from typing import Any

from routecert.certify import Certificate
from routecert.certify.bounds import allowed_errors, cases_for_power, error_free_cases
from routecert.cli.parsing import CommandParser
from routecert.errors import InputError
from routecert.report.terminal import print_line, print_table
from routecert.store.verification import locate

_MAX_WAYS = 10**18


def main(args: list[str]) -> int:
    parser = _parser()
    given = parser.parse_args(args)
    if given.run_dir is None:
        _check(given)
        plan, show = _plan_ahead(given), _print_ahead
    else:
        for name, value in vars(given).items():
            if name not in ("run_dir", "json") and value != parser.get_default(name):
                raise InputError(
                    f"--run_dir reads the run's own settings, so --{name} has no effect. Drop one."
                )
        plan, show = _plan_for_run(Certificate.load(locate(given.run_dir)[1])), _print_for_run
    if given.json:
        print(json.dumps(plan))
    else:
        show(plan)
    return 0


def _plan_ahead(given: argparse.Namespace) -> dict[str, Any]:
    alpha, ways = given.alpha, given.patterns * (1 if given.sequential else given.policies)
    level = given.delta / (ways * 2**given.continue_from)
    plan = {"alpha": alpha, "level": level, "error_free_answers": error_free_cases(alpha, level)}
    answers = plan["error_free_answers"]
    if given.continue_from:
        plan["added_by_continuing"] = answers - error_free_cases(alpha, given.delta / ways)
    if given.risk is not None:
        answers = cases_for_power(given.risk, alpha, level, given.power)
        if answers is None:
            raise InputError(f"--risk {given.risk} is not clearly below --alpha {alpha}. Lower it.")
        plan |= {"risk": given.risk, "power": given.power, "answers": answers}
        plan["allowed_errors"] = allowed_errors(answers, alpha, level)
    if given.share is not None:
        plan |= {"share": given.share, "calibration_cases": math.ceil(answers / given.share - 1e-9)}
    return plan


def _print_ahead(plan: dict[str, Any]) -> None:
    sentences = {
        "error_free_answers": "{error_free_answers} error-free answers certify a pattern, at a cap of "
        "{alpha:g} and a test level of {level:.3g}.",
        "added_by_continuing": "The choice to buy on accounts for +{added_by_continuing} of them.",
        "answers": "{answers} answers, with up to {allowed_errors} errors, pass with probability {power:g} "
        "at a true risk of {risk:g}.",
        "calibration_cases": "{calibration_cases} calibration cases give that many on average, if a share "
        "of {share:g} is answered at the pattern.",
    }
    for key, sentence in sentences.items():
        if key in plan:
            print_line(sentence.format(**plan))


def _plan_for_run(certificate: Certificate) -> dict[str, Any]:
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


def _print_for_run(plan: dict[str, Any]) -> None:
    if not plan["declined"]:
        print_line(f"No pattern declines, with {plan['n_cases']} calibration cases.")
        return
    figures = ("n_routed", "n_missing", "calibration_cases")
    print_table(
        ["pattern", "routed", "more cases\nat the pattern", "more calibration\ncases in all"],
        [
            [row["pattern"], *("-" if row[n] is None else str(row[n]) for n in figures)]
            for row in plan["declined"]
        ],
    )
    for row in plan["declined"]:
        print_line(f"{row['pattern']}: {row['reason']}.")
    print_line(
        "These counts assume that errors go on at the observed rate, or at none where too few cases were "
        "tested. Adding cases until a pattern passes voids the guarantee: use them to size a fresh sample."
    )


def _check(given: argparse.Namespace) -> None:
    for name in ("alpha", "delta", "power"):
        if not 1e-12 <= getattr(given, name) < 1:
            raise InputError(f"--{name} is {getattr(given, name)}. Give a number strictly between 0 and 1.")
    for name in ("patterns", "policies"):
        if not 1 <= getattr(given, name) <= _MAX_WAYS:
            raise InputError(f"--{name} is {getattr(given, name)}. Give a count of 1 or more.")
    if not 0 <= given.continue_from <= 64:
        raise InputError(f"--continue_from is {given.continue_from}. Give a count from 0 to 64.")
    if given.risk is not None and not 0 <= given.risk < 1:
        raise InputError(f"--risk is {given.risk}. Give a number from 0 to below --alpha.")
    if given.share is not None and not 0 < given.share <= 1:
        raise InputError(f"--share is {given.share}. Give a number above 0 and at most 1.")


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
    add("--run_dir", type=Path, help="instead, say what each declined pattern of this run or table lacks")
    add("--json", action="store_true", help="print one line of JSON")
    return parser
