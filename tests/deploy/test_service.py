"""What is served lies within the certificate: unusual inputs, outages, bad cases and orders."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import routecert as library
from benchmarks import validity_served
from routecert.certify import load_run
from routecert.deploy import Bundle
from routecert.run_folder import RunFolder
from tests.deploy.conftest import exported
from tests.deploy.tables import (
    SOURCES,
    assert_as_certified,
    clinic,
    fitted,
    ordered_until_done,
    read_routes,
    routes_of,
)
from tests.runs import refusal, routecert, succeed

COLUMNS = {"desk": ["age", "ward", "quick"], "lab": ["lab_sugar", "lab_salt"]}
NEW = clinic(400, seed=1, first=10_000)


def with_strays(frame):
    """Each role gets a few cases that lack the laboratory."""
    frame.loc[::260, COLUMNS["lab"]] = np.nan
    return frame


@pytest.fixture(scope="module")
def seldom(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("seldom"), with_strays(clinic(3000)))


@pytest.fixture(scope="module")
def often(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("often"), clinic(2000, lacking=0.2))


@pytest.mark.parametrize("name", ["seldom", "often"])
def test_replay_matches_the_certificate_in_any_block_size(name, request, tmp_path, monkeypatch):
    folder = request.getfixturevalue(name)
    frame = pd.read_csv(folder / "cases.csv")
    assert_as_certified(folder / "run", routes := routes_of(folder / "bundle", frame, tmp_path))
    assert routes.reason.str.contains("unlike").mean() < 0.01
    monkeypatch.setattr("routecert.data.blocks.BLOCK_ROWS", 97)
    pd.testing.assert_frame_equal(routes_of(folder / "bundle", frame, tmp_path), routes, atol=1e-5)


@pytest.mark.parametrize(
    ("column", "value", "reason"),
    [
        ("age", 4000, "age is 4000, outside"),
        ("age", -1, "age is -1, outside"),
        ("ward", "west", "ward holds a category that training never saw"),
        ("lab_sugar", 5.5, "lab_sugar is 5.5, outside"),  # mmol/L for mg/dL
    ],
)
def test_unusual_input_declines_where_it_is_bought(seldom, tmp_path, column, value, reason):
    usual = routes_of(seldom / "bundle", NEW, tmp_path)
    routes = routes_of(seldom / "bundle", NEW.assign(**{column: value}), tmp_path)
    reads_it = usual.pattern.str.contains("lab" if column in COLUMNS["lab"] else "desk")
    assert routes.reason[reads_it].str.contains(reason).all()
    assert (routes.status[reads_it] == "declined").all()
    assert reads_it.sum() > 50
    pd.testing.assert_frame_equal(routes[~reads_it], usual[~reads_it])


def test_calibration_applies_the_very_same_guard(seldom, tmp_path):
    frame = pd.read_csv(seldom / "cases.csv")
    held_out = json.loads((seldom / "run/splits.json").read_text())["case_ids"]
    strays = np.array(held_out["calibration"][:30] + held_out["evaluation"][:30], dtype=int) - 1
    frame.loc[strays, "age"] = 4000
    (before,), (after,) = (load_run(RunFolder(own / "run"))[1] for own in (seldom, fitted(tmp_path, frame)))
    assert after.policy.settings["guard"] == before.policy.settings["guard"]
    assert np.isnan(after.confidence[np.isin(after.case_id.astype(int) - 1, strays)]).all()
    assert_as_certified(tmp_path / "run", routes_of(tmp_path / "bundle", frame, tmp_path))


@pytest.mark.parametrize("name", ["seldom", "often"])
def test_outage_declines_those_that_want_the_source_however_it_shows(name, request, tmp_path, capsys):
    bundle = request.getfixturevalue(name) / "bundle"
    wants = (usual := routes_of(bundle, NEW, tmp_path)).pattern == "desk+lab"
    for frame, flags in ((NEW, ["--unavailable", "lab"]), (NEW.assign(lab_sugar=None, lab_salt=None), [])):
        routes = routes_of(bundle, frame, tmp_path, *flags)
        assert set(routes.reason[wants]) == {"the certified route needs lab, which cannot be had"}
        assert routes.prediction[~wants].equals(usual.prediction[~wants])
        assert f"{wants.sum()} declined: the certified route needs lab" in capsys.readouterr().out


def test_absent_source_is_routed_around_only_where_calibration_had_many(seldom, often):
    unsure = {"desk": {"age": 50, "ward": "NORTH", "quick": 1.1}}
    rarely, commonly = (Bundle.load(own / "bundle") for own in (seldom, often))
    assert "cannot be had" in rarely.step(unsure, unavailable=["lab"]).reason
    assert "desk (without lab)" in [entry.pattern for entry in commonly.certificate.patterns]
    assert "desk (without lab)" not in [entry.pattern for entry in rarely.certificate.patterns]
    assert "cannot be had" in commonly.step(unsure, outage=["lab"]).reason


def test_bad_cell_declines_its_own_case_and_only_if_it_is_bought(seldom, tmp_path, capsys):
    usual, frame = routes_of(seldom / "bundle", NEW, tmp_path), NEW.astype(object)
    buyer, other = (usual.index[usual.pattern == pattern][0] for pattern in ("desk+lab", "desk"))
    frame.loc[[buyer, other], "lab_salt"] = "haemolysed"
    routes = routes_of(seldom / "bundle", frame, tmp_path)
    assert f"line {buyer + 2}: lab_salt is 'haemolysed'" in routes.reason[buyer]
    pd.testing.assert_frame_equal(routes.drop(buyer), usual.drop(buyer))
    assert "1 declined: lab cannot be read" in capsys.readouterr().out


def test_absent_column_is_ordered_and_half_a_source_is_refused(seldom, tmp_path, capsys):
    usual = routes_of(seldom / "bundle", NEW, tmp_path)
    routes = routes_of(seldom / "bundle", NEW[COLUMNS["desk"]], tmp_path)
    waits = usual.pattern == "desk+lab"
    assert routes.loc[
        waits, ["status", "acquire", "acquire_cost", "cost"]
    ].drop_duplicates().values.tolist() == [["acquire", "lab", 5, 1]]
    assert routes.prediction[~waits].equals(usual.prediction[~waits])
    assert set(routes_of(seldom / "bundle", NEW[["patient"]], tmp_path).acquire) == {"desk"}
    NEW.drop(columns="lab_salt").to_csv(tmp_path / "half.csv", index=False)
    assert "lacks 'lab_salt'" in refusal(
        capsys, "predict", seldom / "bundle", tmp_path / "half.csv", "--out", tmp_path / "r"
    )


def test_ordering_and_filling_in_ends_in_the_certified_answers(often, tmp_path):
    whole = pd.read_csv(often / "cases.csv")

    def predict(known):
        unavailable = np.where(known.index.isin(asked), "lab", "")
        routes = routes_of(often / "bundle", known.assign(unavailable=unavailable), tmp_path, "--pending")
        # That a source cannot be had shows only once it has been ordered.
        asked.update(routes.index[(routes.acquire == "lab") & whole.lab_sugar.isna()])
        return routes

    asked = set()
    assert_as_certified(often / "run", ordered_until_done(predict, whole, COLUMNS))
    assert asked


def test_only_the_guard_keeps_an_absurd_value_from_an_answer(seldom, tmp_path):
    run = succeed("certify", shutil.copytree(seldom / "run", tmp_path / "run"), "--policy.guard=false")
    bundle = exported(run, tmp_path / "bundle")
    assert (routes_of(bundle, NEW.assign(age=4000), tmp_path).status == "answered").any()


def test_blank_cell_declines_where_training_had_none(seldom, tmp_path):
    buys = routes_of(seldom / "bundle", NEW, tmp_path).pattern == "desk+lab"
    routes = routes_of(seldom / "bundle", NEW.assign(lab_salt=None), tmp_path)
    assert routes.reason[buys].str.contains("lab_salt is blank, which it never was in training").all()
    assert (routes.status[~buys] == "answered").any()


def test_plan_serves_scattered_blanks_as_it_was_certified(tmp_path):
    frame, inputs = clinic(1500), ["age", "ward", "quick", "lab_sugar", "lab_salt"]
    frame[inputs] = frame[inputs].mask(np.random.default_rng(0).random((len(frame), len(inputs))) < 0.1)
    run = library.fit(frame, "y", SOURCES, unit="patient", max_mean_cost=4, run_dir=tmp_path / "run")
    run.export(tmp_path / "bundle")
    routes = routes_of(tmp_path / "bundle", frame, tmp_path)
    assert_as_certified(tmp_path / "run", routes)
    assert (routes.status[frame[inputs].isna().any(axis=1)] == "answered").mean() > 0.6

    # A table's plan is served without the libraries that take longest to import.
    unwanted = ["torch", "lightning", "pandas", "sklearn", "scipy.special", "h5py", "chardet"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({unwanted})); from routecert.cli import run; run()"
    )
    NEW[:1].to_csv(tmp_path / "one.csv", index=False)
    flags = [tmp_path / "bundle", tmp_path / "one.csv", "--out", tmp_path / "routes.csv", "--overwrite"]
    subprocess.run([sys.executable, "-c", script, "predict", *flags], check=True, capture_output=True)
    assert len(read_routes(tmp_path / "routes.csv")) == 1


def test_monitor_takes_units_any_order_and_the_files_own_labels(seldom, tmp_path, capsys):
    visits = NEW.loc[NEW.index.repeat(15)].reset_index(drop=True)
    routes = routes_of(seldom / "bundle", visits, tmp_path, "--unit_column", "patient")
    wrong = routes.prediction != visits.y.map({1: "well", 2: "sick"})
    outcomes = pd.DataFrame({"case_id": routes.case_id, "label": visits.y})
    monitor = ["monitor", seldom / "bundle", tmp_path / "routes.csv", "--outcomes", tmp_path / "outcomes.csv"]
    for known, status in ((outcomes[wrong], 0), (outcomes[::-1], 0), (outcomes.assign(label=2.0), 1)):
        known.to_csv(tmp_path / "outcomes.csv", index=False)
        assert routecert(*monitor) == status
    assert "cannot tell" in capsys.readouterr().out


def test_cases_outside_the_population_raise_no_drift_alarm(seldom, tmp_path, capsys):
    frame = NEW.assign(start=["lab", "", ""] * 133 + [""], age=NEW.age.astype(float))
    frame.loc[frame.index % 3 == 1, COLUMNS["desk"]] = None
    routes_of(seldom / "bundle", frame, tmp_path)
    assert routecert("monitor", seldom / "bundle", tmp_path / "routes.csv") == 0
    assert "266 cases began outside" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["40% identical rows"])
def test_world_is_served_within_the_cap_unless_it_is_handled_wrongly(name):
    world = validity_served.WORLDS[name]
    broken = next((seed for seed in range(6) if validity_served.verdict(world, True, seed)[0]), None)
    assert broken is not None
    assert not validity_served.verdict(world, False, broken)[0]


@pytest.mark.parametrize("world", ["clustered", "delayed"])
def test_monitor_keeps_its_rate_of_false_alarms_unless_it_is_fed_wrongly(seldom, world):
    bundle = Bundle.load(seldom / "bundle")
    routes = bundle.predict(clinic(1000, seed=2))
    routes["prediction"] = routes.prediction.map({"well": 0, "sick": 1})
    before, now = (
        validity_served.false_alarms(bundle, routes, world, wrongly, 12) for wrongly in (True, False)
    )
    assert now <= 0.2 < 0.5 <= before
