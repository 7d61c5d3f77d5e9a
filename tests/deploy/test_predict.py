import csv

import numpy as np
import pytest
import yaml
from scipy.signal import resample

from routecert.certify import load_run
from routecert.deploy import Bundle
from routecert.readers.ecg import Record
from routecert.run_folder import RunFolder
from tests.datamodules import tiny
from tests.deploy.conftest import exported
from tests.runs import refusal, routecert, succeed


def predicted(bundle, out, *args):
    assert routecert("predict", bundle, *args, "--out", out, "--overwrite") == 0
    with out.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_as_certified(run_dir, rows):
    certificate, (cases,) = load_run(RunFolder(run_dir))
    cases = cases.of_role("evaluation")
    assert certificate.answers(cases).any()
    for index, answered in enumerate(certificate.answers(cases)):
        row = rows[cases.case_id[index]]
        assert row["pattern"] == cases.task.pattern_name(int(cases.terminal[index]))
        assert row["prediction"] == (cases.task.classes[cases.prediction[index]] if answered else "")
        assert not answered or float(row["confidence"]) == pytest.approx(cases.confidence[index], abs=1e-4)


def test_raw_records_get_the_certified_answers(ecg, tmp_path):
    rows = predicted(ecg / "bundle", tmp_path / "routes.csv", ecg / "data/records100")
    assert_as_certified(ecg / "run", {str(int(row["case_id"].split("_")[0])): row for row in rows})
    assert {row["route"] for row in rows} == {"limb > chest"}


@pytest.fixture
def signals(ecg):
    return Record(min((ecg / "data").rglob("*.hea"))).leads(tiny.LEADS, 100, 1000)


def test_lacking_lead_declines_with_its_name_unless_it_is_pending(ecg, signals, tmp_path):
    tiny.write_record(tmp_path / "limb", signals[:6], tiny.LEADS[:6])
    for flags, status, column, words in (
        ([], "declined", "reason", "limb has no leads named V1"),
        (["--unavailable", "chest"], "declined", "reason", "needs chest"),
        (["--pending"], "acquire", "acquire", "chest"),
    ):
        (row,) = predicted(ecg / "bundle", tmp_path / "routes.csv", tmp_path / "limb.hea", *flags)
        assert (row["status"], row["pattern"], float(row["cost"])) == (status, "I+limb", 3)
        assert words in row[column]


def test_record_may_be_named_by_its_matlab_file(ecg, signals, tmp_path):
    tiny.write_record(tmp_path / "r", signals)
    (tmp_path / "r.mat").write_bytes(bytes(24) + (tmp_path / "r.dat").read_bytes())
    (tmp_path / "r.hea").write_text((tmp_path / "r.hea").read_text().replace("r.dat 16", "r.mat 16+24"))
    (row,) = predicted(ecg / "bundle", tmp_path / "routes.csv", tmp_path / "r.mat")
    assert (row["case_id"], row["status"]) == ("r", "answered")


def test_each_bad_record_declines_alone_with_its_cause(ecg, signals, tmp_path, capsys):
    flat, folder = signals.copy(), tmp_path / "records"
    flat[6:] = 0
    for name, own in {"flat": flat, "good": signals, "short": signals[:, :700], "x10": 10 * signals}.items():
        tiny.write_record(folder / name, own)
    tiny.write_record(folder / "at500", resample(signals, 5000, axis=1), rate=500)
    tiny.write_record(folder / "zeroed", signals)
    (folder / "zeroed.dat").write_bytes((folder / "good.dat").read_bytes()[:12_000] + bytes(12_000))
    rows = {row["case_id"]: row for row in predicted(ecg / "bundle", tmp_path / "routes.csv", folder)}
    assert rows["at500"]["prediction"] == rows["good"]["prediction"] != ""
    causes = {"flat": "lead V1 is flat", "short": "too short", "x10": "amplitude", "zeroed": "checksum"}
    assert {name: cause for name, cause in causes.items() if cause in rows[name]["reason"]} == causes
    assert rows["flat"]["pattern"] == "I+limb+chest"
    assert "1 cases: The record was resampled from 500 Hz to 100 Hz" in capsys.readouterr().out


def test_site_recertifies_on_records_with_a_table_of_labels_or_their_codes(ecg, signals, tmp_path):
    rng, folder = np.random.default_rng(1), tmp_path / "records"
    for number in range(30):
        tiny.write_record(folder / f"r{number}", signals + rng.normal(0, 0.02, signals.shape))
        with (folder / f"r{number}.hea").open("a") as header:
            header.write(f"#Dx: 426783006{',164865005' * (number % 2)}\n")
    (folder / "r0.dat").write_bytes(b"")
    (tmp_path / "labels.csv").write_text(
        "case_id,label\n" + "".join(f"r{n},{'no ' * (1 - n % 2)}MI\n" for n in range(30))
    )
    ways = {"table": ["--labels", tmp_path / "labels.csv"], "codes": ["--dx", "164865005=MI", "other=no MI"]}
    for name, flags in ways.items():
        with pytest.warns(UserWarning, match="r0"):
            assert routecert("recertify", ecg / "bundle", folder, "--out", tmp_path / name, *flags) == 0
    by_table, by_codes = (Bundle.load(tmp_path / name).certificate for name in ways)
    assert by_table.patterns == by_codes.patterns
    assert by_table.patterns[-1].n_errors > 0
    assert by_table.provenance["site_notes"][0] == "1 cases cannot be read in full."


def test_table_with_categories_and_gaps_gets_the_certified_answers_and_feeds_the_monitor(tmp_path, capsys):
    rng, lines = np.random.default_rng(0), ["id,site,quick,lab,label"]
    for case, sick in enumerate(rng.random(1500) < 0.4):
        lab = "" if rng.random() < 0.2 else rng.normal(5 * sick)
        lines.append(
            f"p{case},{rng.choice(['north', 'NA', '01'])},"
            f"{rng.normal(2 * sick)},{lab},{'sick' if sick else 'well'}"
        )
    table = tmp_path / "cases.csv"
    table.write_text("\n".join(lines))
    sources = [{"name": "desk", "columns": ["site", "quick"], "mandatory": True}, {"name": "lab", "cost": 5}]
    data = {
        "data_dir": str(table),
        "sources": sources,
        "categorical": ["site"],
        "case_id": "id",
        "batch_size": 32,
    }
    config = {"data": {"class_path": "OwnData", "init_args": data}, "certification": {"target": "label"}}
    (tmp_path / "own.yaml").write_text(yaml.safe_dump(config))
    run = succeed("fit", tmp_path / "run", "--config", tmp_path / "own.yaml", "--trainer.max_epochs=3")
    bundle, routes = exported(run, tmp_path / "bundle"), tmp_path / "routes.csv"
    rows = predicted(bundle, routes, table, "--id_column", "id")
    assert_as_certified(run, {row["case_id"]: row for row in rows})

    outcomes = tmp_path / "outcomes.csv"
    monitor = ["monitor", bundle, routes, "--outcomes", outcomes]
    outcomes.write_text(table.read_text().replace("id,", "case_id,", 1))
    assert routecert(*monitor) == 0
    outcomes.write_text("case_id,label\n" + "".join(f"p{case},sick\n" for case in range(200)))
    assert routecert(*monitor) == 1
    assert "ALARM" in capsys.readouterr().out
    for text, expected in {
        "case_id,reference\np1,sick": "label",
        "case_id,label\np1,sick\np1,sick": "line 3",
        "case_id,label\nq1,sick": "none of the routes",
        "case_id,label\n" + "".join(f"p{case},ill\n" for case in range(20)): "'ill' is no class",
    }.items():
        outcomes.write_text(text)
        assert expected in refusal(capsys, *monitor)
    routes.write_text(routes.read_text().replace(rows[0]["bundle"], "id-0"))
    assert "another bundle" in refusal(capsys, "monitor", bundle, routes)
