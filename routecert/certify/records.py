"""Certificates on disk: every one that a run issued is kept, with what it was computed from."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from routecert import __version__
from routecert.cases import RoutedCases, same_routes
from routecert.certify.case_table import load_tables, same_tables
from routecert.certify.certificate import Certificate
from routecert.certify.certification import certify
from routecert.certify.options import CertificationOptions
from routecert.certify.translation import certifier_of
from routecert.certify.tries import Tries
from routecert.errors import InputError
from routecert.parts import is_class_path
from routecert.run_folder import STAGES, RunFolder
from routecert.store.code import code_hash
from routecert.store.files import hash_file, hash_json, read_json, write_json, write_text
from routecert.store.formats import to_plain
from routecert.store.migrations import migrate_certificate, unsafe_rules


def issue_certificate(
    run: RunFolder, routed: Sequence[Path], options: CertificationOptions, provenance: Mapping[str, Any]
) -> Certificate:
    """Certify the routed files of a run, keep the certificate, and make it the run's newest."""
    return record(run, certify([RoutedCases.load(path) for path in routed], options), routed, provenance)


def record(
    run: RunFolder,
    certificate: Certificate,
    cases: Sequence[Path],
    provenance: Mapping[str, Any],
    *,
    newest: bool = True,
) -> Certificate:
    """Add the provenance and write the certificate."""
    routed = [{"path": _relative(run, path), "sha256": hash_file(path)} for path in cases]
    files = [path for path in (run.splits, *map(run.model, STAGES)) if path.exists()]
    if is_class_path(certificate.options.kind):
        provenance = {**provenance, "certifier_code": code_hash(type(certifier_of(certificate.options)))}
    if earlier := _same_try(run, certificate, {**provenance, "routed": routed}):
        provenance = {**provenance, "same_try_as": earlier}
    this_try = try_id(certificate.options.to_json(), {**provenance, "routed": routed})
    provenance = {
        **provenance,
        "routecert": __version__,
        "routed": routed,
        "files": {_relative(run, path): hash_file(path) for path in files},
        "try_id": this_try,
    }
    issued = [*kept_certificates(run), certificate.to_json() | {"provenance": provenance}]
    if certificate.options.looks > 1:
        provenance["look"] = _count_looks(run, issued)
    certificate = after_tries(replace(certificate, provenance=provenance), issued)
    content = certificate.to_json()
    write_json(kept := kept_path(run, content), content)
    if newest:
        write_text(run.certificate, kept.read_text(encoding="utf-8"))
    return certificate


def try_id(options: Mapping[str, Any], provenance: Mapping[str, Any]) -> str:
    """Names one try against the calibration set: these options, as stored, on these routed cases."""
    if "same_try_as" in provenance:
        return str(provenance["same_try_as"])
    # An edit of the user's certifier is another try.
    code = [provenance["certifier_code"]] if "certifier_code" in provenance else []
    return hash_json([options, [file["sha256"] for file in provenance["routed"]], *code])[:16]


def _same_try(run: RunFolder, certificate: Certificate, provenance: Mapping[str, Any]) -> str | None:
    """An earlier try with these options, on cases that differ from these only in rounding or file format."""
    options = certificate.options.to_json()
    own_id, tests = try_id(options, provenance), _test_counts(certificate.to_json())

    def load(files: Sequence[Mapping[str, str]]) -> Any:
        paths = [run.root / file["path"] for file in files]
        return load_tables(paths[0]) if certificate.task is None else list(map(RoutedCases.load, paths))

    is_same = same_tables if certificate.task is None else same_routes
    for path in sorted(run.certificates.glob("*-*.json")):
        # A try whose files are gone or damaged still counts, as another.
        with suppress(InputError, KeyError, TypeError):
            earlier = migrate_certificate(read_json(path))
            theirs = earlier["provenance"]
            if theirs["try_id"] == own_id:
                return None
            if (
                CertificationOptions.from_json(earlier["options"]).to_json() == options
                and _test_counts(earlier) == tests
                and theirs.get("certifier_code") == provenance.get("certifier_code")
                and not unsafe_rules(earlier)
                and is_same(load(theirs["routed"]), load(provenance["routed"]))
            ):
                return str(theirs["try_id"])
    return None


def _test_counts(stored: Mapping[str, Any]) -> list[tuple[int, int]]:
    return [(entry["n_answered"], entry["n_errors"]) for entry in stored["patterns"]]


def after_tries(certificate: Certificate, issued: Sequence[Mapping[str, Any]]) -> Certificate:
    """The certificate with the probability that is left after all the `issued` ones, of which it is one."""
    tries = Tries.among(issued)
    n_tries = _count_settings(issued) if certificate.options.looks > 1 else tries.count
    provenance = {**certificate.provenance, "n_tries": n_tries, "tries": to_plain(tries)}
    return replace(certificate, provenance=provenance, as_issued=None).with_statement_kept()


def as_it_stands(run: RunFolder, certificate: Certificate) -> Certificate:
    """With the tries that came after it too, and those on the same data in the folders beside its own."""
    issued, data = [certificate.to_json(), *kept_certificates(run)], certificate.provenance.get("data_hash")
    for folder in _neighbours(run) if data else ():
        # Another's folder may be closed to us, or be no run at all.
        with suppress(InputError, OSError, KeyError, TypeError):
            issued += [c for c in kept_certificates(folder) if c["provenance"].get("data_hash") == data]
    if Tries.among(issued).count <= Tries.of(certificate.provenance).count:
        return certificate
    return after_tries(certificate, issued)


def _neighbours(run: RunFolder) -> list[RunFolder]:
    parents = {run.root.absolute().parent, run.root.resolve().parent}
    return [RunFolder(parent / name) for parent in parents for name in next(os.walk(parent), ("", [], []))[1]]


def check_look(options: CertificationOptions, look: int, where: object) -> None:
    """Refuse a look at more cases than were declared. The first is 1."""
    if look > options.looks:
        raise InputError(
            f"This would be look {look} at calibration cases in {where}, and {options.looks} were declared. "
            "Another would void the guarantee. Start again with fresh cases, in another folder."
        )


def kept_certificates(run: RunFolder) -> list[Mapping[str, Any]]:
    return [migrate_certificate(read_json(path)) for path in sorted(run.certificates.glob("*-*.json"))]


def _cases_of(stored: Mapping[str, Any]) -> str:
    """Stands for the cases that were looked at. A run's data never changes, though its routes may."""
    provenance = stored["provenance"]
    return str(provenance.get("data_hash") or provenance["routed"][0]["sha256"])


def _count_looks(run: RunFolder, issued: Sequence[Mapping[str, Any]]) -> int:
    options = CertificationOptions.from_json(issued[-1]["options"])
    for earlier in issued:
        declared = earlier["options"]["looks"]
        if declared != options.looks and _cases_of(earlier) != _cases_of(issued[-1]):
            raise InputError(
                f"Other cases were certified in {run.root} with looks {declared}, and the number of looks "
                "must be declared before the first. Keep that number, or start again with fresh cases."
            )
    look = len(set(map(_cases_of, issued)))
    check_look(options, look, run.root)
    return look


def _count_settings(issued: Sequence[Mapping[str, Any]]) -> int:
    """A declared look is no further setting."""
    tries_by_look = Counter({each["provenance"]["try_id"]: _cases_of(each) for each in issued}.values())
    return max([len({hash_json(each["options"]) for each in issued}), *tries_by_look.values()])


def kept_path(run: RunFolder, content: Mapping[str, Any]) -> Path:
    return run.certificates / f"{content['provenance']['try_id']}-{hash_json(content)[:8]}.json"


def load_run(run: RunFolder) -> tuple[Certificate, list[RoutedCases]]:
    """A run's newest certificate, and the family of routed cases that it came from."""
    if not run.certificate.exists():
        raise InputError(f"{run.root} has no certificate.json. Check the path, or run `routecert fit` first.")
    certificate = Certificate.load(run.certificate)
    if certificate.task is None:
        raise InputError(
            f"{run.root} holds the certificate of a table. Give a run folder of `routecert fit`."
        )
    family = []
    for file in certificate.provenance["routed"]:
        path = run.root / file["path"]
        family.append(RoutedCases.load(path))
        if hash_file(path) != file["sha256"]:
            raise InputError(f"{path} has changed since it was certified. Run `routecert certify` again.")
    return certificate, family


def _relative(run: RunFolder, path: Path) -> str:
    """Works through links either way: a run may be reached by one, or hold one."""
    if path.absolute().is_relative_to(run.root.absolute()):
        return path.absolute().relative_to(run.root.absolute()).as_posix()
    return path.resolve().relative_to(run.root.resolve()).as_posix()
