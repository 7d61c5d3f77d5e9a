"""Opening what earlier releases stored. Nothing else knows an old format, and no file is rewritten.

Each function takes what a file holds, in any format, and returns it in today's.

- Format 1 is release 65e089b's.
- Format 2 is release b09f45c's. It stamped its files with 1 too, and left out any newer option that was at
  its default. Its split records and certificates have the key `rules`.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from numpy.typing import NDArray

from routecert.errors import InputError
from routecert.store.files import read_json

Json = Mapping[str, Any]

# What an option meant where formats 1 and 2 left it out.
_CERTIFICATION = {
    "per_unit": None,
    "delta_shares": "equal",
    "shares_from": "tuning",
    "looks": 1,
    "bill_delta": None,
    "confidence_weight": 0,
}
_SECTIONS = {"data", "policy", "certification", "wandb"}
_REFERENCE = {"min_steps": 0, "ecg_encoder": "ecg"}
_OWN_DATA = {"blank_cells": "absent", "recentre": False}
_SOURCE_KEYS = ("name", "cost", "requires", "mandatory")
_FORMAT_KEYS = ("kind", "shape", "channels", "categories", "sampling_rate", "unit")


def _is_before_format_3(stored: Json) -> bool:
    return stored.get("format_version") in (1, 2)


def _is_format_1(splits_or_certificate: Json) -> bool:
    return _is_before_format_3(splits_or_certificate) and "rules" not in splits_or_certificate


def read_config(path: Path) -> dict[str, Any]:
    """A run's config.yaml, in today's format."""
    try:
        config = dict(yaml.safe_load(path.read_bytes()))
        splits = path.with_name("splits.json")
        # A file that was cut off at the end of a line is still YAML, and its caps would become the defaults.
        if path.name == "config.yaml" and splits.exists() and (lacking := _SECTIONS - set(config)):
            raise ValueError(f"it has no section {min(lacking)}")
        return _config(config, splits) if _is_before_format_3(config) else config
    except (yaml.YAMLError, TypeError, ValueError, AttributeError) as error:
        cause = " ".join(str(error).split())
        raise InputError(f"{path} is damaged ({cause}). Restore it from a copy.") from None


def _config(config: dict[str, Any], splits: Path) -> dict[str, Any]:
    """Written by `fit` or `--print_config`, and perhaps cut down by hand since."""
    data = config.get("data", {}).get("init_args", {})
    data.pop("old_split", None)  # the run's splits.json gives the roles
    is_format_1 = splits.exists() and _is_format_1(read_json(splits))
    if {"label", "identical_rows"} <= set(data):  # OwnData, or a subclass
        if is_format_1 and data["identical_rows"] == "one_unit":
            data["identical_rows"] = None  # it was the default, and is no choice of the user's
        config["data"]["init_args"] = _OWN_DATA | data
    if is_format_1:
        config["policy"] = {"guard": False} | config.get("policy", {})
    if config.get("reference"):
        config["reference"] = _REFERENCE | config["reference"]
    return config | {"format_version": 3, "certification": _CERTIFICATION | config.get("certification", {})}


def migrate_splits(stored: Json) -> Json:
    """Today's code need not assign the same roles, so an old record is marked as the one to follow."""
    if not _is_before_format_3(stored):
        return stored
    population = dict(stored["population"])
    # It named the units where they were few, and new certificates would repeat that.
    population["description"] = re.sub(r" \(.*\) only", " only", population["description"])
    return {**stored, "population": population, "is_fixed": True}


def earlier_unit_names(case_id: NDArray[np.str_], unit: NDArray[np.str_]) -> NDArray[np.str_]:
    """Where a file names no units, format 1 named each after its first case, and hashed those names."""
    _, first, of_row = np.unique(unit, return_index=True, return_inverse=True)
    return case_id[first[of_row]]


def exact_hashes(seen: Json, kind: str) -> list[NDArray[np.int64]]:
    """Format 2's seen.npz held a hash of each of its `cases` and `units`, from which a sketch is made."""
    return [seen[kind]] if len(seen.get(kind, ())) else []


def migrate_routed(arrays: Json) -> Json:
    """Formats 1 and 2 did not note detours, and tested them with the other cases of their pattern."""
    return {"lacked": np.zeros_like(arrays["start"]), "answer": np.empty(0), "number": np.empty(0), **arrays}


def migrate_certificate(stored: Json) -> Json:
    """With every option written out. Its guarantee stays in the words that it was issued in."""
    if not _is_before_format_3(stored):
        return stored
    options = _CERTIFICATION | stored["options"]
    later = dict.fromkeys(("per_unit", "bill", "true_classes"))
    return {**later, "declines": [], **stored, "options": options, "as_issued": stored["guarantee"]}


def as_far_as_issued(fresh: Json, stored: Json) -> Json:
    """A recomputed certificate, without what the stored one's format did not state."""
    if not _is_before_format_3(stored):
        return fresh
    guarantee = {name: value for name, value in fresh["guarantee"].items() if name != "probability"}
    return {**fresh, "guarantee": guarantee, "true_classes": None}


def unsafe_rules(stored: Json) -> list[str]:
    """The rules behind a certificate that are now known to give false ones, as clauses."""
    if not _is_format_1(stored) or not any(entry["status"] == "certified" for entry in stored["patterns"]):
        return []
    options, faults = stored["options"], []
    if options["a_min"] is not None:
        faults.append("it judged a_min on the calibration cases, which favours draws that cover too little")
    if options["test"] == "split" or options["family"] in ("select", "kfold"):
        faults.append("it divided the cases by position, which fails if they were sorted by outcome")
    if "counting identical rows once" in stored["population"]["description"]:
        faults.append("it counted identical rows once, which is another population if they are frequent")
    return faults


def migrate_checkpoint(stored: Json) -> Json:
    """A finished model's record, with its settings written out."""
    record = stored["routecert"]
    if not _is_before_format_3(stored):
        return dict(record)
    settings = record.get("settings", {})
    if settings.get("reference"):
        settings = settings | {"reference": _REFERENCE | settings["reference"]}
    return {**record, "settings": settings, "hashed_in_format": 2}


def named_units(record: Json) -> dict[Any, Sequence[str]]:
    """By role, the units that a checkpoint of format 1 or 2 lists by name."""
    return dict(record.get("units", {}))


def sources_as_hashed(record: Json, sources: Sequence[Json]) -> Sequence[Json]:
    """Today's description of the sources, reduced to the fields that a checkpoint's `inputs_hash` covers."""
    if "hashed_in_format" not in record:
        return sources
    reduced = []
    for source in sources:
        form = {key: source["format"][key] for key in _FORMAT_KEYS}
        if source["format"]["gaps"]:  # these widen the network, so the hash must differ
            form["gaps"] = source["format"]["gaps"]
        reduced.append({key: source[key] for key in _SOURCE_KEYS} | {"format": form})
    return reduced
