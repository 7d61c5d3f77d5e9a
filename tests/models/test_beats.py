"""The typical beat and the rhythm, on made-up records whose beats are known."""

import numpy as np
import pytest
import torch

import routecert
from routecert.acquire import PolicyOptions
from routecert.datamodules import PTBXL, OwnData
from routecert.deploy import Acquire, Bundle
from routecert.errors import InputError
from routecert.models import ReferenceModule
from routecert.networks import ReferenceShape
from routecert.networks.beats import typical_beats
from routecert.networks.reference import ReferenceNetwork
from tests.datamodules import tiny
from tests.runs import pipeline_of

RNG = np.random.default_rng


def record(intervals, rate=100, height=1.0, t_wave=0.25):
    """Ten seconds of one lead: a narrow R wave and a broad T wave for each beat."""
    since = np.arange(10 * rate)[:, None] / rate - 0.413 - np.cumsum([0, *intervals])
    waves = height * np.exp(-np.square(since / 0.02)) + t_wave * np.exp(-np.square((since - 0.16) / 0.05))
    return waves.sum(axis=1)


def beats_of(*records, rate=100):
    leads = torch.tensor(np.array(records), dtype=torch.float32)[:, None]
    views, rhythm = typical_beats(leads, leads, rate)
    return views[:, 0, 0].numpy(), 0.85 * np.exp(rhythm[:, 0].numpy() / 3), rhythm[:, 1:6].mean(dim=1).numpy()


@pytest.mark.parametrize("per_minute", [28, 60, 130, 220])
@pytest.mark.parametrize("rate", [100, 250, 500])
def test_any_heart_rate_at_any_sampling_rate_gives_its_interval_and_its_r_wave(per_minute, rate):
    (beat,), (interval,), _ = beats_of(record([60 / per_minute] * 40, rate), rate=rate)
    assert interval == pytest.approx(60 / per_minute, abs=0.011)
    assert abs(beat[20:45].argmax() + 20 - 30) <= 1
    assert np.ptp(beat[20:45]) == pytest.approx(1, abs=0.2)


def test_noise_wander_an_artefact_and_pacing_spikes_leave_the_beat():
    clean, time = record([0.8] * 12), np.arange(1000)
    artefact, spikes = np.where(time == 455, 8.0, 0), np.where((time - 26) % 80 == 0, 0.7, 0)
    noisy = clean + RNG(0).normal(0, 0.08, 1000) + np.sin(time / 90)
    beats, intervals, _ = beats_of(clean, noisy, clean + artefact, clean + spikes)
    assert intervals == pytest.approx(0.8, abs=0.02)
    assert min(np.corrcoef(beats[:, 22:])[0]) > 0.9


def test_fibrillation_shows_in_the_rhythm_and_one_ectopic_beat_less():
    steady, ectopic = [0.7] * 14, [0.7] * 5 + [0.45, 0.95] + [0.7] * 7
    *_, irregularity = beats_of(*map(record, (steady, ectopic, RNG(0).uniform(0.4, 1, 16))))
    assert (np.diff(irregularity) > 0.7).all()


@pytest.mark.parametrize("length", [1, 20, 1000])
def test_a_flat_or_short_record_gives_numbers_and_none_depends_on_its_batch(length):
    leads = torch.tensor(np.array([np.zeros(1000), record([0.8] * 12)]), dtype=torch.float32)[
        :, None, :length
    ]
    for together, alone in zip(
        typical_beats(leads, leads, 100), typical_beats(leads[1:], leads[1:], 100), strict=True
    ):
        assert together.isfinite().all()
        torch.testing.assert_close(together[1:], alone)


def test_no_encoder_is_given_a_lead_that_its_source_does_not_require(tmp_path):
    task = pipeline_of("--config=ptbxl_leads", f"--data.data_dir={tiny.ptbxl(tmp_path)}").data.task
    network = ReferenceNetwork(task, ReferenceShape(8, 4, 8, 0, "beats")).eval()
    assert task.full_cost == pytest.approx(5)
    for index, name in enumerate(task.names):
        seen = [task.sources[own] for own in task.members(task.with_prerequisites(1 << index))]
        assert [source.name for source in seen] == list(dict.fromkeys([*["I", "limb"][: index + 1], name]))
        assert network.encode(name, {s.name: torch.randn(2, *s.format.shape) for s in seen}).isfinite().all()


def test_a_stage_may_not_sell_a_derived_lead_past_its_prerequisites():
    stages = [{"name": "I", "leads": ["I"]}, {"name": "II", "leads": ["II"]}]
    with pytest.raises(InputError, match="sells III before both"):
        PTBXL(stages=[*stages, {"name": "III", "leads": ["III"], "requires": ["I"]}])


def test_a_folder_of_ecgs_is_planned_down_to_the_one_lead_that_tells(tmp_path):
    """Only V5 shows the illness, as an inverted T wave."""
    rng, leads, rows = RNG(0), ["I", "II", "V1", "V5"], ["case_id,label"]

    def drawn(is_ill):
        intervals = [rng.uniform(0.6, 1)] * 17
        waves = [rng.uniform(0.1, 0.4) * (-1 if is_ill and lead == "V5" else 1) for lead in leads]
        signals = [record(intervals, height=rng.uniform(0.7, 1.3), t_wave=wave) for wave in waves]
        return np.array(signals) + rng.normal(0, 0.02, (4, 1000))

    for number in range(500):
        tiny.write_record(tmp_path / f"records/r{number}", drawn(is_ill := rng.random() < 0.5), leads)
        rows.append(f"r{number},{'ill' if is_ill else 'well'}")
    (tmp_path / "records/labels.csv").write_text("\n".join(rows))
    sources = [{"name": "limb", "leads": leads[:2], "mandatory": True}]
    sources += [{"name": lead, "leads": [lead], "requires": ["limb"]} for lead in leads[2:]]
    data = OwnData(str(tmp_path / "records"), file="labels.csv", sources=sources, batch_size=32)
    small = ReferenceModule(encoder_width=8)
    policy = PolicyOptions(max_mean_cost=2)
    options = {"trainer": {"max_epochs": 8}, "run_dir": tmp_path / "run", "quiet": True}
    routecert.Pipeline(data, reference=small, policy=policy, **options).fit().export(tmp_path / "bundle")
    bundle, new = Bundle.load(tmp_path / "bundle"), drawn(is_ill=True)
    assert bundle.step({"limb": new[:2]}) == Acquire(("V5",), 1)
    bought = {"limb": new[:2], "V5": new[3:]}
    assert bundle.step(bought).prediction == "ill"
    assert bundle.step(bought | {"V1": np.full((1, 1000), np.nan)}) == bundle.step(bought)
    page = routecert.Run(tmp_path / "run").report().read_text()
    assert "The share of the evaluation cases that gets each source" in page
    assert "forecast in whole stages" in page
