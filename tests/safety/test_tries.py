"""A certificate's probability pays for every try on its calibration cases."""

import json

import numpy as np
import pytest

import routecert as library
from benchmarks.validity_questions import best_of_ten
from routecert.certify import certify_table
from routecert.deploy import Bundle, recertify
from routecert.errors import InputError
from routecert.store.verification import locate, mismatches
from tests.deploy.tables import SOURCES, clinic
from tests.runs import routecert, succeed
from tests.safety.conftest import HOME

CORRECT = np.random.default_rng(0).random(900) > 0.04


def tried(folder, n, **options):
    return certify_table(["lab"] * n, np.ones(n), CORRECT[:n], out=folder, **options)


def test_growing_samples_each_claim_what_is_left(tmp_path):
    certificates = [tried(tmp_path, n) for n in (100, 200, 200, 300, 400, 500, 600)]
    assert [own.guarantee["probability"] for own in certificates] == [0.9, 0.8, 0.8, 0.7, 0.6, 0.5, 0.4]
    assert "at least 40% over the calibration cases. That probability counts 6" in certificates[-1].statement
    assert tried(tmp_path, 100).guarantee["probability"] == 0.4  # going back is a choice among all six
    assert not mismatches(*locate(tmp_path))


def test_declared_looks_keep_the_probability_until_they_are_used_up(tmp_path):
    left = [tried(tmp_path, 300, looks=2, alpha=alpha).guarantee["probability"] for alpha in (0.1, 0.2, 0.3)]
    assert left == [0.9, 0.9, 0.85]


def test_a_probability_that_was_raised_by_hand_is_found(tmp_path):
    tried(tmp_path, 100), tried(tmp_path, 200)
    stored = json.loads((tmp_path / "certificate.json").read_text())
    stored["guarantee"]["probability"] = 0.9
    (tmp_path / "certificate.json").write_text(json.dumps(stored))
    assert "guarantee.probability" in mismatches(*locate(tmp_path))[0]


@pytest.mark.parametrize("looks", [1, 10])
def test_the_best_of_ten_is_false_no_more_often_than_it_states(looks):
    false, stated = np.mean([best_of_ten(seed, looks) for seed in range(30)], axis=0)
    assert false <= 1 - stated + 1e-9
    assert (false > 0.1) == (looks == 1)


def test_planning_resplits_and_comparing_cost_nothing_unless_asked(run):
    before = set((run / "certificates").iterdir())
    flags = "--policies=[greedy,buy_everything]", "--budgets=[4]"
    succeed("compare", run, *flags)
    assert (
        routecert("resplits", "--run_dir", run, "--resplits=2")
        == routecert("report", run, "--figures=svg")
        == 0
    )
    assert set((run / "certificates").iterdir()) == before
    succeed("compare", run, *flags, "--certify_each=true")
    library.Run(run).export(run.with_name("bundle"))
    assert Bundle.load(run.with_name("bundle")).certificate.guarantee["probability"] == 0.7


def test_a_bundle_counts_the_seeds_beside_its_run_and_needs_a_half(own):
    options = {"unit": "patient", "max_mean_cost": 3.5, "delta": 0.2}
    other = library.fit(HOME, "y", SOURCES, run_dir=own / "seed 1", seed=1, **options)
    assert other.certificate.guarantee["probability"] == 0.8
    other.export(own / "second")
    assert "at least 70% over the calibration" in Bundle.load(own / "second").certificate.statement
    assert json.loads((own / "second/certificate.json").read_text())["guarantee"]["probability"] == 0.7
    other.certify(delta=0.25)
    with pytest.raises(InputError, match=r"3 tries.*only 45%.*fresh calibration cases"):
        library.Run(own / "run").export(own / "third")
    assert not (own / "third").exists()


def test_recertify_checks_its_output_first_and_counts_a_try_that_fails_to_publish(own, monkeypatch):
    site = clinic(900, seed=3, first=9000)
    with pytest.raises(InputError, match="never overwritten"):
        recertify(own / "bundle", site, own / "run")
    assert not (own / ".routecert-tries").exists()
    with monkeypatch.context() as patched:
        patched.setattr("routecert.deploy.site.recertification.write_manifest", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            recertify(own / "bundle", site, own / "lost")
    assert recertify(own / "bundle", site, own / "new", delta=0.05).guarantee["probability"] == 0.85
    assert (
        recertify(own / "bundle", clinic(900, seed=4, first=20_000), own / "fresh").guarantee["probability"]
        == 0.9
    )
