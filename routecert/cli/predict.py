"""`routecert predict`: answer, decline or say what to order, for each case of some files."""

from pathlib import Path

from routecert.cli.parsing import DialectFlags
from routecert.data.live import Reading
from routecert.deploy.bundle import Bundle
from routecert.deploy.predict import predict_files
from routecert.errors import InputError
from routecert.readers.dialect import Dialect
from routecert.report.terminal import print_line


def predict(
    bundle: Path,
    files: list[Path],
    *,
    out: Path = Path("routes.csv"),
    id_column: str | None = None,
    unit_column: str | None = None,
    pending: bool = False,
    unavailable: list[str] | None = None,
    allow_code: bool = False,
    dialect: DialectFlags,
) -> None:
    """Route files through a bundle.

    Args:
        bundle: What `export` wrote.
        files: Tables, arrays (HDF5, NPZ), or WFDB records or folders of them.
        out: Gets one row per case.
        id_column: The column of case ids. By default, the row's number.
        unit_column: The column of the patient or other unit, which is copied for `monitor`.
        pending: A source that a case lacks is not yet bought, and can be ordered.
        unavailable: An outage: sources that no case can have. A case that wants one declines.
        allow_code: Import the bundle's parts from outside RouteCert.
    """
    if out.exists() and any(out.samefile(path) for path in files if path.exists()):
        raise InputError(f"--out {out} is one of the input files. Choose another name.")
    reading = Reading(id_column, unit_column, pending, Dialect(**dialect))
    tally = predict_files(Bundle.load(bundle, allow_code=allow_code), files, out, reading, unavailable or [])
    for note, count in tally.notes.items():
        print_line(f"{count:,} cases: {note}", "yellow")
    waiting = f", with {tally.statuses['acquire']} waiting for a source" * bool(tally.orders)
    print_line(
        f"{tally.statuses['answered']} answered and {tally.statuses['declined']} declined{waiting}. "
        f"Routes: {out}"
    )
    for cause, count in tally.causes.most_common():
        print_line(f"  {count} declined: {cause}")
    for order, count in tally.orders.most_common():
        print_line(f"  {count} to acquire: {order}")
