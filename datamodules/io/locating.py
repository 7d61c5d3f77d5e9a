"""Finds a data set under the path that the user gave: unpacked, in a subfolder, or as an archive."""

import os
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from routecert.datamodules.io.caching import cache_folder, fingerprint
from routecert.errors import InputError
from routecert.progress import bar
from routecert.store.files import clear_partials, locked

_MAX_DEPTH = 4  # wget leaves PTB-XL in physionet.org/files/ptb-xl/1.0.3
_MAX_FOLDERS = 2000


def given_folder(data_dir: str | None, remedy: str) -> Path:
    if not data_dir:
        raise InputError(f"data.data_dir is not set. {remedy}")
    return Path(data_dir).expanduser()


def nearest(root: Path, names: Sequence[str]) -> list[Path]:
    """The least deep files under `root` whose names match, in the order of `names`. Case is ignored."""

    def matching(files: Sequence[Path]) -> list[Path]:
        return [file for name in names for file in files if fnmatch(file.name.lower(), name.lower())]

    if root.is_file():
        return matching([root])
    level = [root]
    for _ in range(_MAX_DEPTH + 1):
        files, folders = [], []
        for folder in level[:_MAX_FOLDERS]:
            _, inner, held = next(os.walk(folder), ("", [], []))
            files += [folder / name for name in sorted(held) if not name.startswith(".")]
            folders += [folder / name for name in sorted(inner) if not name.startswith((".", "__MACOSX"))]
        if found := matching(files):
            return found
        level = folders
    return []


def find(root: Path, names: Sequence[str], cache_dir: str | None, members: Sequence[str]) -> Path | None:
    """The nearest file that matches one of `names`, the first of them preferred.

    If there is none, the nearest zip archive that holds one has its `members` unpacked into the cache.
    """
    found = nearest(root, names)
    for archive in () if found else nearest(root, ["*.zip"]):
        if unpacked := _unpack(archive, names, members, cache_folder(cache_dir)):
            found = nearest(unpacked, names)
            break
    twins = [file for file in found if file.name == found[0].name]
    if len(set(twins)) > 1:
        raise InputError(
            f"Both {twins[0]} and {twins[-1]} exist. Point data.data_dir at one of their folders."
        )
    return found[0] if found else None


def not_found(root: Path, what: str, remedy: str) -> InputError:
    cause = f"holds no {what}" if root.exists() else "does not exist"
    return InputError(f"data.data_dir {root} {cause}. {remedy}")


def _unpack(archive: Path, names: Sequence[str], members: Sequence[str], cache: Path) -> Path | None:
    try:
        with zipfile.ZipFile(archive) as opened:
            listed = opened.namelist()
            if not any(
                fnmatch(PurePosixPath(m).name.lower(), name.lower()) for m in listed for name in names
            ):
                return None
            target = cache / f"unpacked-{fingerprint([archive])[:24]}"
            if not target.exists():
                patterns = [f"*{pattern.lower()}" for pattern in (*names, *members)]
                _extract(opened, [m for m in listed if any(fnmatch(m.lower(), p) for p in patterns)], target)
            return target
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(
            f"The archive {archive} is truncated or damaged ({error}). Fetch it again."
        ) from None


def _extract(archive: zipfile.ZipFile, members: Sequence[str], target: Path) -> None:
    with locked(target.with_suffix(".lock")) as is_locked:
        if target.exists():  # another task unpacked it while this one waited
            return
        if is_locked:
            clear_partials(target.parent, f".{target.name}*.partial")
        with tempfile.TemporaryDirectory(".partial", f".{target.name}.", target.parent) as scratch:
            for member in bar("Unpacking", members, unit="file"):
                archive.extract(member, Path(scratch, "files"))
            if not target.exists():  # without locks, another may have been quicker
                Path(scratch, "files").rename(target)
