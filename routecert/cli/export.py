"""`routecert export`: write a run's newest certified policy as a bundle."""

from pathlib import Path

from routecert.deploy.export import export as write_bundle
from routecert.deploy.manifest import read_manifest
from routecert.report.terminal import print_line
from routecert.run_folder import RunFolder


def export(
    *, run_dir: Path, out: Path, allow_training_rows: bool = False, with_weights: bool = False
) -> None:
    """Write a bundle for deployment.

    Args:
        run_dir: A run folder with a certificate.
        out: The bundle: a folder that does not exist yet.
        allow_training_rows: Accept a model that stores its training rows, such as nearest neighbours.
        with_weights: Put any pretrained models into the bundle, for a machine with no network.
    """
    bundle_id = write_bundle(
        RunFolder(run_dir), out, allow_training_rows=allow_training_rows, with_weights=with_weights
    )
    print_line(read_manifest(out)[1].statement)
    print(f"Bundle: {out}\nId: {bundle_id}")
