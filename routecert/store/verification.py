"""Recomputes a stored certificate from its stored cases."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from routecert.cases import RoutedCases
from routecert.certify.case_table import load_tables
from routecert.certify.certificate import Certificate
from routecert.certify.certification import certify
from routecert.certify.certifiers.base import Certifier
from routecert.certify.records import kept_path, try_id
from routecert.certify.tabular import certify_tables
from routecert.certify.translation import CERTIFIERS
from routecert.errors import InputError
from routecert.parts import find_class, is_class_path
from routecert.run_folder import RunFolder
from routecert.splits import ROUTED_ROLES, TRAINING_ROLES, SplitRecord, read_splits
from routecert.store.files import hash_file, read_json
from routecert.store.migrations import as_far_as_issued, unsafe_rules
from routecert.store.routed import load_weights

_ROUNDING = 1e-9  # between builds of SciPy
_ABSENT = "(absent)"
_PROSE = ("statement", "notes", "reason")  # wording may change, and the kept copy's hash covers it


def locate(path: Path) -> tuple[RunFolder, Path]:
    """The run and the certificate that a folder or a certificate's path stands for."""
    if path.is_dir():
        return RunFolder(path), RunFolder(path).certificate
    above = RunFolder(path.absolute().parent.parent)
    is_kept = path.absolute().parent == above.certificates and not RunFolder(path.parent).routed.is_dir()
    return (above if is_kept else RunFolder(path.parent)), path


def mismatches(run: RunFolder, path: Path) -> list[str]:
    """Every way in which the certificate at `path` disagrees with the run's files."""
    stored = read_json(path)
    if "guarantee" not in stored and "patterns" not in stored:
        raise InputError(f"{path} is no certificate. Give a run folder, or its certificate.json.")
    # A certifier that cannot be imported is the caller's to mend, and says nothing against the certificate.
    with suppress(KeyError, TypeError):
        if is_class_path(kind := stored["options"]["kind"]):
            find_class("the certificate", kind, Certifier, CERTIFIERS)
    try:
        found = known_faults(run, path) + list(_hash_mismatches(run, stored["provenance"]))
        return found or _recomputed_mismatches(run, stored) or list(_weight_mismatches(run, stored))
    except InputError as error:
        return [f"it cannot be recomputed: {error}"]
    except (KeyError, TypeError, AttributeError, IndexError, ValueError) as error:
        return [f"a field is missing or malformed: {error!r}"]


def known_faults(run: RunFolder, path: Path) -> list[str]:
    """Why the certificate at `path` is unsafe, even if its numbers follow from its cases."""
    return [
        f"it was issued under a rule that is now known to be unsafe: {fault}"
        for fault in unsafe_rules(read_json(path))
    ]


def _recomputed(run: RunFolder, issued: Certificate) -> tuple[Certificate, list[RoutedCases]]:
    paths = [run.root / file["path"] for file in issued.provenance["routed"]]
    if issued.task is None:
        return certify_tables(load_tables(paths[0]), issued.options, issued.population.kind), []
    family = [RoutedCases.load(path) for path in paths]
    return certify(family, issued.options), family


def _hash_mismatches(run: RunFolder, provenance: Mapping[str, Any]) -> Iterator[str]:
    hashes = {file["path"]: file["sha256"] for file in provenance["routed"]} | provenance["files"]
    for name, recorded in hashes.items():
        if Path(name).is_absolute() or ".." in Path(name).parts:
            yield f"{name} lies outside the run folder"
        elif not (run.root / name).is_file():
            yield f"{name} is missing"
        elif hash_file(run.root / name) != recorded:
            yield f"{name} has changed: its SHA-256 is not the recorded one"


def _weight_mismatches(run: RunFolder, stored: Mapping[str, Any]) -> Iterator[str]:
    """Of the policy, any ready model and any learnt source, which a bundle would be made from."""
    names = [own.get("stored") for own in stored["provenance"].get("models", {}).values()]
    names.append((stored["policy"] or {}).get("settings", {}).get("rule", {}).get("weights"))
    formats = (source["format"] for source in (stored["task"] or {}).get("sources", ()))
    names += [form["learnt"]["weights"] for form in formats if form.get("learnt")]
    for name in filter(None, names) if run.splits.name in stored["provenance"]["files"] else ():
        try:
            load_weights(run, name)
        except InputError as error:
            yield str(error).removesuffix(".")


def _recomputed_mismatches(run: RunFolder, stored: Mapping[str, Any]) -> list[str]:
    provenance, found = stored["provenance"], list[str]()
    issued = Certificate.from_json(stored)
    fresh, family = _recomputed(run, issued)
    if family and run.splits.name in provenance["files"]:
        found += _role_mismatches(read_splits(run.splits), family[0])
    claimed = issued.to_json() | {part: stored[part] for part in ("guarantee", "patterns")}
    fresh = replace(fresh, provenance=provenance, as_issued=None)
    found += _differences(claimed, as_far_as_issued(fresh.to_json(), stored), "")
    if provenance["try_id"] != try_id(stored["options"], provenance):
        found.append("the options or the routed cases are not those that provenance.try_id stands for")
    # Seeds and the count of tries cannot be recomputed, but the kept copy is named by its hash.
    if not found and run.certificates.is_dir() and not kept_path(run, stored).exists():
        found.append(f"it is none of the certificates that the run issued and kept in {run.certificates}")
    return found


def _role_mismatches(splits: SplitRecord, cases: RoutedCases) -> Iterator[str]:
    for role in ROUTED_ROLES:
        rows = cases.role == role
        routed = sorted(zip(cases.case_id[rows].tolist(), cases.unit[rows].tolist(), strict=True))
        recorded = sorted(zip(splits.case_ids.get(role, ()), splits.units.get(role, ()), strict=True))
        if cases.population.all_cases:  # the record holds one case of each of the role's units
            ids, units = set(splits.case_ids.get(role, ())), set(splits.units.get(role, ()))
            routed = [(case, unit) for case, unit in routed if case in ids or unit not in units]
        if routed != recorded:
            yield f"the routed {role} cases are not those that splits.json gives that role"
    planning = cases.of_role("planning")
    training = {case for role in TRAINING_ROLES for case in splits.case_ids[role]}
    tuning_units = set(splits.units["tuning"]) if cases.population.all_cases else set()
    pairs = zip(planning.case_id.tolist(), planning.unit.tolist(), strict=True)
    if strangers := [case for case, unit in pairs if case not in training and unit not in tuning_units]:
        yield f"the planning case {strangers[0]!r} is in none of the training roles of splits.json"


def _differences(stored: Any, fresh: Any, place: str) -> Iterator[str]:
    if isinstance(stored, dict) and isinstance(fresh, dict):
        for key in (key for key in fresh | stored if not _is_prose(place, key)):
            yield from _differences(stored.get(key, _ABSENT), fresh.get(key, _ABSENT), f"{place}.{key}")
    elif isinstance(stored, list) and isinstance(fresh, list):
        if len(stored) != len(fresh):
            yield f"{place[1:]} has {len(stored)} entries, and the stored cases give {len(fresh)}"
        else:
            for index, pair in enumerate(zip(stored, fresh, strict=True)):
                yield from _differences(*pair, f"{place}[{index}]")
    elif not _same(stored, fresh):
        yield f"{place[1:]} is {json.dumps(stored)}, and the stored cases give {json.dumps(fresh)}"


def _is_prose(place: str, key: str) -> bool:
    return key in _PROSE and (place in ("", ".guarantee") or place.startswith(".patterns["))


def _same(stored: object, fresh: object) -> bool:
    if isinstance(stored, float) and isinstance(fresh, float):
        return math.isclose(stored, fresh, rel_tol=_ROUNDING)
    return stored == fresh
