import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
import scipy.io
import yaml

from routecert.data import blocks
from routecert.datamodules import OwnData
from routecert.datamodules.io import caching
from routecert.errors import InputError
from routecert.task import SourceFormat
from tests.conftest import CHECKOUT
from tests.datamodules.reading import cases_of, notes_of, sizes_of
from tests.datamodules.tiny import write_record

N = 200
SOURCES = [
    {"name": "history", "columns": ["age", "ward"], "mandatory": True},
    {"name": "blood", "columns": ["blood_*"], "cost": 4},
    {"name": "ratio", "cost": 0, "requires": "blood"},
]


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    numbers = {name: rng.normal(size=N).round(4) for name in ("age", "blood_1", "blood_2", "ratio")}
    return pd.DataFrame({**numbers, "ward": ["NA", "01"] * (N // 2), "label": rng.choice([2, 10], N)})


@pytest.fixture
def load(tmp_path):
    def load(frame, **options):
        frame.to_csv(tmp_path / "cases.csv", index=False)
        data = OwnData(
            str(tmp_path), **{"file": "cases.csv", "sources": SOURCES, "categorical": ["ward"], **options}
        )
        data.setup()
        return data

    return load


def test_table_gives_raw_values_codes_and_classes_in_numeric_order(frame, load):
    data = load(frame, attributes=["WARD"])
    assert data.task.classes == ("2", "10")
    assert data.task.sources[0].format.categories == {"ward": ("01", "NA")}
    assert data.task.sources[1].format.channels == ("blood_1", "blood_2")
    for case_id, case in cases_of(data).items():
        row = frame.iloc[int(case_id) - 1]
        assert case["history"] == pytest.approx([row.age, float(row.ward == "NA")])
        assert case["blood"] == pytest.approx([row.blood_1, row.blood_2])
        assert case["label"] == (row.label == 10)
    batch = next(iter(data.loader("evaluation")))
    assert batch["attributes"] == {"ward": [frame.ward[int(case) - 1] for case in batch["case_id"]]}


def test_every_file_type_and_block_size_gives_the_same_data(frame, load, tmp_path, monkeypatch):
    expected = load(frame).splits
    monkeypatch.setattr(blocks, "BLOCK_ROWS", 16)
    arrays = {name: np.array(frame[name].tolist()) for name in frame}
    frame.to_parquet(tmp_path / "a.parquet")
    frame.rename(columns=str.upper).to_csv(tmp_path / "a.txt", sep=";", decimal=",", encoding="utf-16")
    np.savez(tmp_path / "a.npz", **arrays)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update({**arrays, "ward": arrays["ward"].astype("S"), "label": arrays["label"].astype(float)})
    frame.to_csv(tmp_path / "a.csv.gz")
    frame.to_excel(tmp_path / "a.xlsx")
    (tmp_path / "parts").mkdir()
    for start in (0, 100):
        frame[start : start + 100].to_parquet(tmp_path / f"parts/part-{start}.parquet")
    for name in ("a.parquet", "a.npz", "a.h5", "a.csv.gz", "a.xlsx", "parts"):
        assert OwnData(str(tmp_path / name), sources=SOURCES, categorical=["ward"]).splits == expected
    spreadsheet = OwnData(str(tmp_path / "a.txt"), sources=SOURCES, categorical=["ward"])
    np.testing.assert_equal(cases_of(spreadsheet), cases_of(load(frame)))


def test_arrays_become_vectors_and_series(tmp_path):
    rng = np.random.default_rng(0)
    arrays = {"a": rng.random((N, 3)), "x": rng.random((N, 2, 5)), "y": rng.random((N, 1, 5))}
    arrays["x"][7, 1, 2] = np.nan
    np.savez(tmp_path / "a.npz", **arrays, label=np.arange(N) % 2)
    data = OwnData(
        str(tmp_path / "a.npz"), sources=[{"name": "a"}, {"name": "motion", "columns": ["x", "y"]}]
    )
    assert [(s.format.kind, s.format.shape) for s in data.task.sources] == [
        ("vector", (3,)),
        ("series", (3, 5)),
    ]
    cases = cases_of(data)
    np.testing.assert_allclose(cases["3"]["motion"], np.concatenate([arrays["x"][2], arrays["y"][2]]), 1e-6)
    assert cases["8"]["present"] == [True, False]


def test_images_compressed_arrays_and_matlab_files_are_read(tmp_path):
    arrays = {"x": np.random.default_rng(0).random((N, 2, 3, 4)), "label": np.arange(N) % 2}
    with h5py.File(tmp_path / "blosc.h5", "w") as file, h5py.File(tmp_path / "new.mat", "w") as matlab:
        for name, array in arrays.items():
            file.create_dataset(name, data=array, **hdf5plugin.Blosc())
            matlab[name] = np.atleast_2d(array.T)
    scipy.io.savemat(tmp_path / "old.mat", arrays)
    for name in ("blosc.h5", "new.mat", "old.mat"):
        data = OwnData(str(tmp_path / name), sources=[{"name": "x"}])
        assert (data.task.sources[0].format.kind, data.task.sources[0].format.shape) == ("image", (2, 3, 4))
        np.testing.assert_allclose(cases_of(data)["8"]["x"], arrays["x"][7], 1e-6)


def test_folder_of_records_is_labelled_by_a_table_or_by_its_codes(tmp_path):
    signals = np.random.default_rng(0).normal(size=(40, 3, 1)).round(3).repeat(60, axis=2)
    for index, signal in enumerate(signals):
        write_record(tmp_path / f"r{index}", signal, ["I", "II", "V1" if index else "V2"], rate=200)
        with (tmp_path / f"r{index}.hea").open("a") as header:
            header.write(f"#Dx: 5,{index % 2}\n")
    (tmp_path / "r1.dat").write_bytes(b"")
    sources = [{"name": "limb", "leads": ["I", "II"], "mandatory": True}, {"name": "chest", "leads": "V1"}]
    data = OwnData(str(tmp_path), sources=sources, seconds=0.2, dx={1: "AF", "other": "no AF"})
    assert data.task.sources[0].format == SourceFormat("ecg", (2, 20), ("I", "II"), {}, 100, "mV")
    cases = cases_of(data)
    np.testing.assert_allclose(cases["r7"]["limb"], signals[7, :2, :20], rtol=1e-3)
    assert [data.task.classes[cases[name]["label"]] for name in ("r7", "r8")] == ["AF", "no AF"]
    assert cases["r0"]["present"] == [True, False]
    assert "r1" not in cases
    assert "39 records were resampled from 200 Hz to 100 Hz. 2 records have leads that cannot" in notes_of(
        data
    )
    rows = [f"r{index}.hea,p{index // 2},{index % 4 // 2}" for index in range(40)]
    (tmp_path / "labels.csv").write_text("\n".join(["record,patient,label", *rows[::-1]]))
    listed = OwnData(
        str(tmp_path), file="labels.csv", sources=sources, seconds=0.2, case_id="record", unit="patient"
    )
    for name, case in cases_of(listed).items():
        assert (case["unit"], case["label"]) == (f"p{int(name[1:]) // 2}", int(name[1:]) % 4 // 2)
    with pytest.raises(InputError, match=r"No record can be read in full.*too short"):
        OwnData(str(tmp_path), sources=sources, dx={1: "AF", "other": "no AF"}).setup()


def test_decimal_option_settles_a_doubtful_file(frame, tmp_path):
    frame = pd.DataFrame({"x": [f"1.{row:03}" for row in range(N)], "label": frame.label})
    frame.to_csv(tmp_path / "a.csv", sep=";", index=False)

    def third(**options):
        return cases_of(OwnData(str(tmp_path / "a.csv"), sources=[{"name": "x"}], **options))["3"]["x"]

    assert [third(decimal="."), third(decimal=",")] == pytest.approx([1.002, 1002])
    with pytest.raises(InputError, match=r"data\.decimal"):
        third()


def test_category_outside_the_reference_role_shapes_no_model(frame, load):
    held_out = load(frame).splits.case_ids["calibration"][0]
    frame.loc[int(held_out) - 1, "ward"] = "00 new"
    data = load(frame)
    assert data.task.sources[0].format.categories == {"ward": ("01", "NA")}
    assert cases_of(data)[held_out]["history"][1] == -1


def test_naturally_missing_source_cannot_be_bought_nor_what_requires_it(frame, load):
    frame.loc[:49, ["blood_1", "blood_2"]] = np.nan
    frame.loc[199, ["age", "ward"]] = np.nan
    data = load(frame, masking="patterns", mask_patterns={"blood+ratio": 1})
    cases = cases_of(data)
    for case_id, case in cases.items():
        assert case["present"] == case["available"] == [True, int(case_id) > 50, int(case_id) > 50]
        assert case["observed"] <= case["available"]
        assert np.isfinite(case["blood"]).all()
    assert "200" not in cases
    assert "lack a source: history 1, blood 50." in notes_of(data)
    assert "among the sources that a case has" in data.splits.population.starts
    assert data.splits.population.description.endswith("among those with history")


def test_empty_labels_are_unknown_and_named_classes_can_merge(frame, load):
    frame["label"] = ["", "NA", "1.0", "2", "3"] * (N // 5)
    data = load(frame, classes={3: "well", 1: "ill", 2: "ill"})
    assert data.task.classes == ("ill", "well")
    assert data.task.spellings == {"1": "ill", "2": "ill", "3": "well"}
    assert [cases_of(data)[str(case)]["label"] for case in range(1, 6)] == [-1, -1, 0, 0, 1]
    assert "80 cases have no label" in notes_of(data)


def test_user_must_say_what_frequent_identical_rows_are(frame, load):
    doubled = pd.concat([frame, frame])
    with pytest.raises(InputError, match=r"200 of 400 rows are identical.*data.identical_rows to separate"):
        load(doubled)
    data = load(doubled, identical_rows="one_unit")
    roles = {}
    for case_id, case in cases_of(data).items():
        assert roles.setdefault(int(case_id) % N, case["role"]) == case["role"]
    assert sizes_of(data)["calibration"] == 50
    assert "200 rows repeat" in notes_of(data)
    assert "identical rows once" in data.splits.population.description
    assert sizes_of(load(doubled, identical_rows="separate"))["calibration"] == 100


def test_few_identical_rows_are_one_unit_in_one_fold(frame, load):
    frame = pd.concat([frame, frame[:2]])
    assert "2 rows repeat" in notes_of(load(frame))
    with pytest.raises(InputError, match=r"identical cases \d+ and \d+ are in two folds"):
        load(frame.assign(part=["train"] * 120 + ["test"] * 82), fold="part")


def served(data):
    """All that the loaders give but the ids, in their order."""
    cases = cases_of(data).values()
    return [{key: np.asarray(value).tolist() for key, value in case.items()} for case in cases]


@pytest.mark.parametrize(
    "options",
    [
        {"identical_rows": "separate"},
        {"identical_rows": "one_unit"},
        {"identical_rows": "one_unit", "case_id": "visit"},
        {"unit": "patient"},
        {"unit": "patient", "population": "these_units"},
    ],
)
def test_order_of_rows_changes_no_role_mask_or_batch(frame, load, options):
    frame = pd.concat([frame, frame[:20], frame[:5]], ignore_index=True)
    frame = frame.assign(patient=frame.index % 47, visit=frame.index)
    options = {**options, "masking": "rates", "mask_rates": 0.5}
    expected = served(load(frame, **options))
    for other in (frame.sort_values("label"), frame[::-1]):
        assert served(load(other, **options)) == expected


def test_table_sorted_by_outcome_gets_its_roles_at_random(frame, load):
    """By row number, every sample with 100 cases of each class gave calibration the same counts."""
    frame["label"] = np.arange(N) // 100
    samples = (load(frame.assign(age=frame.age + shift)) for shift in range(5))
    assert len({sum(int(case) > 100 for case in data.splits.case_ids["calibration"]) for data in samples}) > 2


def test_na_among_words_is_no_label_unless_it_is_listed(frame, load):
    frame["label"] = ["ill", "well", "well", "NA"] * (N // 4)
    data = load(frame)
    assert data.task.classes == ("ill", "well")
    assert "If it is a class, list it in data.classes. 50 cases have no label." in notes_of(data)
    labelled = load(frame, labelled_only=True)
    assert {int(case) % 4 for case in cases_of(labelled)} == {1, 2, 3}
    assert labelled.splits.population.description.endswith("among those with a label")
    assert load(frame, classes=["ill", "well", "NA"]).task.classes == ("ill", "well", "NA")


def test_spellings_of_truth_are_one_category_and_one_class(frame, load):
    data = load(
        frame.assign(ward=["TRUE", "true", "False", "False"] * 50, label=["TRUE", "True", "no", "no"] * 50)
    )
    assert data.task.sources[0].format.categories == {"ward": ("False", "True")}
    assert data.task.classes == ("True", "no")
    assert all(case["history"][1] == 1 - case["label"] for case in cases_of(data).values())


@pytest.mark.parametrize(
    ("column", "options", "what"),
    [
        ("who", {"unit": "who"}, "units"),
        ("who", {"case_id": "who"}, "case ids"),
        ("ward", {}, "ward categories"),
    ],
)
def test_names_that_may_be_one_are_refused_with_the_pair(frame, load, column, options, what):
    frame[column] = ["007", *map(str, range(1, N))]
    with pytest.raises(InputError, match=f"{what} '007' and '7'"):
        load(frame, **options)


def test_new_units_keep_one_case_each_whatever_the_row_order(frame, load):
    frame["patient"], frame["visit"] = np.arange(N) // 5, [f"v{row}" for row in range(N)]
    options = {"unit": "patient", "case_id": "visit", "shares": {"audit": 0.25}}
    data, reversed_ = load(frame, **options), load(frame[::-1], **options)
    assert sizes_of(data) == {
        **{"reference": 55, "completion": 25, "tuning": 3},
        **{"calibration": 8, "audit": 8, "evaluation": 5},
    }
    for role, ids in data.splits.case_ids.items():
        assert set(ids) == set(reversed_.splits.case_ids[role])
    assert len({int(case[1:]) % 5 for case in data.splits.case_ids["calibration"]}) > 1


def test_fold_column_keeps_test_cases_out_of_training(frame, load):
    frame["part"] = ["Train"] * 120 + ["test"] * 80
    for case_id, case in cases_of(load(frame, fold="part")).items():
        assert (int(case_id) > 120) == (case["role"] in ("calibration", "evaluation"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"sources": [*SOURCES, {"name": "again", "columns": "AGE"}]},
            "'age' is in both source 'history' and",
        ),
        ({"sources": [*SOURCES, {"name": "label"}]}, "label column 'label' is listed in source"),
        ({"sources": [{"name": "all", "columns": "*"}]}, "label column 'label' is listed in source 'all'"),
        (
            {"sources": [{"name": "age", "requires": "ratio"}, {"name": "ratio", "requires": "age"}]},
            "cycle: age",
        ),
        ({"sources": [{"name": "age", "cost": -1}]}, "'age' costs -1"),
        ({"sources": [{"name": "age", "price": 1}]}, "has the key 'price'"),
        ({"sources": [{"name": f"s{index}"} for index in range(63)]}, "63 sources, and the limit"),
        ({"sources": [{"name": "height"}]}, "no column 'height'"),
        ({"label": None}, "There is no label"),
        ({"dx": {1: "ill"}}, "are for ECGs"),
        ({"sources": [{"name": "age"}, {"name": "ecg", "leads": "I"}]}, "'age' must list `leads`"),
        ({"sources": None}, "data.sources is empty"),
        ({"classes": [2, 10, 11]}, "no case of the class '11'"),
        ({"classes": [2, 3]}, r"\d+ cases with the label '10'"),
        ({"categorical": ["ward", "label"]}, "'label', which is in no source"),
        ({"file": "other.csv"}, "holds no other.csv"),
        ({"shares": {"train": 1}}, "data.shares names 'train'"),
        ({"population": "these_units"}, "Set data.unit"),
        ({"unit": "label"}, "2 labels, and its roles need at least 5"),
    ],
)
def test_bad_description_is_refused_by_name(frame, load, options, message):
    with pytest.raises(InputError, match=message):
        load(frame, **options)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("age", "old", r"line 5: age is 'old'.*data\.categorical"),
        ("age", "1e99", "line 5: age is beyond the range"),
        ("patient", "", "line 5: patient is empty"),
    ],
)
def test_bad_cell_is_refused_with_its_line(frame, load, column, value, message):
    frame = frame.assign(patient=range(N)).astype(str)
    frame.loc[3, column] = value
    with pytest.raises(InputError, match=message):
        load(frame, unit="patient")


def test_row_of_totals_and_labels_that_differ_in_case_are_refused(frame, load):
    with pytest.raises(InputError, match="line 202 starts with 'Total'"):
        load(pd.concat([frame, pd.DataFrame({"age": ["Total"]})]), sources=SOURCES[1:], categorical=[])
    with pytest.raises(InputError, match="labels 'Ill' and 'ill'"):
        load(frame.assign(label=["ill", "Ill", "well", "well"] * (N // 4)))


def test_invisible_differences_in_a_unit_do_not_make_another_unit(frame, load):
    frame["site"] = [
        f"{name}{row // 4}" for row, name in enumerate(["é ", "e\u0301 ", "é\u00a0", "é  "] * 50)
    ]
    assert len({case["unit"] for case in cases_of(load(frame, unit="site")).values()}) == N // 4


def test_real_thyroid_has_its_prices_and_repeats(real_data):
    options = yaml.safe_load((CHECKOUT / "configs/thyroid.yaml").read_text())["data"]["init_args"]
    data = OwnData(str(real_data), **options)
    assert data.task.full_cost == pytest.approx(76.11)
    assert notes_of(data).startswith("71 rows repeat")


def test_limits_on_classes_and_cases(frame, load, monkeypatch):
    with pytest.raises(InputError, match=r"line 1002: label has more than the limit of 1,000 classes"):
        load(pd.concat([frame] * 6).assign(label=range(6 * N)))
    monkeypatch.setattr(caching, "MAX_CASES", N - 1)
    with pytest.raises(InputError, match="limit of 199 cases"):
        load(frame.assign(age="never parsed"))


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (np.zeros(N - 1), "has 199 cases"),
        (np.zeros((N, 2, 2, 2, 2)), "has the shape"),
        (np.array([{}] * N), "Save it again"),
        (np.array(["a"] * N), "data.categorical"),
    ],
)
def test_bad_array_is_named(tmp_path, array, message):
    np.savez(tmp_path / "a.npz", x=array, label=np.arange(N) % 2)
    with pytest.raises(InputError, match=f"'x' of .*{message}"):
        OwnData(str(tmp_path / "a.npz"), sources=[{"name": "x"}]).setup()


@pytest.mark.parametrize("name", ["a.h5", "a.npz", "a.mat"])
def test_damaged_array_file_is_named(tmp_path, name):
    (tmp_path / name).write_bytes(b"\x89HDF")
    with pytest.raises(InputError, match=f"{name} is truncated"):
        OwnData(str(tmp_path / name), sources=[{"name": "x"}]).setup()


def test_rows_with_ids_that_agree_by_chance_are_separate_and_copies_with_ids_need_a_choice(tmp_path):
    rng = np.random.default_rng(0)
    chance = pd.DataFrame({"x": rng.integers(3000, size=1000), "label": rng.integers(2, size=1000)})
    copied = chance.assign(x=rng.random(1000)).iloc[[*range(1000), *range(80)]]
    for name, table in (("chance", chance), ("copied", copied)):
        table.assign(id=range(len(table))).to_csv(tmp_path / f"{name}.csv", index=False)
    by_chance, copies = (
        OwnData(str(tmp_path / f"{name}.csv"), sources=[{"name": "x"}], case_id="id")
        for name in ("chance", "copied")
    )
    assert sum(sizes_of(by_chance).values()) == 1000
    assert "count as separate cases" in notes_of(by_chance)
    with pytest.raises(InputError, match="80 of 1,080 rows are identical"):
        copies.setup()
