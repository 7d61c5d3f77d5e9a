"""Counting the tries on a site's cases. The old bundle must stay as it is, so they are kept beside it."""

from contextlib import suppress
from pathlib import Path

import numpy as np

from routecert.certify import Certificate
from routecert.certify.records import kept_path
from routecert.deploy.fingerprints import Seen
from routecert.run_folder import RunFolder
from routecert.store.files import read_json, write_json

_FOLDER = ".routecert-tries"


class Ledger:
    """The certificate and cases of each try with one bundle, beside both the old bundle and the new."""

    def __init__(self, bundle: Path, bundle_id: str, out: Path) -> None:
        self._folders = [path.absolute().parent / _FOLDER / bundle_id[:16] for path in (out, bundle)]

    def copy_earlier(self, seen: Seen, into: RunFolder) -> None:
        """The certificates of the tries that share most of their cases with these, or most of these."""
        for path in (path for folder in self._folders for path in folder.glob("*.npz")):
            theirs = Seen.load(path).cases
            if 2 * np.isin(theirs, seen.cases).sum() > min(len(theirs), len(seen.cases)):
                content = read_json(path.with_suffix(".json"))
                write_json(kept_path(into, content), content)

    def add(self, certificate: Certificate, seen: Seen) -> None:
        def keep(folder: Path) -> None:
            write_json(path := folder / f"{certificate.provenance['try_id']}.json", certificate.to_json())
            seen.save(path.with_suffix(".npz"))

        keep(self._folders[0])
        with suppress(OSError):  # a bundle in service often lies in a folder that cannot be written to
            keep(self._folders[1])
