"""`routecert verify`: recompute a certificate from its stored cases."""

from pathlib import Path

from routecert.certify import Certificate
from routecert.certify.records import count_tries
from routecert.report.terminal import print_line, print_look, print_tries
from routecert.store.verification import locate, mismatches

_SHOWN = 20


def verify(path: Path) -> int:
    """Recompute a certificate from its stored cases. The exit status is 1 after a mismatch.

    Args:
        path: A run folder, an output folder of certify-table, or a certificate in either.
    """
    run, path = locate(path)
    if found := mismatches(run, path):
        print_line(f"MISMATCH: {path} does not follow from its stored cases.", "bold red")
        for mismatch in found[:_SHOWN]:
            print_line(f"  {mismatch}")
        if len(found) > _SHOWN:
            print_line(f"  and {len(found) - _SHOWN} more")
        return 1
    certificate = Certificate.load(path)
    provenance = certificate.provenance
    print_line(f"Verified: {path} follows from its stored cases.", "bold green")
    print_line(
        f"Entries recomputed: {len(certificate.patterns)}. Calibration cases: "
        f"{certificate.calibration['n_cases']}. File hashes checked: "
        f"{len(provenance['routed']) + len(provenance['files'])}."
    )
    print_line(certificate.statement)
    print_look(certificate)
    print_tries(count_tries(run, certificate))
    return 0
