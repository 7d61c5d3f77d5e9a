"""Reads the `.wandb` log of an offline run, which has LevelDB's record format."""

import struct

from wandb.proto.wandb_internal_pb2 import Record

_BLOCK, _HEADER, _WHOLE, _LAST = 32768, 7, 1, 4


def read_records(path):
    log, position, records, pieces = path.read_bytes(), _HEADER, [], b""
    while position + _HEADER <= len(log):
        _, length, kind = struct.unpack_from("<IHB", log, position)
        position += _HEADER + length
        pieces += log[position - length : position]
        if kind in (_WHOLE, _LAST):
            records.append(Record.FromString(pieces))
            pieces = b""
        if (left := -position % _BLOCK) < _HEADER:
            position += left
    return records
