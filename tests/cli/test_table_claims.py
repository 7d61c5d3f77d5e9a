"""`certify-table` on names with two spellings, overlapping tables, units, looks and the bill."""

import json
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from routecert.certify import certify_table
from routecert.errors import InputError
from tests.runs import certificate_of, refusal, routecert


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def cases(n, seed=0, digits=12, **columns):
    rng = np.random.default_rng(seed)
    confidence = (1 - 0.5 * rng.random(n) ** 4).round(digits)
    return pd.DataFrame(
        {"pattern": "p", "confidence": confidence, "correct": rng.random(n) < confidence}
    ).assign(**columns)


def saved(frame, name="cases.csv"):
    frame.to_csv(name, index=False)
    return name


def test_confidence_rescues_a_table_whose_few_tuning_cases_were_lucky():
    rng, error = np.random.default_rng(0), np.linspace(0, 0.7, 400) ** 2
    table = pd.DataFrame({"pattern": "p", "confidence": 1 - error, "correct": rng.random(400) > error})
    lucky = table[::13].assign(
        confidence=lambda own: own.confidence - 1e-3, correct=lambda own: own.index < 390
    )
    flags = ["certify-table", saved(table), "--tuning", saved(lucky, "tuning.csv")]
    assert routecert(*flags, "--out", "plain", "--confidence_weight", "0") == 0
    assert routecert(*flags, "--out", "weighed") == 0
    plain, weighed = (certificate_of(Path(name))["calibration"] for name in ("plain", "weighed"))
    assert plain["answered_fraction"] == 0
    assert weighed["answered_fraction"] > 0.4
    assert routecert("verify", "weighed") == 0


@pytest.mark.parametrize(("first", "second"), [("7", "7.0"), ("Zoë", "Zoe\u0308")])
def test_two_spellings_that_mean_one_unit_count_once(first, second):
    table = cases(30, unit=[first, second, *(f"u{index}" for index in range(28))])
    assert routecert("certify-table", saved(table), "--out", "out") == 0
    assert certificate_of(Path("out"))["calibration"]["n_cases"] == 29


@pytest.mark.parametrize(("first", "second"), [("7", "007"), ("P7", "p7")])
def test_two_doubtful_spellings_of_a_unit_are_refused_with_the_pair(capsys, first, second):
    table = cases(30, unit=[first, second, *(f"u{index}" for index in range(28))])
    message = refusal(capsys, "certify-table", saved(table), "--out", "out")
    assert f"{first!r}" in message
    assert f"{second!r}" in message


def test_units_are_found_in_the_tuning_table_under_another_spelling(capsys):
    calibration, tuning = cases(200, unit=np.arange(200)), cases(150, 1, unit=np.arange(80.0, 230))
    args = (saved(calibration), "--tuning", saved(tuning, "tuning.csv"), "--out", "out")
    assert "share 120 of their units" in refusal(capsys, "certify-table", *args)
    with pytest.raises(InputError, match="share 120 of their units"):
        certify_table(**calibration, tuning=tuning)


def test_class_spelt_two_ways_keeps_its_cap_and_patterns_stay_text(tmp_path):
    table = cases(400, correct=np.arange(400) % 25 > 0, prediction=["0", "0.0"] * 200)
    table["pattern"] = ["1"] * 200 + ["1.0"] * 200
    assert routecert("certify-table", saved(table), "--class_alpha", "0.0=0.01", "--out", "out") == 0
    entries = [
        (e["pattern"], e["emitted_class"], e["alpha"]) for e in certificate_of(tmp_path / "out")["patterns"]
    ]
    assert entries == [("1", "0", 0.01), ("1.0", "0", 0.01)]
    assert routecert("verify", "out") == 0
    assert certify_table(**table, class_alpha={0: 0.2}).cutoff("1", "0.0") < 1


def test_correct_is_checked_against_prediction_and_label_that_no_option_needs(capsys):
    table = cases(30, correct=1, prediction="1", label=["1.0", "", "NA"] * 10)
    assert routecert("certify-table", saved(table), "--out", "out") == 0
    table.loc[7, "label"] = "0"
    assert "line 9: correct contradicts" in refusal(capsys, "certify-table", saved(table), "--out", "out")
    assert routecert("certify-table", "cases.csv", "--target=reference", "--out", "out") == 0


@pytest.mark.parametrize(("digits", "n_shared", "n_own"), [(12, 12, 300), (4, 100, 200), (2, 590, 10)])
def test_tuning_table_that_overlaps_is_refused(digits, n_shared, n_own):
    calibration = cases(600, digits=digits)
    tuning = pd.concat([calibration.tail(n_shared), cases(n_own, 1, digits)])
    with pytest.raises(InputError, match="holds calibration cases again"):
        certify_table(**calibration, tuning=tuning)


@pytest.mark.parametrize("digits", [1, 2, 3, 4])
def test_rows_that_agree_by_chance_are_no_overlap(digits):
    for seed in range(0, 20, 2):
        certify_table(**cases(600, seed, digits), tuning=cases(200, seed + 1, digits))


def test_one_long_name_does_not_multiply_memory():
    def peak(name, out):
        path = saved(cases(3000, pattern=[name] + ["p"] * 2999, unit=[name, *map(str, range(2999))]))
        tracemalloc.start()
        assert routecert("certify-table", path, "--out", out) == routecert("verify", out) == 0
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert peak("x", "short") + 5e6 > peak("x" * 5000, "long")  # padded, each column would take 60 MB


def test_units_and_the_bill_reach_the_sentence_and_verify(tmp_path, capsys):
    tables = [
        cases(1500, seed, unit=np.arange(1500) // 10 + 1000 * seed, cost=2 + np.arange(1500) % 2)
        for seed in range(3)
    ]
    args = [saved(tables[0]), "--tuning", saved(tables[1], "tuning.csv"), "--out", "out"]
    args += ["--evaluation", saved(tables[2].drop(columns="correct"), "evaluation.csv")]
    saved(tables[2].drop(columns="unit"), "no_units.csv")
    assert "needs unit in the evaluation" in refusal(capsys, "certify-table", *args[:-1], "no_units.csv")
    assert "Give cost_limit" in refusal(capsys, "certify-table", *args)
    assert "line 3: cost is 3, above" in refusal(capsys, "certify-table", *args, "--cost_limit=2.5")
    assert routecert("certify-table", *args, "--cost_limit=4") == 0
    stored = certificate_of(tmp_path / "out")
    assert (stored["per_unit"], stored["bill"]["n_units"]) == ("all", 150)
    assert 2.5 < stored["bill"]["cost_bound"] < 2.6
    for command in (["verify", "out"], ["plan", "--run_dir", "out"]):
        capsys.readouterr()
        assert routecert(*command) == 0
        assert "of cases are answered. The mean cost is at most 2.5" in capsys.readouterr().out
    stored["bill"]["cost_bound"] = 2.0
    (tmp_path / "out/certificate.json").write_text(json.dumps(stored))
    assert routecert("verify", "out") == 1


def test_prevalence_needs_labels_and_verifies(capsys):
    args = ["--prevalence", "ill=0.5", "--out", "out"]
    assert "prevalence needs label" in refusal(capsys, "certify-table", saved(cases(400)), *args)
    assert (
        routecert("certify-table", saved(cases(400, label=["ill", "well", "well", "well"] * 100)), *args) == 0
    )
    assert "of 400 calibration cases, drawn at the stated prevalence" in capsys.readouterr().out
    assert routecert("verify", "out") == 0


def test_declared_looks_are_counted_and_one_more_is_refused(tmp_path, capsys):
    table = cases(400)
    for size, look in ((100, 1), (100, 1), (200, 2)):
        assert routecert("certify-table", saved(table.head(size)), "--looks=2", "--out", "out") == 0
        assert routecert("verify", "out") == 0
        shown = capsys.readouterr().out
        assert (shown.count(f"look {look} of 2"), "Warning" in shown) == (2, False)
    assert "look 3" in refusal(capsys, "certify-table", saved(table), "--looks=2", "--out", "out")
    assert "before the first" in refusal(capsys, "certify-table", "cases.csv", "--looks=3", "--out", "out")
    assert certificate_of(tmp_path / "out")["calibration"]["n_cases"] == 200
    assert routecert("certify-table", saved(table.head(200)), "--looks=2", "--alpha=0.2", "--out", "out") == 0
    assert "at least 85% over the calibration cases" in capsys.readouterr().out


def test_plan_counts_units_looks_and_cases_at_another_prevalence(capsys):
    def plan(*args):
        assert routecert("plan", *args) == 0
        capsys.readouterr()
        assert routecert("plan", "--json", *args) == 0
        return json.loads(capsys.readouterr().out)

    assert plan("--looks=4")["error_free_answers"] == plan("--delta=0.025")["error_free_answers"] == 36
    assert plan("--per_unit=all")["units_with_all_cases"] == 23
    usual, alike = (plan("--per_unit=all", "--risk=0.05", f"--correlation={each}") for each in (0.1, 1))
    assert usual["units_with_all_cases"] < usual["units_with_one_case"] < alike["units_with_all_cases"]
    drawn = plan("--prevalence", "0.2", "0.4", "--share=0.1")
    assert 2 * drawn["drawn_cases"] < drawn["cases_before_drawing"] < 2.6 * drawn["drawn_cases"]
    assert plan("--delta_shares=by_size", "--share=0.5", "--patterns=8")["level"] == 0.05
    assert 0.76 < plan("--bill_delta=0.05", "--share=0.8")["answered_bound"] < 0.8
