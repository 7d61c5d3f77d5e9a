"""Cases from a user's arrays."""

import numpy as np
import pandas as pd
import pytest

from routecert.datamodules import CaseSet, UnitDataModule
from routecert.errors import InputError
from routecert.task import Source


def from_arrays(**changes):
    given = {"values": {"a": np.arange(8).reshape(4, 2)}, "label": [0, 1, 0, 1]} | changes
    return CaseSet.from_arrays([Source("a")], **given)


def test_spellings_of_one_unit_or_class_count_once():
    cases = from_arrays(unit=[7, 7.0, " 7", 8], label=[10, 2.0, "2", 10.0])
    assert cases.unit.tolist() == ["7", "7", "7", "8"]
    assert cases.task.classes == ("2", "10")
    assert cases.label.tolist() == [1, 0, 0, 1]


def test_columns_of_a_frame_give_the_same_cases_as_arrays():
    frame = pd.DataFrame({"a": [0.5, np.nan, 2, 3], "y": list("noon")}, index=[9, 3, 4, 1])
    cases = from_arrays(values={"a": frame["a"]}, label=frame["y"])
    arrays = from_arrays(values={"a": frame[["a"]].to_numpy()}, label=list("noon"))
    assert cases.content_hash() == arrays.content_hash()
    assert cases.present.tolist() == [1, 0, 1, 1]


def test_arrays_get_their_roles_whatever_their_order_and_repeats_need_a_choice():
    x = np.random.default_rng(0).integers(30, size=100)

    def calibration(x, **choice):
        data = UnitDataModule()
        data.read = lambda: from_arrays(values={"a": x}, label=x % 2, **choice)
        return [x[int(case) - 1] for case in data.splits.case_ids["calibration"]]

    assert calibration(x, identical_rows="separate") == calibration(np.sort(x), identical_rows="separate")
    assert len(calibration(x, identical_rows="one_unit")) == 7
    with pytest.raises(InputError, match="Set identical_rows to separate"):
        calibration(x)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"unit": ["x", None, "y", None]}, "Case 2 has no unit"),
        ({"unit": pd.array([1, 2, None, 4])}, "Case 3 has no unit"),
        ({"unit": ["P7", "p7", 1, 2]}, "units 'P7' and 'p7'"),
        ({"identical_rows": "yes"}, "identical_rows is 'yes'"),
        ({"unit": [1, 2, 3]}, "3 units and 4 labels"),
        ({"label": ["x", "y", "x", float("nan")]}, "Case 4 has no label"),
        ({"label": np.eye(4)}, r"`label` has the shape \(4, 4\)"),
        ({"values": {"a": np.zeros(4), "b": np.zeros(4)}}, "'b' is in only one"),
        ({"values": {}}, "'a' is in only one"),
        ({"values": {"a": list("wxyz")}}, "'a' is no float32 array"),
        ({"values": {"a": np.full(4, 1e60)}}, "overflow"),
        ({"values": {"a": np.zeros((3, 2))}}, r"shape \(3, 2\), for 4 labels"),
    ],
)
def test_bad_arrays_are_refused_with_the_cause(changes, message):
    with pytest.raises(InputError, match=message):
        from_arrays(**changes)
