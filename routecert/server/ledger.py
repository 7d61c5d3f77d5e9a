"""The verdicts and outcomes of a server, in SQLite. It holds none of the cases' values."""

import secrets
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from routecert.errors import InputError

_APPLICATION = 0x52436572  # marks the file as ours
_TABLES = f"""
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = 1;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = FULL;
CREATE TABLE IF NOT EXISTS bundle (id TEXT NOT NULL, salt BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS verdicts (
    case_id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, pattern TEXT NOT NULL, entry TEXT NOT NULL,
    prediction TEXT NOT NULL, cost REAL NOT NULL, is_outside INTEGER NOT NULL, unit TEXT, outcome TEXT
);
"""
# A case may come again with more sources, or with a value corrected. Its outcome closes it.
_KEEP = """
INSERT INTO verdicts VALUES (?, ?, ?, ?, ?, ?, ?, nullif(?, ''), NULL)
ON CONFLICT (case_id) DO UPDATE SET
    (status, pattern, entry, prediction, cost, is_outside, unit) = (excluded.status, excluded.pattern,
    excluded.entry, excluded.prediction, excluded.cost, excluded.is_outside, coalesce(excluded.unit, unit))
WHERE outcome IS NULL AND (excluded.status != 'acquire' OR status = 'acquire')
"""


class Verdict(NamedTuple):
    """To be kept, it holds no bool or None, which sqlite3 binds several times as slowly."""

    case_id: str
    status: str
    pattern: str
    entry: str
    prediction: str
    cost: float
    is_outside: int
    unit: str | None


class Ledger:
    """One thread writes. Any may read what is committed.

    Attributes:
        salt: A secret of this file, for the ids of cases that come with none.
        n_writes: Rises with every commit.
    """

    def __init__(self, path: Path, bundle_id: str) -> None:
        self.path, self.n_writes = path, 0
        path.parent.mkdir(parents=True, exist_ok=True)
        is_new = not path.exists() or not path.stat().st_size
        if is_new:
            path.touch(mode=0o600)
        try:
            self._db = db = sqlite3.connect(path, timeout=30, check_same_thread=False)
            if not is_new and db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
                raise sqlite3.DatabaseError("it is the database of something else")
            db.executescript(_TABLES)
            with db:
                db.execute(
                    "INSERT INTO bundle SELECT ?, ? WHERE NOT EXISTS (SELECT * FROM bundle)",
                    (bundle_id, secrets.token_bytes(32)),
                )
            known, self.salt = db.execute("SELECT * FROM bundle").fetchone()
        except sqlite3.DatabaseError as error:
            raise InputError(f"Cannot use {path} ({error}). Choose another --database.") from None
        if known != bundle_id:
            raise InputError(f"{path} holds the verdicts of another bundle. Choose another --database.")

    def keep(self, verdicts: Sequence[Verdict]) -> None:
        with self._db:
            self._db.executemany(_KEEP, verdicts)
        self.n_writes += 1

    def find(self, case_id: str) -> tuple[str, str, str | None] | None:
        """Its status, prediction and outcome."""
        query = "SELECT status, prediction, outcome FROM verdicts WHERE case_id = ?"
        return self._db.execute(query, (case_id,)).fetchone()  # type: ignore[no-any-return]

    def settle(self, outcomes: dict[str, str]) -> None:
        with self._db:
            self._db.executemany("UPDATE verdicts SET outcome = ?2 WHERE case_id = ?1", outcomes.items())
        self.n_writes += 1

    def all(self) -> Iterator[tuple[Verdict, str | None]]:
        """Each case with its outcome, in the order in which they first came."""
        with closing(sqlite3.connect(self.path, timeout=30)) as db:
            for *verdict, outcome in db.execute("SELECT * FROM verdicts ORDER BY rowid"):
                yield Verdict(*verdict), outcome

    def close(self) -> None:
        self._db.close()
