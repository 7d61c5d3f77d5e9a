from functools import partial

import h5py
import numpy as np
import pytest

from routecert.datamodules import IEMOCAP
from routecert.datamodules.benchmarks import iemocap
from routecert.errors import InputError
from tests.datamodules import tiny
from tests.datamodules.reading import cases_of, notes_of


@pytest.mark.parametrize(
    ("write", "n_classes", "n_cases"),
    [
        (tiny.iemocap_mult, 4, 160),
        (partial(tiny.iemocap_mult, present_column=0), 4, 160),
        (tiny.iemocap_dialogue_rnn, 6, 240),
        (tiny.iemocap_mmin, 4, 240),
    ],
)
def test_each_format_pairs_features_with_their_label(tmp_path, write, n_classes, n_cases):
    data = IEMOCAP(str(write(tmp_path)), n_classes=n_classes)
    assert [source.format.shape for source in data.task.sources] == [(12,), (6,), (5,)]
    cases = cases_of(data)
    assert len(cases) == n_cases
    for case in cases.values():
        assert [case[name].mean() for name in data.task.names] == pytest.approx(
            [case["label"] + 0.25] * 3, abs=0.5
        )
    assert data.splits.population.kind == "these_units"


def test_four_emotions_count_excited_as_happy_and_leave_out_frustrated(tmp_path):
    data = IEMOCAP(str(tiny.iemocap_dialogue_rnn(tmp_path)))
    names = {case_id[-1]: data.task.classes[case["label"]] for case_id, case in cases_of(data).items()}
    assert names == {"0": "happy", "1": "sad", "2": "neutral", "3": "angry", "4": "happy"}
    assert "Left out 40 frustrated" in notes_of(data)
    assert data.splits.population.description.endswith("leaving out those of any emotion but the 4 classes")


def test_dialogue_rnn_is_calibrated_on_its_test_dialogues_only(tmp_path):
    data = IEMOCAP(str(tiny.iemocap_dialogue_rnn(tmp_path)))
    assert {case_id[:5] for case_id in cases_of(data, "calibration", "evaluation", "unseen")} == {"Ses05"}
    assert "these recordings" in data.splits.population.description


@pytest.mark.parametrize(("unit", "expected"), [("speaker", "Ses03F"), ("dialogue", "Ses03M_impro01")])
def test_unit_is_who_speaks_and_not_who_wears_the_markers(tmp_path, unit, expected):
    data = IEMOCAP(str(tiny.iemocap_dialogue_rnn(tmp_path)), unit=unit)
    assert cases_of(data)["Ses03M_impro01_F001"]["unit"] == expected
    assert data.splits.units["unseen"]


def test_mmin_emotions_are_named_only_on_evidence(tmp_path, monkeypatch):
    folder = str(tiny.iemocap_mmin(tmp_path))
    assert IEMOCAP(folder).task.classes[0] == "emotion 0"
    order = ["angry", "happy", "neutral", "sad"]
    assert IEMOCAP(folder, class_order=order).task.classes == tuple(order)
    labels = tmp_path / "IEMOCAP_features_2021/target/1/trn_label.npy"
    one_hot = np.load(labels)
    one_hot[[0, 4, 1]] = 0, 0, 0, 1
    np.save(labels, one_hot)
    monkeypatch.setattr(iemocap, "_EMOTION_BY_COUNT", {63: "neutral", 60: "happy", 58: "sad", 59: "angry"})
    assert IEMOCAP(folder).task.classes == ("sad", "angry", "happy", "neutral")


def test_utterance_absent_from_one_modality_is_counted(tmp_path):
    with h5py.File(tiny.iemocap_mmin(tmp_path) / "IEMOCAP_features_2021/V/denseface.h5", "a") as file:
        del file["Ses01F_impro01_F000"]
    assert "lack a source: vision 1." in notes_of(IEMOCAP(str(tmp_path)))


def test_six_emotions_need_the_file_that_has_them(tmp_path):
    with pytest.raises(InputError, match="has four emotions"):
        IEMOCAP(str(tiny.iemocap_mult(tmp_path)), n_classes=6).setup()


def test_missing_data_says_where_to_get_which_files(tmp_path):
    with pytest.raises(InputError, match=r"licensed.*sail\.usc\.edu.*iemocap_data\.pkl"):
        IEMOCAP(str(tmp_path)).setup()
