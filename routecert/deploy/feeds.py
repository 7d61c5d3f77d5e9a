"""Feeding the monitor from tables of routes and outcomes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from routecert.certify import Certificate
from routecert.deploy.manifest import short_id
from routecert.deploy.monitor import Monitor
from routecert.errors import InputError
from routecert.readers.names import canonical
from routecert.readers.tables import Dialect, iter_table

_ROUTE_COLUMNS = ("case_id", "pattern", "entry", "prediction", "bundle")


@dataclass(frozen=True)
class OutcomeRow:
    where: str
    case_id: str
    outcome: str
    unit: str


def outcome_name(certificate: Certificate) -> str:
    truth = certificate.task and certificate.task.truth
    return "correct" if truth and truth.kind == "graded" else certificate.options.target


def read_outcomes(path: Path, certificate: Certificate, dialect: Dialect) -> list[OutcomeRow]:
    rows: dict[str, OutcomeRow] = {}
    for where, case_id, outcome, unit in _rows(
        path, ["case_id", outcome_name(certificate)], ["unit"], dialect
    ):
        if canonical(case_id) in rows:
            raise InputError(f"{where}: the case {case_id!r} comes twice. Keep one row per case.")
        rows[canonical(case_id)] = OutcomeRow(where, case_id, outcome, unit)
    return list(rows.values())


def see_routes(
    monitor: Monitor, paths: Sequence[Path], bundle_id: str, outcomes: Sequence[OutcomeRow]
) -> bool:
    """Return whether the files name every case's unit."""
    units, has_units = {canonical(row.case_id): row.unit for row in outcomes if row.unit}, True
    rows = (
        row for path in paths for row in _rows(path, _ROUTE_COLUMNS, ["status", "reason", "unit"], Dialect())
    )
    for where, case_id, pattern, entry, prediction, bundle, status, reason, unit in rows:
        with _at(where):
            if bundle != short_id(bundle_id):
                raise InputError("another bundle routed this case. Give the routes of this bundle only.")
            if status == "acquire":
                continue
            unit = unit or units.get(canonical(case_id), "")
            has_units &= bool(unit)
            monitor.see_row(case_id, pattern, entry, prediction, reason, unit or None)
    return has_units


def see_outcomes(monitor: Monitor, outcomes: Sequence[OutcomeRow]) -> int:
    """Return the number that bear on no cap. An empty outcome is not known yet."""
    idle = 0
    for row in (row for row in outcomes if row.outcome):
        with _at(row.where):
            idle += not monitor.see_result(row.case_id, row.outcome)
    return idle


def _rows(
    path: Path, required: Sequence[str], optional: Sequence[str], dialect: Dialect
) -> Iterator[tuple[str, ...]]:
    """Each row's place and cells."""
    for table in iter_table(path, required, dialect=dialect):
        blank = [""] * len(table)
        columns = [table.text(name).tolist() if table.has(name) else blank for name in (*required, *optional)]
        yield from zip(map(table.where, range(len(table))), *columns, strict=True)


@contextmanager
def _at(where: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
