"""Writing a run's certified policy as a bundle."""

import glob
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from routecert.cases import RoutedCases
from routecert.certify import Certificate, load_run
from routecert.certify.records import as_it_stands
from routecert.certify.tries import Tries
from routecert.data.raw.pretrained import copy_into
from routecert.deploy.bundle import Bundle
from routecert.deploy.live_plan import source_part
from routecert.deploy.manifest import CERTIFICATE, MANIFEST, SEEN, tensor_file, write_manifest
from routecert.deploy.sketches import Seen
from routecert.errors import InputError
from routecert.networks.noise import NoiseBank
from routecert.predictors.loading import unpickled
from routecert.run_folder import STAGES, RunFolder
from routecert.store.checkpoints import FinishedModel
from routecert.store.files import STARTED, clear_partials, hash_file, read_json, write_json
from routecert.store.migrations import read_config
from routecert.store.routed import load_weights
from routecert.store.verification import mismatches
from routecert.store.weights import weights_bytes
from routecert.task import Task

_LEAST_PROBABILITY = 0.5


def export(
    run: RunFolder,
    out: Path,
    *,
    allow_training_rows: bool = False,
    with_weights: bool = False,
    for_this_process: bool = False,
) -> str:
    """Write `out`, whole or not at all, and return its id. `with_weights` adds pretrained models."""
    certificate, family = load_run(run)
    if certificate.cell_rule.is_baseline:
        raise InputError(
            f"{run.certificate} is of the {certificate.options.cells} baseline, which guarantees nothing "
            "for any pattern. Run `routecert certify` with certification.cells pattern first."
        )
    if found := mismatches(run, run.certificate):
        raise InputError(f"{run.certificate} fails `verify`: {found[0]}. Run `routecert certify` again.")
    cases = family[certificate.policy_index]
    networks, tensors = stored_parts(run, cases.task, certificate.provenance, cases.policy.settings)
    if not for_this_process:
        _check_importable(certificate.provenance.get("code", {}), networks)
    standing = certificate if for_this_process else as_it_stands(run, certificate)
    if not for_this_process:
        check_probability(
            standing, "Fit on fresh calibration cases, and give `looks` for the tries that you plan"
        )
    content = {"networks": networks, **calibration_conditions(cases)}
    if run.seen.exists():
        content |= _columns(run)
    with new_bundle(out, allow_training_rows=allow_training_rows or for_this_process) as folder:
        if standing is certificate:
            shutil.copyfile(run.certificate, folder / CERTIFICATE)
        else:
            write_json(folder / CERTIFICATE, standing.to_json())
        if run.seen.exists():
            Seen.load(run.seen).save(folder / SEEN)
        for part, held in tensors.items():
            (folder / tensor_file(part)).write_bytes(weights_bytes(held))
        for learnt in (source.format.learnt for source in cases.task.sources if with_weights):
            if learnt and learnt.pretrained:
                copy_into(folder, learnt.pretrained)
        return write_manifest(folder, content)


def check_probability(certificate: Certificate, remedy: str) -> None:
    """A guarantee that is less likely to hold than not must not go into service."""
    tries = Tries.of(certificate.provenance)
    if not certificate.gives_sets and (left := tries.probability(certificate.options)) < _LEAST_PROBABILITY:
        raise InputError(
            f"After {tries.count} tries on these calibration cases, in this folder and those beside it, the "
            f"guarantee holds with a probability of only {left:.0%}, and a bundle needs a half. {remedy}, or "
            "a smaller delta. Planning with `certify=False` and `compare` cost no try."
        )


def _check_importable(code: Mapping[str, str | None], networks: Mapping[str, Any]) -> None:
    """`code` holds the hash of each of the user's classes, or None where it has no file."""
    ready = [own["ready"] for own in networks.values() if "ready" in own]
    names = [name for name, digest in code.items() if digest is None or "<locals>" in name]
    if names := names + [name for name in ready if name.startswith("__main__.")]:
        raise InputError(
            f"Another process could not import {names[0]} as it was certified. Define it at the top of a "
            "module, restart Python after any edit, and certify again."
        )


def stored_parts(
    run: RunFolder, task: Task, provenance: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[dict[str, Any], dict[str, Mapping[str, Any]]]:
    """What rebuilds the reference and completion models, and the weights of every part."""
    if "models" not in provenance:
        raise InputError(f"{run.root} holds routed cases and no models. Export a run that `fit` made.")
    networks, weights, completion = {}, dict[str, Mapping[str, Any]](), None
    for stage in filter(provenance["models"].get, STAGES):
        own = provenance["models"][stage]
        if "path" in own:
            model = FinishedModel.load(run.root / own["path"], stage)
            networks[str(stage)], weights[stage] = model.record["network"], model.state
            completion = model.completion() if stage == "completion" else None
        elif "stored" in own:
            networks[stage] = {name: own[name] for name in ("ready", "embedding_size") if name in own}
            weights[stage] = stored = load_weights(run, own["stored"])
            completion = unpickled(stored, own["ready"]) if stage == "completion" else None
        else:
            raise InputError(
                f"{run.root} holds no copy of your {stage} model, as it could not be pickled. Define its "
                "class at the top of a module, let it hold no lambda or connection, and certify again."
            )
    if completion is not None and (drawn := settings.get("bank")):
        sizes = completion.noise_size, drawn["completions"], drawn["hypotheticals"]
        weights["noise"] = vars(NoiseBank.draw(*sizes, drawn["seed"]))
    if name := settings["rule"].get("weights"):
        weights["policy"] = load_weights(run, name)
    for index, learnt in enumerate(source.format.learnt for source in task.sources):
        weights |= {source_part(index): load_weights(run, learnt.weights)} if learnt else {}
    return networks, weights


def _columns(run: RunFolder) -> dict[str, Any]:
    """What a user's file called the label and the unit, as another site's file is likely to."""
    data = read_config(run.config)["data"] if run.config.exists() else {}
    if not data.get("class_path", "").endswith(".OwnData"):
        return {}
    return {
        "columns": {name: data["init_args"][name] for name in ("label", "unit") if data["init_args"][name]}
    }


def calibration_conditions(cases: RoutedCases) -> dict[str, Any]:
    """What the manifest says of the cases that a certificate rests on."""
    seen, tuning = cases.take(np.isin(cases.role, ("tuning", "calibration"))), cases.of_role("tuning")
    deciding = tuning if len(tuning) else seen  # as in routing
    return {
        "always_available": int(np.bitwise_and.reduce(seen.available)),
        "can_buy": bool((deciding.available != deciding.start).any()),
    }


def is_free(out: Path) -> bool:
    return not out.is_symlink() and (not out.exists() or (out.is_dir() and not any(out.iterdir())))


def taken(out: Path) -> InputError:
    return InputError(f"{out} exists, and a bundle in service is never overwritten. Choose another --out.")


@contextmanager
def new_bundle(out: Path, *, allow_training_rows: bool) -> Iterator[Path]:
    """A folder to fill, which becomes `out` only if it then loads. A damaged copy of it there is mended."""
    out.parent.mkdir(parents=True, exist_ok=True)
    clear_partials(out.parent, f".{glob.escape(out.name)}.*.partial", before=STARTED)
    with tempfile.TemporaryDirectory(".partial", f".{out.name}.", out.parent) as scratch:
        (folder := Path(scratch) / "bundle").mkdir()
        yield folder
        bundle = Bundle.load(folder, allow_code=True)
        if not allow_training_rows and (keeper := bundle.keeper_of_rows):
            raise InputError(
                f"The {keeper} of this policy stores training rows, so a bundle would give those cases away. "
                "Use another model, or accept that with allow_training_rows=True (--allow_training_rows)."
            )
        if is_free(out):
            folder.replace(out)
        elif _stated_id(out) != bundle.id:
            raise taken(out)
        for path in filter(Path.is_file, list(folder.rglob("*"))):
            if not (own := out / path.relative_to(folder)).is_file() or hash_file(own) != hash_file(path):
                own.parent.mkdir(parents=True, exist_ok=True)
                path.replace(own)


def _stated_id(folder: Path) -> str | None:
    with suppress(InputError):
        return read_json(folder / MANIFEST).get("bundle_id")
    return None
