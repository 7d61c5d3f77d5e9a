"""Previewing, choosing and explaining a plan."""

import pickle
import re
import shutil

import numpy as np
import pandas as pd
import polars
import pyarrow
import pytest
from sklearn.linear_model import LogisticRegression

import routecert as library
from benchmarks.ordinary_worlds import SOURCES as TWO_TESTS
from routecert.certify import load_run
from routecert.deploy import Acquire, Bundle, Decline
from routecert.errors import InputError
from routecert.predictors.specialists import fitting
from routecert.readers.frames import Frame
from routecert.study.resplits import resplit
from tests.deploy.tables import SOURCES, clinic
from tests.runs import routecert

HOME, NEW = clinic(12_000), clinic(3000, seed=1, first=50_000)


@pytest.fixture(scope="module")
def previewed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("previewed") / "run"
    return library.fit(HOME, "y", SOURCES, case_id="patient", alpha=0.05, certify=False, run_dir=folder)


@pytest.fixture
def run(previewed, tmp_path):
    return library.Run(shutil.copytree(previewed.folder.root, tmp_path / "run"))


def test_a_preview_reaches_the_full_cost_and_spends_no_try(previewed):
    frontier, table = previewed.frontier, previewed.frontier.table
    assert list(table) == [
        "mean_cost",
        "answered",
        "best_subset",
        "subset_answered",
        "missed 1",
        "declined 1",
        "missed 2",
        "declined 2",
    ]
    assert (table.mean_cost.iloc[0], table.mean_cost.iloc[-1]) == (1, 6)
    assert (table.answered >= table.subset_answered - 0.01).all()
    assert (table.answered - table.subset_answered).max() > 0.2
    np.testing.assert_allclose(
        0.6 * table["declined 1"] + 0.4 * table["declined 2"], 1 - table.answered, atol=0.02
    )
    assert all(part in previewed._repr_html_() for part in ("<svg", "best fixed subset", "no certificate"))
    assert frontier.chosen in frontier.points
    assert not previewed.folder.certificates.exists()
    with pytest.raises(InputError, match="not certified yet"):
        previewed.predict(NEW)


def test_held_out_cases_change_no_preview(previewed, tmp_path):
    roles = pd.read_json(previewed.folder.splits, typ="series").case_ids
    held_out = HOME.patient.isin(roles["calibration"] + roles["evaluation"])
    other = clinic(12_000, seed=2, shift=0.5)
    changed = library.fit(
        HOME.mask(held_out, other),
        "y",
        SOURCES,
        case_id="patient",
        alpha=0.05,
        certify=False,
        run_dir=tmp_path / "run",
    )
    assert changed.frontier == previewed.frontier
    assert changed.rules() == previewed.rules()


def test_certifying_a_point_gives_that_plan_at_the_first_try_and_fits_nothing(run, monkeypatch):
    cost, answered = run.frontier.points[2]
    for name in ("train_networks", "fit_linear", "fit_boosting"):
        monkeypatch.setattr(fitting, name, None)
    run.certify(max_mean_cost=float(f"{cost:.3g}"))
    assert run.frontier.chosen == (cost, answered)
    assert (run.certificate.provenance["n_tries"], run.certificate.guarantee["probability"]) == (1, 0.9)
    mean = resplit(load_run(run.folder)[1], run.certificate.options).mean
    assert (mean["answered_fraction"], mean["mean_cost"] / cost) == pytest.approx((answered, 1), abs=0.05)


def test_a_users_model_is_not_fitted_again_either(tmp_path, monkeypatch):
    run = library.fit(
        HOME[:800], "y", SOURCES, model=LogisticRegression(), certify=False, run_dir=tmp_path / "run"
    )
    monkeypatch.setattr(fitting, "fit_estimator", None)
    assert (
        run.certify(max_mean_cost=run.frontier.points[-1][0]).certificate.evaluation["answered_fraction"]
        > 0.9
    )


def test_the_command_line_prints_the_preview(tmp_path, capsys):
    HOME[:800].drop(columns="patient").to_csv(tmp_path / "cases.csv", index=False)
    assert routecert("init", tmp_path / "cases.csv", "--label=y") == 0
    (tmp_path / "own.yaml").write_text(capsys.readouterr().out)
    assert (
        routecert(
            "fit",
            "--config",
            tmp_path / "own.yaml",
            "--run_dir",
            tmp_path / "run",
            "--certify=false",
            "--wandb.mode=disabled",
        )
        == 0
    )
    printed = capsys.readouterr()
    assert all(
        part in printed.out
        for part in ("best subset", "Order lab_sugar for everyone", "This is no certificate")
    )
    assert "\r" not in printed.out + printed.err


def test_the_rules_read_in_the_users_columns_and_agree_as_often_as_they_say(run):
    rules = run.certify(max_mean_cost=3).rules()
    assert next(iter(rules)) == "Order desk for everyone."
    assert 2 <= len(rules) <= 8
    ordered = np.zeros(len(NEW), bool)
    for order in rules.orders[1:]:
        assert (order.after, order.sources) == ("desk", "lab")
        query = re.sub(r"(\w+)( is over \S+) but", r"\1\2 and \1 is", " and ".join(order.when))
        query = re.sub(r"is not (\w+)", r"!= '\1'", query.replace("is over", ">").replace("is at most", "<="))
        query = re.sub(r"is (\w+)", r"== '\1'", query)
        ordered |= NEW.eval(query).to_numpy()
    assert (ordered == (run.predict(NEW).pattern == "desk+lab")).mean() == pytest.approx(
        rules.agreement, abs=0.04
    )
    assert rules.agreement > 0.9
    assert "order lab when " in rules._repr_html_()
    assert "order lab when " in run.report().read_text()


def test_an_explanation_follows_the_route_and_gives_its_reasons(run):
    before = run.explain(NEW[:50])
    assert set(before.action) == {"order lab", "stop"}
    cases = NEW[:200].assign(age=NEW.age.mask(NEW.index == 0, 4000))
    steps, told = run.certify(max_mean_cost=3).explain(cases), run.predict(cases)
    last = steps.groupby("case_id", sort=False).tail(1).reset_index(drop=True)
    answered = told.status == "answered"
    assert last.known.equals(told.pattern.astype(last.known.dtype))
    assert (last.action[answered] == "answer " + told.prediction[answered].astype(str)).all()
    np.testing.assert_allclose(1 - last.chance_of_error[answered], told.confidence[answered], atol=1e-5)
    assert last.reason[0].startswith("desk is unlike the training inputs: age is 4000")
    firsts = steps[steps.step == 1][1:]
    assert [own["gain"] > own["charge"] for (own,) in firsts.options] == (
        firsts.action == "order lab"
    ).tolist()
    assert {own["cost"] for (own,) in firsts.options} == {5}
    most_telling = (
        steps[steps.mattered.map(len) > 0]
        .groupby("known")
        .mattered.agg(lambda own: pd.Series([m[0][0] for m in own]).mode()[0])
    )
    assert most_telling.to_dict() == {"desk": "quick", "desk+lab": "lab_sugar"}


@pytest.mark.parametrize("kind", ["priced", "cascade", "reviewed"])
def test_every_kind_of_plan_explains_itself(kind, request):
    from benchmarks import open_worlds

    bundle = Bundle.load(request.getfixturevalue(kind) / "bundle")
    new = {"priced": open_worlds.houses, "cascade": open_worlds.model_log, "reviewed": open_worlds.reviews}[
        kind
    ](40, seed=1)
    last, told = bundle.explain(new).groupby("case_id", sort=False).tail(1), bundle.predict(new)
    answered = (told.status == "answered").to_numpy()
    assert last.leaning[answered].tolist() == told.prediction[answered].tolist()
    assert bundle.rules().agreement > 0.85


def test_confidence_is_the_chance_of_being_right_under_a_cap_on_misses_too(run):
    told = run.certify(miss_cap={"2": 0.05}, alpha=0.15, max_mean_cost=2).predict(NEW)
    answered = told.status == "answered"
    is_right = (told.prediction == NEW.y)[answered].astype(float)
    thirds = pd.qcut(told.confidence[answered].rank(method="first"), 3)
    np.testing.assert_allclose(
        told.confidence[answered].groupby(thirds).mean(), is_right.groupby(thirds).mean(), atol=0.04
    )
    assert told.reason[~answered].str.contains("the score|not certified").all()


def test_no_case_is_declined_before_it_has_the_named_sources(run):
    def bare_declines(told):
        return ((told.status == "declined") & (told.pattern == "desk")).mean()

    assert bare_declines(run.certify(max_mean_cost=2).predict(NEW)) > 0.1
    run.certify(max_mean_cost=4.5, decline_only_after=["lab"])
    run.export(run.folder.root.with_name("bundle"))
    bundle, odd = (
        Bundle.load(run.folder.root.with_name("bundle")),
        NEW.assign(age=NEW.age.mask(NEW.index < 30, 4000)),
    )
    told = bundle.predict(odd)
    assert bare_declines(told) == 0
    assert (told.status[:30] == "declined").all()
    assert ((told.status == "answered") & (told.pattern == "desk")).mean() > 0.2
    assert told.cost.mean() < 4.5 * 1.05
    desk = {"age": 4000, "ward": "north", "quick": 0}
    assert bundle.step({"desk": desk}) == Acquire(("lab",), 5)
    assert isinstance(bundle.step({"desk": desk}, unavailable=["lab"]), Decline)
    _, (cases,) = load_run(run.folder)
    evaluation = HOME[HOME.patient.isin(cases.of_role("evaluation").case_id)]
    assert bundle.predict(evaluation).cost.mean() == pytest.approx(run.certificate.evaluation["mean_cost"])
    assert run.verify() == []


def test_a_cap_on_misses_cannot_be_met_by_declining_the_ill(run):
    def declined_ill():
        return (run.predict(NEW).status == "declined")[NEW.y == 2].mean()

    caps = {"alpha": 0.1, "miss_cap": {"2": 0.08}, "max_mean_cost": 1.5}
    run.certify(**caps)
    assert declined_ill() > 0.25
    run.certify(**caps | {"max_mean_cost": 3.3}, decline_cap={"2": 0.12})
    assert declined_ill() < 0.12
    assert "At most 12% of the cases whose true class is 2 are declined." in run.certificate.statement
    run.certify(**caps | {"max_mean_cost": 1}, decline_cap={"2": 0.12})
    assert "nothing is answered" in run.certificate.statement
    assert declined_ill() == 1
    assert run.verify() == []


def test_a_run_pickles_and_opens_from_any_folder(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    told = (relative := library.Run("run").certify()).predict(NEW[:20])
    monkeypatch.chdir(tmp_path.parent)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(relative)).predict(NEW[:20]), told)
    records = NEW[:20].to_dict("records")
    for cases in (records, polars.DataFrame(records), pyarrow.Table.from_pylist(records)):
        pd.testing.assert_frame_equal(relative.predict(cases), told)


def test_a_label_may_come_apart_from_any_frame(tmp_path):
    frame = pd.DataFrame({"quick": HOME.quick, "lab": HOME.lab_sugar})[:500]
    run = library.fit(polars.from_pandas(frame), HOME.y[:500].to_numpy(), TWO_TESTS, run_dir=tmp_path / "run")
    assert (run.predict(frame).prediction == HOME.y[:500]).mean() > 0.9
    assert Frame(frame).add_label(HOME.y[:500]) == "y"
    for label, cause in (
        (HOME.y[:500][::-1], "index is not the frame's"),
        ([1, 2], "for 500 cases"),
        (frame.lab, "where the model would read it"),
    ):
        with pytest.raises(InputError, match=cause):
            library.fit(frame, label, TWO_TESTS, run_dir=tmp_path / "other")
