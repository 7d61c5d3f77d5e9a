"""Embedding each text, clip or image once, even if the work is stopped."""

import hashlib
import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from routecert.arrays import Floats
from routecert.data.raw.pretrained import Embedder
from routecert.data.raw.values import Cells
from routecert.errors import InputError
from routecert.progress import bar


def embedded(
    embedder: Callable[[], Embedder], model: str, cells: Cells, path: Path | None, title: str
) -> Floats:
    """`model` stands for all but the cell that shapes an embedding. With no `path`, nothing is kept."""
    keys = [hashlib.sha256(model.encode() + _content(cell, cells.folder)).digest() for cell in cells.items]
    if path:
        path.touch(mode=0o600)
    try:
        with closing(sqlite3.connect(path or ":memory:", timeout=600)) as kept:
            kept.execute("CREATE TABLE IF NOT EXISTS embeddings (key BLOB PRIMARY KEY, value BLOB)")
            known = dict(kept.execute("SELECT key, value FROM embeddings"))
            new = np.array(list({key: row for row, key in enumerate(keys) if key not in known}.values()), int)
            with bar(title, unit="case", total=len(new)) as progress:
                for rows, values in embedder().batches(cells.take(new)) if len(new) else ():
                    found = {keys[row]: value.tobytes() for row, value in zip(new[rows], values, strict=True)}
                    with kept:
                        kept.executemany("INSERT OR REPLACE INTO embeddings VALUES (?, ?)", found.items())
                    known |= found
                    progress.update(len(rows))
    except sqlite3.DatabaseError as error:
        raise InputError(f"Cannot use the cache {path} ({error}). Free some space, or delete it.") from None
    return np.stack([np.frombuffer(known[key], np.float32) for key in keys])


def _content(cell: object, folder: Path | None) -> bytes:
    if isinstance(cell, str):
        return (folder / Path(cell).expanduser()).read_bytes() if folder else cell.encode(errors="replace")
    if isinstance(cell, bytes):
        return cell
    array = np.asarray(cell)
    return f"{array.dtype}{array.shape}".encode() + array.tobytes()
