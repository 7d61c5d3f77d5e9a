"""Writing a run's certified policy as a bundle."""

import shutil
import tempfile
from pathlib import Path

import numpy as np

from routecert.acquire.noise import NoiseBank
from routecert.certify import load_run
from routecert.deploy.bundle import Bundle
from routecert.deploy.manifest import CERTIFICATE, MANIFEST, TENSOR_FILES, read_manifest, write_manifest
from routecert.errors import InputError
from routecert.networks.weights import tensor_bytes
from routecert.parts import is_class_path
from routecert.run_folder import STAGES, RunFolder
from routecert.store.checkpoints import FinishedModel
from routecert.store.files import FORMAT_VERSION, NEWEST_FORMAT
from routecert.store.routed import load_weights
from routecert.store.verification import mismatches


def export(run: RunFolder, out: Path) -> str:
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
    cases, settings = cases.take(np.isin(cases.role, ("tuning", "calibration"))), cases.policy.settings
    tensors = {str(stage): model.state for stage, model in models.items()}
    if drawn := settings.get("bank"):
        noise_size = models["completion"].completion().noise_size
        tensors["noise"] = vars(
            NoiseBank.draw(noise_size, drawn["completions"], drawn["hypotheticals"], drawn["seed"])
        )
    if weights := settings["rule"].get("weights"):
        tensors["policy"] = load_weights(run, weights)
    code = certificate.provenance.get("code", {})
    for name in (name for name in code if code[name] is None or "<locals>" in name):
        raise InputError(
            f"Another process could not import {name} as it was certified. Define it at the top of a "
            "module, restart Python after any edit, and certify again."
        )
    has_new_parts = code or "bank" not in settings or is_class_path(certificate.options.kind)
    has_new_parts = has_new_parts or "encoders" in models["reference"].record["network"]

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        folder = Path(scratch) / "bundle"
        folder.mkdir()
        shutil.copyfile(run.certificate, folder / CERTIFICATE)
        for part, held in tensors.items():
            (folder / TENSOR_FILES[part]).write_bytes(tensor_bytes(held))
        content = {
            "networks": {stage: model.record["network"] for stage, model in models.items()},
            "always_available": int(np.bitwise_and.reduce(cases.available)),
            "can_buy": bool((cases.available != cases.start).any()),
        }
        bundle_id = write_manifest(folder, content, NEWEST_FORMAT if has_new_parts else FORMAT_VERSION)
        Bundle.load(folder, allow_code=True)
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            folder.replace(out)
        elif not (out / MANIFEST).is_file() or read_manifest(out)[0]["bundle_id"] != bundle_id:
            raise InputError(
                f"{out} exists, and a bundle in service is never overwritten. Choose another --out."
            )
    return bundle_id
