"""A run folder, as a pipeline leaves it."""

from pathlib import Path

from routecert.certify import Certificate
from routecert.deploy.export import export
from routecert.run_folder import RunFolder
from routecert.store.verification import mismatches


class Run:
    """Holds nothing but its `folder`, so `Run(run_dir)` opens any run again."""

    def __init__(self, run_dir: str | Path) -> None:
        self.folder = RunFolder(Path(run_dir))

    @property
    def certificate(self) -> Certificate:
        """The newest one."""
        return Certificate.load(self.folder.certificate)

    def verify(self) -> list[str]:
        """Every way in which the certificate disagrees with the stored cases: none, if it is sound."""
        return mismatches(self.folder, self.folder.certificate)

    def export(self, out: str | Path) -> str:
        """Write a bundle, and return its id."""
        return export(self.folder, Path(out))
