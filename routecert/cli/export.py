"""`routecert export`: write a run's newest certified policy as a bundle."""

from pathlib import Path

from routecert.deploy.export import export as write_bundle
from routecert.run_folder import RunFolder


def export(*, run_dir: Path, out: Path) -> None:
    """Write a bundle for deployment.

    Args:
        run_dir: A run folder with a certificate.
        out: The bundle: a folder that does not exist yet.
    """
    bundle_id = write_bundle(RunFolder(run_dir), out)
    print(f"Bundle: {out}\nId: {bundle_id}")
