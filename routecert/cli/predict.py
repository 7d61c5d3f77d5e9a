"""`routecert predict`: route files through a bundle, one case at a time."""

from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.errors import InputError


def main(args: list[str]) -> int:
    parser = CommandParser("predict")
    parser.add_argument("bundle", type=Path, help="what `export` wrote")
    parser.add_argument("files", type=Path, nargs="+", help="WFDB records or folders of them, or tables")
    parser.add_argument(
        "--out", type=Path, default=Path("routes.csv"), help="one row per case (default: routes.csv)"
    )
    parser.add_argument("--id_column", help="the table's column of case ids (default: the row's number)")
    parser.add_argument(
        "--unavailable", nargs="+", default=[], metavar="SOURCE", help="sources that no case can have"
    )
    parser.add_argument(
        "--allow_code", action="store_true", help="import the bundle's parts from outside RouteCert"
    )
    options = parser.parse_args(args)
    if options.out.exists() and any(options.out.samefile(path) for path in options.files if path.exists()):
        raise InputError(f"--out {options.out} is one of the input files. Choose another name.")
    from routecert.deploy.bundle import Bundle  # these import torch
    from routecert.deploy.predict import predict

    bundle = Bundle.load(options.bundle, allow_code=options.allow_code)
    totals = predict(bundle, options.files, options.out, options.id_column, options.unavailable)
    print(f"{totals['answered']} answered and {totals['declined']} declined. Routes: {options.out}")
    return 0
