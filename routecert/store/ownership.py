"""Refusing to write a run's files over files that are not that run's."""

from routecert.errors import InputError
from routecert.run_folder import RunFolder


def check_own_folder(run: RunFolder, *, of_table: bool) -> None:
    """A run folder has a split record, and the folder of a table's certificate has none."""
    if (run.root / "manifest.json").exists() and run.certificate.exists():
        found = "is a bundle"
    elif of_table and run.splits.exists():
        found = "is a run folder"
    elif run.certificate.exists() and not run.certificates.is_dir() and not run.routed.is_dir():
        found = f"holds a {run.certificate.name} of something else"
    elif not of_table and not run.splits.exists() and (run.config.exists() or run.certificate.exists()):
        found = f"holds a {run.config.name} or {run.certificate.name}, and is no run folder"
    elif not of_table and run.splits.exists() and b'"format_version"' not in run.splits.read_bytes()[:40]:
        found = f"holds a {run.splits.name} of something else"
    else:
        return
    raise InputError(f"{run.root} {found}. This would replace files there, so choose another folder.")
