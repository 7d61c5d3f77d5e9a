"""Every reply that was paid for, on disk as soon as it comes."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from routecert.errors import InputError
from routecert.store.files import locked

_OPENING = '"RouteCert journal"'


class Journal:
    """`replies` holds each call's answer, confidence and cost, by its key."""

    def __init__(self, file: TextIO) -> None:
        self._file, self.replies = file, dict[str, list[Any]]()
        file.seek(0)
        if (first := file.readline().strip()) not in ("", _OPENING):
            raise InputError(f"{file.name} exists, and is no journal of `collect`. Choose another --out.")
        for line in file:
            with suppress(ValueError):  # a stop may have cut a line short
                key, *reply = json.loads(line)
                self.replies[key] = reply
        file.write("\n" if first else f"{_OPENING}\n")

    @property
    def spent(self) -> float:
        return float(sum(cost for *_, cost in self.replies.values()))

    def add(self, key: str, *reply: object) -> None:
        self.replies[key] = list(reply)
        self._file.write(json.dumps([key, *reply]) + "\n")
        self._file.flush()
        os.fsync(self._file.fileno())


@contextmanager
def open_journal(path: Path) -> Iterator[Journal]:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch(mode=0o600)
    try:
        with (
            locked(path.with_name(f".{path.name}.lock"), wait=False),
            path.open("a+", errors="replace") as file,
        ):
            yield Journal(file)
    except TimeoutError:
        raise InputError(
            f"Another `collect` is writing {path}. Wait for it, or choose another --out."
        ) from None
