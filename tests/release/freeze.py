"""Freezes what a release stores, as the fixtures that every later release must open.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/release/freeze.py tests/release/formatN [NAME ...]

All data is generated. Each archive holds a `run`. One that can be served also holds a `bundle`, some cases
(`new.csv` or `new.npz`) and what the release said of them (`routes.csv`, and `pending.csv` with the last
source not yet bought). This version made format 2, at commit b09f45c.
"""

import contextlib
import json
import os
import sys
import tempfile
import zipfile
from pathlib import Path
from pkgutil import resolve_name

import numpy as np
import pandas as pd
import torch
import yaml
from lightning import Callback

import routecert as library
from routecert.certify import certify_table
from routecert.cli import main
from routecert.datamodules import Simulated

SIZES = {"reference": 900, "completion": 500, "tuning": 200, "calibration": 400, "evaluation": 100}
QUIET = ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
TINY = ["--reference.encoder_width=12", "--reference.embedding_size=6", "--reference.hidden_size=24"]
TINY += ["--reference.learning_rate=0.02", "--completion.hidden_size=16", "--data.batch_size=64"]
TINY += ["--trainer.max_epochs=8", "--policy.completions=8", "--policy.hypotheticals=4", *QUIET]
TINY += ["--reference.min_steps=0"]
SIMULATED = [f"--data.sizes={json.dumps(SIZES)}", *TINY, "--certification.alpha=0.2"]
TABLE = ["--config=own.yaml", *TINY, "--certification.target=label", "--certification.alpha=0.2"]
PLAN = ["--config=auto", *TABLE, "--policy.max_mean_cost=4"]
RUNS = {
    "plan": PLAN,
    "plan_miss_cap": [*PLAN, "--certification.miss_cap={sick: 0.2}", "--certification.scope=simultaneous"],
    "plan_estimator": [*PLAN, "--model=sklearn.linear_model.LogisticRegression"],
    "plan_series": PLAN,
    "plan_reference": ["--config=auto", *SIMULATED, "--policy.max_mean_cost=6"],
    "best_subset": [*PLAN, "--policy.name=best_subset"],
    "learned_greedy": [*PLAN, "--policy.name=learned_greedy"],
    "look_ahead": SIMULATED,
    "old_split": [*TABLE, "--data.unit=null", "--data.old_split=true", "--data.identical_rows=one_unit"],
    "stop_rule": [
        *TABLE,
        "--policy.name=stop_on_confidence",
        "--policy.confidence=direct",
        "--policy.max_mean_cost=4",
        "--certification.scope=simultaneous",
        "--certification.delta_shares=by_size",
        "--certification.per_unit=all",
    ],
}
SOURCES = [
    {"name": "intake", "columns": ["age", "ward"], "cost": 1, "mandatory": True},
    {"name": "blood", "columns": ["blood_a", "blood_b"], "cost": 3},
    {"name": "scan", "cost": 5},
]
N_SERVED = 80


def routecert(*args):
    assert main(list(args)) == 0, args


def visits(n=1500, seed=0):
    """Some patients come twice, some scans are missing, and some blood tests lack one of their two cells."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 4)).round(2), columns=["age", "blood_a", "blood_b", "scan"])
    frame["ward"] = rng.choice(["east", "west", "north"], n)
    score = 1.5 * frame.age + frame.blood_a * np.sign(frame.blood_b + 0.5) + frame.scan / 2
    sick = score + (frame.ward == "east") + rng.normal(0, 0.4, n) > 0.5
    return frame.assign(
        patient=[f"p{seed}-{row * 9 // 10}" for row in range(n)],
        diagnosis=np.where(sick, "sick", "well"),
        scan=frame.scan.mask(frame.index % 9 == 0),
        blood_b=frame.blood_b.mask(frame.index % 13 == 0),
    )


def write_config(**data):
    Path("own.yaml").write_text(yaml.safe_dump({"data": {"class_path": "OwnData", "init_args": data}}))


def write_new_visits():
    """The last two are unlike any training case."""
    new = visits(N_SERVED, seed=1)
    new.loc[N_SERVED - 2, "age"] = 1e6
    new.loc[N_SERVED - 1, "age"] = -40
    new.to_csv("new.csv", index=False)
    new.assign(scan=None).to_csv("unbought.csv", index=False)


def write_visits():
    visits().to_csv("visits.csv", index=False)
    write_new_visits()
    write_config(file="visits.csv", label="diagnosis", unit="patient", categorical=["ward"], sources=SOURCES)


def write_traces():
    rng, n = np.random.default_rng(0), 1000
    sick = rng.random(n + N_SERVED) < 0.5
    wave = np.sin(np.arange(16) / 2) * sick[:, None, None]
    arrays = {
        "vitals": (rng.normal(size=(len(sick), 2)) + sick[:, None]).round(1).astype(np.float32),
        "trace": (rng.normal(size=(len(sick), 1, 16)) + 1.5 * wave).round(1).astype(np.float32),
        "diagnosis": sick.astype(int),
    }
    np.savez_compressed("traces.npz", **{name: values[:n] for name, values in arrays.items()})
    np.savez_compressed("new.npz", **{name: values[n:] for name, values in arrays.items()})
    sources = [{"name": "vitals", "cost": 1, "mandatory": True}, {"name": "trace", "cost": 5}]
    write_config(file="traces.npz", label="diagnosis", sources=sources)


def write_simulated():
    batch = next(iter(Simulated(sizes=SIZES).loader("evaluation")))
    np.savez_compressed("new.npz", **{name: v[:N_SERVED].numpy() for name, v in batch["sources"].items()})


def serve(bundle="bundle"):
    routecert("predict", bundle, str(next(Path().glob("new.*"))), "--out=routes.csv")
    if Path("unbought.csv").exists():
        routecert("predict", bundle, "unbought.csv", "--pending", "--out=pending.csv")


def freeze_run(name):
    own = write_traces if name == "plan_series" else write_visits
    own() if "--config=own.yaml" in RUNS[name] else write_simulated()
    routecert("fit", "--run_dir=run", *RUNS[name])
    routecert("resplits", "--run_dir=run", "--resplits=3")
    routecert("export", "--run_dir=run", "--out=bundle")
    serve()
    for last in Path("run").glob("checkpoints/*/last.ckpt") if name != "look_ahead" else ():
        last.unlink()  # one run with its optimiser states is enough


def freeze_frame(name):
    run = library.fit(
        visits(), "diagnosis", SOURCES, unit="patient", alpha=0.2, max_mean_cost=4, run_dir="run"
    )
    run.export("bundle")
    write_new_visits()
    serve()
    Path("run/checkpoints/reference/last.ckpt").unlink()
    config = Path("run/config.yaml")
    config.write_text(without_this_folder(config.read_text()))


def freeze_recertified(name):
    """`bundle` is `home`, the bundle of `plan.zip`, planned and certified again on a site's cases."""
    with zipfile.ZipFile(OUT / "plan.zip") as plan:
        plan.extractall(members=[member for member in plan.namelist() if member.startswith("bundle/")])
    Path("bundle").rename("home")
    visits(1200, seed=2).to_csv("site.csv", index=False)
    routecert("recertify", "home", "site.csv", "--out=bundle", "--costs", "scan=2", "--max_mean_cost=3.5")
    write_new_visits()
    serve()


def freeze_table(name):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.6, 1, 900).round(4)
    columns = rng.choice(["ecg", "ecg+echo"], 900), confidence, rng.random(900) < confidence
    tuning = dict(zip(("pattern", "confidence", "correct"), (c[600:] for c in columns), strict=True))
    certify_table(*(c[:600] for c in columns), tuning=tuning, alpha=0.2, scope="simultaneous", out="run")


def freeze_stopped(name):
    """Stopped in the completion model's third epoch."""

    def stop(callback, trainer, module):
        if module.stage == "completion" and trainer.current_epoch == 2:
            raise InterruptedError

    original, Callback.on_train_epoch_start = Callback.on_train_epoch_start, stop
    with contextlib.suppress(InterruptedError):
        routecert("fit", "--run_dir=run", *SIMULATED)
    Callback.on_train_epoch_start = original


def shrink_plans():
    """Narrow networks and few trees, which keep the archives small and their layout as it is."""
    new_networks = resolve_name("routecert.networks.specialists.network:new_networks")

    def narrow(sizes, *args):
        return new_networks([sizes[0], *[16] * (len(sizes) - 2), sizes[-1]], *args)

    resolve_name("routecert.acquire.planning.heads").new_networks = narrow
    resolve_name("routecert.acquire.policies.learned_greedy").new_networks = narrow
    resolve_name("routecert.networks.specialists.boosting")._MAX_TREES = 24


def without_this_folder(value):
    if isinstance(value, dict):
        return {key: without_this_folder(item) for key, item in value.items()}
    return value.replace(os.getcwd() + os.sep, "") if isinstance(value, str) else value


def archive(path):
    for last in Path().rglob("last.ckpt"):
        checkpoint = torch.load(last)
        torch.save(checkpoint | {"callbacks": without_this_folder(checkpoint["callbacks"])}, last)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=9) as stored:
        for file in sorted(file for file in Path().rglob("*") if file.is_file() and file.name != ".lock"):
            stored.writestr(zipfile.ZipInfo(file.as_posix()), file.read_bytes(), zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    OUT = Path(sys.argv[1]).absolute()
    OUT.mkdir(parents=True, exist_ok=True)
    shrink_plans()
    makers = dict.fromkeys(RUNS, freeze_run) | {
        "frame": freeze_frame,
        "recertified": freeze_recertified,
        "table": freeze_table,
        "stopped": freeze_stopped,
    }
    for name in sys.argv[2:] or makers:
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            makers[name](name)
            archive(OUT / f"{name}.zip")
