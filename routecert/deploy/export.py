"""Writing a run's certified policy as a bundle."""

import glob
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from routecert.acquire.noise import NoiseBank
from routecert.cases import RoutedCases
from routecert.certify import load_run
from routecert.deploy.bundle import Bundle
from routecert.deploy.fingerprints import Seen
from routecert.deploy.manifest import CERTIFICATE, MANIFEST, SEEN, TENSOR_FILES, read_manifest, write_manifest
from routecert.errors import InputError
from routecert.networks.weights import tensor_bytes
from routecert.run_folder import STAGES, RunFolder
from routecert.store.checkpoints import FinishedModel
from routecert.store.files import STARTED, clear_partials
from routecert.store.routed import load_weights
from routecert.store.verification import mismatches


def export(run: RunFolder, out: Path, *, for_this_process: bool = False) -> str:
    """Write the folder `out`, whole or not at all, and return the bundle's id."""
    certificate, family = load_run(run)
    if certificate.cell_rule.is_baseline:
        raise InputError(
            f"{run.certificate} is of the {certificate.options.cells} baseline, which guarantees nothing "
            "for any pattern. Run `routecert certify` with certification.cells pattern first."
        )
    if found := mismatches(run, run.certificate):
        raise InputError(f"{run.certificate} fails `verify`: {found[0]}. Run `routecert certify` again.")
    recorded = certificate.provenance.get("models", {})
    if not recorded or not all("path" in model for model in recorded.values()):
        raise InputError(
            f"{run.root} was certified with your own models, which a bundle cannot hold. "
            "Give them as parts that `fit` trains: an `Encoder`, a `CompletionModule`."
        )
    models = {
        stage: FinishedModel.load(run.root / recorded[stage]["path"], stage)
        for stage in STAGES
        if stage in recorded
    }
    cases = family[certificate.policy_index]
    settings = cases.policy.settings
    tensors = {str(stage): model.state for stage, model in models.items()}
    if drawn := settings.get("bank"):
        noise_size = models["completion"].completion().noise_size
        tensors["noise"] = vars(
            NoiseBank.draw(noise_size, drawn["completions"], drawn["hypotheticals"], drawn["seed"])
        )
    if weights := settings["rule"].get("weights"):
        tensors["policy"] = load_weights(run, weights)
    code = certificate.provenance.get("code", {})
    for name in () if for_this_process else (n for n in code if code[n] is None or "<locals>" in n):
        raise InputError(
            f"Another process could not import {name} as it was certified. Define it at the top of a "
            "module, restart Python after any edit, and certify again."
        )
    content = {"networks": {stage: model.record["network"] for stage, model in models.items()}}
    content |= circumstances(cases, with_gaps="guard" in settings) | (
        _columns(run) if run.seen.exists() else {}
    )
    with new_bundle(out) as folder:
        shutil.copyfile(run.certificate, folder / CERTIFICATE)
        if run.seen.exists():
            Seen.load(run.seen).save(folder / SEEN)
        for part, held in tensors.items():
            (folder / TENSOR_FILES[part]).write_bytes(tensor_bytes(held))
        return write_manifest(folder, content)


def _columns(run: RunFolder) -> dict[str, Any]:
    """What a user's file called the label and the unit, as another site's file is likely to."""
    data = yaml.safe_load(run.config.read_bytes())["data"] if run.config.exists() else {}
    if not data.get("class_path", "").endswith(".OwnData"):
        return {}
    return {
        "columns": {name: data["init_args"][name] for name in ("label", "unit") if data["init_args"][name]}
    }


def circumstances(cases: RoutedCases, *, with_gaps: bool) -> dict[str, Any]:
    """What the manifest says of the cases that a certificate rests on."""
    seen, tested = cases.take(np.isin(cases.role, ("tuning", "calibration"))), cases.of_role("calibration")
    content: dict[str, Any] = {
        "always_available": int(np.bitwise_and.reduce(seen.available)),
        "can_buy": bool((seen.available != seen.start).any()),
    }
    if with_gaps:
        lacking = [int((~tested.available >> index & 1).sum()) for index in range(len(cases.task.sources))]
        content["calibration_lacks"] = lacking
    return content


@contextmanager
def new_bundle(out: Path) -> Iterator[Path]:
    """A folder to fill, which becomes `out` only if it then loads."""
    out.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(out.parent, f".{glob.escape(out.name)}.*.partial", before=STARTED)
    with tempfile.TemporaryDirectory(".partial", f".{out.name}.", out.parent) as scratch:
        (folder := Path(scratch) / "bundle").mkdir()
        yield folder
        bundle_id = Bundle.load(folder, allow_code=True).id
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            folder.replace(out)
        elif not (out / MANIFEST).is_file() or read_manifest(out)[0]["bundle_id"] != bundle_id:
            raise InputError(
                f"{out} exists, and a bundle in service is never overwritten. Choose another --out."
            )
