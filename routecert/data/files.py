"""Blocks of live cases, from files or from a frame."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from routecert.data.blocks import Block, Choose, file_blocks, frame_blocks
from routecert.data.live import LiveCases, Reading
from routecert.data.records import live_records
from routecert.data.service import ServiceReader
from routecert.readers.arrays import holds_arrays
from routecert.readers.header import Wanted
from routecert.task import Task


def blocks_of_files(
    paths: Sequence[Path], task: Task, reading: Reading, notes: Counter[str]
) -> Iterator[LiveCases]:
    is_ecg = all(source.format.kind == "ecg" for source in task.sources)
    # A record's signals may lie in a MATLAB file.
    if is_ecg and all(path.with_suffix(".hea").exists() for path in paths if holds_arrays(path)):
        yield from live_records(paths, task, reading, notes)
        return
    mandatory = [column for source in task.sources if source.mandatory for column in source.format.channels]
    # Cases that are known by their numbers alone must keep them, so an empty row counts.
    wanted = Wanted(reading.named, mandatory, empty_rows=not (reading.id_column or reading.label_column))
    for path in paths:
        blocks = file_blocks(path, _columns_read(task, reading), wanted, reading.dialect)
        yield from _live_cases(blocks, task, reading, f"{path}:" if len(paths) > 1 else "")


def blocks_of_frame(given: object, task: Task, reading: Reading) -> Iterator[LiveCases]:
    from routecert.readers.frames import Frame  # this imports pandas

    return _live_cases(frame_blocks(Frame(given), _columns_read(task, reading)), task, reading, "")


def _columns_read(task: Task, reading: Reading) -> Choose:
    return lambda header: ServiceReader(header, task, reading).columns


def _live_cases(blocks: Iterable[Block], task: Task, reading: Reading, prefix: str) -> Iterator[LiveCases]:
    reader, done = None, 0
    for block in blocks:
        reader = reader or ServiceReader(block.header, task, reading)
        yield reader.cases_in(block, [f"{prefix}{done + row + 1}" for row in range(len(block))])
        done += len(block)
