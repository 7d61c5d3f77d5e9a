"""`routecert certify-table`: certify cases that the user's own system routed."""

import argparse
from pathlib import Path
from typing import Any

from routecert.certify import CertificationOptions
from routecert.certify.tabular import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, CaseTable, certify_tables, store
from routecert.cli.parsing import CommandParser
from routecert.errors import InputError
from routecert.readers.tables import read_table
from routecert.report.terminal import print_certificate, print_line
from routecert.run_folder import RunFolder


def main(args: list[str]) -> int:
    given: dict[str, Any] = vars(_parser().parse_args(args))
    cases, tuning, out, population = (given.pop(name) for name in ("cases", "tuning", "out", "population"))
    for name in ("class_alpha", "miss_cap"):
        given[name] = dict(given[name])
    given["cell_map"] = {}
    for pattern, cell in given.pop("cell"):
        given["cell_map"].setdefault(cell, []).append(pattern)
    given["cells"] = given.pop("baseline") or ("map" if given["cell_map"] else "pattern")
    try:
        options = CertificationOptions(**given)
    except InputError as error:
        raise InputError(str(error).replace("certification.", "--")) from None
    tables = {"calibration": _read(cases, options)}
    if tuning is not None:
        tables["tuning"] = _read(tuning, options)
        if tuning.samefile(cases):
            raise InputError(
                f"--tuning is {cases} again, which would void the certificate. Give other cases."
            )
    print_certificate(store(certify_tables(tables, options, population), tables, out))
    print_line(f"Wrote {RunFolder(out).certificate}")
    return 0


def _read(path: Path, options: CertificationOptions) -> CaseTable:
    table = read_table(path, REQUIRED_COLUMNS)
    readers: dict[str, Any] = {"confidence": table.numbers, "cost": table.numbers, "correct": table.flags}
    unused = {"prediction": not (options.class_alpha or options.miss_cap), "label": not options.miss_cap}
    names = [
        name for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS) if table.has(name) and not unused.get(name)
    ]
    return CaseTable({name: readers.get(name, table.text)(name) for name in names}, table.where)


def _pair(text: str) -> tuple[str, str]:
    name, _, value = text.rpartition("=")
    if not name or not value:
        raise argparse.ArgumentTypeError(f"{text!r} is not two parts joined by =")
    return name, value


def _cap(text: str) -> tuple[str, float]:
    name, value = _pair(text)
    try:
        return name, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{value!r} in {text!r} is not a number") from None


def _parser() -> CommandParser:
    parser, defaults = CommandParser("certify-table"), CertificationOptions()
    add = parser.add_argument
    add(
        "cases",
        type=Path,
        help="CSV or Parquet with the columns pattern, confidence and correct, and optionally unit, cost, "
        "prediction and label",
    )
    add("--out", type=Path, required=True, help="the folder for the certificate and a copy of the cases")
    add("--tuning", type=Path, help="a table of other cases, which guides the test and adds power")
    add("--alpha", type=float, default=defaults.alpha, help="the cap on errors among answers (%(default)s)")
    add("--delta", type=float, default=defaults.delta, help="the chance of a false certificate (%(default)s)")
    for name, choices, meaning in (
        ("target", ("label", "reference"), "what the column `correct` is about"),
        ("scope", ("pointwise", "simultaneous"), "whether it holds for each pattern or for all at once"),
        ("test", ("tuned_start", "split"), "our test, or the paper's"),
        ("population", ("new_units", "these_units"), "these_units lets a unit repeat, and covers no other"),
    ):
        add(f"--{name}", choices=choices, default=choices[0], help=f"{meaning} (%(default)s)")
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--patterns", metavar="NAME", help="the only patterns that may answer", **several)
    add("--class_alpha", type=_cap, metavar="CLASS=CAP", help="caps on errors by predicted class", **several)
    add("--miss_cap", type=_cap, metavar="CLASS=CAP", help="caps on a true class answered wrongly", **several)
    grouping = parser.add_mutually_exclusive_group().add_argument
    grouping(
        "--cell", type=_pair, metavar="PATTERN=CELL", help="certify cells of patterns instead", **several
    )
    grouping("--baseline", choices=("pooled", "global_cutoff"), help="a design with no guarantee per pattern")
    add("--seed", type=int, default=defaults.seed, help="seeds any division of the cases (%(default)s)")
    return parser
