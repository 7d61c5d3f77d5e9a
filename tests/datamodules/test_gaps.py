"""A blank cell is a gap within its source."""

import numpy as np
import pandas as pd
import pytest
import torch

from routecert.acquire.guard.fitting import fit_guard
from routecert.acquire.guard.limits import Guard
from routecert.data.files import blocks_of_frame
from routecert.data.inputs import as_array
from routecert.data.live import Reading
from routecert.datamodules import CaseSet, OwnData
from routecert.errors import InputError
from routecert.networks.encoders.base import ReferenceShape
from routecert.networks.encoders.vector import VectorEncoder
from routecert.task import Source, SourceFormat
from tests.datamodules.reading import cases_of

N = 400
NAN = np.nan


@pytest.fixture
def frame():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(100, 5, (N, 3)).round(3), columns=["a", "b", "c"])
    frame = frame.assign(ward=rng.choice(["east", "west"], N), id=range(N), label=rng.integers(2, size=N))
    frame.loc[:79, "a"] = NAN
    frame.loc[60:139, "ward"] = None
    frame.loc[:9, ["b", "ward"]] = NAN
    return frame


@pytest.fixture
def load(tmp_path):
    def load(frame, **options):
        frame.to_csv(tmp_path / "cases.csv", index=False)
        described = {
            "sources": [{"name": "panel", "columns": ["a", "b", "ward"]}, {"name": "c"}],
            "categorical": ["ward"],
            "case_id": "id",
        }
        return OwnData(str(tmp_path / "cases.csv"), **described | options)

    return load


def test_source_is_absent_only_when_all_its_cells_are_blank(frame, load):
    data = load(frame)
    assert [source.format.gaps for source in data.task.sources] == [(0, 2), ()]
    cases = cases_of(data)
    assert [cases[name]["present"][0] for name in ("5", "20", "70")] == [False, True, True]
    np.testing.assert_array_equal(cases["5"]["panel"], [0, 0, -1])
    np.testing.assert_array_equal(cases["70"]["panel"], np.float32([NAN, frame.b[70], NAN]))


def test_blank_can_make_the_whole_source_absent(frame, load):
    data = load(frame, blank_cells="absent")
    assert data.task.sources[0].format.gaps is None
    assert {name for name, case in cases_of(data).items() if not case["present"][0]} == set(
        map(str, range(140))
    )


def test_blank_in_a_held_out_case_shapes_no_model(frame, load):
    held_out = max(map(int, load(frame).splits.case_ids["calibration"]))
    frame.loc[held_out, "b"] = NAN
    assert load(frame).task.sources[0].format.gaps == (0, 2)


def test_arrays_have_gaps_in_vectors_alone_and_infinity_is_none():
    vector = np.array([[1, NAN], [NAN, NAN], [1, np.inf], [1, -NAN]])
    values = {"vector": vector, "series": vector[:, None]}
    cases = CaseSet.from_arrays([Source("vector"), Source("series")], values, [0, 1, 1, 0])
    assert cases.present.tolist() == [1, 0, 0, 1]
    assert cases.content.digest[0] == cases.content.digest[3]
    assert [source.format.gaps for source in cases.task.sources] == [(), None]


def test_service_reads_gaps_as_training_did(frame, load):
    data = load(frame)
    panel, trained = data.task.sources[0], cases_of(data)
    (block,) = blocks_of_frame(frame, data.task, Reading())
    assert (block.unavailable == 1).tolist() == [row < 10 for row in range(N)]
    values, faults = block.read(panel, np.arange(10, N))
    np.testing.assert_array_equal(values, [trained[str(row)]["panel"] for row in range(10, N)])
    assert not faults
    np.testing.assert_array_equal(as_array(panel, {"a": None, "b": 3, "ward": None}), [NAN, 3, NAN])
    for bad in ({"a": NAN, "b": NAN, "ward": ""}, {"a": np.inf, "b": 3, "ward": "east"}):
        with pytest.raises(InputError, match="NaN or infinity"):
            as_array(panel, bad)


def test_partly_filled_source_is_still_awaited_when_results_are_pending(frame, load):
    (block,) = blocks_of_frame(frame, load(frame).task, Reading(pending=True))
    assert (block.at_hand & 1).tolist() == [int(row >= 140) for row in range(N)]
    assert not block.unavailable.any()


def test_guard_passes_the_gaps_that_training_had(frame, load):
    data = load(frame)
    guard, panel = Guard.from_json(fit_guard(data).to_json()), data.task.sources[0]
    values = np.float32(
        [[NAN, 100, 0], [NAN, 100, NAN], [100, NAN, 0], [NAN, 1e4, 0], [np.inf, 100, 0], [NAN] * 3]
    )
    assert guard.outside(panel, values).tolist() == [False, False, True, True, True, True]
    assert guard.complaint(panel, values[2]) == "b is blank, which it never was in training"
    assert guard.complaint(panel, values[3]).startswith("b is 10000, outside")


def test_guard_passes_rare_blanks_in_a_wide_table_but_not_many_in_one_case(load):
    rng = np.random.default_rng(0)
    values = rng.normal(size=(2000, 600))
    values[rng.random(values.shape) < 0.0005] = NAN
    frame = pd.DataFrame(values[:1000]).add_prefix("x").assign(label=np.arange(1000) % 2, id=range(1000))
    data = load(frame, sources=[{"name": "all", "columns": "x*"}], categorical=[])
    guard, source, new = fit_guard(data), data.task.sources[0], np.float32(values[1000:])
    assert np.isnan(new).any(axis=1).mean() > 0.2
    assert guard.outside(source, new).mean() < 0.02
    new[:, :100] = NAN
    assert guard.outside(source, new).all()


def test_encoder_fills_and_flags_gaps():
    def built(gaps):
        encoder = VectorEncoder().eval()
        encoder.build(SourceFormat(shape=(2,), gaps=gaps), ReferenceShape(8, 4, 8, 0.0))
        return encoder

    assert [built(gaps).layers[0].in_features for gaps in (None, (), (0,))] == [2, 2, 3]
    encoder = built((0,))
    encoder.observe(torch.tensor([[NAN, 1], [NAN, 3]]))
    encoder.observe(torch.tensor([[1000, NAN], [1004, NAN]]))
    assert (encoder.standardize.mean.tolist(), encoder.standardize.scale.tolist()) == ([1002, 2], [2, 1])
    mean, flagged, filled = encoder(torch.tensor([[1002, 2], [NAN, 2], [1002, NAN]]))
    assert flagged.isfinite().all()
    assert not torch.allclose(flagged, mean)
    assert torch.allclose(filled, mean)
