"""What is served means what the user gave, and depends on its own case alone."""

import numpy as np
import pandas as pd
import pytest

import routecert as library
from benchmarks.ordinary_worlds import SOURCES, cases, outage
from routecert.certify import load_run
from routecert.datamodules import OwnData
from routecert.deploy import Answer, Bundle
from routecert.errors import InputError
from routecert.readers.frames import Frame
from routecert.report.study_sheets import true_class_sheet
from routecert.study.runs import read_run
from routecert.study.true_classes import class_outcomes
from tests.deploy.tables import clinic, read_routes
from tests.runs import routecert

RNG = np.random.default_rng
TABLE = cases(RNG(0), RNG(1).random(800) < 0.4, 1.5, 4)
NEW = clinic(300, seed=1)


def test_an_undeclared_outage_gets_one_verdict_in_any_batch_and_keeps_the_cap(tmp_path):
    run = library.fit(outage(RNG(0), False), "y", SOURCES, max_mean_cost=3.5, run_dir=tmp_path / "run")
    assert "quick (without lab)" in [entry.pattern for entry in run.certificate.patterns]
    run.export(tmp_path / "bundle")
    bundle, new = Bundle.load(tmp_path / "bundle"), outage(RNG(1), True)[:3000]
    whole = bundle.predict(new)
    in_threes = pd.concat([bundle.predict(new[start : start + 3]) for start in range(0, 60, 3)])
    steps = [bundle.step({"quick": [value]}, unavailable=["lab"]) for value in new.quick[:60]]
    assert in_threes.status.equals(whole.status[:60])
    assert [isinstance(step, Answer) for step in steps] == (whole.status[:60] == "answered").tolist()
    assert (whole.prediction != new.y).groupby(whole.entry).mean().max() <= 0.1
    assert 0.2 < (whole.status == "answered").mean() < 0.9


def test_a_case_that_never_wants_a_source_is_untouched_by_its_absence(planned):
    bundle = Bundle.load(planned / "bundle")
    usual, without = bundle.predict(NEW), bundle.predict(NEW.assign(lab_sugar=np.nan, lab_salt=np.nan))
    stops = usual.pattern == "desk"
    pd.testing.assert_frame_equal(without[stops], usual[stops])
    assert 0 < stops.mean() < 1
    assert not (without.entry[~stops] == "desk").any()


@pytest.mark.parametrize(
    "labels", [[3, 10], [False, True], [0.5, 1.5], ["0", "1"], ["007", "12"], ["ill", "well"]]
)
def test_labels_keep_their_type(labels):
    data = OwnData(sources=SOURCES, label="y")
    data.use_frame(Frame(TABLE.assign(y=np.array(labels)[TABLE.y])))
    assert [(type(label), label) for label in data.task.labels] == [(type(label), label) for label in labels]


def test_a_prediction_compares_with_the_label_and_is_missing_where_there_is_no_answer(planned):
    bundle = Bundle.load(planned / "bundle")
    told = bundle.predict(NEW.assign(age=NEW.age.mask(NEW.index < 5, 4000)))
    assert told.prediction.isna().equals(told.status != "answered")
    assert told.prediction[:5].isna().all()
    assert (told.prediction == NEW.y).mean() > 0.85
    assert bundle.step({"desk": {"age": 50, "ward": "north", "quick": -1.5}}).prediction == 1
    assert bundle.predict(NEW[:0]).prediction.dtype == told.prediction.dtype == "Int64"


def test_seconds_within_five_minutes_stay_distinct(tmp_path):
    def draw(seed):
        second = RNG(seed).integers(300, size=900)
        return pd.DataFrame(
            {"quick": 1_750_000_000 + second, "lab": RNG(seed).random(900), "y": second > 150}
        )

    run = library.fit(draw(0), "y", SOURCES, run_dir=tmp_path / "run")
    told = run.predict(new := draw(1))
    assert (told.prediction == new.y).fillna(False).mean() > 0.97
    run.export(tmp_path / "bundle")
    steps = [Bundle.load(tmp_path / "bundle").step({"quick": [1_750_000_000 + s]}) for s in (140, 160)]
    assert [step.prediction for step in steps] == [False, True]


def test_columns_that_differ_in_case_alone_are_two(tmp_path):
    sources = [{"name": "first", "columns": ["t"], "mandatory": True}, {"name": "second", "columns": ["T"]}]
    frame = pd.DataFrame({"t": RNG(0).normal(size=len(TABLE)), "T": TABLE.lab, "y": TABLE.y})
    told = library.fit(frame, "y", sources, run_dir=tmp_path / "run").predict(frame[["t"]])
    assert (told.acquire == "second").mean() > 0.9
    assert not (told.status == "answered").any()


def test_a_masked_value_is_missing(planned):
    bundle, hidden = Bundle.load(planned / "bundle"), np.ma.masked_all(len(NEW))
    masked = {name: NEW[name].to_numpy() for name in NEW} | {"lab_sugar": hidden, "lab_salt": hidden}
    assert bundle.predict(masked).equals(bundle.predict(NEW.assign(lab_sugar=np.nan, lab_salt=np.nan)))


def test_ids_come_back_as_they_were_and_a_huge_cell_is_cut_short(planned, tmp_path):
    frame = NEW[:3].assign(patient=["a\nb", "two  spaces", "=1"], start="2025-01-01").astype({"age": object})
    frame.loc[2, "age"] = "x" * 200_000
    frame.to_csv(tmp_path / "new.csv", index=False)
    flags = "--id_column=patient", "--out", tmp_path / "routes.csv"
    assert routecert("predict", planned / "bundle", tmp_path / "new.csv", *flags) == 0
    routes = read_routes(tmp_path / "routes.csv")
    assert routes.case_id.tolist() == ["a\nb", "two  spaces", "'=1"]
    assert "start" not in routes.reason[0]
    assert len(routes.reason[2]) < 300


def test_another_policys_option_is_refused(tmp_path):
    with pytest.raises(InputError, match="tolerance has no effect"):
        library.fit(TABLE, "y", SOURCES, tolerance=1, run_dir=tmp_path / "run")


def test_the_report_takes_the_capped_class_for_positive_and_names_no_small_group(tmp_path):
    frame = TABLE.assign(
        y=np.where(TABLE.y, "ill", "normal"), town=np.where(TABLE.index % 99, "city", "hamlet")
    )
    run = library.fit(
        frame, "y", SOURCES, miss_cap={"ill": 0.2}, attributes=["town"], run_dir=tmp_path / "run"
    )
    certificate, (routed,) = load_run(run.folder)
    evaluation = routed.of_role("evaluation")
    sheet = true_class_sheet(
        class_outcomes(evaluation, certificate.answers(evaluation)), read_run(run.folder.root)
    )
    ill, overall = certificate.true_classes[0], dict(zip(sheet.columns, sheet.rows[0], strict=True))
    assert "ill as positive" in sheet.title
    assert overall["Sensitivity"] == pytest.approx(ill.right / (ill.right + ill.wrong))
    assert "hamlet" not in str(sheet.rows)
