"""A run's routed cases, the index from which they are reused, and the weights of their policies."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from safetensors import SafetensorError
from safetensors.numpy import load

from routecert.arrays import Arrays
from routecert.cases import RoutedCases
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.store.files import atomic_path, hash_file, read_json, write_json, write_named_by_hash
from routecert.store.weights import hash_weights, weights_bytes


def store_routed(
    run: RunFolder,
    family: Sequence[RoutedCases],
    weights: Iterable[Mapping[str, Any]],
    key: str | None = None,
) -> list[Path]:
    """Save each policy's weights and cases, and list the cases under `key` for `find_routed`."""
    for own in filter(None, weights):
        store_weights(run, own)
    paths = [write_named_by_hash(run.routed, cases.save) for cases in family]
    if key is not None:
        write_json(_index(run, key), {"files": [path.name for path in paths]})
    return paths


def find_routed(run: RunFolder, key: str | None) -> list[Path]:
    """The files stored under `key`, or none if any is missing or changed, or the index is damaged."""
    try:
        paths = [run.routed / name for name in read_json(_index(run, key))["files"]] if key else []
    except (InputError, KeyError, TypeError):
        return []
    return paths if all(path.is_file() and hash_file(path).startswith(path.stem) for path in paths) else []


def store_weights(run: RunFolder, weights: Mapping[str, Any]) -> str:
    """Keep a policy's weights under their hash, and return it."""
    name = hash_weights(weights)
    with atomic_path(_weights_path(run, name)) as partial:
        partial.write_bytes(weights_bytes(weights))
    return name


def load_weights(run: RunFolder, name: str) -> Arrays:
    path = _weights_path(run, name)
    with suppress(OSError, SafetensorError):
        if hash_weights(weights := load(path.read_bytes())) == name:
            return weights
    raise InputError(
        f"The policy's weights in {path} are missing or have changed. Restore them, or delete {run.routed} "
        "and certify again."
    )


def _weights_path(run: RunFolder, name: str) -> Path:
    return run.root / "policies" / f"{name[:16]}.safetensors"


def _index(run: RunFolder, key: str) -> Path:
    return run.routed / f"{key[:16]}.json"
