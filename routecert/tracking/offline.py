"""Offline runs whose folder has moved. W&B notes each artifact's staged file by its absolute path."""

import struct
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from wandb.proto.wandb_internal_pb2 import Record  # type: ignore[attr-defined]

from routecert.store.files import atomic_path

STAGING = Path("data", "artifacts", "staging")  # under a folder's wandb/
# A .wandb file is a LevelDB log: blocks of fragments, each behind a checksum, a length and a kind.
_BLOCK, _HEADER = 32768, struct.Struct("<IHB")
_FILE_HEADER_BYTES = 7
_WHOLE, _FIRST, _MIDDLE, _LAST = 1, 2, 3, 4


def repoint_artifacts(log: Path) -> None:
    """Make the log of an offline run name the staged files where they lie now."""
    content, staging = log.read_bytes(), log.resolve().parent.parent / STAGING
    records, has_moved = read_records(content), False
    for entry in (entry for record in records for entry in record.artifact.manifest.contents):
        here = staging / Path(entry.local_path).name
        if here.is_file() and str(here) != entry.local_path:
            entry.local_path, has_moved = str(here), True
    if has_moved:
        with atomic_path(log) as partial:
            partial.write_bytes(content[:_FILE_HEADER_BYTES] + b"".join(_fragments(records)))


def read_records(content: bytes) -> list[Record]:
    """Up to the first fragment that is not whole, as a killed run leaves one."""
    position, pending, records = _FILE_HEADER_BYTES, b"", []
    while (position := position + _padding(position)) + _HEADER.size <= len(content):
        checksum, length, kind = _HEADER.unpack_from(content, position)
        position += _HEADER.size + length
        if checksum != _checksum(kind, fragment := content[position - length : position]):
            break
        pending += fragment
        if kind in (_WHOLE, _LAST):
            records.append(Record.FromString(pending))
            pending = b""
    return records


def _fragments(records: Iterable[Record]) -> Iterator[bytes]:
    position = _FILE_HEADER_BYTES
    for record in records:
        rest, is_first = record.SerializeToString(), True
        while rest:
            padding = _padding(position)
            room = _BLOCK - (position + padding) % _BLOCK - _HEADER.size
            fragment, rest = rest[:room], rest[room:]
            kind = (_FIRST if rest else _WHOLE) if is_first else (_MIDDLE if rest else _LAST)
            written = bytes(padding) + _HEADER.pack(_checksum(kind, fragment), len(fragment), kind) + fragment
            position, is_first = position + len(written), False
            yield written


def _padding(position: int) -> int:
    left = _BLOCK - position % _BLOCK
    return left if left < _HEADER.size else 0


def _checksum(kind: int, fragment: bytes) -> int:
    return zlib.crc32(bytes([kind]) + fragment)
