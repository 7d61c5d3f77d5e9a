import asyncio
import shutil
import time

import numpy as np
import pandas as pd
import pytest
import yaml

import routecert as library
from benchmarks.open_worlds import MODELS, model_log, reviews
from routecert.certify import load_run
from routecert.data.questions.asking import OpenQuestions
from routecert.deploy import Answer, Bundle, Decline, Fallback, Monitor, recertify
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from tests.runs import routecert

NEW = model_log(4000, seed=1)
FREE_TEXT, NEW_TEXT = model_log(1500, n_answers=5000), model_log(2000, seed=1, n_answers=5000)


@pytest.fixture(scope="module")
def bundle(cascade):
    return Bundle.load(cascade / "bundle")


def own_answers(told, frame):
    return [
        row[f"{name}_answer"] if name else None
        for name, (_, row) in zip(told.answered_by, frame.iterrows(), strict=True)
    ]


def callables(calls):
    def small(row):
        calls.append("small")
        return row["small_answer"], row["small_conf"]

    def large(row):
        calls.append("large")
        return {"answer": row["large_answer"], "confidence": row["large_conf"], "cost": row["large_usd"]}

    return {"small": small, "large": large}


def escalated(bundle):
    told = bundle.predict(NEW[:50])
    return NEW.loc[told.index[told.answered_by == "large"][0]].to_dict()


def test_it_escalates_within_its_aim_and_gives_a_models_own_answer(bundle):
    told = bundle.predict(NEW)
    answered = told.status == "answered"
    assert answered.mean() > 0.85
    assert set(told.pattern) == {"small", "small+large"}
    assert (told.prediction != NEW.label)[answered].groupby(told.entry).mean().max() <= 0.05
    assert told.prediction[answered].tolist() == own_answers(told[answered], NEW[answered])
    np.testing.assert_allclose(
        told.cost, 0.00002 + NEW.large_usd * (told.pattern == "small+large"), rtol=1e-11
    )
    # The hard cases that it escalates cost more than the mean price.
    assert 0.8 * 0.0003 < told.cost.mean() < min(1.06 * 0.0003, bundle.certificate.bill.cost_bound)
    assert "no case costs more than 0.002" in bundle.certificate.statement


def test_what_is_not_bought_and_any_price_change_no_route(bundle):
    told = bundle.predict(NEW)
    stopped = told.pattern == "small"
    changed = NEW.assign(
        large_answer=NEW.large_answer.mask(stopped, "a0"), large_conf=NEW.large_conf.mask(stopped, 1e9)
    )
    pd.testing.assert_frame_equal(bundle.predict(changed), told)
    for prices in (NEW.assign(large_usd=NEW.large_usd[::-1].to_numpy() * 3), NEW.drop(columns="large_usd")):
        pd.testing.assert_frame_equal(bundle.predict(prices).drop(columns="cost"), told.drop(columns="cost"))
    waiting = bundle.predict(NEW[["small_answer", "small_conf"]])
    assert ((waiting.acquire == "large") == ~stopped).all()


def test_live_it_calls_only_what_it_buys_and_agrees_with_the_log(bundle):
    told = bundle.predict(NEW[:60])
    for row, (_, expected) in zip(NEW[:60].to_dict("records"), told.iterrows(), strict=True):
        end = bundle.answer(row, callables(calls := []))
        assert ("+".join(calls), end.pattern, end.cost) == (expected.pattern, expected.pattern, expected.cost)
        assert isinstance(end, Answer) == end.is_certified == (expected.status == "answered")
        assert not end.is_certified or (end.prediction, end.answered_by) == (
            expected.prediction,
            expected.answered_by,
        )
        assert asyncio.run(bundle.answer_async(row, callables([]))) == end


def broken(_):
    raise ConnectionError("the line is down")


async def slow(_):
    await asyncio.sleep(30)


@pytest.mark.parametrize(
    ("large", "cause"),
    [
        (broken, "ConnectionError: the line is down"),
        (lambda _: time.sleep(30), "timed out"),
        (slow, "timed out"),
        (lambda _: "a1", "no confidence"),
        (lambda _: ("a1", "sure"), "no number"),
    ],
)
def test_a_failed_call_declines_with_its_cause(bundle, large, cause):
    own, row = callables([]) | {"large": large}, escalated(bundle)
    ends = [asyncio.run(bundle.answer_async(row, own, timeout=0.3))]
    ends += [bundle.answer(row, own, timeout=0.3)] if large is not slow else []
    for end in ends:
        assert (type(end), end.pattern, end.cost) == (Decline, "small", 0.00002)
        assert end.reason.startswith("large failed")
        assert cause in end.reason


def test_a_fallback_is_marked_and_pays_for_no_call_twice(bundle):
    row, calls = escalated(bundle), []
    end = bundle.answer(row, callables(calls) | {"large": broken}, fallback="small")
    assert (type(end), end.is_certified, end.prediction, calls) == (
        Fallback,
        False,
        row["small_answer"],
        ["small"],
    )
    assert (
        bundle.answer(row, callables([]) | {"large": broken}, fallback=lambda _: "ask a person").prediction
        == "ask a person"
    )
    assert isinstance(bundle.answer(row, callables([]), fallback="small"), Answer)
    with pytest.raises(InputError, match="no callable for it"):
        bundle.answer(row, {"small": broken})


def test_a_model_that_falls_silent_is_not_answered_under_its_pattern(tmp_path):
    log = model_log(2500)
    log.loc[log.index % 40 == 0, ["large_answer", "large_conf"]] = None
    run = library.fit(log, "label", MODELS, alpha=0.05, max_mean_cost=0.0004, run_dir=tmp_path / "run")
    told = run.predict(NEW.assign(large_answer=None, large_conf=np.nan))
    assert (told.pattern == "small+large").any()
    assert set(told.entry) == {"", "small"}
    with pytest.raises(OpenQuestions, match="'large' has no answer for 50%"):
        library.fit(
            log.assign(large_answer=log.large_answer.mask(log.index % 2 == 0)),
            "label",
            MODELS,
            run_dir=tmp_path / "other",
        )


@pytest.mark.parametrize("truth", ["label", "graded", "agreement"])
def test_free_text_is_judged_by_a_label_a_grade_or_the_dearest_model(truth, tmp_path):
    sources = [own | ({"correct": f"{own['name']}_ok"} if truth == "graded" else {}) for own in MODELS]
    label, judge = (
        ("label", "label") if truth == "label" else (None, "label" if truth == "graded" else "large_answer")
    )
    run = library.fit(FREE_TEXT, label, sources, max_mean_cost=0.0003, run_dir=tmp_path / "run")
    run.export(tmp_path / "bundle")
    told, certificate = run.predict(NEW_TEXT), run.certificate
    answered = told.status == "answered"
    assert answered.mean() > 0.8
    assert told.prediction[answered].tolist() == own_answers(told[answered], NEW_TEXT[answered])
    is_wrong = (told.prediction != NEW_TEXT[judge])[answered]
    assert is_wrong.groupby(told.entry).mean().max() <= 0.1
    words = {
        "label": "differ from the true label",
        "graded": "the log's grades",
        "agreement": "nothing of whether large is right",
    }
    assert words[truth] in certificate.statement
    assert ("true label" in certificate.statement, certificate.guarantee["target"] == "reference") == (
        truth == "label",
        truth == "agreement",
    )
    monitor = Monitor(certificate)
    for row in told[answered].itertuples():
        monitor.see_outcome(
            row.entry,
            row.prediction,
            not is_wrong[row.Index] if truth == "graded" else NEW_TEXT[judge][row.Index],
        )
    assert sum(watch.n_errors for watch in monitor.risk.values()) == is_wrong.sum()
    assert recertify(tmp_path / "bundle", NEW_TEXT, tmp_path / "site").calibration["answered_fraction"] > 0.8
    assert run.verify() == []
    if truth == "agreement":
        assert "true label" not in run.report().read_text()


def test_a_prompt_steers_the_first_call(tmp_path):
    log, prompts = model_log(1500), reviews(1500)
    wrong = log.label.map({"a0": "a1", "a1": "a2", "a2": "a3", "a3": "a0"})
    log = log.assign(
        prompt=prompts.review,
        small_answer=log.label.where(prompts.likes, wrong),
        large_answer=log.label.mask(prompts.likes, wrong),
    )
    sources = [
        {"name": "prompt", "cost": 0, "mandatory": True},
        *({"name": name, "answer": f"{name}_answer"} for name in ("small", "large")),
    ]
    run = library.fit(
        log[["prompt", "small_answer", "large_answer", "label"]],
        "label",
        sources,
        max_mean_cost=1.1,
        run_dir=tmp_path / "run",
    )
    run.export(tmp_path / "bundle")
    new, bundle = reviews(60, seed=1), Bundle.load(tmp_path / "bundle")
    ends = [
        bundle.answer(prompt, {"small": lambda _: "a0", "large": lambda _: "a1"}) for prompt in new.review
    ]
    assert (
        np.mean([getattr(end, "answered_by", "") for end in ends] == np.where(new.likes, "small", "large"))
        > 0.85
    )


def test_the_report_says_who_answers_and_what_that_saves(cascade, tmp_path):
    run = library.Run(shutil.copytree(cascade / "run", tmp_path / "run"))
    page, (certificate, (cases,)) = run.report().read_text(), load_run(RunFolder(tmp_path / "run"))
    cases, models = cases.of_role("evaluation"), pd.read_csv(tmp_path / "run/report/tables/models.csv")
    assert models.Answers.sum() == pytest.approx(certificate.answers(cases).mean())
    assert "The model that is most often right, large, would cost 0.000" in page
    assert "e-0" not in "".join(run.notes) + repr(run.frontier) + certificate.statement


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        ({"large_usd": np.nan}, {}, "large_usd is nan, which is no price"),
        ({"large_answer": "Paris"}, {}, "No answer of 'large' is one of the label's values"),
        ({}, {"budget": 1}, "known only after its call"),
        ({}, {"target": "reference"}, "does not go with a cascade"),
        ({"small_answer_by": ["one", "other"] * 200}, {}, "'small' is other, and not one"),
    ],
)
def test_a_log_that_cannot_be_certified_is_refused(change, options, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        library.fit(NEW[:400].assign(**change), "label", MODELS, run_dir=tmp_path / "run", **options)


def test_a_cascade_is_asked_about_a_rare_class(tmp_path):
    log = NEW.assign(label=NEW.label.where(NEW.index % 25 == 0, "a0"))
    with pytest.raises(OpenQuestions, match="miss_cap"):
        library.fit(log, "label", MODELS, run_dir=tmp_path / "run")


def test_init_drafts_models_and_leaves_out_their_grades(tmp_path, capsys):
    model_log(400).to_csv(tmp_path / "log.csv", index=False)
    assert routecert("init", tmp_path / "log.csv", "--label=label") == 0
    drafted = yaml.safe_load(capsys.readouterr().out)["data"]["init_args"]["sources"]
    assert drafted == [MODELS[0] | {"cost": 1}, MODELS[1]]


def test_compare_takes_the_policies_that_suit_a_cascade(cascade, tmp_path):
    rows = library.Run(shutil.copytree(cascade / "run", tmp_path / "run")).compare()
    assert {name.split()[0] for name in rows.policy} == {"planner", "best_subset"}
