"""Freezes what a release stores and offers, as the fixtures that every later release must open.

    git worktree add ../release COMMIT
    PYTHONPATH=../release python tests/release/freeze.py tests/release/formatN

All data is generated. Each archive holds a `run`, and where it can be served a `bundle` and `served.json`.
"""

import contextlib
import importlib
import inspect
import io
import json
import os
import re
import sys
import tempfile
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
import yaml
from lightning import Callback

from routecert.certify import certify_table
from routecert.cli import COMMANDS, main
from routecert.datamodules import Simulated
from routecert.deploy import Bundle

SIZES = {"reference": 900, "completion": 500, "tuning": 200, "calibration": 400, "evaluation": 100}
QUIET = ["--wandb.mode=disabled", "--trainer.enable_progress_bar=false", "--trainer.accelerator=cpu"]
TINY = ["--reference.encoder_width=12", "--reference.embedding_size=6", "--reference.hidden_size=24"]
TINY += ["--reference.learning_rate=0.02", "--completion.hidden_size=16", "--data.batch_size=64"]
TINY += ["--trainer.max_epochs=8", "--policy.completions=8", "--policy.hypotheticals=4", *QUIET]
SIMULATED = [f"--data.sizes={json.dumps(SIZES)}", *TINY, "--certification.alpha=0.2"]
STOP_RULE = ["--policy.name=stop_on_confidence", "--policy.confidence=direct"]
RUNS = {
    "risk": SIMULATED,
    "cov": [*SIMULATED, "--config=cov", "--certification.a_min=0.5"],
    "family": [*SIMULATED, "--config=family"],
    "audit": [
        *SIMULATED,
        f"--data.sizes={json.dumps(SIZES | {'audit': 400})}",
        "--certification.audit_cap=0.6",
        "--certification.test=split",
    ],
    "class_caps": [
        *SIMULATED,
        *STOP_RULE,
        "--policy.max_mean_cost=6",
        "--certification.target=label",
        "--certification.class_alpha={intact: 0.15}",
        "--certification.miss_cap={cracked: 0.3}",
    ],
    "diffusion": ["--config=diffusion", *SIMULATED, "--completion.steps=2", "--config=coarsened"],
    "own_data": ["--config=visits.yaml", *TINY, "--certification.target=label", "--certification.alpha=0.2"],
}
VISITS = {
    "file": "visits.csv",
    "label": "diagnosis",
    "unit": "patient",
    "categorical": ["ward"],
    "sources": [
        {"name": "intake", "columns": ["age", "ward"], "cost": 1, "mandatory": True},
        {"name": "blood", "columns": ["blood_*"], "cost": 3},
        {"name": "scan", "cost": 8, "requires": "blood"},
    ],
}
PUBLIC_MODULES = ("protocols", "task", "splits", "cases", "run_folder", "errors")
PUBLIC_PACKAGES = ("acquire", "callbacks", "certify", "datamodules", "deploy", "models", "study")
N_SERVED = 40


def routecert(*args):
    assert main(list(args)) == 0, args


def write_visits():
    rng, n = np.random.default_rng(0), 1200
    frame = pd.DataFrame(rng.normal(size=(n, 4)).round(2), columns=["age", "blood_a", "blood_b", "scan"])
    sick = 2 * frame.age + frame.blood_a + frame.scan / 2 > 0
    frame = frame.assign(patient=np.arange(n), ward=rng.choice(["east", "west"], n))
    frame = frame.assign(diagnosis=np.where(sick, "sick", "well"), scan=frame.scan.mask(frame.index % 9 == 0))
    frame.to_csv("visits.csv", index=False)
    frame.head(N_SERVED).to_csv("new.csv", index=False)
    Path("visits.yaml").write_text(yaml.safe_dump({"data": {"class_path": "OwnData", "init_args": VISITS}}))


def served(bundle_dir):
    """What the bundle says of the first evaluation cases of the simulated data."""
    bundle, batch = Bundle.load(bundle_dir), next(iter(Simulated(sizes=SIZES).loader("evaluation")))
    ends = [bundle.step({k: v[row].numpy() for k, v in batch["sources"].items()}) for row in range(N_SERVED)]
    return [[end.pattern, list(map(list, end.route)), getattr(end, "prediction", None)] for end in ends]


def freeze_run(name):
    if name == "own_data":
        write_visits()
    routecert("fit", "--run_dir=run", *RUNS[name])
    routecert("resplits", "--run_dir=run", "--resplits=3")
    routecert("export", "--run_dir=run", "--out=bundle")
    if name == "own_data":
        routecert("predict", "bundle", "new.csv", "--out=routes.csv")
    else:
        Path("served.json").write_text(json.dumps(served("bundle")))
    for last in Path("run").glob("checkpoints/*/last.ckpt") if name != "risk" else ():
        last.unlink()  # one run with its optimiser states is enough


def freeze_table(name):
    rng = np.random.default_rng(0)
    confidence = rng.uniform(0.6, 1, 900).round(4)
    columns = rng.choice(["ecg", "ecg+echo"], 900), confidence, rng.random(900) < confidence
    tuning = dict(zip(("pattern", "confidence", "correct"), (c[600:] for c in columns), strict=True))
    certify_table(*(c[:600] for c in columns), tuning=tuning, alpha=0.2, scope="simultaneous", out="run")


def freeze_stopped(name):
    """Stopped in the completion model's third epoch, in the folder that `fit` names by default."""

    def stop(callback, trainer, module):
        if module.stage == "completion" and trainer.current_epoch == 2:
            raise InterruptedError

    original, Callback.on_train_epoch_start = Callback.on_train_epoch_start, stop
    with contextlib.suppress(InterruptedError):
        routecert("fit", *SIMULATED)
    Callback.on_train_epoch_start = original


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


def printed(*args):
    with contextlib.redirect_stdout(io.StringIO()) as text, contextlib.suppress(SystemExit):
        main(list(args))
    return text.getvalue()


def arguments_of(function):
    """In order, with `*` where they become keyword-only."""
    names = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in names:
            names.append("*")
        names.append(parameter.name)
    return names


def public_names():
    """Each public name and each public member of a class, with the arguments of those that take some."""
    found = {}
    for name in (*PUBLIC_MODULES, *PUBLIC_PACKAGES):
        module = importlib.import_module(f"routecert.{name}")
        defined = re.findall(r"^(?:class |def )?([A-Za-z]\w*)(?:[(:]| =)", inspect.getsource(module), re.M)
        for key in getattr(module, "__all__", None) or filter(vars(module).__contains__, defined):
            value, path = getattr(module, key), f"{module.__name__}:{key}"
            found[path] = arguments_of(value) if inspect.isfunction(value) else None
            ours = [base for base in getattr(value, "__mro__", ()) if base.__module__.startswith("routecert")]
            for member in {m for base in ours for m in vars(base) if m == "__init__" or m[0] != "_"}:
                held = getattr(value, member)
                found[f"{path}.{member}"] = arguments_of(held) if inspect.isroutine(held) else None
    return dict(sorted(found.items()))


def surface():
    flags = {
        name: re.findall(r"^  (?:-\w, )?(--[\w.]*\w) ", printed(name, "--help"), re.M) for name in COMMANDS
    }
    packaged = Path(importlib.import_module("routecert.configs").__file__).parent
    resolved = {}
    for name in sorted(path.stem for path in packaged.glob("*.yaml")):
        config = yaml.safe_load(printed("fit", f"--config={name}", "--print_config"))
        resolved[name] = config | {"trainer": {k: v for k, v in config["trainer"].items() if v is not None}}
    return {"flags": flags, "names": public_names(), "configs": resolved}


if __name__ == "__main__":
    out = Path(sys.argv[1]).absolute()
    out.mkdir(parents=True, exist_ok=True)
    makers = dict.fromkeys(RUNS, freeze_run) | {"table": freeze_table, "stopped": freeze_stopped}
    for name, make in makers.items():
        with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
            make(name)
            archive(out / f"{name}.zip")
    parts = (
        f'"{part}": {{\n'
        + ",\n".join(f"{json.dumps(k)}: {json.dumps(v)}" for k, v in entries.items())
        + "\n}"
        for part, entries in surface().items()
    )
    (out / "surface.json").write_text("{\n" + ",\n".join(parts) + "\n}\n")
