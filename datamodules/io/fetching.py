"""Downloads files, with progress, resume and checksums."""

import threading
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from tqdm import tqdm

from routecert.errors import InputError
from routecert.store.files import hash_file, locked

if TYPE_CHECKING:
    from requests import Response, Session

_ATTEMPTS = 3  # after a transfer that broke off, or that has the wrong checksum
_BACKOFF_SECONDS = 1.0
_CONNECTIONS = 8
_TIMEOUT_SECONDS = 60
_per_thread = threading.local()


def download_lock(folder: Path) -> AbstractContextManager[bool]:
    """Lets one of several tasks download into a folder, while the others wait."""
    return locked(folder / ".download.lock")


def fetch(url: str, path: Path, sha256: str | None, *, progress: bool = True) -> None:
    """Download to `path`, which appears only when whole and checked. A broken download resumes.

    A file that is there already is never replaced.
    """
    import requests

    if _is_there(url, path, sha256):
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(path.name + ".part")
    if not sha256:  # nothing would show that a resumed file is whole
        partial.unlink(missing_ok=True)
    cause = ""
    for _ in range(_ATTEMPTS):
        try:
            response = _request_rest(url, partial)
        except requests.RequestException as error:  # urllib3 has waited and tried again
            status = error.response.status_code if error.response is not None else None
            cause = f"the server answered {status}" if status else f"the connection failed: {error}"
            break
        try:
            _append(response, partial, progress)
        except requests.RequestException as error:
            cause = f"the connection failed: {error}"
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

    # A copy of another version is refused before any file joins it.
    missing = [name for name in sha256s if not _is_there(f"{base_url}/{name}", folder / name, sha256s[name])]

    def fetch_one(name: str) -> None:
        fetch(f"{base_url}/{name}", folder / name, sha256s[name], progress=False)

    pool = ThreadPoolExecutor(_CONNECTIONS)
    try:
        done = pool.map(fetch_one, missing)
        for _ in tqdm(done, "Downloading", len(missing), unit="file", delay=1, disable=None):
            pass
    finally:
        pool.shutdown(cancel_futures=True)


def _is_there(url: str, path: Path, sha256: str | None) -> bool:
    if sha256 and path.is_file() and hash_file(path) != sha256:
        raise InputError(
            f"{path} differs from {url}, so it is damaged or of another version, and a download never "
            "replaces a file. Move it away, or give an empty folder as data.data_dir."
        )
    return path.is_file()


def _session() -> "Session":
    import requests
    from requests.adapters import HTTPAdapter
    from urllib3 import Retry

    if not hasattr(_per_thread, "session"):
        # It obeys Retry-After. A node without a network should hear so soon.
        retry = Retry(
            total=5,
            connect=2,
            backoff_factor=_BACKOFF_SECONDS,
            status_forcelist=(429, 500, 502, 503, 504),
            raise_on_status=False,
        )
        _per_thread.session = requests.Session()
        for scheme in ("http://", "https://"):
            _per_thread.session.mount(scheme, HTTPAdapter(max_retries=retry))
    session: Session = _per_thread.session
    return session


def _request_rest(url: str, partial: Path) -> "Response":
    n_held = partial.stat().st_size if partial.exists() else 0
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={n_held}-"} if n_held else {})
    response = _session().get(url, headers=headers, stream=True, timeout=_TIMEOUT_SECONDS)
    if not response.ok and not (n_held and response.status_code == 416):
        response.close()
        response.raise_for_status()
    return response


def _append(response: "Response", partial: Path, progress: bool) -> None:
    with response:
        if response.status_code == 416:  # nothing is left: the checksum decides
            return
        # With another status, the server sends the whole file.
        n_held = partial.stat().st_size if response.status_code == 206 else 0
        total = n_held + int(response.headers.get("Content-Length", 0))
        hidden = None if progress else True
        bar = tqdm(desc=partial.stem, total=total, initial=n_held, unit="B", unit_scale=True, disable=hidden)
        with bar, partial.open("ab" if n_held else "wb") as file:
            for block in response.iter_content(1 << 14):
                bar.update(file.write(block))
