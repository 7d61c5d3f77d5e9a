"""`routecert predict`: answer, decline or say what to order, for each case of some files."""

from pathlib import Path

from routecert.cli.parsing import CommandParser, add_dialect_options, dialect_of
from routecert.data.live import Reading
from routecert.errors import InputError
from routecert.report.terminal import print_line


def main(args: list[str]) -> int:
    parser = CommandParser("predict")
    add = parser.add_argument
    add("bundle", type=Path, help="what `export` wrote")
    add("files", type=Path, nargs="+", help="tables, arrays (HDF5, NPZ), or WFDB records or folders of them")
    add("--out", type=Path, default=Path("routes.csv"), help="one row per case (default: routes.csv)")
    add("--id_column", help="the column of case ids (default: the row's number)")
    add("--unit_column", help="the column of the patient or other unit, which is copied for `monitor`")
    add("--pending", action="store_true", help="an empty cell or a lacking lead is not yet bought")
    add(
        "--unavailable",
        nargs="+",
        default=[],
        metavar="SOURCE",
        help="an outage: sources that no case can have. A case that wants one declines",
    )
    add("--allow_code", action="store_true", help="import the bundle's parts from outside RouteCert")
    add_dialect_options(parser)
    options = parser.parse_args(args)
    if options.out.exists() and any(options.out.samefile(path) for path in options.files if path.exists()):
        raise InputError(f"--out {options.out} is one of the input files. Choose another name.")
    from routecert.deploy.bundle import Bundle  # these import torch
    from routecert.deploy.predict import predict_files

    bundle = Bundle.load(options.bundle, allow_code=options.allow_code)
    reading = Reading(options.id_column, options.unit_column, options.pending, dialect_of(options))
    tally = predict_files(bundle, options.files, options.out, reading, options.unavailable)
    for note, count in tally.notes.items():
        print_line(f"{count:,} cases: {note}", "yellow")
    waiting = f", with {tally.statuses['acquire']} waiting for a source" * bool(tally.orders)
    print_line(
        f"{tally.statuses['answered']} answered and {tally.statuses['declined']} declined{waiting}. "
        f"Routes: {options.out}"
    )
    for cause, count in tally.causes.most_common():
        print_line(f"  {count} declined: {cause}")
    for order, count in tally.orders.most_common():
        print_line(f"  {count} to acquire: {order}")
    return 0
