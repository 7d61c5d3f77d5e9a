"""A bundle's files, and the hashes that bind them."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from routecert.certify import Certificate
from routecert.errors import InputError
from routecert.run_folder import RunFolder
from routecert.store.files import hash_file, hash_json, read_json, write_json

MANIFEST, CERTIFICATE, SEEN = "manifest.json", "certificate.json", "seen.npz"


def tensor_file(part: str) -> str:
    return f"{part}.safetensors"


def write_manifest(folder: Path, content: Mapping[str, Any]) -> str:
    """Bind `content` and the files at the top of `folder`, and return the bundle's id."""
    paths = (path for path in sorted(folder.glob("[!.]*")) if path.is_file() and path.name != MANIFEST)
    bound = {**content, "files": {path.name: hash_file(path) for path in paths}}
    write_json(folder / MANIFEST, {"bundle_id": hash_json(bound), **bound})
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
    for name in dict.fromkeys([CERTIFICATE, *manifest["files"]]):
        path = folder / Path(name).name
        if not path.is_file() or hash_file(path) != manifest["files"].get(name):
            raise changed(path)
    return manifest, Certificate.load(folder / CERTIFICATE)


def run_beside(bundle: Path) -> RunFolder:
    """Where `recertify` keeps the cases of the bundle that it made. They must not travel with it."""
    return RunFolder(bundle.absolute().with_name(f"{bundle.absolute().name}.run"))


def short_id(bundle_id: str) -> str:
    """For tables. The prefix keeps a spreadsheet from reading it as a number."""
    return f"id-{bundle_id[:12]}"


def changed(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or has changed since export, so the certificate does not cover it. Export again, "
        "to a new folder, or restore it from a copy."
    )
