"""Parses a data set once, into an HDF5 file that tasks share."""

import hashlib
import io
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import ArrayLike, NDArray

from routecert.datamodules.case_set import Rows, Values
from routecert.errors import InputError
from routecert.store.files import FORMAT_VERSION, atomic_path, clear_partials, hash_json, locked, write_text

MAX_CASES = 5_000_000  # ids and masks stay in memory
MAX_VALUES_PER_CASE = 4_000_000
# Raise it when a reader changes what it writes, so that older caches are not used.
_READERS_VERSION = 2
_HASHED_BYTES = 1 << 30
_CHUNK_BYTES = 1 << 18
_MANY_FILES = 100
_PREFIX_BYTES = 512  # HDF5 leaves these to us. They hold the SHA-256 of all that follows


def cache_folder(cache_dir: str | None) -> Path:
    return Path(cache_dir or os.environ.get("ROUTECERT_CACHE") or "~/.cache/routecert").expanduser()


def fingerprint(files: Sequence[Path]) -> str:
    """Identify files by content up to 1 GiB in all, and beyond that by path, size and times."""
    digest = hashlib.sha256()
    stats = [file.stat() for file in files]
    by_content = sum(stat.st_size for stat in stats) <= _HASHED_BYTES
    for file, stat in zip(files, stats, strict=True):
        digest.update(f"{file.name}\0{stat.st_size}\0".encode())
        if by_content:
            with file.open("rb") as opened:
                hashlib.file_digest(opened, lambda: digest)
        else:
            digest.update(f"{file.resolve()}\0{stat.st_mtime_ns}\0{stat.st_ctime_ns}".encode())
    return digest.hexdigest()


def _remembered_fingerprint(files: Sequence[Path], folder: Path) -> str:
    """Opening many files is slow on a shared file system, so do it only if their sizes or times are new."""
    if len(files) < _MANY_FILES:
        return fingerprint(files)
    stats = ((os.path.abspath(file), file.stat()) for file in files)
    seen = hash_json([(name, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats])
    note = folder / f"files-{seen[:24]}.txt"
    with suppress(OSError, ValueError):
        if len(known := bytes.fromhex(note.read_text())) == hashlib.sha256().digest_size:
            return known.hex()
    found = fingerprint(files)
    with suppress(OSError):  # a whole cache may lie in a folder that cannot be written
        write_text(note, found)
    return found


def check_size(n_cases: int, values_per_case: int = 0) -> None:
    if n_cases > MAX_CASES:
        raise InputError(f"The data has more than the limit of {MAX_CASES:,} cases. Supply a sample of it.")
    if values_per_case > MAX_VALUES_PER_CASE:
        raise InputError(
            f"A case has {values_per_case:,} values, and the limit is {MAX_VALUES_PER_CASE:,}. "
            "Supply features or shorter windows."
        )


class StoredValues:
    """The values of a cache. Each process opens the file for itself, so that workers can share this."""

    def __init__(self, path: Path, shape: tuple[int, ...]) -> None:
        self.path, self.shape = path, shape
        self._opened: tuple[int, Any] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_opened": None}

    def __getitem__(self, rows: Rows) -> NDArray[np.float32]:
        if self._opened is None or self._opened[0] != os.getpid():
            self._opened = os.getpid(), _open(self.path)["values"]
        stored = self._opened[1]
        values = np.empty((len(rows), *self.shape[1:]), dtype=np.float32)
        # h5py's own fancy indexing is slow. One slice per chunk serves both scattered and dense rows.
        order = np.argsort(rows, kind="stable")
        chunks = rows[order] // stored.chunks[0]
        for positions in np.split(order, np.flatnonzero(np.diff(chunks)) + 1):
            wanted = rows[positions]
            first, last = int(wanted[0]), int(wanted[-1])
            values[positions] = stored[first : last + 1][wanted - first]
        return values


class _Disk(io.FileIO):
    """HDF5 crashes after a write that failed, so this keeps the error from it until `check`."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        rest = memoryview(content).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = error
            return 0

    def check(self) -> None:
        if self.error:
            raise self.error


class CacheWriter(ABC):
    """Takes a data set block by block.

    Attributes:
        facts: JSON to keep with it, such as class names and notes.
    """

    def __init__(self) -> None:
        self.facts: dict[str, Any] = {}
        self.n_cases = 0
        self._digest = hashlib.sha256()
        self._fields: dict[str, list[NDArray[Any]]] = {}

    def append(self, values: NDArray[Any], **fields: ArrayLike) -> None:
        """Add cases: their values, and small fields with one entry per case."""
        values = np.ascontiguousarray(values, dtype="<f4")
        check_size(self.n_cases + len(values), int(np.prod(values.shape[1:])))
        if not len(values):
            return
        self._keep(values)
        self.n_cases += len(values)
        self._digest.update(values.data)
        for name, entries in fields.items():
            self._fields.setdefault(name, []).append(np.asarray(entries))

    @property
    def values_hash(self) -> str:
        return self._digest.hexdigest()

    def fields(self) -> dict[str, NDArray[Any]]:
        return {name: np.concatenate(blocks) for name, blocks in self._fields.items()}

    def check_not_empty(self, source: object) -> None:
        if not self.n_cases:
            raise InputError(f"{source} holds no usable case. Check that it is the right file.")

    @abstractmethod
    def _keep(self, values: NDArray[np.float32]) -> None: ...


class _MemoryWriter(CacheWriter):
    def __init__(self) -> None:
        super().__init__()
        self.blocks: list[NDArray[np.float32]] = []

    def _keep(self, values: NDArray[np.float32]) -> None:
        self.blocks.append(values)


class _FileWriter(CacheWriter):
    def __init__(self, file: h5py.File, disk: _Disk) -> None:
        super().__init__()
        self._file, self._disk = file, disk

    def _keep(self, values: NDArray[np.float32]) -> None:
        if "values" not in self._file:
            shape = values.shape[1:]
            chunk = (max(1, _CHUNK_BYTES // values[0].nbytes), *shape)
            self._file.create_dataset("values", (0, *shape), "<f4", maxshape=(None, *shape), chunks=chunk)
        self._file["values"].resize(self.n_cases + len(values), axis=0)
        self._file["values"][self.n_cases :] = values
        self._disk.check()

    def finish(self) -> None:
        group = self._file.create_group("fields")
        for name, entries in self.fields().items():
            group[name] = np.char.encode(entries, "utf-8") if entries.dtype.kind == "U" else entries
        header = {"format_version": FORMAT_VERSION, "hash": self.values_hash, "facts": self.facts}
        self._file["header"] = json.dumps(header)


@dataclass(frozen=True)
class Cache:
    """What a `CacheWriter` was given."""

    values: Values
    values_hash: str
    fields: Mapping[str, NDArray[Any]]
    facts: Mapping[str, Any]


def cached(
    cache_dir: str | None,
    name: str,
    files: Sequence[Path],
    options: object,
    build: Callable[[CacheWriter], None],
) -> Cache:
    """Load the cache of these files and options, and build it first if there is no whole one."""
    folder = cache_folder(cache_dir)
    key = hash_json([FORMAT_VERSION, _READERS_VERSION, _remembered_fingerprint(files, folder), options])
    path = folder / f"{name}-{key[:24]}.h5"
    if whole := _load(path):
        return whole
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with locked(path.with_suffix(".lock")) as is_locked:
            if whole := _load(path):  # another task built it while this one waited
                return whole
            if is_locked:
                clear_partials(folder, f".{path.name}.*.partial")
            with atomic_path(path) as partial:
                partial.touch(mode=0o600)
                _write(partial, build, files[0])
    except OSError as error:
        raise InputError(f"Cannot build the cache {path} ({error}). Choose another data.cache_dir.") from None
    return _read(path)


def uncached(build: Callable[[CacheWriter], None], source: object) -> Cache:
    """Build in memory, and leave no file."""
    build(writer := _MemoryWriter())
    writer.check_not_empty(source)
    return Cache(np.concatenate(writer.blocks), writer.values_hash, writer.fields(), writer.facts)


def _write(path: Path, build: Callable[[CacheWriter], None], source: Path) -> None:
    with _Disk(path, "w+") as disk:
        try:
            with h5py.File(disk, "w", userblock_size=_PREFIX_BYTES) as file:
                build(writer := _FileWriter(file, disk))
                writer.check_not_empty(source)
                writer.finish()
            checksum = _checksum(disk)
            disk.seek(0)
            disk.write(checksum)
        finally:
            disk.check()


def _checksum(file: io.FileIO) -> bytes:
    file.seek(_PREFIX_BYTES)
    return hashlib.file_digest(file, "sha256").digest()


def _open(path: Path) -> h5py.File:
    # A finished cache never changes, and many cluster file systems refuse HDF5's locks.
    return h5py.File(path, "r", locking=False, rdcc_nbytes=0)


def _read(path: Path) -> Cache:
    with _open(path) as file:
        header = json.loads(file["header"][()])
        fields = {name: stored[()] for name, stored in file["fields"].items()}
        fields |= {name: np.char.decode(v, "utf-8") for name, v in fields.items() if v.dtype.kind == "S"}
        return Cache(StoredValues(path, file["values"].shape), header["hash"], fields, header["facts"])


def _load(path: Path) -> Cache | None:
    """None if the file is missing, or if any byte of its content has changed."""
    with suppress(OSError), io.FileIO(path) as file:
        if file.read(_PREFIX_BYTES).startswith(_checksum(file)):
            return _read(path)
    return None
