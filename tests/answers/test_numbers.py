import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import routecert as library
from benchmarks.open_worlds import HOUSE_SOURCES, houses
from routecert.certify import load_run
from routecert.deploy import Answer, Bundle, Monitor, recertify
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.truth import Truth
from tests.runs import routecert

NEW = houses(3000, seed=1)


def is_off(told, frame=NEW):
    return (abs(told.prediction - frame.price) > 0.2 * frame.price)[told.status == "answered"]


def test_a_plan_buys_only_where_it_matters_and_keeps_the_cap_on_new_cases(priced):
    bundle = Bundle.load(priced / "bundle")
    told = bundle.predict(NEW)
    assert "answers are off the true label by more than 20% of it" in bundle.certificate.statement
    assert (told.status == "answered").mean() > 0.9
    assert is_off(told).groupby(told.entry).mean().max() <= 0.1
    assert told.cost.mean() < 3.1
    assert (told.cost[NEW.town == "old"] == 5).mean() > 0.9 > 0.3 > (told.cost[NEW.town == "new"] == 5).mean()
    assert bundle.certificate.true_classes == []


def test_the_number_that_is_served_is_the_one_that_was_graded(priced):
    certificate, (cases,) = load_run(RunFolder(priced / "run"))
    cases = cases.of_role("calibration")
    cases, bundle = cases.take(certificate.answers(cases)), Bundle.load(priced / "bundle")
    told = bundle.predict(rows := houses(2000).iloc[cases.case_id.astype(int) - 1])
    np.testing.assert_allclose(told.prediction.to_numpy(float), cases.answer, rtol=2e-3)
    assert (
        is_off(told, rows).sum() == sum(entry.n_errors for entry in certificate.patterns) == cases.label.sum()
    )
    first = rows.iloc[0]
    step = bundle.step({"advert": first[["area", "town"]].to_dict(), "survey": [first.state]})
    assert isinstance(step, Answer)
    assert step.prediction == pytest.approx(told.prediction.iloc[0], rel=2e-3)


@pytest.mark.parametrize(
    ("within", "answers", "wrong"),
    [
        (0.3, [-9.7, -10.3, -10.31], [False, False, True]),
        ("20%", [-8, -12, -12.1], [False, False, True]),
        (" 0 ", [-10, -10.001, np.nan], [False, True, True]),
    ],
)
def test_a_tolerance_includes_its_edge(within, answers, wrong):
    assert Truth.of_tolerance(within).is_wrong(np.full(3, -10.0), np.array(answers)).tolist() == wrong


@pytest.mark.parametrize("labels", [NEW.price, (NEW.price / 3000).round(), NEW.price[:900] / 7])
def test_a_number_with_no_tolerance_is_told_of_both_ways(labels, tmp_path):
    with pytest.raises(InputError, match=r"within=.*wrong="):
        library.fit(NEW[: len(labels)].assign(price=labels), "price", HOUSE_SOURCES, run_dir=tmp_path / "run")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"within": "a fifth"}, "within is"),
        ({"within": 5, "wrong": np.greater}, "Give one"),
        ({"wrong": lambda label, answer: label - answer}, "return True for each wrong answer"),
        ({"within": 5, "miss_cap": {"right": 0.1}}, "miss_cap does not go with a numeric label"),
        ({"within": 5, "kind": "cov"}, "cov does not go with"),
    ],
)
def test_what_cannot_work_for_a_number_is_refused(options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        library.fit(NEW[:400], "price", HOUSE_SOURCES, run_dir=tmp_path / "run", **options)


def test_a_rule_of_the_users_shapes_the_answers_and_must_be_given_again_elsewhere(tmp_path):
    rule = "lambda label, answer: (answer > label) | (answer < 0.6 * label)"
    run = library.fit(houses(1500), "price", HOUSE_SOURCES, wrong=eval(rule), run_dir=tmp_path / "run")
    told = run.predict(NEW)
    answered = told.status == "answered"
    assert answered.mean() > 0.8
    assert eval(rule)(NEW.price, told.prediction)[answered].mean() <= 0.1
    run.export(tmp_path / "bundle")
    script = f"""
import pytest
from routecert.deploy import Bundle, Monitor
certificate = Bundle.load({str(tmp_path / "bundle")!r}).certificate
with pytest.raises(ValueError, match="Give it again"):
    Monitor(certificate).judged(100, 90)
with pytest.raises(ValueError, match="judges otherwise"):
    Monitor(certificate, wrong=lambda label, answer: answer > label)
assert [Monitor(certificate, wrong={rule}).judged(100, answer) for answer in (90, 101)] == [0, 1]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_monitor_judges_by_the_tolerance(priced, tmp_path):
    NEW[:600].to_csv(tmp_path / "new.csv", index=False)
    assert (
        routecert("predict", priced / "bundle", tmp_path / "new.csv", "--out", tmp_path / "routes.csv") == 0
    )
    for inflation, status in ((1, 0), (1.25, 1)):
        pd.DataFrame({"case_id": range(1, 601), "label": NEW.price[:600] * inflation}).to_csv(
            tmp_path / "o.csv", index=False
        )
        assert (
            routecert("monitor", priced / "bundle", tmp_path / "routes.csv", "--outcomes", tmp_path / "o.csv")
            == status
        )
    with pytest.raises(InputError, match="no number"):
        Monitor(Bundle.load(priced / "bundle").certificate).judged("dear", 5)


def test_recertifying_tests_a_sites_own_numbers(priced, tmp_path):
    bundle = shutil.copytree(priced / "bundle", tmp_path / "old")
    alike = recertify(bundle, NEW[:1000], tmp_path / "alike", max_mean_cost=2)
    dearer = recertify(bundle, NEW[1000:2000].assign(price=NEW.price * 1.5), tmp_path / "dearer")
    assert alike.calibration["answered_fraction"] > 0.6
    assert dearer.calibration["answered_fraction"] == 0
    assert is_off(Bundle.load(tmp_path / "alike").predict(NEW)).mean() <= 0.1
    with pytest.raises(InputError, match="has no label"):
        recertify(bundle, NEW[2000:].assign(price=NEW.price.mask(NEW.index == 2500)), tmp_path / "blank")


def test_it_verifies_and_reports(priced, tmp_path):
    run = library.Run(shutil.copytree(priced / "run", tmp_path / "run"))
    assert run.verify() == []
    page = run.report().read_text()
    assert "Errors by the true number" in page
    assert "Errors by class" not in page


def test_init_and_the_command_line_take_a_tolerance(tmp_path, capsys):
    houses(600).to_csv(tmp_path / "houses.csv", index=False)
    assert routecert("init", tmp_path / "houses.csv", "--label=price") == 2
    assert "--within" in capsys.readouterr().err
    assert routecert("init", tmp_path / "houses.csv", "--label=price", "--within=30%") == 0
    (tmp_path / "own.yaml").write_text(capsys.readouterr().out)
    assert (
        routecert(
            "fit", "--config", tmp_path / "own.yaml", "--run_dir", tmp_path / "run", "--wandb.mode=disabled"
        )
        == 0
    )
    assert "more than 30% of it" in capsys.readouterr().out
