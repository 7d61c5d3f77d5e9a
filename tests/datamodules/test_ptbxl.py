import shutil

import numpy as np
import pytest
import wfdb

from routecert.datamodules import PTBXL
from routecert.errors import InputError
from tests.datamodules import tiny
from tests.datamodules.reading import cases_of, sizes_of


def edit_database(folder, old, new):
    path = folder / "ptbxl_database.csv"
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_stages_hold_the_leads_that_wfdb_reads(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl))
    case = cases_of(data)["3"]
    signals = wfdb.rdrecord(str(tiny_ptbxl / "records100/00000/00003_lr")).p_signal.T
    np.testing.assert_allclose(np.concatenate([case["I"], case["limb"], case["chest"]]), signals, atol=1e-6)
    stages = [(s.name, s.cost, s.requires, s.mandatory) for s in data.task.sources]
    assert stages == [("I", 1, (), True), ("limb", 2, ("I",), False), ("chest", 2, ("limb",), False)]
    assert case["observed"] == [True, False, False]


def test_unknown_likelihood_and_injury_codes_count_as_infarction(tiny_ptbxl):
    cases = cases_of(PTBXL(str(tiny_ptbxl))).values()
    assert all(case["label"] == int(case["unit"]) % 2 for case in cases)


def test_label_is_an_option_and_changes_the_data_hash(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl), label="STTC")
    assert data.task.classes == ("no STTC", "STTC")
    assert all(case["label"] == (int(case["unit"]) % 4 == 2) for case in cases_of(data).values())
    assert data.splits.data_hash != PTBXL(str(tiny_ptbxl)).splits.data_hash


def test_batches_carry_every_diagnosis_and_the_attributes(tiny_ptbxl):
    batch = next(iter(PTBXL(str(tiny_ptbxl)).loader("calibration")))
    assert batch["unit"][:2] == ["148", "149"]
    # MI NORM STTC | AMI IMI NORM STTC | IMI INJAS NDT NORM SR
    assert batch["extra_targets"][:2].tolist() == [
        [0, 1, 0, 0, 0, 1, 0, 0, 0, 0, 1, 1],
        [1, 0, 0, 0, 1, 0, 0, 1, 0, 0, 0, 0],
    ]
    assert batch["attributes"]["sex"][:3] == ["male", "male", "female"]
    assert batch["attributes"]["age"][:3] == ["under 40", "40 to 59", "75 and over"]


def test_routed_roles_keep_each_patients_first_record_and_training_keeps_all(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl))
    for role in ("tuning", "calibration", "evaluation"):
        assert all(int(case) < 120 for case in data.splits.case_ids[role])
    assert data.splits.units["evaluation"] == [str(patient) for patient in range(154, 160)]
    units = data.splits.units["reference"]
    assert all(units.count(unit) == 1 + (int(unit) % 5 == 0) for unit in units)


def test_held_out_roles_divide_a_shared_fold_and_other_folds_stay_unused(tiny_ptbxl):
    folds = {"calibration_folds": [7], "audit_folds": [7], "evaluation_folds": [8]}
    data = PTBXL(str(tiny_ptbxl), training_folds=[1, 2, 3, 4, 5, 6], **folds)
    assert sizes_of(data).items() >= {"calibration": 3, "audit": 3, "evaluation": 6}.items()
    assert max(int(unit) for units in data.splits.units.values() for unit in units) == 147


def test_cap_reads_only_the_records_that_it_keeps(tiny_ptbxl, ptbxl_copy):
    whole = cases_of(PTBXL(str(tiny_ptbxl)))
    kept = cases_of(PTBXL(str(tiny_ptbxl), max_cases=5))
    for file in ptbxl_copy.rglob("*.dat"):
        if str(int(file.stem[:5])) not in kept:
            file.unlink()
    data = PTBXL(str(ptbxl_copy), max_cases=5, cache_dir=str(ptbxl_copy / "cache"))
    assert set(sizes_of(data).values()) == {5}
    for case_id, case in cases_of(data).items():
        np.testing.assert_equal(case, whole[case_id])


def test_moved_folder_archive_and_parent_are_the_same_data(tiny_ptbxl, tmp_path):
    shutil.copytree(tiny_ptbxl, tmp_path / "wget/physionet.org/files/ptb-xl/1.0.3")
    archive = shutil.make_archive(tmp_path / "zip/ptb-xl-1.0.3", "zip", tmp_path / "wget/physionet.org/files")
    places = (tiny_ptbxl, tmp_path / "wget", archive, tmp_path / "zip")
    assert (
        len({PTBXL(str(place), split_seed=seed).splits.data_hash for seed, place in enumerate(places)}) == 1
    )


def test_changed_record_is_read_again(ptbxl_copy):
    before = PTBXL(str(ptbxl_copy)).splits.data_hash
    tiny.write_record(ptbxl_copy / "records100/00000/00003_lr", np.ones((12, 1000)))
    data = PTBXL(str(ptbxl_copy))
    assert (cases_of(data)["3"]["chest"] == 1).all()
    assert data.splits.data_hash != before


@pytest.mark.parametrize("damage", [lambda file: file.unlink(), lambda file: file.write_bytes(b"1234")])
def test_missing_or_truncated_record_is_named_even_with_a_cache(ptbxl_copy, damage):
    PTBXL(str(ptbxl_copy)).setup()
    damage(ptbxl_copy / "records100/00000/00005_lr.dat")
    with pytest.raises(InputError, match="00005_lr"):
        PTBXL(str(ptbxl_copy)).setup()


def test_patient_in_two_folds_is_named(ptbxl_copy):
    edit_database(ptbxl_copy, "119,159.0", "119,101.0")
    with pytest.raises(InputError, match="patient '101' is in both fold 1 and fold 10"):
        PTBXL(str(ptbxl_copy)).setup()


def test_codes_are_parsed_and_never_run(ptbxl_copy):
    edit_database(ptbxl_copy, "{'IMI': 0.0}", f"open('{ptbxl_copy}/ran', 'w')")
    with pytest.raises(InputError, match="ecg_id 3 "):
        PTBXL(str(ptbxl_copy)).setup()
    assert not (ptbxl_copy / "ran").exists()


def test_wrong_folder_names_the_option_and_the_remedy(tmp_path):
    for folder, cause in ((None, "is not set"), (tmp_path / "no", "does not exist"), (tmp_path, "holds no")):
        with pytest.raises(InputError, match=f"data.data_dir .*{cause}.*--data.download"):
            PTBXL(folder and str(folder)).setup()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"stages": [{"name": "a", "leads": ["I", "avl"]}, {"name": "b", "leads": ["II"]}]},
            "sells aVL before",
        ),
        ({"stages": [{"name": "a", "leads": ["I"]}, {"name": "b", "leads": ["I"]}]}, "one stage only"),
        ({"stages": [{"name": "a", "lead": ["I"]}]}, "has the key 'lead'"),
        ({"costs": {"limb": -1}}, "'limb' costs -1"),
        ({"costs": {"limbs": 1}}, "'limbs' is no source"),
        ({"calibration_folds": [8]}, "Fold 8 is in both"),
        ({"evaluation_folds": [11]}, "evaluation_folds.0 is 11. It must be less than or equal to 10"),
        ({"tuning_share": 0.9}, "sum is below 1"),
        ({"tuning_share": float("nan")}, "tuning_share is nan"),
    ],
)
def test_bad_option_is_refused_before_any_file_is_read(options, message):
    with pytest.raises(InputError, match=message):
        PTBXL("nowhere", **options)


@pytest.mark.slow
def test_real_tables_give_the_published_counts(real_ptbxl):
    from routecert.datamodules.benchmarks.ptbxl import _describe

    data = PTBXL(str(real_ptbxl))
    cases, _ = _describe(real_ptbxl, data._task, "MI")
    roles = data._assign(cases, [])
    assert (len(cases), cases.label.sum()) == (21_799, 5469)
    assert (len(roles["calibration"]), len(roles["evaluation"])) == (1942, 1904)
    assert cases.label[roles["evaluation"]].sum() == 454


def test_validated_tuning_swaps_the_other_patients_for_validated_ones(tiny_ptbxl):
    plain, strict = (
        PTBXL(str(tiny_ptbxl), tuning_share=0.6, validated_tuning=flag).splits.units for flag in (False, True)
    )
    assert any((int(unit) - 100) % 7 == 0 for unit in plain["tuning"])
    assert not any((int(unit) - 100) % 7 == 0 for unit in strict["tuning"])
    assert len(strict["tuning"]) == len(plain["tuning"])
    training = ("reference", "completion", "tuning")
    before, after = ({unit for role in training for unit in side[role]} for side in (plain, strict))
    assert before == after


def test_a_tuning_share_beyond_the_validated_patients_is_refused(tiny_ptbxl):
    data = PTBXL(str(tiny_ptbxl), tuning_share=0.92, completion_share=0.03, validated_tuning=True)
    with pytest.raises(InputError, match=r"tuning_share asks for .* validated ones"):
        data.setup("fit")
