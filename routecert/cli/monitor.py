"""`routecert monitor`: test a bundle's routes and outcomes. The exit status is 1 after any alarm."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.deploy import Monitor
from routecert.deploy.manifest import read_manifest, short_id
from routecert.errors import InputError
from routecert.readers.tables import canonical, iter_table
from routecert.report.terminal import print_line, print_table


def main(args: list[str]) -> int:
    parser = CommandParser("monitor")
    parser.add_argument("bundle", type=Path, help="what `export` wrote")
    parser.add_argument("routes", type=Path, nargs="+", help="what `predict` wrote, oldest first")
    parser.add_argument(
        "--outcomes",
        type=Path,
        help="a table in order of arrival, with case_id and a column named after the certificate's target: "
        "label or reference. Without it, only the mix of patterns is tested",
    )
    parser.add_argument(
        "--delta", type=float, help="the chance of ever a false alarm (default: the certificate's)"
    )
    options = parser.parse_args(args)
    manifest, certificate = read_manifest(options.bundle)
    monitor = Monitor(certificate, options.delta)
    answers = _see_routes(monitor, options.routes, manifest["bundle_id"])
    if options.outcomes:
        _see_outcomes(monitor, options.outcomes, certificate.options.target, answers)
        _print_risk(monitor, sum(bool(entry) for entry, _ in answers.values()))
    _print_mix(monitor)
    return int(
        any(w.alarm_at for w in monitor.risk.values()) or any(w.alarm_at for w in monitor.mix.values())
    )


def _rows(paths: Sequence[Path], columns: Sequence[str]) -> Iterator[tuple[str, ...]]:
    """Each row's place, case id and `columns`. A case that counted twice would overstate the evidence."""
    seen = set()
    for table in (table for path in paths for table in iter_table(path, ["case_id", *columns])):
        for row, cells in enumerate(
            zip(*(table.text(c).tolist() for c in ("case_id", *columns)), strict=True)
        ):
            case_id = canonical(cells[0])
            if case_id in seen:
                raise InputError(
                    f"{table.where(row)}: the case {case_id!r} comes twice. Keep one row per case, "
                    "and give `predict` an --id_column where row numbers repeat."
                )
            seen.add(case_id)
            yield table.where(row), case_id, *cells[1:]


def _see_routes(monitor: Monitor, paths: Sequence[Path], bundle_id: str) -> dict[str, tuple[str, str]]:
    answers = {}
    for where, case_id, pattern, entry, prediction, bundle in _rows(
        paths, ("pattern", "entry", "prediction", "bundle")
    ):
        if bundle != short_id(bundle_id):
            raise InputError(
                f"{where}: another bundle routed this case. Give the routes of this bundle only."
            )
        monitor.see_route(pattern)
        answers[case_id] = entry, prediction
    return answers


def _see_outcomes(monitor: Monitor, path: Path, target: str, answers: dict[str, tuple[str, str]]) -> None:
    declined = 0
    for where, case_id, outcome in _rows([path], [target]):
        if case_id not in answers:
            raise InputError(f"{where}: the case {case_id!r} is in none of the routes. Add its routes file.")
        entry, prediction = answers[case_id]
        declined += not entry
        try:
            if entry:
                monitor.see_outcome(entry, prediction, canonical(outcome))
        except InputError as error:
            raise InputError(f"{where}: {error}") from None
    if declined:
        print_line(f"{declined} outcomes are of declined cases, which bear on no cap.")


def _print_risk(monitor: Monitor, n_answers: int) -> None:
    rows = [
        [name, f"{watch.n_errors}/{watch.n_outcomes}", f"{watch.cap:g}", f"{watch.evidence:.3g}",
         f"ALARM at outcome {watch.alarm_at}" if watch.alarm_at else "no alarm"]
        for name, watch in monitor.risk.items()
    ]  # fmt: skip
    print_table(
        ["entry", "wrong/outcomes", "cap", f"evidence (alarm at {monitor.threshold:.3g})", "risk"], rows
    )
    if waiting := n_answers - sum(watch.n_outcomes for watch in monitor.risk.values()):
        print_line(
            f"{waiting} answers have no outcome yet. "
            "The test needs outcomes to arrive whether right or wrong."
        )


def _print_mix(monitor: Monitor) -> None:
    total = max(sum(watch.n_cases for watch in monitor.mix.values()), 1)
    rows = [
        [name, str(watch.n_cases), f"{watch.n_cases / total:.3f}", f"{watch.calibration_share:.3f}",
         f"DRIFT at case {watch.alarm_at}" if watch.alarm_at else "no alarm"]
        for name, watch in monitor.mix.items()
    ]  # fmt: skip
    print_table(["pattern", "cases", "share", "in calibration", "mix"], rows)
