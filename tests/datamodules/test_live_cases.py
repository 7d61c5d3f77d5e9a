"""Reading cases in service, from a task alone."""

import subprocess
import sys
from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from pyarrow import parquet

from routecert.data.files import blocks_of_files, blocks_of_frame
from routecert.data.inputs import as_array
from routecert.data.live import UNSTATED, Reading
from routecert.datamodules import CaseSet, OwnData
from routecert.errors import InputError
from routecert.readers.frames import Frame
from routecert.task import Source, SourceFormat, Task

NAN = np.nan


def source(name, *columns, **categories):
    return Source(name, format=SourceFormat("vector", (len(columns),), columns, categories, gaps=()))


TASK = Task((source("desk", "age", "ward", ward=("east", "west")), source("lab", "crp")), ("ill", "well"))
DESK, LAB = TASK.sources


def of_frame(frame, task=TASK, **reading):
    (cases,) = blocks_of_frame(frame, task, Reading(**reading))
    return cases


def of_file(path, task=TASK, **reading):
    (cases,) = blocks_of_files([path], task, Reading(**reading), Counter())
    return cases


def values_of(cases, source):
    return cases.read(source, np.arange(len(cases)))[0]


def test_columns_that_differ_only_in_letter_case_stay_apart():
    twins = Task((source("time", "t"), source("heat", "T"), source("lab", "crp")), TASK.classes)
    assert of_frame({"t": [1], "CRP": [2]}, twins).at_hand.tolist() == [0b101]
    both = of_frame({"T": [37], "t": [1]}, twins)
    assert [values_of(both, own).item() for own in twins.sources[:2]] == [1, 37]
    with pytest.raises(InputError, match="lacks T"):
        as_array(source("both", "t", "T"), {"t": 1})


def test_masked_entries_are_missing():
    hidden = np.ma.array([0, 5], mask=[True, False])
    cases = of_frame({"age": hidden, "ward": np.ma.array(["east", "west"], mask=[0, 1]), "crp": hidden / 2})
    np.testing.assert_array_equal(values_of(cases, DESK), [[NAN, 0], [5, NAN]])
    assert cases.unavailable.tolist() == [0b10, 0]
    np.testing.assert_array_equal(as_array(source("pair", "a", "b"), hidden), [NAN, 5])
    np.testing.assert_array_equal(as_array(DESK, {"age": 3, "ward": hidden[0]}), [3, NAN])
    np.testing.assert_array_equal(as_array(DESK, {"age": hidden[0], "ward": "west"}), [NAN, 1])
    assert CaseSet.from_arrays([Source("a")], {"a": hidden[:, None]}, [0, 1]).present.tolist() == [0, 1]


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_empty_row_keeps_its_number(tmp_path, suffix):
    frame, path = (
        pd.DataFrame({"age": [1, NAN, 3, NAN], "ward": ["east", None] * 2}),
        tmp_path / f"t.{suffix}",
    )
    (frame.to_csv if suffix == "csv" else frame.to_excel)(path, index=False)
    cases = of_file(path)
    assert (cases.case_id, cases.unavailable.tolist()) == (["1", "2", "3"], [0, 1, 0])
    assert of_file(path, id_column="age").case_id == ["1", "3"]


def test_dictionary_columns_arrow_tables_and_lists_of_rows_read_as_a_frame_does(tmp_path):
    rows = [{"age": 1.0, "ward": "west"}, {"age": 2.0, "ward": None}]
    table = pa.table({"age": [1.0, 2.0], "ward": pa.array(["west", None]).dictionary_encode()})
    parquet.write_table(table, tmp_path / "t.parquet")
    given = [rows, table, table.to_pandas(types_mapper=pd.ArrowDtype)]
    for cases in (*map(of_frame, given), of_file(tmp_path / "t.parquet")):
        np.testing.assert_array_equal(values_of(cases, DESK), [[1, 1], [2, NAN]])
    assert Frame(table).is_categorical("ward")


@pytest.mark.parametrize("start", [["2024-01-31", "2024-02-01"], [8.5, NAN], ["morning", "night"]])
def test_unrelated_column_named_start_is_not_read(start):
    cases = of_frame({"crp": [1, 2], "start": start})
    assert (cases.start.tolist(), cases.faults) == ([UNSTATED] * 2, {})


@pytest.mark.parametrize(("start", "bad_rows"), [(["lab", "morning"], [1]), (["Labs", ""], [0])])
def test_misspelt_start_is_a_fault_of_its_row(start, bad_rows):
    assert list(of_frame({"crp": [1, 2], "start": start}).faults) == bad_rows


def test_pending_source_with_a_gap_is_at_hand_once_it_is_declared_bought():
    frame = {"age": [1, 1, NAN], "ward": ["", "", ""], "bought": ["", "desk", "desk"]}
    assert of_frame(frame, pending=True).at_hand.tolist() == [0, 1, 0]


def test_bad_cell_is_neither_a_gap_nor_an_absence():
    cases = of_frame({"age": ["old", "1e99"], "ward": ["east", ""], "crp": ["<1", "2"]})
    assert cases.at_hand.tolist() == [3, 3]
    assert [list(cases.read(own, np.arange(2))[1]) for own in (DESK, LAB)] == [[0, 1], [0]]


def test_wide_table_is_read_alike_for_training_and_in_service(tmp_path):
    values, names = np.random.default_rng(0).integers(9, size=(20, 5000)), [f"Gene {i}" for i in range(5000)]
    pd.DataFrame(values, columns=names).assign(label=[0, 1] * 10).to_csv(tmp_path / "t.csv", index=False)
    cases = OwnData(
        str(tmp_path / "t.csv"), sources=[{"name": "all", "columns": "gene*"}], cache=False
    ).read()
    np.testing.assert_array_equal(cases.values, values)
    served = of_file(tmp_path / "t.csv", cases.task)
    np.testing.assert_array_equal(values_of(served, cases.task.sources[0]), values)


def test_plain_csv_is_read_without_heavy_libraries(tmp_path):
    (tmp_path / "t.csv").write_text("Visits\nid,age,ward,crp,start\np1,NA,east,5%,desk\n")
    script = f"""
import collections, pathlib, sys
import routecert.acquire.guard.limits
from routecert.data.files import blocks_of_files
from routecert.data.live import Reading
from routecert.task import Task

task, path = Task.from_json({TASK.to_json()!r}), pathlib.Path(sys.argv[1])
(cases,) = blocks_of_files([path], task, Reading("id"), collections.Counter())
print(*cases.at_hand, *sys.modules.keys() & {{"torch", "lightning", "pandas", "scipy", "wfdb", "h5py"}})
"""
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "t.csv"], capture_output=True, text=True)
    assert done.stdout == "3\n", done.stderr
