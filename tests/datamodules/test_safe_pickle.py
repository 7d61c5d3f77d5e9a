import os
import pickle
from collections import OrderedDict, defaultdict

import numpy as np
import pytest

from routecert.datamodules.io.safe_pickle import load_pickle
from routecert.errors import InputError


class Call:
    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


@pytest.mark.parametrize("protocol", range(6))
def test_arrays_and_containers_load_as_they_were(tmp_path, protocol):
    grid = np.arange(24.0).reshape(2, 3, 4)
    content = {
        "arrays": [grid, grid.T, grid.swapaxes(0, 1), grid.astype(">i2"), np.empty((0, 3)), grid > 5],
        "text": [np.array(["é", "bc"]), np.array([b"a"]), np.array([["a", 1]], dtype=object), b"", b"\xff"],
        "scalars": [np.float32(1.5), np.int64(2), np.str_("x"), np.str_(""), None],
        "containers": [{1, 2}, (1,), OrderedDict(a=1), defaultdict(list, a=[1])],
    }
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(content, protocol))
    np.testing.assert_equal(load_pickle(tmp_path / "a.pkl"), content)


def test_python_2_array_loads(tmp_path):
    (tmp_path / "a.pkl").write_bytes(
        b"\x80\x02cnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b\x87R(K\x01K\x02\x85"
        b"cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb"
        b"\x89U\x02\x01\xfftb."
    )
    assert load_pickle(tmp_path / "a.pkl").tolist() == [1, 255]


@pytest.mark.parametrize("function", [os.mkdir, np.load])
def test_file_that_calls_a_function_is_refused_and_nothing_runs(tmp_path, function):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"train": Call(function, (str(tmp_path / "ran"),))}))
    with pytest.raises(InputError, match=f"asks for .*{function.__name__}"):
        load_pickle(tmp_path / "a.pkl")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"not a pickle",
        pickle.dumps(np.ones(99))[:-50],
        pickle.dumps(Call(np.ndarray, ((1,), "O", bytes(8)))),  # raw bytes as object pointers
    ],
)
def test_damaged_file_is_named(tmp_path, content):
    (tmp_path / "a.pkl").write_bytes(content)
    with pytest.raises(InputError, match=r"a\.pkl is truncated or is no pickle"):
        load_pickle(tmp_path / "a.pkl")
