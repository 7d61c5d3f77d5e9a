import os
import resource
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from routecert.datamodules.io import caching
from routecert.errors import InputError

VALUES = np.arange(300_000, dtype=np.float32).reshape(-1, 100)


@pytest.fixture
def load(tmp_path):
    (tmp_path / "data").write_text("one")

    def build(writer):
        load.builds += 1
        time.sleep(0.05)
        writer.append(VALUES, name=["é"] * len(VALUES))

    def load(options=None, build=build):
        return caching.cached(str(tmp_path / "cache"), "test", [tmp_path / "data"], options, build)

    load.builds = 0
    return load


def test_second_load_reads_the_cache(load):
    load()
    cache, rows = load(), np.array([2999, 3, 700, 3, 0, 654, 655])
    assert load.builds == 1
    np.testing.assert_array_equal(cache.values[rows], VALUES[rows])
    assert cache.fields["name"][0] == "é"


@pytest.mark.parametrize("hashed_bytes", [0, 1 << 30])
def test_cache_is_rebuilt_when_data_or_options_change(load, tmp_path, monkeypatch, hashed_bytes):
    monkeypatch.setattr(caching, "_HASHED_BYTES", hashed_bytes)
    load()
    load({"window": 2})
    before = (tmp_path / "data").stat()
    (tmp_path / "data").write_text("two")
    os.utime(tmp_path / "data", ns=(before.st_atime_ns, before.st_mtime_ns))
    load()
    assert load.builds == 3


def test_interrupted_build_is_never_taken_as_whole(load, tmp_path):
    def interrupted(writer):
        writer.append(VALUES[:5])
        assert not list((tmp_path / "cache").glob("*.h5"))  # what a kill would leave
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        load(build=interrupted)
    assert load().values.shape == VALUES.shape


def test_truncated_cache_is_rebuilt_and_leftovers_are_removed(load):
    path = load().values.path
    os.truncate(path, path.stat().st_size // 2)
    leftover = path.with_name(f".{path.name}.0.partial")
    leftover.touch()
    np.testing.assert_array_equal(load().values[np.arange(len(VALUES))], VALUES)
    assert not leftover.exists()


def test_tasks_that_start_together_build_once(load):
    with ThreadPoolExecutor(4) as pool:
        hashes = {cache.values_hash for cache in pool.map(load, [None] * 4)}
    assert (load.builds, len(hashes)) == (1, 1)


def test_unusable_cache_folder_names_the_option(load, tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(InputError, match=r"data\.cache_dir"):
        load()


@pytest.mark.parametrize("place", [0, 0.001, 0.5, 0.85])
def test_cache_with_zeroed_bytes_is_rebuilt(load, place):
    path = load().values.path
    with path.open("r+b") as file:
        file.seek(int(place * path.stat().st_size))
        file.write(bytes(1000))
    cache = load()
    assert load.builds == 2
    np.testing.assert_array_equal(cache.values[np.arange(len(VALUES))], VALUES)


@pytest.mark.parametrize("room", [100, 3000, 500_000, 1_315_000])
def test_full_disk_is_an_input_error_wherever_it_strikes(load, tmp_path, room):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
    try:
        with pytest.raises(InputError, match=r"File too large.*data\.cache_dir"):
            load()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert not list(tmp_path.glob("cache/*.h5*")) + list(tmp_path.glob("cache/.*.partial"))
    assert load().values.shape == VALUES.shape


def test_warm_cache_of_many_files_opens_none_until_one_changes(tmp_path, monkeypatch):
    files = [tmp_path / str(number) for number in range(200)]
    for file in files:
        file.write_text("one")
    hashed, fingerprint = [], caching.fingerprint
    monkeypatch.setattr(caching, "fingerprint", lambda files: hashed.append(1) or fingerprint(files))

    def path():
        return caching.cached(str(tmp_path), "many", files, None, lambda w: w.append(VALUES[:1])).values.path

    first = path()
    assert (path(), len(hashed)) == (first, 1)
    os.utime(files[7], (0, 0))
    assert (path(), len(hashed)) == (first, 2)
    files[7].write_text("two")
    assert path() != first
