"""What earlier releases stored still opens and means the same. `freeze.py` made the fixtures."""

import json
import re
import shutil
import stat
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml

from routecert.certify import Certificate, certify_table, load_run
from routecert.certify.case_table import load_tables
from routecert.datamodules import Simulated
from routecert.deploy import Bundle, recertify
from routecert.run_folder import RunFolder
from routecert.splits import read_splits
from routecert.store.files import hash_file, read_json
from routecert.store.migrations import read_config
from tests.release.freeze import visits
from tests.runs import certificate_of, refusal, reuse, routecert

FROZEN = Path(__file__).parent
ARCHIVES = [f"{path.parent.name}/{path.stem}" for path in sorted(FROZEN.glob("format*/*.zip"))]
TABLES, STOPPED = ([name for name in ARCHIVES if name.endswith(end)] for end in ("/table", "/stopped"))
BUNDLES = [name for name in ARCHIVES if name not in TABLES + STOPPED]
RUNS = [name for name in BUNDLES if name != "format2/recertified"]
UNSAFE = {
    "format1/audit": "divided the cases by position",
    "format1/cov": "judged a_min on the calibration cases",
}
SOUND = [name for name in RUNS if name not in UNSAFE]
# Certifying these again fits their policy again, with today's method.
REFITTED = [name for name in RUNS if re.search("plan|frame|best_subset|learned_greedy|stop_rule|caps", name)]


@pytest.fixture
def thaw(tmp_path, monkeypatch):
    def unpack(name):
        shutil.unpack_archive(FROZEN / f"{name}.zip", tmp_path)
        monkeypatch.chdir(tmp_path)
        return next(Path().glob("runs/*"), Path("run"))

    return unpack


def slow_except(names, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in names]


def contents(*folders):
    return {path: hash_file(path) for top in folders for path in Path(top).rglob("*") if path.is_file()}


def assert_serves_as_released(bundle):
    if Path("served.json").exists():
        released = json.loads(Path("served.json").read_text())
        sizes = read_config(Path("run/config.yaml"))["data"]["init_args"]["sizes"]
        sources = next(iter(Simulated(sizes=sizes).loader("evaluation")))["sources"]
        loaded = Bundle.load(bundle)
        for row, verdict in enumerate(released):
            end = loaded.step({name: values[row].numpy() for name, values in sources.items()})
            assert [end.pattern, list(map(list, end.route)), getattr(end, "prediction", None)] == verdict
        return
    served = {"routes.csv": [next(Path().glob("new.*"))], "pending.csv": ["unbought.csv", "--pending"]}
    for name in (name for name in served if Path(name).exists()):
        assert routecert("predict", bundle, *served[name], "--out=again.csv", "--overwrite") == 0
        before, after = pd.read_csv(name), pd.read_csv("again.csv")
        compared = before.columns.drop(["reason", *["bundle"] * (bundle != "bundle")])
        if Bundle.load(bundle).certificate.options.miss_cap:
            # That release showed the score that cutoffs apply to. It ranked a class's answers alike.
            for _, own in (
                before.assign(now=after.confidence).dropna(subset="now").groupby(["pattern", "prediction"])
            ):
                assert own.sort_values(["confidence", "now"]).now.is_monotonic_increasing
            compared = compared.drop("confidence")
        # These certificates did not test detours apart, so a case that wants an absent source now declines.
        detours = after.reason.fillna("").str.contains("cannot be had") & (before.status == "answered")
        assert detours.mean() < 0.2
        if detours.any():
            assert pd.read_csv(served[name][0])[detours].isna().any(axis=1).all()
        pd.testing.assert_frame_equal(
            after.loc[~detours, compared], before.loc[~detours, compared], atol=1e-4, check_dtype=False
        )


@pytest.mark.parametrize("name", BUNDLES)
def test_bundle_keeps_its_id_and_serves_the_same_verdicts(thaw, name):
    thaw(name)
    before, released = contents("bundle"), read_json(Path("bundle/certificate.json"))
    bundle = Bundle.load("bundle", expected_id=read_json(Path("bundle/manifest.json"))["bundle_id"])
    assert bundle.certificate.statement == released["guarantee"]["statement"]
    assert_serves_as_released("bundle")
    assert contents("bundle") == before


def test_bundle_from_before_the_guard_declines_absurd_values(thaw):
    thaw("format1/own_data")
    cases = pd.read_csv("new.csv")
    scaled = cases.assign(**{name: cases[name] * 1e4 for name in cases.select_dtypes("float")})
    usual, absurd = map(Bundle.load("bundle").predict, (cases, scaled))
    assert not usual.reason.str.contains("unlike the training inputs").any()
    assert absurd.reason.str.contains("unlike the training inputs").mean() > 0.9


@pytest.mark.parametrize("name", [*SOUND, *TABLES, "format2/recertified"])
def test_certificate_verifies_as_issued_in_a_read_only_folder(thaw, name, capsys):
    run = thaw(name) if name != "format2/recertified" else thaw(name).with_name("bundle")
    before, released = contents(run), certificate_of(run)
    paths = [run, *run.rglob("*")]
    for path in paths:
        path.chmod(path.stat().st_mode & ~0o222)
    try:
        assert routecert("verify", run) == 0
        certificate = Certificate.load(run / "certificate.json")
    finally:
        for path in paths:
            path.chmod(path.stat().st_mode | stat.S_IWUSR)
    assert released["guarantee"]["statement"] in " ".join(capsys.readouterr().out.split())
    assert certificate.to_json()["patterns"] == released["patterns"]
    assert certificate.provenance == released["provenance"]
    assert contents(run) == before


@pytest.mark.parametrize("name", ["format1/risk", "format2/plan"])
def test_a_changed_number_in_an_old_certificate_is_found(thaw, name, capsys):
    run = thaw(name)
    shutil.rmtree(run / "certificates")
    changed = certificate_of(run)
    next(entry for entry in changed["patterns"] if entry["status"] == "certified")["n_errors"] += 1
    (run / "certificate.json").write_text(json.dumps(changed))
    assert routecert("verify", run) == 1
    assert "n_errors" in capsys.readouterr().out


@pytest.mark.parametrize("name", SOUND)
def test_run_exports_a_bundle_that_serves_alike(thaw, name):
    assert routecert("export", "--run_dir", thaw(name), "--out", "again") == 0
    assert_serves_as_released("again")


@pytest.mark.parametrize("name", slow_except(RUNS, "format1/own_data", "format2/plan"))
def test_run_reports(thaw, name):
    run = thaw(name)
    assert routecert("plan", "--run_dir", run) == 0
    assert routecert("resplits", "--run_dir", run, "--resplits=3") == 0
    assert routecert("report", run) == 0
    assert "Each resplit" in (run / "report.html").read_text()


@pytest.mark.parametrize("name", UNSAFE)
def test_unsafe_certificate_fails_until_it_is_issued_again(thaw, name, capsys):
    run = thaw(name)
    assert routecert("verify", run) == 1
    assert UNSAFE[name] in " ".join(capsys.readouterr().out.split())
    assert "known to be unsafe" in refusal(capsys, "export", "--run_dir", run, "--out", "again")
    assert routecert("certify", "--run_dir", run) == routecert("verify", run) == 0
    assert certificate_of(run)["provenance"]["n_tries"] == 2
    assert routecert("export", "--run_dir", run, "--out", "again") == 0


@pytest.mark.parametrize(
    "name", slow_except(SOUND, "format1/own_data", "format2/look_ahead", "format2/plan_estimator")
)
def test_run_certifies_again_with_its_own_roles_and_options(thaw, name):
    run = thaw(name)
    kept, splits = contents(run / "certificates", run / "checkpoints"), hash_file(run / "splits.json")
    before, released = load_run(RunFolder(run))
    assert routecert("certify", "--run_dir", run) == routecert("verify", run) == 0
    after, routed = load_run(RunFolder(run))
    assert after.options == before.options
    for role in ("calibration", "evaluation"):
        old, new = released[0].of_role(role), routed[0].of_role(role)
        assert sorted(zip(new.case_id, new.unit, strict=True)) == sorted(
            zip(old.case_id, old.unit, strict=True)
        )
    assert kept.items() <= contents(run).items()
    assert hash_file(run / "splits.json") == splits
    if name in REFITTED:
        assert after.evaluation["answered_fraction"] > 0.7 * before.evaluation["answered_fraction"]
        return
    for old, new in zip(released, routed, strict=True):
        np.testing.assert_array_equal(new.terminal, old.terminal)
        np.testing.assert_allclose(new.probabilities, old.probabilities, atol=1e-4)
    if routed[0].lacked.any():  # detours are now tested apart, which is another test
        assert after.provenance["n_tries"] == 2
        return
    assert after.evaluation == before.evaluation
    assert (after.provenance["try_id"], after.provenance["n_tries"]) == (before.provenance["try_id"], 1)


@pytest.mark.parametrize("replan", [False, True])
@pytest.mark.parametrize("name", ["format1/own_data", "format2/plan_estimator", "format2/stop_rule"])
def test_bundle_is_recertified_at_a_site(thaw, name, replan):
    thaw(name)
    site, later = visits(1500, seed=7), visits(1500, seed=8)
    recertify("bundle", site, "here", label_column="diagnosis", unit_column="patient", replan=replan)
    assert routecert("verify", "here") == 0
    answers = Bundle.load("here").predict(later).query("status == 'answered'")
    assert len(answers) > 0.4 * len(later)
    assert (answers.prediction != later.diagnosis[answers.index]).mean() < 0.2


def test_old_default_on_identical_rows_is_no_choice_and_one_can_be_made_without_training(thaw):
    run = thaw("format1/own_data")
    assert read_config(run / "config.yaml")["data"]["init_args"]["identical_rows"] is None
    models = certificate_of(run)["provenance"]["models"]
    assert routecert("certify", "--run_dir", run, "--data.identical_rows=one_unit") == 0
    assert certificate_of(run)["provenance"]["models"] == models


def test_other_options_on_an_old_run_are_another_try(thaw):
    run = thaw("format2/look_ahead")
    assert routecert("certify", "--run_dir", run, "--certification.alpha=0.21") == 0
    assert certificate_of(run)["provenance"]["n_tries"] == 2


def test_run_on_an_old_checkpoint_takes_that_runs_roles_for_good(thaw, capsys):
    """These rows have no units, and got their roles by their numbers."""
    old = thaw("format2/old_split")
    Path("again.yaml").write_text(yaml.safe_dump(read_config(old / "config.yaml")))
    flags = ["--config=again.yaml", "--data.independent_rows=true", *reuse(old)]
    assert routecert("fit", "--run_dir=new", *flags) == 0
    assert read_splits(Path("new/splits.json")).case_ids == read_splits(old / "splits.json").case_ids
    assert routecert("certify", "--run_dir=new") == routecert("verify", "new") == 0
    assert "The checkpoint" in refusal(capsys, "fit", "--run_dir=other", *flags, "--data.split_seed=1")


def test_old_run_is_tested_and_compared_and_resplits_alike(thaw):
    run = thaw("format1/risk")
    released = read_json(run / "resplits.json")["certifiers"]["run"]["draws"]
    (run / "resplits.json").unlink()
    assert routecert("resplits", "--run_dir", run, "--resplits=3") == 0
    assert read_json(run / "resplits.json")["certifiers"]["run"]["draws"] == released
    assert routecert("test", "--run_dir", run) == 0
    assert "completion/evaluation_mse" in read_json(run / "metrics.json")
    assert routecert("compare", "--run_dir", run, "--policies=[greedy]", "--budgets=[4]") == 0


@pytest.mark.parametrize("name", TABLES)
def test_table_is_certified_alike_and_that_is_no_new_try(thaw, name):
    run = thaw(name)
    before = Certificate.load(run / "certificate.json")
    tables = load_tables(run / before.provenance["routed"][0]["path"])
    after = certify_table(
        **tables["calibration"].columns, tuning=tables["tuning"].columns, out=run, **before.options.to_json()
    )
    assert after.patterns == before.patterns
    assert (after.provenance["try_id"], after.provenance["n_tries"]) == (before.provenance["try_id"], 1)
    assert after.cutoff("ecg") < 1
    assert routecert("verify", run) == 0


@pytest.mark.parametrize("name", STOPPED)
def test_stopped_run_resumes(thaw, name, capsys):
    run = thaw(name)
    assert routecert("fit", "--run_dir", run) == 0
    assert "Resuming the completion model after epoch 2" in capsys.readouterr().out
    assert torch.load(run / "checkpoints/completion/last.ckpt")["epoch"] == 7
    assert certificate_of(run)["evaluation"]["answered_fraction"] > 0.5


@pytest.mark.parametrize("name", ARCHIVES)
def test_fixture_holds_no_absolute_path(name):
    with zipfile.ZipFile(FROZEN / f"{name}.zip") as archive:
        for member in archive.namelist():
            assert not re.search(rb"/(tmp|home|root|work|Users)/", archive.read(member)), member
