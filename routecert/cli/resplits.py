"""`routecert resplits`."""

from collections.abc import Sequence
from pathlib import Path

from routecert.report.study_sheets import certifier_sheet, noise_sheet, tally_sheet
from routecert.report.terminal import print_line, print_table
from routecert.study import resplit_run
from routecert.study.certifiers import OWN
from routecert.study.runs import RESPLITS_FILE, Study


def resplits(
    *, run_dir: Path, resplits: int = 50, resplit_seed: int = 0, certifiers: Sequence[str] = ()
) -> None:
    """Redraw calibration and evaluation from the routed cases.

    Args:
        run_dir: A certified run.
        resplits: The number of draws.
        resplit_seed: Seeds them.
        certifiers: Certifiers to try besides the run's own: names such as pooled, `all`, or changes such as
            simultaneous,alpha=0.05.
    """
    print_study(Study([resplit_run(run_dir, certifiers, n_resplits=resplits, seed=resplit_seed)]))
    print_line(f"Wrote {run_dir / RESPLITS_FILE}. The run's certificate is unchanged.")


def print_study(study: Study) -> None:
    n_draws = len(study.runs[0].resplits[OWN].draws)
    print_line(f"{len(study.runs)} seed(s) x {n_draws} resplits", "bold")
    sheets = [certifier_sheet(study), tally_sheet(study, [OWN])]
    for sheet in sheets + [noise_sheet(study)] * (len(study.runs) > 1):
        print_line(sheet.title)
        print_table(list(sheet.columns), sheet.formatted())
    print_line(
        "Risk over the cap on one evaluation sample is often noise, and no violation of the guarantee. "
        "`Significantly` counts the resplits whose excess passes an exact test at 5%."
    )
