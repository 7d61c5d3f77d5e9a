import shutil

import numpy as np
import pytest

from routecert.datamodules import MHEALTH
from routecert.errors import InputError
from tests.datamodules.reading import cases_of, notes_of


@pytest.fixture
def logs(tiny_mhealth, tmp_path):
    return shutil.copytree(tiny_mhealth / "MHEALTHDATASET", tmp_path / "logs")


def test_windows_neither_overlap_nor_cross_an_activity_or_subject(tiny_mhealth):
    cases = cases_of(MHEALTH(str(tiny_mhealth)))
    assert len(cases) == 10 * 12 * 2
    log = np.loadtxt(tiny_mhealth / "MHEALTHDATASET/mHealth_subject10.log", dtype=np.float32)
    uses = np.zeros(len(log))
    for case_id, case in cases.items():
        if case["unit"] == "10":
            window = int(case_id.split(":")[1]) + np.arange(100)
            uses[window] += 1
            assert (log[window, 23] == case["label"] + 1).all()
            np.testing.assert_equal(
                np.concatenate([case["chest"], case["ankle"], case["arm"]]), log[window, :23].T
            )
    assert (uses.max(), uses.sum()) == (1, 2400)


def test_five_streams_and_own_groups_pick_their_columns(tiny_mhealth):
    def first(sources):
        return cases_of(MHEALTH(str(tiny_mhealth), sources=sources))["subject1:17"]

    packs, streams, own = first("packs"), first("streams"), first([{"name": "wrist", "sensors": "arm_gyro"}])
    np.testing.assert_equal(streams["ecg"], packs["chest"][3:])
    np.testing.assert_equal(streams["magnetometers"], np.concatenate([packs["ankle"][6:], packs["arm"][6:]]))
    np.testing.assert_equal(own["wrist"], packs["arm"][3:6])


def test_certificate_counts_its_subjects_and_others_stay_unseen(tiny_mhealth):
    splits = MHEALTH(str(tiny_mhealth)).splits
    units = {role: set(members) for role, members in splits.units.items()}
    assert units.pop("evaluation") == units["calibration"]
    assert units["unseen"]
    assert sum(map(len, units.values())) == len(set.union(*units.values())) == 10
    assert splits.population.kind == "these_units"
    assert f"the {len(units['calibration'])} calibration subjects only" in splits.population.description


def test_bad_samples_and_missing_subjects_are_counted(logs):
    samples = np.loadtxt(logs / "mHealth_subject1.log")
    samples[20, 5], samples[117:217, :5], samples[0, 23] = np.nan, 0, 13
    np.savetxt(logs / "mHealth_subject1.log", samples, "%.4g", "\t", newline="\r\n")
    (logs / "mHealth_subject4.log").unlink()
    data = MHEALTH(str(logs))
    for note in ("subjects 4 are missing", "1 samples whose label", "chest 1, ankle 1", "Left out 2 windows"):
        assert note in notes_of(data)
    assert len(cases_of(data)) == 9 * 24 - 2


@pytest.mark.parametrize("kept", [0, 30, 5000])
def test_truncated_log_is_named(logs, kept):
    log = logs / "mHealth_subject3.log"
    log.write_bytes(log.read_bytes()[:kept])
    with pytest.raises(InputError, match=r"mHealth_subject3\.log is truncated"):
        MHEALTH(str(logs)).setup()


def test_truncated_archive_and_two_copies_are_refused(logs, tmp_path):
    (tmp_path / "zip").mkdir()
    (tmp_path / "zip/mhealth+dataset.zip").write_bytes(b"PK\x03\x04")
    with pytest.raises(InputError, match=r"archive .* is truncated"):
        MHEALTH(str(tmp_path / "zip")).setup()
    shutil.copytree(logs, tmp_path / "other")
    with pytest.raises(InputError, match=r"Both .* exist"):
        MHEALTH(str(tmp_path)).setup()
