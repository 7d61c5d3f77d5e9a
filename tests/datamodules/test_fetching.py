import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest

from routecert.datamodules import MHEALTH, PTBXL
from routecert.datamodules.io.fetching import fetch, fetch_all
from routecert.errors import InputError
from routecert.store.files import hash_file


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, wanted = self.server, self.headers["Range"]
        server.requests.append((self.path, wanted))
        if server.busy:
            self.send_response(429)
            self.send_header("Retry-After", server.busy.pop())
            return self.end_headers()
        file = server.folder / self.path.lstrip("/")
        if not file.is_file():
            return self.send_error(404)
        start = int(wanted[len("bytes=") : -1]) if wanted and server.ranges else 0
        content = file.read_bytes()[start:]
        if not content:
            return self.send_error(416)
        self.send_response(206 if start else 200)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: server.cut_after])

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler, bind_and_activate=False) as server:
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        server.folder, server.url = tmp_path / "served", f"http://127.0.0.1:{server.server_port}"
        server.requests, server.ranges, server.cut_after = [], True, None
        server.busy = []
        server.folder.mkdir()
        (server.folder / "big").write_bytes(np.random.default_rng(0).bytes(200_000))
        server.sha256 = hash_file(server.folder / "big")
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_broken_download_resumes_where_it_stopped(server, tmp_path):
    server.cut_after = 32_768
    with pytest.raises(InputError, match="Run again to resume"):
        fetch(f"{server.url}/big", tmp_path / "big", server.sha256)
    assert not (tmp_path / "big").exists()
    server.cut_after = None
    fetch(f"{server.url}/big", tmp_path / "big", server.sha256)
    assert server.requests[-1] == ("/big", f"bytes={3 * 32_768}-")
    assert hash_file(tmp_path / "big") == server.sha256


@pytest.mark.parametrize(("ranges", "n_held"), [(False, 100), (True, 100), (True, 200_000)])
def test_wrong_partial_file_or_server_without_ranges_still_gives_the_file(server, tmp_path, ranges, n_held):
    server.ranges = ranges
    (tmp_path / "big.part").write_bytes(bytes(n_held))
    fetch(f"{server.url}/big", tmp_path / "big", server.sha256)
    assert hash_file(tmp_path / "big") == server.sha256


@pytest.mark.parametrize(("name", "message"), [("big", "its SHA-256 is"), ("absent", "answered 404")])
def test_wrong_checksum_or_address_leaves_no_file(server, tmp_path, name, message):
    with pytest.raises(InputError, match=message):
        fetch(f"{server.url}/{name}", tmp_path / "out/file", "0" * 64)
    assert not list((tmp_path / "out").iterdir())


def test_busy_server_is_given_the_time_that_it_asks_for_and_then_more_each_time(
    server, tmp_path, monkeypatch
):
    server.busy, waits = ["0", "0", "7"], []
    monkeypatch.setattr("urllib3.util.retry.time.sleep", waits.append)
    fetch(f"{server.url}/big", tmp_path / "big", server.sha256)
    assert waits == [7, 2, 4]


def test_users_file_is_never_replaced_and_nothing_joins_it(server, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/big").write_text("an older copy")
    with pytest.raises(InputError, match="never replaces"):
        fetch_all(server.url, tmp_path / "out", {"other": server.sha256, "big": server.sha256})
    fetch(f"{server.url}/big", tmp_path / "out/big", None)
    assert ((tmp_path / "out/big").read_text(), server.requests) == ("an older copy", [])


def test_listed_path_outside_the_folder_is_refused(server, tmp_path):
    with pytest.raises(InputError, match="outside its folder"):
        fetch_all(server.url, tmp_path / "out", {"records100/../../big": server.sha256})
    assert server.requests == []


def test_ptbxl_fetches_only_what_it_needs_and_lacks(server, tiny_ptbxl, tmp_path):
    shutil.copytree(tiny_ptbxl, server.folder, dirs_exist_ok=True)
    files = [file for file in server.folder.rglob("*") if file.is_file()]
    listing = "".join(f"{hash_file(file)} {file.relative_to(server.folder)}\n" for file in files)
    (server.folder / "SHA256SUMS.txt").write_text(listing)

    def requested():
        server.requests.clear()
        data = PTBXL(str(tmp_path / "new"), download=True, url=server.url)
        assert data.splits.data_hash == PTBXL(str(tiny_ptbxl)).splits.data_hash
        return [path for path, _ in server.requests]

    assert "/big" not in requested()
    assert requested() == []
    (tmp_path / "new/records100/00000/00003_lr.dat").unlink()
    assert requested() == ["/SHA256SUMS.txt", "/records100/00000/00003_lr.dat"]


def test_mhealth_is_fetched_once_and_only_on_request(server, tiny_mhealth, tmp_path):
    shutil.make_archive(server.folder / "mhealth", "zip", tiny_mhealth)
    options = {"url": f"{server.url}/mhealth.zip", "sha256": hash_file(server.folder / "mhealth.zip")}
    with pytest.raises(InputError, match=r"--data\.download"):
        MHEALTH(str(tmp_path / "new"), **options).setup()
    for _ in range(2):
        data = MHEALTH(str(tmp_path / "new"), download=True, **options)
        assert data.splits.data_hash == MHEALTH(str(tiny_mhealth)).splits.data_hash
    assert len(server.requests) == 1
