"""`routecert recertify`: certify a bundle anew on a site's own labelled cases."""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from routecert.cli.parsing import CommandParser, add_dialect_options, dialect_of, named_number, pair
from routecert.report.terminal import print_certificate, print_line

_BY_NAME = ("costs", "class_alpha", "miss_cap", "prevalence", "dx")


def main(args: list[str]) -> int:
    parsed = _parser().parse_args(args)
    dialect = dialect_of(parsed)
    given = {
        name: value for name, value in vars(parsed).items() if value is not None and name not in vars(dialect)
    }
    given |= {name: dict(given[name]) for name in _BY_NAME if name in given}
    from routecert.deploy import Bundle, recertify  # these import torch

    bundle = Bundle.load(given.pop("bundle"), allow_code=given.pop("allow_code"))
    certificate = recertify(bundle, dialect=dialect, **given)
    for note in certificate.provenance["site_notes"]:
        print_line(note)
    print_certificate(certificate)
    print_line(f"Bundle: {parsed.out}")
    return 0


def _parser() -> CommandParser:
    parser = CommandParser("recertify")
    several: dict[str, Any] = {"action": "extend", "nargs": "+"}
    add = parser.add_argument
    add("bundle", type=Path, help="what `export` wrote. It stays as it is")
    add(
        "cases",
        type=Path,
        nargs="+",
        help="new labelled cases with every source, in files as `predict` takes",
    )
    add("--out", type=Path, required=True, help="the new bundle: a folder that does not exist yet")
    add("--allow_code", action="store_true", help="import the bundle's parts from outside RouteCert")
    add = parser.add_argument_group("the cases").add_argument
    add("--label_column", help="default: the training file's, or label")
    add("--unit_column", help="the patient or other unit (default: the training file's)")
    add("--id_column", help="the case ids (default: the row's number)")
    add("--labels", type=Path, help="for WFDB records: a table with the columns case_id and label")
    add(
        "--dx",
        type=partial(pair, at_first=True),
        metavar="CODE=CLASS",
        help="or classes by #Dx: code, and other=CLASS",
        **several,
    )
    add(
        "--identical_rows", choices=("one_unit", "separate"), help="with no units: copies, or different cases"
    )
    add("--own_ids", action="store_true", help="a unit that shares its name with an old one is another")
    add = parser.add_argument_group(
        "the guarantee (default: the bundle's, against the true label)"
    ).add_argument
    add("--alpha", type=float, help="the cap on errors among answers")
    add("--delta", type=float, help="the chance of a false certificate")
    add("--class_alpha", type=named_number, metavar="CLASS=CAP", help="caps by answered class", **several)
    add(
        "--miss_cap",
        type=named_number,
        metavar="CLASS=CAP",
        help="caps on a true class answered wrongly",
        **several,
    )
    add("--scope", choices=("pointwise", "simultaneous"), help="for each pattern, or for all at once")
    add("--per_unit", choices=("one", "all", "auto"), help="test one case of each unit, or all of them")
    add("--looks", type=int, help="how often you may add cases and try again, declared before the first time")
    add(
        "--prevalence",
        type=named_number,
        metavar="CLASS=SHARE",
        help="the classes' mix in service",
        **several,
    )
    add("--bill_delta", type=float, help="also bound cost and answers, on 15%% of the cases, with this δ")
    add("--seed", type=int, help="seeds the division of the cases")
    add = parser.add_argument_group("the plan, which any of these or a new cap makes again").add_argument
    add("--costs", type=named_number, metavar="SOURCE=COST", help="new prices", **several)
    add("--max_mean_cost", type=float, help="aim at the most answers within this mean cost")
    add("--min_answered", type=float, help="aim at the least cost that answers this share")
    add("--budget", type=float, help="the most that one case may pay")
    add("--replan", action=argparse.BooleanOptionalAction, help="plan again, or keep the policy, in any case")
    add("--tuning_share", type=float, help="the units that are not tested (default: 0.2, or 0.3 to plan on)")
    add_dialect_options(parser)
    return parser
