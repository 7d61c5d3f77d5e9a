"""`routecert resplits`."""

from argparse import ArgumentParser
from pathlib import Path

from routecert.cli.parsing import CommandParser
from routecert.report.study_sheets import certifier_sheet, noise_sheet, tally_sheet
from routecert.report.terminal import print_line, print_table
from routecert.study import resplit_run
from routecert.study.certifiers import NAMED, OWN
from routecert.study.runs import RESPLITS_FILE, Study


def main(args: list[str]) -> int:
    parser = CommandParser("resplits")
    parser.add_argument("--run_dir", type=Path, required=True, metavar="RUN", help="a certified run")
    add_resplit_options(parser, certifiers=[])
    given = parser.parse_args(args)
    run = resplit_run(given.run_dir, given.certifiers, n_resplits=given.resplits, seed=given.resplit_seed)
    print_study(Study([run]))
    print_line(f"Wrote {given.run_dir / RESPLITS_FILE}. The run's certificate is unchanged.")
    return 0


def add_resplit_options(parser: ArgumentParser, certifiers: list[str]) -> None:
    parser.add_argument("--resplits", type=int, default=50, metavar="N", help="the draws (default: 50)")
    parser.add_argument("--resplit_seed", type=int, default=0, metavar="N", help="seeds them (default: 0)")
    parser.add_argument(
        "--certifiers",
        nargs="*",
        default=certifiers,
        metavar="NAME",
        help=f"certifiers to try besides the run's own: {', '.join(NAMED)}, all, or changes such as "
        f"simultaneous,alpha=0.05 (default: {' '.join(certifiers) or 'none'})",
    )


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
