"""Where requests become verdicts. Those that wait at the same time are routed and committed together."""

import asyncio
import hmac
import json
import sqlite3
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from itertools import repeat
from typing import Any

from routecert.acquire.progress import UNCOVERED_START
from routecert.data.live import Reading
from routecert.data.service import ServiceReader
from routecert.deploy import Bundle, Monitor
from routecert.deploy.predict import cells_of, header_of, verdicts
from routecert.deploy.verdicts import Tally
from routecert.errors import InputError
from routecert.readers.cells import as_text
from routecert.readers.header import Header
from routecert.readers.names import canonical
from routecert.readers.rows import RowBlock
from routecert.server.ledger import Ledger, Verdict
from routecert.truth import is_number

Row = dict[str, Any]
_LONGEST_ID = 200


class BadField(InputError):
    def __init__(self, place: Sequence[str | int], message: str, status: int = 422) -> None:
        super().__init__(message)
        self.place, self.status = place, status


@dataclass(frozen=True)
class Asked:
    cases: Sequence[Row]
    pending: bool
    unavailable: tuple[str, ...]


class Desk:
    """One thread does all the work, so the ledger has one writer and verdicts keep their order."""

    def __init__(self, bundle: Bundle, ledger: Ledger, id_column: str, unit_column: str) -> None:
        self.bundle, self.ledger, self.id_column, self.unit_column = bundle, ledger, id_column, unit_column
        self._worker, self._judge = ThreadPoolExecutor(1), Monitor(bundle.certificate)
        self._waiting: list[tuple[Asked, asyncio.Future[list[Row]]]] = []
        self._draining: asyncio.Task[None] | None = None
        self._reader = lru_cache(64)(self._reader_for)
        self._labels = dict(zip(bundle.task.classes, bundle.task.labels, strict=True))

    async def predict(self, asked: Asked) -> list[Row]:
        told: asyncio.Future[list[Row]] = asyncio.get_running_loop().create_future()
        self._waiting.append((asked, told))
        self._draining = self._draining or asyncio.create_task(self._drain())
        return await told

    async def take_outcomes(self, outcomes: Sequence[tuple[object, object]]) -> int:
        """All or none of the pairs of a case's id and its outcome. Return how many are new."""
        return await asyncio.wrap_future(self._worker.submit(self._settle, outcomes))

    async def _drain(self) -> None:
        while self._waiting:
            waiting, self._waiting = self._waiting, []
            results = await asyncio.wrap_future(
                self._worker.submit(self._serve, [asked for asked, _ in waiting])
            )
            for (_, told), result in zip(waiting, results, strict=True):
                if not told.done():
                    told.set_exception(result) if isinstance(result, Exception) else told.set_result(result)
        self._draining = None

    def _serve(self, requests: Sequence[Asked]) -> list[list[Row] | Exception]:
        try:
            told, kept = self._route(requests)
            self.ledger.keep(kept)
        except sqlite3.Error as error:
            return [error] * len(requests)
        except Exception as error:  # one bad request must not fail those beside it
            return [error] if len(requests) == 1 else [self._serve([asked])[0] for asked in requests]
        return list(told)

    def _route(self, requests: Sequence[Asked]) -> tuple[list[list[Row]], list[Verdict]]:
        """A case's verdict depends on its own keys, and not on those of its neighbours."""
        groups: dict[tuple[tuple[str, ...], bool, tuple[str, ...]], list[tuple[int, int]]] = {}
        for number, asked in enumerate(requests):
            for row, case in enumerate(asked.cases):
                groups.setdefault((tuple(case), asked.pending, asked.unavailable), []).append((number, row))
        ids, found = [self._ids(asked) for asked in requests], dict[tuple[int, int], tuple[Row, Verdict]]()
        for (keys, pending, unavailable), places in groups.items():
            rows = [requests[number].cases[row] for number, row in places]
            try:
                own = self._verdicts(
                    self._reader(keys, pending), rows, [ids[n][row] for n, row in places], unavailable
                )
            except InputError as error:
                raise BadField(["cases", *[places[0][1]] * (len(places) == 1)], str(error)) from None
            found.update(zip(places, own, strict=True))
        told = [[found[number, row][0] for row in range(len(own))] for number, own in enumerate(ids)]
        return told, [found[place][1] for place in sorted(found)]

    def _reader_for(self, keys: tuple[str, ...], pending: bool) -> ServiceReader:
        header = Header("The case", keys)
        unit = self.unit_column if header.matches(self.unit_column) else None
        return ServiceReader(
            header, self.bundle.task, self.bundle.reading(Reading(None, unit, pending, folder=None))
        )

    def _verdicts(
        self, reader: ServiceReader, rows: Sequence[Row], ids: Sequence[str], unavailable: Sequence[str]
    ) -> list[tuple[Row, Verdict]]:
        cases = reader.cases_in(RowBlock(reader.header, rows), ids)
        (columns,) = verdicts(self.bundle, [cases], unavailable, Tally())
        cells = {name: cells_of(columns[name]) for name in header_of(self.bundle.task, reader.reading)}
        kept = map(
            Verdict,
            map(canonical, ids),
            *(cells[name] for name in ("status", "pattern", "entry", "prediction", "cost")),
            [int(reason == UNCOVERED_START) for reason in cells["reason"]],
            [unit or "" for unit in cells.get("unit", [""] * len(ids))],
        )
        told = cells | {"prediction": list(map(self._typed, cells["prediction"]))}
        return list(
            zip(map(dict, map(zip, repeat(told), zip(*told.values(), strict=True))), kept, strict=True)
        )

    def _typed(self, prediction: str) -> object:
        if (truth := self.bundle.task.truth) is None:
            return self._labels.get(prediction)
        return float(prediction) if truth.is_numeric and is_number(prediction) else prediction or None

    def _ids(self, asked: Asked) -> list[str]:
        """Cases with none are named after their request, so that a repeat counts once."""
        ids = [
            _text(case.get(self.id_column), ["cases", row, self.id_column])
            for row, case in enumerate(asked.cases)
        ]
        if all(ids):
            return ids
        stem = hmac.digest(self.ledger.salt, json.dumps(asked.cases).encode(), "sha256").hex()[:16]
        return [own or f"{stem}-{row}" for row, own in enumerate(ids, 1)]

    def _settle(self, outcomes: Sequence[tuple[object, object]]) -> int:
        new: dict[str, str] = {}
        for row, (given_id, given) in enumerate(outcomes):
            place: list[str | int] = ["outcomes", row]
            case_id, outcome = canonical(_text(given_id, [*place, "case_id"])), _text(given, place, 100_000)
            if (found := self.ledger.find(case_id)) is None or found[0] == "acquire":
                raise BadField(
                    [*place, "case_id"], f"The case {case_id!r} has no verdict yet. Send it to /predict."
                )
            try:
                with self.bundle.trusted_code_only():
                    self._judge.judged(outcome, found[1])
            except InputError as error:
                raise BadField(place, str(error)) from None
            if canonical(known := found[2] or new.setdefault(case_id, outcome)) != canonical(outcome):
                raise BadField(place, f"The case {case_id!r} has the outcome {known!r} already.", 409)
        self.ledger.settle(new)
        return len(new)


def _text(given: object, place: Sequence[str | int], most: int = _LONGEST_ID) -> str:
    if isinstance(given, (list, dict)) or len(text := as_text(given).strip()) > most:
        raise BadField(place, f"Give a number, or a text of at most {most:,} letters.")
    return text.encode(errors="replace").decode()
