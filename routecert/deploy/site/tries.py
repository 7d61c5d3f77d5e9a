"""Counting the tries on a site's cases. The old bundle must stay as it is, so they are kept beside it."""

from contextlib import suppress
from pathlib import Path

from routecert.certify import Certificate
from routecert.certify.records import kept_path
from routecert.deploy.sketches import Batches, Seen
from routecert.run_folder import RunFolder
from routecert.store.files import read_json, write_json
from routecert.task import Task

_FOLDER = ".routecert-tries"
_CHANCE = 0.01  # that fresh cases are charged for an earlier try, which errs on the safe side


class Ledger:
    """The certificate and a sketch of each try with one bundle, beside both the old bundle and the new."""

    def __init__(self, bundle: Path, bundle_id: str, out: Path) -> None:
        self._folders = [path.absolute().parent / _FOLDER / bundle_id[:16] for path in (out, bundle)]

    def copy_earlier(self, task: Task, batches: Batches, into: RunFolder) -> None:
        """The certificates of the tries that share cases with these, or whose sketch cannot tell."""
        for path in (path for folder in self._folders for path in folder.glob("*.npz")):
            theirs = Seen.load(path)
            if theirs.share_of_cases(task, batches, _CHANCE) or any(own.twins > 0.5 for own in theirs.cases):
                content = read_json(path.with_suffix(".json"))
                write_json(kept_path(into, content), content)

    def add(self, certificate: Certificate, seen: Seen) -> None:
        def keep(folder: Path) -> None:
            write_json(path := folder / f"{certificate.provenance['try_id']}.json", certificate.to_json())
            Seen(seen.cases).save(path.with_suffix(".npz"))

        keep(self._folders[0])
        with suppress(OSError):  # a bundle in service often lies in a folder that cannot be written to
            keep(self._folders[1])
