"""A bundle's files, and the hashes that bind them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routecert.certify import Certificate
from routecert.errors import InputError
from routecert.store.files import FORMAT_VERSION, hash_file, hash_json, read_json, write_json

MANIFEST, CERTIFICATE, SEEN = "manifest.json", "certificate.json", "seen.npz"
TENSOR_FILES = {part: f"{part}.safetensors" for part in ("reference", "completion", "noise", "policy")}
_FILES = (CERTIFICATE, *TENSOR_FILES.values(), SEEN)


def write_manifest(folder: Path, content: Mapping[str, Any], format_version: int = FORMAT_VERSION) -> str:
    """Bind the files in `folder` and `content`, and return the bundle's id."""
    bound = {
        **content,
        "files": {name: hash_file(folder / name) for name in _FILES if (folder / name).exists()},
    }
    write_json(folder / MANIFEST, {"format_version": format_version, "bundle_id": hash_json(bound), **bound})
    return hash_json(bound)


def read_manifest(folder: Path, expected_id: str | None = None) -> tuple[dict[str, Any], Certificate]:
    if not (folder / MANIFEST).is_file():
        raise InputError(f"{folder} is no bundle: it has no {MANIFEST}. Make one with `routecert export`.")
    manifest = read_json(folder / MANIFEST)
    bound = {key: value for key, value in manifest.items() if key not in ("format_version", "bundle_id")}
    if manifest.get("bundle_id") != hash_json(bound):
        raise changed(folder / MANIFEST)
    if expected_id not in (None, manifest["bundle_id"]):
        raise InputError(
            f"{folder} has the id {manifest['bundle_id']}, not {expected_id}. Check the path and the id."
        )
    for name in (name for name in _FILES if name == CERTIFICATE or name in manifest["files"]):
        if not (folder / name).is_file() or hash_file(folder / name) != manifest["files"].get(name):
            raise changed(folder / name)
    return manifest, Certificate.load(folder / CERTIFICATE)


def short_id(bundle_id: str) -> str:
    """For tables. The prefix keeps a spreadsheet from reading it as a number."""
    return f"id-{bundle_id[:12]}"


def changed(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or has changed since export, so the certificate does not cover it. Export again."
    )
