"""Reading what an offline W&B run logged."""

import struct

from wandb.proto.wandb_internal_pb2 import Record

# A .wandb file is a LevelDB log: blocks of fragments, each behind a checksum, a length and a kind.
BLOCK, HEADER, FILE_HEADER_BYTES = 32768, struct.Struct("<IHB"), 7
WHOLE, LAST = 1, 4


def read_records(path):
    content, position, pending, records = path.read_bytes(), FILE_HEADER_BYTES, b"", []
    while position + HEADER.size <= len(content):
        _, length, kind = HEADER.unpack_from(content, position)
        position += HEADER.size + length
        pending += content[position - length : position]
        if kind in (WHOLE, LAST):
            records.append(Record.FromString(pending))
            pending = b""
        if (left := -position % BLOCK) < HEADER.size:
            position += left
    return records
