"""Downloads files, with progress, resume and checksums."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from filelock import FileLock
from tqdm import tqdm

from routecert.errors import InputError
from routecert.store.files import hash_file

if TYPE_CHECKING:
    from requests import Session

_ATTEMPTS = 3
_CONNECTIONS = 8
_TIMEOUT_SECONDS = 60
_per_thread = threading.local()


def download_lock(folder: Path) -> FileLock:
    """Lets one of several tasks download into a folder, while the others wait."""
    folder.mkdir(parents=True, exist_ok=True)
    return FileLock(folder / ".download.lock")


def fetch(url: str, path: Path, sha256: str | None, *, progress: bool = True) -> None:
    """Download to `path`, which appears only when whole and checked. A broken download resumes."""
    import requests

    if sha256 and path.is_file() and hash_file(path) == sha256:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    if not sha256:  # nothing would show that a resumed file is whole
        partial.unlink(missing_ok=True)
    cause = ""
    for _ in range(_ATTEMPTS):
        try:
            _append_rest(url, partial, progress)
        except requests.RequestException as error:
            status = error.response.status_code if error.response is not None else None
            cause = f"the server answered {status}" if status else f"the connection failed: {error}"
            continue
        if not sha256 or (found := hash_file(partial)) == sha256:
            partial.replace(path)
            return
        partial.unlink()
        cause = f"its SHA-256 is {found}, not {sha256}"
    raise InputError(
        f"Cannot download {url} ({cause}). Run again to resume, or fetch it yourself into {path.parent}."
    )


def fetch_all(base_url: str, folder: Path, sha256s: Mapping[str, str]) -> None:
    """Download many small files, given by their paths under `base_url`."""
    for name in sha256s:
        if name.startswith("/") or "\\" in name or ".." in PurePosixPath(name).parts:
            raise InputError(f"{base_url} lists {name!r}, which lies outside its folder. Check data.url.")

    def fetch_one(name: str) -> None:
        fetch(f"{base_url}/{name}", folder / name, sha256s[name], progress=False)

    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        for _ in tqdm(pool.map(fetch_one, sha256s), "Downloading", len(sha256s), unit="file", delay=1):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _session() -> "Session":
    import requests

    if not hasattr(_per_thread, "session"):
        _per_thread.session = requests.Session()
    session: Session = _per_thread.session
    return session


def _append_rest(url: str, partial: Path, progress: bool) -> None:
    n_held = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={n_held}-"} if n_held else {})
    with _session().get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS) as response:
        if n_held and response.status_code == 416:  # nothing is left: the checksum decides
            return
        response.raise_for_status()
        if response.status_code != 206:  # the server sends the whole file
            n_held = 0
        total = n_held + int(response.headers.get("Content-Length", 0))
        bar = tqdm(
            desc=partial.stem, total=total, initial=n_held, unit="B", unit_scale=True, disable=not progress
        )
        with bar, partial.open("ab" if n_held else "wb") as file:
            for block in response.iter_content(1 << 14):
                bar.update(file.write(block))
