"""A table that would get a misleading certificate gets a question, and a clean one gets none."""

import numpy as np
import pandas as pd
import pytest
import yaml

import routecert as library
from benchmarks import validity_questions
from benchmarks.ordinary_worlds import SOURCES, WORLDS, batches, cases, clustered, rare, selective
from benchmarks.tables import fit_arguments, write_table
from routecert.certify import certify_table
from routecert.data.questions.asking import OpenQuestions
from routecert.datamodules import OwnData
from routecert.deploy import Bundle, recertify
from routecert.errors import InputError
from routecert.readers.frames import Frame
from tests.runs import pipeline_of, routecert

RNG = np.random.default_rng
VISITS, DAYS = clustered(RNG(0), False), batches(RNG(0), False)
PLAIN = cases(RNG(0), RNG(1).random(1500) < 0.4, 1.5, 3)


def data_of(frame, sources=SOURCES, **options):
    data = OwnData(sources=sources, label="y", **options)
    data.use_frame(Frame(frame))
    return data


def asked(frame, sources=SOURCES, **options):
    data = data_of(frame, sources, **options)
    return "\n".join(line for own in data.questions_about(data.all_cases) for line in own.lines())


def said(capsys, *args):
    capsys.readouterr()
    assert routecert(*args) == 2
    return capsys.readouterr().err


@pytest.mark.parametrize("name", WORLDS)
def test_world_gets_its_question_and_then_a_true_certificate(name):
    world = WORLDS[name]
    if world.asks:
        assert world.asks in validity_questions.asked(world, 0)
    is_false, answered = validity_questions.served(world, world.answer, 0)
    assert not is_false
    assert answered > 0.25


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name, world in WORLDS.items() if world.asks])
def test_harness_catches_a_question_that_is_answered_wrongly(name):
    assert validity_questions.served(WORLDS[name], WORLDS[name].wrong_answer, 0)[0]


def test_one_message_lists_every_question_and_nothing_is_written(tmp_path):
    rng = RNG(0)
    frame = (
        rare(rng, False).sort_values("y").assign(quick_no=range(4000), patient=rng.integers(500, size=4000))
    )
    frame["lab"] = frame.lab.where((frame.y == 1) | (rng.random(4000) < 0.3))
    with pytest.raises(OpenQuestions, match="4 questions") as raised:
        library.fit(frame, "y", SOURCES, run_dir=tmp_path / "run")
    for answer in (
        'unit="patient"',
        "'quick_no' a serial number",
        'missing="not_ordered"',
        'miss_cap={"1": 0.1}',
    ):
        assert answer in str(raised.value)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "frame",
    [
        VISITS.sample(frac=1, random_state=0),
        VISITS.assign(ref="R-" + VISITS.ref.astype(str)),
        VISITS.assign(ref=VISITS.ref.mask(VISITS.index % 9 == 0)),
        VISITS.set_index("ref"),
        VISITS.groupby("ref").head(2),
        VISITS.assign(notes=[[1, 2]] * len(VISITS), ward=VISITS.ref % 3),
    ],
    ids=["shuffled", "text", "blanks", "index", "two visits", "other columns"],
)
def test_clusters_are_found_by_their_values(frame):
    assert 'unit="ref"' in asked(frame)


def test_subjects_are_found_where_each_has_every_class():
    rng, who = RNG(0), np.arange(40).repeat(60)
    y = rng.integers(3, size=len(who))
    style = rng.normal(size=(40, 3, 4))[who, y] + rng.normal(0, 0.1, (len(who), 4))
    frame = pd.DataFrame(style).add_prefix("quick").assign(lab=rng.normal(y), y=y, wearer=who)
    assert 'unit="wearer"' in asked(frame)


def test_a_patients_number_within_a_source_is_found():
    frame = VISITS[["quick", "lab", "y"]].assign(quick_ref=VISITS.ref)
    assert "To make it the unit, take it out of its source." in asked(frame)


def test_a_unit_that_is_too_fine_leaves_the_question_open():
    frame = VISITS.assign(stay=np.arange(len(VISITS)) // 2)
    assert 'unit="ref"' in asked(frame, unit="stay")
    assert asked(frame, unit="ref") == asked(frame, independent_rows=True) == ""


def test_a_named_id_is_asked_about_though_no_model_exploits_it():
    assert "named like an id" in asked(PLAIN.assign(**{"Patient No.": PLAIN.index // 3}))
    assert asked(PLAIN.assign(patient_id=PLAIN.index, age=RNG(0).integers(20, 90, len(PLAIN)))) == ""


@pytest.mark.parametrize(
    "received",
    [
        DAYS.received.dt.strftime("%d/%m/%Y"),
        DAYS.received + pd.to_timedelta(RNG(0).integers(80_000, size=len(DAYS)), "s"),
    ],
    ids=["day first", "with seconds"],
)
def test_batches_are_found_in_any_form_of_date(received):
    assert 'time="received"' in asked(DAYS.assign(received=received))


def test_drift_is_found_with_no_repeated_time():
    frame = PLAIN.assign(created_at=1_700_000_000 + 977 * PLAIN.index)
    assert asked(frame) == ""
    assert 'time="created_at"' in asked(
        frame.assign(lab=frame.lab + frame.index / 100, quick=frame.quick * 0)
    )


def test_time_deals_the_roles_in_order_and_the_statement_says_what_it_assumes():
    day = RNG(0).integers(400, size=len(PLAIN))
    frame = PLAIN.assign(day=pd.Timestamp("2025-01-01") + pd.to_timedelta(day, "D"))
    splits = data_of(frame, time="day").splits
    days = {role: day[np.array(ids, dtype=int) - 1] for role, ids in splits.case_ids.items()}
    assert max(days["reference"].max(), days["completion"].max()) < days["tuning"].min()
    assert (
        days["tuning"].max()
        < days["calibration"].min()
        <= days["calibration"].max()
        < days["evaluation"].min()
    )
    assert (splits.population.unit, sum(map(len, days.values()))) == ("case", len(frame))
    assert "future cases are like those of the calibration period" in splits.population.assumptions
    assert data_of(DAYS, time="received").splits.population.unit == "received"


@pytest.mark.parametrize(
    ("days", "message"),
    [
        (["01/02/2025", "03/01/2025"], "day or the month"),
        (["2025-01-01", "soon"], "'soon'"),
        ([1, 2], "2 different"),
    ],
)
def test_times_that_give_no_order_are_refused(days, message):
    with pytest.raises(InputError, match=message):
        data_of(PLAIN.assign(day=days * 750), time="day", independent_rows=True).splits  # noqa: B018


@pytest.mark.parametrize(
    "numbers",
    [
        RNG(0).permutation(1500),
        4_000_000 + 7 * np.arange(1500),
        RNG(0).integers(1, 900, 1500).cumsum(),
        RNG(0).choice(4000, 1500, replace=False),
    ],
    ids=["shuffled", "in steps", "with random gaps", "a sample"],
)
def test_a_serial_number_is_no_source(numbers):
    frame = PLAIN.assign(quick_x=numbers)
    assert "'quick_x' a serial number" in asked(frame, independent_rows=True)
    assert asked(frame, measurements=["quick_x"]) == ""


def test_ids_that_were_numbered_after_sorting_fix_no_roles():
    def calibrating(seed, sort):
        frame = cases(RNG(seed), RNG(seed).random(600) < 0.3, 1, 1)
        frame = (frame.sort_values("y") if sort else frame).assign(number=range(600))
        return set(data_of(frame, case_id="number").splits.case_ids["calibration"])

    assert calibrating(0, sort=False) == calibrating(1, sort=False)
    assert len(calibrating(0, sort=True) & calibrating(1, sort=True)) < 60


def test_a_plan_that_would_miss_most_of_a_class_is_stopped_before_the_test(tmp_path):
    """The commonest class alone errs 14%, but a weak test and a few declines meet the cap."""
    frame = cases(RNG(0), RNG(1).random(6000) < 0.13, 0.9, 0.1)
    with pytest.raises(OpenQuestions, match="of their cases are told '0'"):
        library.fit(frame, "y", SOURCES, run_dir=tmp_path / "run")
    assert not (tmp_path / "run/certificates").exists()
    certificate = library.fit(frame, "y", SOURCES, run_dir=tmp_path / "run", miss_cap={1: 1}).certificate
    assert "Any share of the cases whose true class is 1 may get a wrong answer." in certificate.statement
    ill = certificate.true_classes[1]
    assert ill.wrong > 0.5
    assert ill.right + ill.wrong + ill.declined == pytest.approx(1)
    assert (certificate.misses, certificate.guarantee["probability"]) == ([], 0.9)


def test_a_blank_within_a_source_is_asked_about_and_is_then_no_evidence():
    frame, sources = selective(RNG(0), False), [{"name": "all", "columns": ["quick", "lab"]}]
    assert "'lab' is absent for" in asked(frame, sources)
    data = data_of(frame, sources, missing="not_ordered")
    for role in data.splits.case_ids:
        labels = np.concatenate([batch["label"] for batch in data.loader(role)])
        assert labels.mean() == pytest.approx(frame.y.mean(), abs=0.01)
        assert not any(batch["sources"]["all"].isnan().any() for batch in data.loader(role))


def test_a_source_that_is_too_seldom_recorded_is_left_unbought_and_named(tmp_path):
    frame = selective(rng := RNG(0), False)
    frame["scan"] = np.where(rng.random(len(frame)) < 0.1, rng.normal(size=len(frame)), np.nan)
    run = library.fit(frame, "y", [*SOURCES, "scan"], missing="not_ordered", run_dir=tmp_path / "run")
    assert "scan too, so it is never bought" in " ".join(run.notes)
    told = run.predict(cases(rng, rng.random(500) < 0.2, 0.4, 3.2).drop(columns="y"))
    assert (told.status == "answered").mean() > 0.8


def test_clean_tables_are_seldom_asked():
    assert len(validity_questions.false_alarms(25)) <= 1


@pytest.mark.slow
@pytest.mark.parametrize("name", ["letter", "digits", "cancer", "adult", "nhanes1", "dry_bean"])
def test_real_tables_raise_no_question_about_units_times_or_ids(name, real_data, tmp_path):
    write_table(name, real_data, tmp_path)
    data = pipeline_of(*fit_arguments(name, real_data, tmp_path)).data
    assert not [own.text for own in data.questions_about(data.all_cases) if "absent" not in own.text]


@pytest.mark.parametrize("suffix", ["csv", "parquet", "npz"])
def test_the_command_line_asks_of_a_file_and_takes_the_flag_that_it_names(tmp_path, capsys, suffix):
    path, config = tmp_path / f"visits.{suffix}", tmp_path / "my.yaml"
    if suffix == "npz":
        np.savez(path, **VISITS, other=np.zeros(3))
    else:
        getattr(VISITS, f"to_{suffix}")(path, index=False)
    given = {"data_dir": str(path), "label": "y", "sources": SOURCES}
    config.write_text(yaml.safe_dump({"data": {"class_path": "OwnData", "init_args": given}}))
    assert "(--data.unit ref)" in said(capsys, "fit", "--config", config, "--run_dir", tmp_path / "run")
    answers = ["--data.unit", "ref", "--certification.miss_cap", '{"1": 1}', "--data.measurements", '["lab"]']
    pipeline_of("--config", config, "--run_dir", tmp_path / "run", *answers).ask()


def test_init_writes_the_questions_into_its_draft(tmp_path, capsys):
    DAYS.to_csv(tmp_path / "days.csv", index=False)
    assert routecert("init", tmp_path / "days.csv", "--label", "y") == 0
    draft = capsys.readouterr().out
    assert "# Do the rows cluster by 'received'?" in draft
    assert yaml.safe_load(draft)["data"]["init_args"]["label"] == "y"


def test_recertify_asks_of_the_sites_cases(tmp_path, capsys):
    home = cases(RNG(0), RNG(1).random(1500) < 0.3, 0.4, 3.2)
    library.fit(home, "y", SOURCES, run_dir=tmp_path / "run").export(old := tmp_path / "old")
    site = selective(RNG(2), False).assign(mrn=np.arange(5000) // 2)
    site.to_csv(tmp_path / "site.csv", index=False)
    message = said(capsys, "recertify", old, tmp_path / "site.csv", "--out", tmp_path / "new")
    assert "--unit_column mrn" in message
    assert "--missing not_ordered" in message
    with pytest.raises(OpenQuestions, match="miss_cap"):
        recertify(old, rare(RNG(3), False), tmp_path / "new")
    certificate = recertify(old, site, tmp_path / "new", unit_column="mrn", missing="not_ordered")
    assert "every order is filled" in Bundle.load(tmp_path / "new").certificate.statement
    assert certificate.true_classes[1].n_cases / certificate.calibration["n_cases"] == pytest.approx(
        0.2, abs=0.02
    )


def test_certify_table_asks_those_that_apply(tmp_path, capsys):
    rng, batch = RNG(0), np.arange(1500) // 15
    correct = rng.random(1500) < rng.choice([0.5, 1], 100, p=[0.2, 0.8])[batch]
    table = pd.DataFrame({"pattern": "lab", "confidence": rng.random(1500), "correct": correct.astype(int)})
    table.assign(plate=batch, age=rng.integers(20, 90, 1500)).to_csv(
        path := tmp_path / "cases.csv", index=False
    )
    message = said(capsys, "certify-table", path, "--out", tmp_path / "out")
    assert ("--unit_column plate" in message, "age" in message) == (True, False)
    assert routecert("certify-table", path, "--out", tmp_path / "out", "--unit_column", "plate") == 0
    label = np.where(rng.random(1500) < 0.05, "ill", "well")
    columns = {"correct": label == "well", "prediction": ["well"] * 1500, "label": label}
    with pytest.raises(OpenQuestions, match=r'miss_cap=\{"ill": 1\}'):
        certify_table(table.pattern, table.confidence, **columns)
    assert (
        certify_table(table.pattern, table.confidence, **columns, miss_cap={"ill": 1}).true_classes[0].wrong
        == 1
    )
