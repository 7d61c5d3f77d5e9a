"""A run's routed cases. Files are named by content, so rerouting never disturbs an earlier certificate."""

import uuid
from collections.abc import Sequence
from pathlib import Path

from routecert.cases import RoutedCases
from routecert.run_folder import RunFolder
from routecert.storage import hash_file, read_json, write_json

_DIGITS = 16


def store_routed(run: RunFolder, family: Sequence[RoutedCases], key: str | None = None) -> list[Path]:
    """Save each policy's cases, and list them under `key` for `find_routed`."""
    paths = []
    for cases in family:
        unnamed = run.routed / f".{uuid.uuid4().hex}.partial"
        cases.save(unnamed)
        paths.append(unnamed.replace(run.routed / f"{hash_file(unnamed)[:_DIGITS]}.npz"))
    if key is not None:
        write_json(_index(run, key), {"files": [path.name for path in paths]})
    return paths


def find_routed(run: RunFolder, key: str | None) -> list[Path]:
    """The files stored under `key`, or none if any is missing or changed."""
    if key is None or not _index(run, key).exists():
        return []
    paths = [run.routed / name for name in read_json(_index(run, key))["files"]]
    return paths if all(path.is_file() and hash_file(path).startswith(path.stem) for path in paths) else []


def _index(run: RunFolder, key: str) -> Path:
    return run.routed / f"{key[:_DIGITS]}.json"
