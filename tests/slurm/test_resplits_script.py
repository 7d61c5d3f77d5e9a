"""slurm/resplits.sh under a real, private Slurm."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
import yaml

from tests.conftest import CHECKOUT
from tests.runs import certificate_of, succeed
from tests.study.runs import seed_run

pytestmark = pytest.mark.slow
AWKWARD = 'it\'s "a" $(touch injected) folder'


@pytest.fixture(scope="module")
def slurm_conf():
    search = os.environ["PATH"] + ":/usr/sbin"
    if missing := [
        p for p in ("slurmctld", "slurmd", "sbatch", "munged") if not shutil.which(p, path=search)
    ]:
        pytest.skip(f"Slurm is not installed: no {', '.join(missing)}")
    if os.geteuid() or subprocess.run(["unshare", "--uts", "true"]).returncode:
        pytest.skip("Slurm's daemons need root, and the right to a private host name")
    script = CHECKOUT / "slurm" / "one-node.sh"
    with tempfile.TemporaryDirectory(prefix="slurm") as folder:  # a socket's path must be short
        subprocess.run([script, "start", folder], check=True)
        try:
            yield f"{folder}/slurm.conf"
        finally:
            subprocess.run([script, "stop", folder], check=True)


class Cluster:
    """Calls Slurm from a stand-in for the checkout, which has the script and this environment."""

    def __init__(self, folder, conf):
        self.folder = folder
        folder.mkdir()
        (folder / "slurm").symlink_to(CHECKOUT / "slurm")
        self.env = {name: value for name, value in os.environ.items() if not re.match("SLURM|SBATCH", name)}
        self.env |= {
            "SLURM_CONF": conf,
            "PYTHONPATH": str(CHECKOUT),
            "ROUTECERT_CACHE": str(folder / "cache"),
        }
        if Path(sys.prefix, "bin", "routecert").exists():
            (folder / ".venv").symlink_to(sys.prefix)
        else:
            self.env["ROUTECERT_PYTHON"] = sys.executable

    def call(self, *command):
        return subprocess.check_output(command, cwd=self.folder, env=self.env, text=True).strip()

    def logs(self):
        return "\n".join(path.read_text() for path in sorted(self.folder.glob("slurm-*.out")))

    def wait(self, condition):
        deadline = time.monotonic() + 600
        while not condition():
            assert time.monotonic() < deadline, self.logs()
            assert "PartitionTimeLimit" not in self.call("squeue", "--format=%r"), self.logs()
            time.sleep(0.3)

    def is_idle(self, *jobs):
        return not self.call("squeue", "--noheader", *jobs)

    def submit(self, *args, before=()):
        """Run the launcher, and return the jobs that it submitted, in order."""
        launcher = self.call("sbatch", "--parsable", *before, "slurm/resplits.sh", *args)
        self.wait(lambda: self.is_idle("--jobs", launcher))
        assert "gres:" not in self.call("scontrol", "show", "job", launcher)
        jobs = re.findall(r"job (\d+)", (self.folder / f"slurm-{launcher}.out").read_text())
        assert jobs, self.logs()
        return jobs

    def facts(self, job):
        return set(self.call("scontrol", "show", "job", job).split())


@pytest.fixture
def cluster(tmp_path, slurm_conf):
    cluster = Cluster(tmp_path / AWKWARD, slurm_conf)
    yield cluster
    cluster.call("scancel", "--user", "root")
    cluster.wait(cluster.is_idle)
    assert not list(tmp_path.glob("**/injected"))


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_scripts_pass_shellcheck():
    result = subprocess.run(["shellcheck", *CHECKOUT.glob("slurm/*.sh")], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "")


def test_default_is_five_seeds_each_with_a_v100_four_cores_and_32_gb(cluster):
    array, aggregate = cluster.submit("--sbatch", "--hold")
    wanted = {
        "ArrayTaskId=0-4",
        "TresPerNode=gres:gpu:v100:1",
        "CPUs/Task=4",
        "MinMemoryNode=32G",
        "Requeue=1",
        "Partition=gpu",  # the default partition is too short
    }
    assert wanted <= cluster.facts(array)
    assert f"Dependency=afterany:{array}_*(unfulfilled)" in cluster.facts(aggregate)
    cluster.call("scancel", aggregate)


@pytest.fixture
def all_pending(cluster):
    """Stands in for Python where only the script's submissions matter. It notes what `study` was asked."""
    stub = cluster.folder / "python"
    stub.write_text('#!/bin/sh\necho "$@" >>asked\necho 0,1\n')
    stub.chmod(0o755)
    cluster.env["ROUTECERT_PYTHON"] = str(stub)
    return cluster


def test_an_array_given_to_sbatch_names_the_seeds_of_one_study(all_pending):
    cluster = all_pending
    launcher = cluster.call("sbatch", "--parsable", "--array=4-5", "slurm/resplits.sh", "--sbatch=--hold")
    cluster.wait(lambda: cluster.is_idle("--jobs", launcher))
    [(array, tasks)] = re.findall(r"Training: job (\d+), tasks (.*)", cluster.logs())
    assert (cluster.folder / "asked").read_text().endswith("study --seeds 4-5 --pending\n")
    assert tasks == "0,1"
    assert "ArrayTaskId=0-1" in cluster.facts(array)


def test_named_options_reach_the_tasks_and_the_aggregate_but_gpus_only_the_tasks(all_pending):
    cluster = all_pending
    booking = ["reservationname=mine", "starttime=now+1days", "duration=1-0", "users=root", "nodes=ALL"]
    cluster.call("scontrol", "create", "reservation", *booking)
    try:
        own = ["--mem-per-cpu=2G", "--reservation", "mine", "--sbatch=--comment=hello", "--sbatch=--hold"]
        own += ["--gpu=none", "--sbatch=--gres=gpu:a100:1"]
        array, aggregate = map(cluster.facts, cluster.submit(*own, before=["-p", "gpu", "--account=lab"]))
    finally:
        cluster.call("scancel", "--user", "root")
        cluster.call("scontrol", "delete", "reservationname=mine")
    shared = {"Partition=gpu", "Account=lab", "Reservation=mine", "Comment=hello"}
    assert shared | {"MinMemoryCPU=2G", "TresPerNode=gres:gpu:a100:1"} <= array
    assert shared | {"MinMemoryCPU=8G"} <= aggregate
    assert not any("gres" in fact for fact in aggregate)


@pytest.mark.parametrize(
    ("typed", "passed"),
    [("", ""), ("-A cpu-lab --qos=quick", "--account=cpu-lab --qos=quick"), ("-pshort", "--partition=short")],
)
def test_with_accounting_only_what_was_typed_is_inherited(tmp_path, typed, passed):
    """The private Slurm has no accounting database, so scripts stand in for Slurm here."""
    stubs = {
        "sacct": f"echo sbatch {typed} slurm/resplits.sh --sbatch -q",
        "sbatch": 'case "$*" in *--test-only*) ;; *) echo "$@" >>submitted; echo 7 ;; esac',
        "sinfo": "",
        "python": "echo 0",
    }
    for name, line in stubs.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{line}\n")
        (tmp_path / name).chmod(0o755)
    filled_in = {"ID": "1", "PARTITION": "short", "ACCOUNT": "cpu-lab", "QOS": "quick"}
    environment = {f"SLURM_JOB_{name}": value for name, value in filled_in.items()}
    environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "ROUTECERT_PYTHON": "python"}
    subprocess.run(["bash", CHECKOUT / "slurm/resplits.sh"], cwd=tmp_path, env=environment, check=True)
    lines = (tmp_path / "submitted").read_text().splitlines()
    assert [re.findall(r"--(?:account|qos|partition)=\S+", line) for line in lines] == [passed.split()] * 2


def write_own_data(folder):
    rng = np.random.default_rng(0)
    label = rng.integers(2, size=1500)
    rows = np.column_stack([label[:, None] * 3 + rng.normal(size=(len(label), 2)), label])
    np.savetxt(folder / "cases.csv", rows, "%g", ",", header="u,v,label", comments="")
    sources = [{"name": "<b>x</b>", "columns": ["u"]}, {"name": "=1+1", "columns": ["v"]}]
    config = {
        "data": {"class_path": "OwnData", "init_args": {"file": "cases.csv", "sources": sources}},
        "policy": {"name": "look_ahead"},
        "trainer": {"max_epochs": 4, "accelerator": "cpu"},
        "reference_trainer": {"callbacks": [{"class_path": "tests.slurm.pause.PauseFirstAttempt"}]},
        "wandb": {"mode": "disabled"},
    }
    (folder / "my config.yaml").write_text(yaml.safe_dump(config))


def test_two_seeds_share_a_cold_cache_survive_a_requeue_and_are_aggregated(cluster):
    write_own_data(cluster.folder)
    study = cluster.folder / "runs" / AWKWARD
    args = ["--config", "my config.yaml", f"--data.data_dir={cluster.folder}", "--study_dir", study]
    args += ["--resplits", "3", "--certifiers", "pooled"]
    array, aggregate = cluster.submit(*args, "--seeds", "0", "1")
    cluster.wait(lambda: (cluster.folder / "paused").exists() or cluster.is_idle())
    cluster.call("scontrol", "requeue", f"{array}_1")
    cluster.wait(lambda: "JobState=PENDING" in cluster.facts(f"{array}_1"))
    assert not (study / "seed-1" / "checkpoints" / "reference" / "model.ckpt").exists()
    cluster.call("scontrol", "update", f"job={array}_1", "starttime=now")
    cluster.wait(cluster.is_idle)

    assert {"JobState=COMPLETED", "Restarts=0", "Partition=gpu"} <= cluster.facts(f"{array}_0"), (
        cluster.logs()
    )
    assert {"JobState=COMPLETED", "Restarts=1"} <= cluster.facts(f"{array}_1"), cluster.logs()
    assert {"JobState=COMPLETED", "Partition=main"} <= cluster.facts(aggregate), cluster.logs()
    assert cluster.logs().count("Resuming the reference model after epoch 2") == 1
    stored = json.loads((study / "study.json").read_text())
    assert ([run["seed"] for run in stored["runs"]], stored["partial"]) == ([0, 1], False)
    assert any("=1+1" in pattern["name"] for pattern in stored["certifiers"]["run"]["patterns"])
    assert (study / "report.html").exists()

    # The requeued seed is the one that an undisturbed fit gives, here inside a job of four tasks.
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {"NTASKS": "4", "PROCID": "0", "JOB_ID": "1", "JOB_NAME": "fit"}.items():
            patch.setenv(f"SLURM_{name}", value)
        config = ["--config", cluster.folder / "my config.yaml", f"--data.data_dir={cluster.folder}"]
        calm = succeed("fit", cluster.folder / "calm", *config, "--seed_everything=1")
    assert certificate_of(calm) == certificate_of(study / "seed-1")

    # A third seed is all that is missing. It is cancelled, and the aggregate says so.
    array, aggregate = cluster.submit(*args, "--seeds", "0-2", "--gpu", "a100", "--sbatch=--hold")
    assert {"ArrayTaskId=2", "TresPerNode=gres:gpu:a100:1"} <= cluster.facts(array)
    cluster.call("scancel", array)
    cluster.call("scontrol", "release", aggregate)
    cluster.wait(cluster.is_idle)
    partial = json.loads((study / "study.json").read_text())
    assert (partial["partial"], partial["missing"], partial["mean"]) == (True, ["seed 2"], stored["mean"])


def test_finished_runs_are_only_resplit_and_ask_for_no_gpu(cluster):
    runs = [seed_run(cluster.folder / f"run {seed}", seed) for seed in range(2)]
    [aggregate] = cluster.submit("--runs", *runs, "--resplits", "2", "--certifiers", "--wandb.mode=disabled")
    cluster.wait(cluster.is_idle)
    facts = cluster.facts(aggregate)
    assert "JobState=COMPLETED" in facts, cluster.logs()
    assert not any("gres" in fact for fact in facts)
    [result] = cluster.folder.glob("runs/*/study.json")
    assert len(json.loads(result.read_text())["runs"]) == 2
