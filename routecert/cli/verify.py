"""`routecert verify`: recompute a certificate from its stored cases."""

from contextlib import nullcontext
from pathlib import Path

from routecert.certify import Certificate
from routecert.certify.certifiers.base import percent
from routecert.certify.records import as_it_stands
from routecert.certify.tries import Tries
from routecert.deploy.manifest import MANIFEST, read_manifest, run_beside
from routecert.errors import InputError
from routecert.parts import imports_refused
from routecert.report.terminal import print_line, print_look, print_statement
from routecert.run_folder import RunFolder
from routecert.store.verification import locate, mismatches

_SHOWN = 20


def verify(path: Path, *, allow_code: bool = False) -> int:
    """Recompute a certificate from its stored cases. The exit status is 1 after a mismatch.

    Args:
        path: A run folder, an output folder of certify-table or recertify, or a certificate in one.
        allow_code: Import a certifier that a bundle names.
    """
    run, path = locate(path)
    is_bundle = (run.root / MANIFEST).is_file()
    remedy = f"If you trust {run.root}, pass --allow_code."
    with imports_refused(remedy) if is_bundle and not allow_code else nullcontext():
        found = _damage(run.root) if is_bundle else []
        if is_bundle and not found and not run.routed.is_dir():
            run = _run_of_bundle(run.root)
        if found := found or mismatches(run, path):
            print_line(f"MISMATCH: {path} does not follow from its stored cases.", "bold red")
            for mismatch in found[:_SHOWN]:
                print_line(f"  {mismatch}")
            if len(found) > _SHOWN:
                print_line(f"  and {len(found) - _SHOWN} more")
            return 1
        _print_verified(run, path)
    return 0


def _damage(bundle: Path) -> list[str]:
    try:
        read_manifest(bundle)
    except InputError as error:
        return [str(error)]
    return []


def _run_of_bundle(bundle: Path) -> RunFolder:
    if not (run := run_beside(bundle)).routed.is_dir():
        raise InputError(
            f"The files of the bundle {bundle} are whole, but it holds no case to recompute from. Give the "
            f"run folder that it was made from. `recertify` names that {run.root.name}."
        )
    return run


def _print_verified(run: RunFolder, path: Path) -> None:
    certificate = Certificate.load(path)
    provenance = certificate.provenance
    print_line(f"Verified: {path} follows from its stored cases.", "bold green")
    print_line(
        f"Entries recomputed: {len(certificate.patterns)}. Calibration cases: "
        f"{certificate.calibration['n_cases']}. File hashes checked: "
        f"{len(provenance['routed']) + len(provenance['files'])}."
    )
    print_statement(certificate)
    print_look(certificate)
    standing = as_it_stands(run, certificate)
    if (
        standing is not certificate
        and (tries := Tries.of(standing.provenance)).count > standing.options.looks
    ):
        left = f" They leave a probability of {percent(tries.probability(certificate.options))}."
        print_line(
            f"By now there have been {tries.count} tries on these cases.{left * bool(tries.spent)}", "yellow"
        )
