"""What release 65e089b stored and offered still works. `freeze.py` made the fixtures."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pytest
import torch
import yaml

from routecert.acquire.router import Router
from routecert.certify import Certificate, certify, load_run
from routecert.run_folder import RunFolder
from routecert.store.files import read_json
from tests.conftest import CHECKOUT
from tests.release import freeze
from tests.runs import certificate_of, routecert

FROZEN = Path(__file__).with_name("format1")
CORRECTED = {"audit": "divided the cases by position", "cov": "judged a_min on the calibration cases"}
SURFACE = json.loads((FROZEN / "surface.json").read_text())


@pytest.fixture
def thaw(tmp_path, monkeypatch):
    def unpack(name):
        shutil.unpack_archive(FROZEN / f"{name}.zip", tmp_path)
        monkeypatch.chdir(tmp_path)
        return Path("run")

    return unpack


def assert_serves_as_released(bundle):
    if Path("served.json").exists():
        assert freeze.served(bundle) == json.loads(Path("served.json").read_text())
        return
    assert routecert("predict", bundle, "new.csv", "--out", "again.csv") == 0
    before, after = (freeze.pd.read_csv(name) for name in ("routes.csv", "again.csv"))
    freeze.pd.testing.assert_frame_equal(after, before, atol=1e-4)
    assert routecert("monitor", bundle, "routes.csv") == 0


@pytest.mark.parametrize("name", freeze.RUNS)
def test_run_verifies_reports_exports_the_same_bundle_and_serves_the_same_answers(thaw, name, capsys):
    run = thaw(name)
    assert routecert("verify", run) == 0
    printed = capsys.readouterr().out
    assert ("known to be unsafe" in printed) == (name in CORRECTED)
    assert CORRECTED.get(name, "Verified") in printed
    assert Certificate.load(run / "certificate.json").to_json() == certificate_of(run)
    assert routecert("plan", "--run_dir", run) == 0
    assert routecert("report", run, "--figures") == 0
    assert "Each resplit" in (run / "report.html").read_text()
    assert routecert("export", "--run_dir", run, "--out", "again") == 0
    assert read_json(Path("again/manifest.json")) == read_json(Path("bundle/manifest.json"))
    assert_serves_as_released("bundle")


@pytest.mark.parametrize("name", freeze.RUNS)
def test_routing_again_gives_the_released_routes_and_certificate(thaw, name):
    run = thaw(name)
    before, released = load_run(RunFolder(run))
    shutil.rmtree(run / "routed")
    assert routecert("certify", "--run_dir", run) == 0
    after, routed = load_run(RunFolder(run))
    for old, new in zip(released, routed, strict=True):
        assert new.policy == old.policy
        for column in ("case_id", "route", "cost", "residual_size", "reference"):
            np.testing.assert_array_equal(getattr(new, column), getattr(old, column))
        # Another CPU rounds differently.
        np.testing.assert_allclose(new.probabilities, old.probabilities, atol=1e-4)
    assert after.provenance["config_hash"] == before.provenance["config_hash"]
    assert (before.rules, after.rules) == (1, 2)
    if name in CORRECTED:
        after = certify(routed, after.options, rules=1)
    assert after.evaluation == before.evaluation
    for old, new in zip(before.to_json()["patterns"], after.to_json()["patterns"], strict=True):
        assert new == old | {
            key: pytest.approx(old[key], abs=1e-4) for key in ("cutoff", "threshold") if old.get(key)
        }


@pytest.mark.parametrize("name", sorted(set(freeze.RUNS) - {"diffusion"}))
def test_certifying_again_reuses_the_routes_and_is_no_new_try(thaw, name, monkeypatch):
    run = thaw(name)
    before = certificate_of(run)["provenance"]
    monkeypatch.setattr(Router, "route", lambda *args: pytest.fail("routed again"))
    for command in ("certify", "fit"):
        assert routecert(command, "--run_dir", run) == 0
        assert certificate_of(run)["provenance"] | {"versions": None} == before | {"versions": None}


def test_released_run_is_tested_compared_and_resplit(thaw):
    run = thaw("risk")
    released = read_json(run / "resplits.json")
    (run / "resplits.json").unlink()
    assert routecert("resplits", "--run_dir", run, "--resplits=3") == 0
    assert (
        read_json(run / "resplits.json")["certifiers"]["run"]["draws"]
        == released["certifiers"]["run"]["draws"]
    )
    assert routecert("test", "--run_dir", run) == 0
    assert "completion/evaluation_mse" in read_json(run / "metrics.json")
    assert routecert("compare", "--run_dir", run, "--policies=[greedy]", "--budgets=[4]") == 0


def test_table_certificate_verifies_and_is_issued_alike(thaw):
    run = thaw("table")
    before = certificate_of(run)
    assert routecert("verify", run) == 0
    freeze.freeze_table("table")
    assert certificate_of(run)["patterns"] == before["patterns"]
    assert certificate_of(run)["provenance"]["try_id"] == before["provenance"]["try_id"]
    assert Certificate.load(run / "certificate.json").cutoff("ecg") < 1


def test_stopped_run_is_found_by_its_default_name_and_resumes(thaw, capsys):
    thaw("stopped")
    assert routecert("fit", *freeze.SIMULATED) == 0
    assert "Resuming the completion model after epoch 2" in capsys.readouterr().out
    (run,) = Path("runs").iterdir()
    assert torch.load(run / "checkpoints/completion/last.ckpt")["epoch"] == 7
    assert certificate_of(run)["evaluation"]["answered_fraction"] > 0.5


NEW_OPTIONS = {
    "certify/options.py": ("    init_args: dict", "    novel: int = 3\n"),
    "acquire/options.py": ("    init_args: dict", "    novel: int = 3\n"),
    "certify/entries.py": ("    evaluation: Counts = ", "    novel: int = 3\n"),
    "splits.py": ("    simulated: bool", "    novel: int = 3\n"),
    "task.py": ("    sampling_rate: float", "    novel: int = 3\n"),
    "models/reference.py": ("        encoders: dict", "        novel: int = 3,\n"),
    "models/vae.py": ("        weight_decay: NotNegative", "        novel: int = 3,\n"),
    "datamodules/role_data.py": ("        num_workers: Whole", "        novel: int = 3,\n"),
}
WITH_NEW_OPTIONS = """
import json, os, shutil, sys
from routecert.certify import CertificationOptions
from routecert.cli import main

def provenance():
    return json.load(open("run/certificate.json"))["provenance"]

assert CertificationOptions().novel == 3
for folder in sys.argv[1:]:
    os.chdir(folder)
    assert main(["verify", "run"]) == 0
    if os.path.exists("bundle"):
        assert main(["export", "--run_dir=run", "--out=bundle"]) == 0  # only the same bundle may go there
before = provenance()
assert main(["fit", "--run_dir=run"]) == 0
assert (provenance()["try_id"], provenance()["config_hash"]) == (before["try_id"], before["config_hash"])
assert main(["certify", "--run_dir=run", "--certification.novel=4"]) == main(["verify", "run"]) == 0
assert provenance()["n_tries"] == 2
assert main(["certify", "--run_dir=run", "--reference.novel=4"]) == 2
"""


def test_fixtures_still_verify_once_every_kind_of_record_has_a_new_option(tmp_path):
    package = shutil.copytree(CHECKOUT / "routecert", tmp_path / "site/routecert")
    for name, (line, option) in NEW_OPTIONS.items():
        source = (package / name).read_text()
        assert source.count(line) == 1
        (package / name).write_text(source.replace(line, option + line))
    folders = [tmp_path / name for name in ("table", *freeze.RUNS)]
    for folder in folders:
        shutil.unpack_archive(FROZEN / f"{folder.name}.zip", folder)
    environment = {**os.environ, "PYTHONPATH": str(package.parent)}
    subprocess.run(
        [sys.executable, "-c", WITH_NEW_OPTIONS, *folders], cwd=tmp_path, env=environment, check=True
    )


def test_every_public_name_takes_its_released_arguments():
    for name, released in (SURFACE["names"] | dict.fromkeys(OTHER_NAMES)).items():
        held = resolve_name(name)
        if released is None or released == ["self", "args", "*", "kwargs"]:
            continue
        now = freeze.arguments_of(held)
        by_position = released[: released.index("*")] if "*" in released else released
        assert [a for a in now if a != "*"][: len(by_position)] == by_position, name
        assert set(released) <= {*now, "*"}, name


OTHER_NAMES = (
    "routecert.certify.bounds:conformal_threshold",
    "routecert.cli:run",
    "routecert.cli:main",
    "routecert:__version__",
)


@pytest.mark.parametrize("command", SURFACE["flags"])
def test_command_keeps_its_flags(command):
    assert set(SURFACE["flags"][command]) <= set(re.findall(r"--[\w.]*\w", freeze.printed(command, "--help")))


def includes(now, released):
    if isinstance(released, dict) and released:
        return isinstance(now, dict) and all(
            key in now and includes(now[key], released[key]) for key in released
        )
    return now == released


@pytest.mark.parametrize("name", SURFACE["configs"])
def test_packaged_config_keeps_every_key_and_default(name):
    now = yaml.safe_load(freeze.printed("fit", f"--config={name}", "--print_config"))
    assert includes(json.loads(json.dumps(now)), SURFACE["configs"][name])


@pytest.mark.parametrize("path", sorted(FROZEN.glob("*.zip")), ids=lambda path: path.stem)
def test_fixture_holds_no_absolute_path(path):
    with zipfile.ZipFile(path) as archive:
        for name in archive.namelist():
            assert not re.search(rb"/(tmp|home|root|work|Users)/", archive.read(name)), name
