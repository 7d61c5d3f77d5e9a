"""`routecert predict`: route files through a bundle, one case at a time."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from routecert import deploy
from routecert.cli.parsing import CommandParser
from routecert.deploy.files import read_cases
from routecert.deploy.manifest import short_id
from routecert.errors import InputError
from routecert.readers.tables import write_csv

HEADER = (
    "case_id",
    "status",
    "prediction",
    "confidence",
    "pattern",
    "route",
    "cost",
    "entry",
    "reason",
    "bundle",
)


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
    bundle = deploy.Bundle.load(options.bundle, allow_code=options.allow_code)
    bundle.task.pattern_of(options.unavailable)
    totals: Counter[object] = Counter()

    def rows() -> Iterator[tuple[object, ...]]:
        for case in tqdm(
            read_cases(options.files, bundle.task, options.id_column), "Predicting", unit="case", delay=1
        ):
            absent = (*case.unavailable, *options.unavailable)
            try:
                end = bundle.step(case.sources, unavailable=absent, start=case.start, case_id=case.case_id)
            except InputError as error:
                raise InputError(
                    str(error) if case.where in str(error) else f"{case.where}: {error}"
                ) from None
            assert not isinstance(end, deploy.Acquire), "every source is at hand or unavailable"
            route = end.pattern, " > ".join("+".join(group) for group in end.route), round(end.cost, 9)
            row: tuple[object, ...]
            if isinstance(end, deploy.Answer):
                row = "answered", end.prediction, round(end.confidence, 6), *route, end.certificate.title, ""
            else:
                row = "declined", "", "", *route, "", end.reason
            totals[row[0]] += 1
            yield case.case_id, *row, short_id(bundle.id)

    write_csv(options.out, HEADER, rows())
    print(f"{totals['answered']} answered and {totals['declined']} declined. Routes: {options.out}")
    return 0
