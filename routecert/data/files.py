"""Blocks of live cases, from files or from a frame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from routecert.data.blocks import Block, Choose, file_blocks, frame_blocks, header_of
from routecert.data.live import LiveCases, Reading
from routecert.data.questions.survey import Column, survey
from routecert.data.questions.survey_files import survey_files, survey_frame
from routecert.data.records import labels_of, live_records
from routecert.data.service import ServiceReader
from routecert.readers.arrays import holds_arrays
from routecert.readers.ecg import find_records
from routecert.readers.header import Header, Wanted
from routecert.task import Source, Task


def blocks_of_files(
    paths: Sequence[Path], task: Task, reading: Reading, notes: Counter[str]
) -> Iterator[LiveCases]:
    if _are_records(paths, task):
        yield from live_records(paths, task, reading, notes)
        return
    for path in paths:
        blocks = file_blocks(path, _columns_read(task, reading), _wanted(task, reading), reading.dialect)
        beside = replace(reading, folder=path.parent)
        yield from _live_cases(blocks, task, beside, f"{path}:" if len(paths) > 1 else "")


def blocks_of_frame(given: object, task: Task, reading: Reading) -> Iterator[LiveCases]:
    from routecert.readers.frames import Frame  # this imports pandas

    return _live_cases(frame_blocks(Frame(given), _columns_read(task, reading)), task, reading, "")


def survey_of_files(paths: Sequence[Path], task: Task, reading: Reading) -> list[Column]:
    """The columns that no source or option names, for the cases of `blocks_of_files`."""
    if _are_records(paths, task):
        if not reading.labels:
            return []
        table = labels_of(find_records(paths), reading)
        return survey([table], _unread(table.header, task, reading))
    wanted = _wanted(task, reading)
    names = _unread(header_of(paths[0], wanted, reading.dialect), task, reading)
    return survey_files(paths, names, wanted, reading.dialect)


def survey_of_frame(given: object, task: Task, reading: Reading) -> list[Column]:
    from routecert.readers.frames import Frame

    frame = Frame(given)
    return survey_frame(frame, _unread(frame.header, task, reading))


def _unread(header: Header, task: Task, reading: Reading) -> list[str]:
    named = [
        *reading.named,
        *(name for source in task.sources for name in (source.name, *source.column_names)),
        *(
            name
            for call in task.calls.values()
            for name in (call.price, call.correct, call.signature_column)
            if name
        ),
    ]
    read = {column for name in (*named, "start", "unavailable") for column in header.matches(name)}
    return [name for name in header.names if name not in read]


def _are_records(paths: Sequence[Path], task: Task) -> bool:
    is_ecg = all(source.format.kind == "ecg" for source in task.sources)
    # A record's signals may lie in a MATLAB file.
    return is_ecg and all(path.with_suffix(".hea").exists() for path in paths if holds_arrays(path))


def _wanted(task: Task, reading: Reading) -> Wanted:
    mandatory = [column for source in task.sources if source.mandatory for column in _named_columns(source)]
    # Cases that are known by their numbers alone must keep them, so an empty row counts.
    return Wanted(reading.named, mandatory, empty_rows=not (reading.id_column or reading.label_column))


def _named_columns(source: Source) -> Sequence[str]:
    return source.format.channels if source.format.is_as_given else source.column_names


def _columns_read(task: Task, reading: Reading) -> Choose:
    return lambda header: ServiceReader(header, task, reading).columns


def _live_cases(blocks: Iterable[Block], task: Task, reading: Reading, prefix: str) -> Iterator[LiveCases]:
    reader, done = None, 0
    for block in blocks:
        reader = reader or ServiceReader(block.header, task, reading)
        yield reader.cases_in(block, [f"{prefix}{done + row + 1}" for row in range(len(block))])
        done += len(block)
