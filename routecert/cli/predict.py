"""`routecert predict`: answer, decline or say what to order, for each case of some files."""

from pathlib import Path

from routecert.cli.parsing import DialectFlags
from routecert.data.live import Reading
from routecert.deploy.bundle import Bundle
from routecert.deploy.predict import holds_routes, predict_files
from routecert.errors import InputError
from routecert.readers.dialect import Dialect
from routecert.report.terminal import print_line


def predict(
    bundle: Path,
    files: list[Path],
    *,
    out: Path = Path("routes.csv"),
    overwrite: bool = False,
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
        overwrite: Replace the routes that `out` holds from an earlier call.
        id_column: The column of case ids. By default, the row's number.
        unit_column: The column of the patient or other unit, which is copied for `monitor`.
        pending: A source that a case lacks is not yet bought, and can be ordered.
        unavailable: An outage: sources that no case can have. A case that wants one declines.
        allow_code: Import the bundle's parts from outside RouteCert.
    """
    _check_out(out, [bundle, *files], overwrite=overwrite)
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


def _check_out(out: Path, inputs: list[Path], *, overwrite: bool) -> None:
    if out.is_symlink():
        raise InputError(f"--out {out} is a link, which this would replace. Name the file itself.")
    for path in filter(Path.exists, inputs):
        # A new file among an input's parts would be read as one of them next time.
        is_part = out.resolve().is_relative_to(path.resolve()) and (
            out.exists() or not any(path.glob("**/*.hea"))
        )
        if (out.exists() and out.samefile(path)) or (is_part and not (out.exists() and holds_routes(out))):
            raise InputError(f"--out {out} is one of the input files, or lies within {path}. Choose another.")
    if out.exists() and not holds_routes(out):
        raise InputError(f"--out {out} exists, and holds no routes of `predict`. Choose another name.")
    if out.exists() and not overwrite:
        raise InputError(f"--out {out} holds earlier routes. Choose another name, or give --overwrite.")
