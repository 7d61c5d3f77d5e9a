"""Atomic writes, locks, strict JSON, hashes and format versions for everything that is stored."""

import errno
import glob
import hashlib
import json
import math
import os
import shutil
import sys
import time
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from routecert.errors import InputError

FORMAT_VERSION = 3

STARTED = time.time()
_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP, 524)  # the last is the kernel's own ENOTSUPP


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces `path` only if the block finishes."""
    path.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(path.parent, f".{glob.escape(path.name)}.*.partial", before=STARTED)
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex}.partial")
    try:
        yield partial
        with partial.open("rb") as written:
            os.fsync(written.fileno())
        with suppress(FileNotFoundError):
            shutil.copymode(path, partial)
        partial.replace(path)
    except OSError as error:
        if error.errno and str(error.filename or partial) == str(partial):
            error.filename = str(path)  # a failed write names no file, or one that the user never sees
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def clear_partials(folder: Path, pattern: str, before: float = math.inf) -> None:
    """Delete what killed jobs left. Without a lock, spare what changed after `before`: it may be in use."""
    for partial in folder.glob(pattern):
        with suppress(OSError):
            if partial.stat().st_mtime < before:
                (shutil.rmtree if partial.is_dir() else os.unlink)(partial)


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[bool]:
    """Hold the lock file, and yield True. On a file system without locks, say so and yield False.

    Raises:
        TimeoutError: Another process holds it, and `wait` is false.
    """
    from filelock import FileLock  # this imports asyncio

    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        try:
            # A marker file in place of a lock would outlive a killed job, and block its requeue.
            stack.enter_context(FileLock(path, timeout=-1 if wait else 0, fallback_to_soft=False))
            is_locked = True
        except OSError as error:
            if error.errno not in _NO_LOCKS:
                raise
            _say_no_locks(path.parent)
            is_locked = False
        yield is_locked


@cache
def _say_no_locks(folder: Path) -> None:
    print(
        f"The file system of {folder} has no locks. Going on: do not run two commands there that write "
        "the same run or download.",
        file=sys.stderr,
    )


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write strict JSON (no NaN or infinity) that opens with the format version."""
    stamped = {"format_version": FORMAT_VERSION, **content}
    write_text(path, json.dumps(stamped, indent=2, allow_nan=False, ensure_ascii=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    """Read what `write_json` wrote."""
    try:
        content = json.loads(path.read_text(encoding="utf-8"))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Restore it from a copy.") from None
    check_format(content, path)
    return dict(content)


def write_npz(path: Path, arrays: Mapping[str, Any]) -> None:
    """The same arrays give the same bytes."""
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez_compressed(file, **arrays)


@contextmanager
def read_npz(path: Path, remedy: str) -> Iterator[dict[str, Any]]:
    """Yield the arrays, with no pickle. One that the block misses counts as damage."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as stored:
            yield dict(stored)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"Cannot read the cases in {path} ({error}). {remedy}") from None


def write_named_by_hash(folder: Path, write: Callable[[Path], None], prefix: str = "") -> Path:
    """An NPZ file that is named by its content, so that it never disturbs an earlier certificate."""
    unnamed = folder / f".{uuid.uuid4().hex}.partial"
    clear_partials(folder, ".*.partial", before=STARTED)
    write(unnamed)
    return unnamed.replace(folder / f"{prefix}{hash_file(unnamed)[:16]}.npz")


def check_format(content: object, path: Path) -> None:
    version = content.get("format_version") if isinstance(content, Mapping) else None
    if not isinstance(version, int):
        raise InputError(f"{path} has no format_version, so RouteCert did not write it. Check the path.")
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format {version}, and this version reads up to {FORMAT_VERSION}. Upgrade RouteCert."
        )


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def hash_json(content: object) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True, allow_nan=False).encode()).hexdigest()
