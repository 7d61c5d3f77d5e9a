import json
import shutil
from functools import partial

import h5py
import numpy as np
import pytest

from routecert import Pipeline
from routecert.datamodules import MOSEI
from routecert.datamodules.benchmarks.clips import pool
from routecert.datamodules.benchmarks.mosei import sentiment_classes
from routecert.errors import InputError
from tests.datamodules import tiny
from tests.datamodules.reading import cases_of, notes_of

VIDEOS = [f"{number:06d}" if number % 2 else f"-vid_{number}" for number in range(40)]


@pytest.fixture(scope="module")
def sdk(tmp_path_factory):
    return tiny.mosei_sdk(tmp_path_factory.mktemp("sdk"))


@pytest.mark.parametrize(
    "write",
    [tiny.mosei_sdk, partial(tiny.mosei_sdk, n_videos=12, aligned=True), tiny.mosei_mmsa, tiny.mosei_mult],
)
def test_each_format_pairs_features_with_their_label_and_drops_padding(tmp_path, write):
    write(tmp_path / "below")
    data = MOSEI(str(tmp_path), steps=2)
    assert [source.format.shape for source in data.task.sources] == [(12, 2), (6, 2), (5, 2)]
    for case in cases_of(data).values():
        for name in data.task.names:
            assert case[name].mean(axis=0) == pytest.approx([case["label"] - 3 + 0.25] * 2, abs=0.45)
    assert (data.splits.population.kind, data.splits.population.unit) == ("new_units", "video")
    assert len(data.splits.units["reference"]) == 7 * len(set(data.splits.units["reference"]))


def test_pickled_folds_keep_their_purpose(tmp_path):
    units = MOSEI(str(tiny.mosei_mmsa(tmp_path))).splits.units
    folds = {role: {video.rstrip("0123456789") for video in videos} for role, videos in units.items()}
    assert folds == {
        **{"reference": {"train"}, "completion": {"train"}, "tuning": {"valid"}},
        **{"calibration": {"test"}, "evaluation": {"test"}},
    }


def test_file_without_ids_cannot_promise_new_videos(tmp_path):
    data = MOSEI(str(tiny.mosei_mult(tmp_path, ids=False)))
    assert data.splits.population.description.endswith("these recordings of the test fold's videos only")
    with pytest.raises(InputError, match="do not identify the videos"):
        MOSEI(str(tmp_path), population="new_units").setup()


@pytest.mark.parametrize("suffix", ["csv", "json", "py"])
def test_folds_file_decides_the_roles_and_keeps_ids_as_text(sdk, tmp_path, suffix):
    folds = {"train": VIDEOS[:20], "valid": VIDEOS[20:24], "test": VIDEOS[24:39]}
    texts = {
        "csv": "video,fold\n" + "".join(f"{video},{fold}\n" for fold in folds for video in folds[fold]),
        "json": json.dumps(folds),
        "py": "raise SystemExit\n" + "".join(f"standard_{fold}_fold={folds[fold]}\n" for fold in folds),
    }
    (tmp_path / f"folds.{suffix}").write_text(texts[suffix])
    data = MOSEI(str(sdk), folds_file=str(tmp_path / f"folds.{suffix}"))
    assert set(data.splits.units["tuning"]) == set(folds["valid"])
    assert {*data.splits.units["calibration"], *data.splits.units["evaluation"]} == set(folds["test"])
    assert "Left out 7 clips that are in no fold" in notes_of(data)


def test_sentiment_is_rounded_as_in_mult():
    sentiment = np.array([-3, -2.34, -0.34, 0, 0.34, 0.67, 2.67, np.nan])
    assert sentiment_classes(sentiment, 2).tolist() == [0, 0, 0, 1, 1, 1, 1, -1]
    assert sentiment_classes(sentiment, 3).tolist() == [0, 0, 0, 1, 2, 2, 2, -1]
    assert sentiment_classes(sentiment, 5).tolist() == [0, 0, 2, 2, 2, 3, 4, -1]
    assert sentiment_classes(sentiment, 7).tolist() == [0, 1, 3, 3, 3, 4, 6, -1]


def test_pooling_averages_equal_spans_and_stretches_short_clips():
    frames = np.arange(6, dtype=np.float32)[:, None]
    assert pool(frames, 3).tolist() == [[0.5, 2.5, 4.5]]
    assert pool(frames[:2], 4).tolist() == [[0, 0, 1, 1]]


def test_bad_values_follow_their_rules_with_counts(tmp_path):
    content = tiny.mosei_content("mmsa")
    train = content["train"]
    train["audio"][0, 0, :2] = -np.inf, np.nan
    train["vision"][1] = 0
    train["regression_labels"][2:4] = 3.5, np.nan
    train["audio"][4, 4:] = 99  # beyond the clip's length
    tiny.write_pickle(tmp_path / "aligned_50.pkl", content)
    data = MOSEI(str(tmp_path))
    for note in ("Set 2 infinite or NaN audio", "2 cases whose label", "vision 1.", "Left out 1 clips"):
        assert note in notes_of(data)
    assert data.splits.population.description.endswith("among those with every source")
    cases = cases_of(data)
    assert [f"train0$_${clip}" in cases for clip in range(5)] == [True, False, False, False, True]
    assert cases["train0$_$0"]["audio"][0] == pytest.approx(train["audio"][0, 1:4, 0].sum() / 4)
    assert cases["train0$_$4"]["audio"].max() < 3
    kept = cases_of(MOSEI(str(tmp_path), complete_only=False))["train0$_$1"]
    assert kept["present"] == kept["available"] == [True, True, False]


def test_video_absent_from_one_modality_is_counted(sdk, tmp_path):
    shutil.copytree(sdk, tmp_path, dirs_exist_ok=True)
    with h5py.File(tmp_path / "CMU_MOSEI_COVAREP.csd", "a") as file:
        del file["any COVAREP/data/000001"]
    assert "lack a source: audio 7." in notes_of(MOSEI(str(tmp_path)))
    (tmp_path / "CMU_MOSEI_COVAREP.csd").unlink()
    with pytest.raises(InputError, match=r"holds no CMU_MOSEI_COVAREP\.csd"):
        MOSEI(str(tmp_path)).setup()


def test_video_in_two_folds_and_a_foreign_layout_are_refused(tmp_path):
    content = tiny.mosei_content("mmsa")
    content["test"]["id"][0] = "train0$_$99"
    with pytest.raises(InputError, match="video 'train0' is in both fold train and fold test"):
        MOSEI(str(tiny.write_pickle(tmp_path / "aligned_50.pkl", content))).setup()
    del content["valid"]["audio"]
    with pytest.raises(InputError, match=r"aligned_50\.pkl .*lacks 'audio'"):
        MOSEI(str(tiny.write_pickle(tmp_path / "aligned_50.pkl", content))).setup()


def test_missing_data_says_where_to_get_which_files(tmp_path):
    with pytest.raises(InputError, match=r"CMU_MOSEI_Labels\.csd.*CMU-MultimodalSDK.*aligned_50\.pkl"):
        MOSEI(str(tmp_path)).setup()


def test_sentiment_is_certified_within_a_tolerance(tmp_path):
    data = MOSEI(str(tiny.mosei_sdk(tmp_path, n_videos=200)), within=1)
    run = Pipeline(data, run_dir=tmp_path / "run", quiet=True).fit()
    assert "are off the true label by more than 1." in run.certificate.statement
    assert run.certificate.evaluation["answered_fraction"] > 0.9
    assert run.certificate.evaluation["selective_risk"] < 0.1
