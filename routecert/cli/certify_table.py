"""`routecert certify-table`: certify cases that the user's own system routed."""

from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np

from routecert.certify import CertificationOptions
from routecert.certify.case_table import OPTIONAL_COLUMNS, REQUIRED_COLUMNS, CaseTable, required_columns
from routecert.certify.options import BY_CLASS
from routecert.certify.table_checks import check_correct
from routecert.certify.tabular import certify_tables, store
from routecert.cli.parsing import CommandParser, add_dialect_options, dialect_of, named_number, pair
from routecert.errors import InputError
from routecert.readers.dialect import Dialect
from routecert.readers.names import GAPS, identity
from routecert.readers.tables import read_table
from routecert.report.terminal import print_certificate, print_line
from routecert.run_folder import RunFolder


def main(args: list[str]) -> int:
    parsed = _parser().parse_args(args)
    dialect = dialect_of(parsed)
    given = {name: value for name, value in vars(parsed).items() if name not in vars(dialect)}
    paths = {role: given.pop(role) for role in ("calibration", "tuning", "evaluation")}
    out, population = given.pop("out"), given.pop("population")
    for name in BY_CLASS:
        if len(dict(given[name])) < len(given[name]):
            raise InputError(f"--{name} names one class twice. Keep one.")
        given[name] = dict(given[name])
    given["cell_map"] = {}
    for pattern, cell in given.pop("cell"):
        given["cell_map"].setdefault(cell, []).append(pattern)
    given["cells"] = given.pop("baseline") or ("map" if given["cell_map"] else "pattern")
    try:
        options = CertificationOptions(**given)
    except InputError as error:
        raise InputError(str(error).replace("certification.", "--")) from None
    tables = {role: _read(path, role, options, dialect) for role, path in paths.items() if path is not None}
    for first, second in combinations(tables, 2):
        if paths[second].samefile(paths[first]):
            raise InputError(
                f"--{second} is {paths[first]} again, which would void the certificate. Give other cases."
            )
    print_certificate(store(certify_tables(tables, options, population), tables, out))
    print_line(f"Wrote {RunFolder(out).certificate}")
    return 0


def _read(path: Path, role: str, options: CertificationOptions, dialect: Dialect) -> CaseTable:
    table = read_table(path, required_columns(role), dialect)
    readers: dict[str, Any] = {"confidence": table.numbers, "cost": table.numbers, "correct": table.flags}
    columns = {
        name: readers[name](name) if name in readers else np.array(table.strings(name), dtype=object)
        for name in (*REQUIRED_COLUMNS, *OPTIONAL_COLUMNS)
        if table.has(name)
    }
    if options.targets_label and {"prediction", "label", "correct"} <= set(columns):
        prediction, label = (_identities(columns[name].tolist()) for name in ("prediction", "label"))
        check_correct(prediction, label, columns["correct"].tolist(), table.where)
    # A column that no option needs may have gaps.
    unused = {"prediction": not (options.class_alpha or options.miss_cap), "label": not options.needs_labels}
    return CaseTable({name: values for name, values in columns.items() if not unused.get(name)}, table.where)


def _identities(names: list[str]) -> list[str]:
    known = {name: "" if name.lower() in GAPS else identity(name) for name in set(names)}
    return [known[name] for name in names]


def _parser() -> CommandParser:
    parser, defaults = CommandParser("certify-table"), CertificationOptions()
    add = parser.add_argument
    add(
        "calibration",
        metavar="cases",
        type=Path,
        help="CSV or Parquet with the columns pattern, confidence and correct, and optionally unit, cost, "
        "prediction and label",
    )
    add("--out", type=Path, required=True, help="the folder for the certificate and a copy of the cases")
    add("--tuning", type=Path, help="a table of other cases, which guides the test and adds power")
    add("--evaluation", type=Path, help="a table of yet other cases, on which the bill is bounded")
    add("--alpha", type=float, default=defaults.alpha, help="the cap on errors among answers (%(default)s)")
    add("--delta", type=float, default=defaults.delta, help="the chance of a false certificate (%(default)s)")
    for name, choices, meaning in (
        ("target", ("label", "reference"), "what the column `correct` is about"),
        ("scope", ("pointwise", "simultaneous"), "whether it holds for each pattern or for all at once"),
        ("delta_shares", ("equal", "by_size"), "how a simultaneous claim shares delta among patterns"),
        ("test", ("tuned_start", "split"), "our test, or the paper's"),
        ("population", ("new_units", "these_units"), "these_units lets a unit repeat, and covers no other"),
    ):
        add(f"--{name}", choices=choices, default=choices[0], help=f"{meaning} (%(default)s)")
    add(
        "--per_unit",
        choices=("one", "all", "auto"),
        help="where units have several cases, test a random one of each, all by betting on units, or "
        "whichever answers more on the tuning table",
    )
    add(
        "--confidence_weight",
        type=int,
        default=defaults.confidence_weight,
        help="the tuning cases that its confidence is worth (%(default)s)",
    )
    add("--looks", type=int, default=1, help="the times that you may add cases and certify in --out (1)")
    add("--bill_delta", type=float, help="bound the mean cost and answered share, false with this chance")
    add("--cost_limit", type=float, help="for the bill, the most that one case can cost")
    several: dict[str, Any] = {"action": "extend", "nargs": "+", "default": []}
    add("--patterns", metavar="NAME", help="the only patterns that may answer", **several)
    add(
        "--class_alpha",
        type=named_number,
        metavar="CLASS=CAP",
        help="caps on errors by predicted class",
        **several,
    )
    add(
        "--miss_cap",
        type=named_number,
        metavar="CLASS=CAP",
        help="caps on a true class answered wrongly",
        **several,
    )
    add(
        "--prevalence",
        type=named_number,
        metavar="CLASS=SHARE",
        help="true classes' shares in deployment",
        **several,
    )
    grouping = parser.add_mutually_exclusive_group().add_argument
    grouping("--cell", type=pair, metavar="PATTERN=CELL", help="certify cells of patterns instead", **several)
    grouping("--baseline", choices=("pooled", "global_cutoff"), help="a design with no guarantee per pattern")
    add("--seed", type=int, default=defaults.seed, help="seeds any division of the cases (%(default)s)")
    add_dialect_options(parser)
    return parser
