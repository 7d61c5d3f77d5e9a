"""Feeding the monitor from tables of routes and outcomes."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from routecert.deploy.manifest import short_id
from routecert.deploy.monitor import Monitor
from routecert.errors import InputError
from routecert.readers.tables import canonical, iter_table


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


def see_routes(monitor: Monitor, paths: Sequence[Path], bundle_id: str) -> dict[str, tuple[str, str]]:
    """Return each case's entry and prediction, by id."""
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


def see_outcomes(monitor: Monitor, path: Path, target: str, answers: dict[str, tuple[str, str]]) -> int:
    """Return the number that are of declined cases."""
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
    return declined
