"""Files as other programs save them, through `init` and the draft that it writes."""

import tomllib

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml
from packaging.requirements import Requirement
from scipy.io import savemat

import routecert as library
from routecert.datamodules import OwnData
from routecert.errors import InputError
from tests.conftest import CHECKOUT
from tests.runs import refusal, routecert

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"age": RNG.normal(60, 9, 400).round(1), "crp": RNG.gamma(2, size=400).round(2)})
TABLE["y"] = np.where(TABLE.crp > 1.7, "ill", "well")


def drafted(path, capsys):
    assert routecert("init", path, "--label=y") == 0
    return yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]


def test_a_header_in_the_middle_is_refused_with_its_line(tmp_path, capsys):
    rows = TABLE[:60].to_csv(index=False, header=False) + TABLE[60:].to_csv(index=False)
    (tmp_path / "cases.csv").write_text(rows)
    assert "line 61" in refusal(capsys, "init", tmp_path / "cases.csv", "--label=y")


@pytest.mark.parametrize("gap", [".", ".a", "#NULL!"])
def test_the_gaps_of_statistics_programs_are_no_class(tmp_path, capsys, gap):
    TABLE.assign(y=TABLE.y.mask(TABLE.index % 9 == 0, gap)).to_csv(tmp_path / "cases.csv", index=False)
    data = OwnData(**drafted(tmp_path / "cases.csv", capsys) | {"labelled_only": True})
    assert (data.task.classes, (data.read().label >= 0).sum()) == (("ill", "well"), 355)


def test_a_value_below_the_limit_of_detection_is_named(tmp_path, capsys):
    table = TABLE.assign(crp=TABLE.crp.astype(str).mask(TABLE.index % 20 == 3, "<0.01"))
    table.to_csv(tmp_path / "cases.csv", index=False)
    assert routecert("init", tmp_path / "cases.csv", "--label=y") == 0
    assert "Left out: crp (numbers, but in line 5 crp is '<0.01'" in capsys.readouterr().out
    with pytest.raises(InputError, match=r"<0\.01"):
        library.fit(table, "y", ["age", "crp"], run_dir=tmp_path / "run")


def test_a_patients_number_is_the_unit(tmp_path, capsys):
    TABLE.assign(**{"Patient No.": 7000 + TABLE.index // 4}).to_csv(tmp_path / "cases.csv", index=False)
    draft = drafted(tmp_path / "cases.csv", capsys)
    assert (draft["unit"], [own["name"] for own in draft["sources"]]) == ("Patient No.", ["age", "crp"])


def test_the_index_of_a_parquet_file_is_a_column(tmp_path):
    TABLE.set_axis(pd.Index([f"v{n}" for n in TABLE.index], name="visit")).to_parquet(
        tmp_path / "cases.parquet"
    )
    data = OwnData(str(tmp_path / "cases.parquet"), sources=[{"name": "crp"}], label="y", case_id="visit")
    assert sorted(data.read().case_id) == sorted(f"v{n}" for n in TABLE.index)


def save_as_matlab_7_3(path, x, labels):
    """Its axes are reversed, and a cell holds a reference to UTF-16 letters."""
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("x", data=x.T).attrs["MATLAB_class"] = np.bytes_("double")
        cells = file.create_dataset("y", (len(labels), 1), h5py.ref_dtype)
        cells.attrs["MATLAB_class"] = np.bytes_("cell")
        for row, label in enumerate(labels):
            letters = file.create_dataset(f"#refs#/{row}", data=np.uint16([list(map(ord, label))]).T)
            letters.attrs["MATLAB_class"], cells[row, 0] = np.bytes_("char"), letters.ref
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")


@pytest.mark.parametrize("version", [5, 7.3])
def test_matlab_labels_in_a_row_of_cells_are_texts(tmp_path, version):
    x, path = TABLE[["age", "crp"]].to_numpy(), tmp_path / "cases.mat"
    if version == 5:
        savemat(path, {"x": x, "y": TABLE.y.to_numpy(object)[None]})
    else:
        save_as_matlab_7_3(path, x, TABLE.y)
    cases = OwnData(str(path), sources=[{"name": "x"}], label="y").read()
    assert (cases.task.classes, cases.task.sources[0].format.shape) == (("ill", "well"), (2,))
    assert cases.label.tolist() == (TABLE.y == "well").tolist()


def test_fifty_thousand_columns_are_read(tmp_path):
    names = [f"g{number}" for number in range(50_000)]
    rows = [[*names, "y"], *([*map(str, RNG.integers(99, size=len(names))), label] for label in "abab")]
    (tmp_path / "wide.csv").write_text("\n".join(map(",".join, rows)))
    data = OwnData(str(tmp_path / "wide.csv"), sources=[{"name": "genes", "columns": ["g*"]}], label="y")
    assert data.read().values[np.arange(4)][:, -1].tolist() == [float(row[-2]) for row in rows[1:]]


def test_no_torch_that_runs_a_crafted_checkpoint_is_allowed():
    needs = map(
        Requirement, tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]["dependencies"]
    )
    (torch,) = (need.specifier for need in needs if need.name == "torch")
    assert ("2.9.1" in torch, "2.10.0" in torch) == (False, True)
