"""Running every model on every request, within a limit on spending."""

import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from routecert.collect.journal import Journal, open_journal
from routecert.collect.models import Chat, Function
from routecert.costs import exact, shown
from routecert.data.inputs import Reply
from routecert.errors import InputError
from routecert.progress import bar
from routecert.readers.cells import Table
from routecert.readers.dialect import Dialect
from routecert.readers.tables import read_table
from routecert.readers.writing import write_csv
from routecert.store.files import hash_json

Model = Chat | Function
_COLUMNS = ("answer", "conf", "cost", "answer_by")
_FAILURES_IN_A_ROW = 10  # of one model, after which it is taken to be down


@dataclass(frozen=True)
class Collected:
    """How many of the requests the log holds, what all calls cost, and the `sources` for `fit`."""

    n_rows: int
    n_requests: int
    spent: float
    sources: list[dict[str, Any]]


@dataclass(frozen=True)
class _Call:
    key: str
    name: str
    model: Model
    request: Mapping[str, str]


def collect(
    requests: str | Path | Any,
    models: Mapping[str, Model | Callable[[Any], Any]],
    out: str | Path,
    *,
    max_spend: float | None = None,
    workers: int = 1,
    keep_failures: bool = False,
    dialect: Dialect | None = None,
) -> Collected:
    """Write the requests with each model's answer, confidence and cost, as CSV. No reply is paid for twice.

    Args:
        requests: A table's path, or a frame. A model gets each row as texts by column.
        models: By name. A plain callable is a `Function` that costs nothing.
        max_spend: For all calls so far. Rows are taken in a random order, so the log is then a random sample.
        workers: Calls at a time.
        keep_failures: Log a call that fails as no answer. Otherwise the log waits until all succeed.
    """
    table, out = _table(requests, dialect), Path(out)
    own = {name: model if isinstance(model, Model) else Function(model) for name, model in models.items()}
    added, journal_path = (
        [f"{name}_{column}" for name in own for column in _COLUMNS],
        out.with_name(f"{out.name}.journal"),
    )
    if workers < 1 or not (max_spend is None or max_spend >= 0):
        raise InputError("Give `workers` 1 or more, and `max_spend` 0 or more.")
    for name in filter(table.has, added):
        raise InputError(f"{table.path} has a column {name!r} already. Rename it, or the model.")
    if out.suffix.lower() != ".csv" or out.is_symlink() or (out.exists() and not journal_path.exists()):
        raise InputError(f"{out} is no CSV file, or exists and is no log of `collect`. Choose another --out.")
    rows = [
        dict(zip(table.columns, cells, strict=True))
        for cells in zip(*map(table.strings, table.columns), strict=True)
    ]
    calls = list(_calls(rows, own))
    for model in own.values():
        model.check()
    with open_journal(journal_path) as journal:
        order = sorted(calls, key=lambda of_row: random.Random(of_row[0].key).random())
        failures = _run(
            [call for of_row in order for call in of_row if call.key not in journal.replies],
            journal,
            max_spend,
            workers,
        )
        if failures and not keep_failures:
            raise InputError(
                f"{len(failures):,} calls failed, such as {next(iter(failures.values()))[:400]}. "
                "Run it again to try those alone, or give --keep_failures to log them as no answer."
            )
        replies = journal.replies | {key: ["", None, 0.0] for key in failures}
        whole = [
            (row, of_row)
            for row, of_row in zip(rows, calls, strict=True)
            if all(c.key in replies for c in of_row)
        ]
        if not whole:
            raise InputError(f"--max_spend {max_spend} pays for no whole request. Raise it.")
        cells = (
            [*row.values(), *(x for c in of_row for x in (*replies[c.key], c.model.signature))]
            for row, of_row in whole
        )
        write_csv(out, [*table.columns, *added], cells)
        sure = {call.name for _, of_row in whole for call in of_row if replies[call.key][1] is not None}
        sources = [
            {"name": name, "answer": f"{name}_answer", "cost": f"{name}_cost"}
            | ({"confidence": f"{name}_conf"} if name in sure else {})
            for name in own
        ]
        return Collected(len(whole), len(rows), exact(journal.spent), sources)


def _table(requests: Any, dialect: Dialect | None) -> Table:
    if isinstance(requests, str | Path):
        return read_table(Path(requests), dialect=dialect)
    from routecert.readers.frames import FRAME, Frame  # this imports pandas

    if not len(frame := Frame(requests)):
        raise InputError("There are no requests. Give some.")
    return Table.from_arrow(frame.as_arrow(frame.header.names), FRAME)


def _calls(rows: list[dict[str, str]], models: Mapping[str, Model]) -> Iterator[list[_Call]]:
    """A call is known by what it asks, so rows may be added or reordered later."""
    seen = Counter[str]()
    for row in rows:
        asked = {name: hash_json([name, model.signature, model.asked(row)]) for name, model in models.items()}
        seen.update(asked.values())
        yield [_Call(f"{key[:32]}-{seen[key]}", name, models[name], row) for name, key in asked.items()]


def _run(calls: list[_Call], journal: Journal, max_spend: float | None, workers: int) -> dict[str, str]:
    """Return why calls failed, by key. One starts only if all that are under way could cost their most."""
    failures, running = dict[str, str](), dict[Future[Reply], tuple[_Call, float]]()
    dearest, in_a_row, spent = dict[str, float](), Counter[str](), journal.spent

    def settle(future: "Future[Reply]") -> None:
        nonlocal spent
        call = running.pop(future)[0]
        if error := future.exception():
            failures[call.key] = f"{call.name}'s ({' '.join(str(error).split()) or type(error).__name__})"
            in_a_row[call.name] += _FAILURES_IN_A_ROW if isinstance(error, InputError) else 1
            return
        cost, in_a_row[call.name] = exact((reply := future.result()).cost or 0), 0
        journal.add(call.key, reply.text, reply.confidence, cost)
        spent, dearest[call.name] = spent + cost, max(cost, dearest.get(call.name, 0))
        progress.set_postfix_str(f"spent {shown(spent)}", refresh=False)
        progress.update()

    def is_too_dear(most: float) -> bool:
        return (
            max_spend is not None
            and exact(spent + most + sum(own for _, own in running.values())) > max_spend
        )

    with ThreadPoolExecutor(workers) as pool, bar("Collecting", unit="call", total=len(calls)) as progress:
        try:
            for call in calls:
                while running and (
                    len(running) >= workers or is_too_dear(call.model.most_cost(call.request))
                ):
                    for future in wait(running, return_when=FIRST_COMPLETED).done:
                        settle(future)
                if in_a_row[call.name] >= _FAILURES_IN_A_ROW:
                    raise InputError(
                        f"The calls keep failing, such as {list(failures.values())[-1][:400]}. "
                        "Mend that, and run it again."
                    )
                if is_too_dear(most := max(call.model.most_cost(call.request), dearest.get(call.name, 0))):
                    break
                running[pool.submit(call.model, call.request)] = call, most
        finally:  # what is under way is paid for, even on Ctrl-C
            for future in list(running):
                settle(future)
    return failures
