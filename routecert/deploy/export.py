"""Writing a run's certified policy as a bundle."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
from safetensors.torch import save_file

from routecert.acquire.noise import NoiseBank
from routecert.certify import load_run
from routecert.certify.verification import mismatches
from routecert.checkpoints import FinishedModel
from routecert.deploy.bundle import Bundle
from routecert.deploy.manifest import CERTIFICATE, MANIFEST, TENSOR_FILES, read_manifest, write_manifest
from routecert.errors import InputError
from routecert.run_folder import STAGES, RunFolder


def export(run: RunFolder, out: Path) -> str:
    """Write the folder `out`, whole or not at all, and return the bundle's id."""
    certificate, family = load_run(run)
    if certificate.options.cells in ("pooled", "global_cutoff"):
        raise InputError(
            f"{run.certificate} is of the {certificate.options.cells} baseline, "
            "which guarantees nothing for any "
            "pattern. Run `routecert certify` with certification.cells pattern first."
        )
    if found := mismatches(run, run.certificate):
        raise InputError(f"{run.certificate} fails `verify`: {found[0]}. Run `routecert certify` again.")
    recorded = certificate.provenance.get("models", {})
    if not all("path" in recorded.get(stage, {}) for stage in STAGES):
        raise InputError(
            f"{run.root} was certified with your own models, which a bundle cannot hold. "
            "Export a run of `fit`."
        )
    models = {stage: FinishedModel.load(run.root / recorded[stage]["path"], stage) for stage in STAGES}
    cases = family[certificate.policy_index]
    cases = cases.take(np.isin(cases.role, ("tuning", "calibration")))
    drawn = cases.policy.settings["bank"]
    noise_size = models["completion"].completion().noise_size
    bank = NoiseBank.draw(noise_size, drawn["completions"], drawn["hypotheticals"], drawn["seed"])
    tensors = {str(stage): model.state for stage, model in models.items()} | {"noise": vars(bank)}

    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch:
        folder = Path(scratch) / "bundle"
        folder.mkdir()
        shutil.copyfile(run.certificate, folder / CERTIFICATE)
        for part, name in TENSOR_FILES.items():
            save_file({key: value.contiguous() for key, value in tensors[part].items()}, folder / name)
            shutil.copymode(folder / CERTIFICATE, folder / name)  # safetensors writes for the owner alone
        content = {
            "networks": {stage: model.record["network"] for stage, model in models.items()},
            "always_available": int(np.bitwise_and.reduce(cases.available)),
            "can_buy": bool((cases.available != cases.start).any()),
        }
        bundle_id = write_manifest(folder, content)
        Bundle.load(folder)
        if not out.exists() or (out.is_dir() and not any(out.iterdir())):
            folder.replace(out)
        elif not (out / MANIFEST).is_file() or read_manifest(out)[0]["bundle_id"] != bundle_id:
            raise InputError(
                f"{out} exists, and a bundle in service is never overwritten. Choose another --out."
            )
    return bundle_id
