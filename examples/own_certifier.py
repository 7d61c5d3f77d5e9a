"""A certifier of your own: python examples/own_certifier.py [RUN_DIR]"""

import sys
from typing import Any

from routecert import Pipeline, Run
from routecert.certify import CellEvidence, CertificationOptions, Certifier, PatternEntry


class Bonferroni(Certifier):
    """Tests a few fixed cutoffs, each at an equal share of the cell's level."""

    cutoffs: tuple[float, ...] = (0.95, 0.8, 0.6, 0.0)

    def certify_cell(self, cell: CellEvidence) -> PatternEntry:
        return cell.verdict([cell.test(cutoff, cell.level / len(self.cutoffs)) for cutoff in self.cutoffs])


def main(run_dir: str, **settings: Any) -> Run:
    certification = CertificationOptions.of(Bonferroni(cutoffs=(0.9, 0.7, 0.0)), alpha=0.15)
    run = Pipeline(certification=certification, run_dir=run_dir, **{"data": "Simulated"} | settings).fit()
    print(run.certificate.statement, run.certificate.evaluation, sep="\n")
    return run


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-certifier")
