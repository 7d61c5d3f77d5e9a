"""`routecert report`."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import yaml

from routecert.cli.parsing import CommandParser
from routecert.report.drawing import FORMATS
from routecert.report.page import Report, write_report
from routecert.report.terminal import print_line
from routecert.run_folder import RunFolder
from routecert.store.files import read_json
from routecert.study.runs import STUDY_FILE, Study, by_config, read_run

PAGE = "report.html"


def main(args: list[str]) -> int:
    parser = CommandParser("report")
    parser.add_argument("runs", nargs="+", type=Path, metavar="RUN", help="run folders or study folders")
    parser.add_argument(
        "--out", type=Path, help=f"an .html file or a folder (default: RUN/{PAGE}, or ./{PAGE} for several)"
    )
    parser.add_argument(
        "--figures", nargs="*", choices=FORMATS, default=["pdf", "png"], help="file types (default: pdf png)"
    )
    add_wandb_options(parser)
    given = parser.parse_args(args)
    folders = list({folder.resolve(): folder for folder in given.runs}.values())
    studies = [_read_study(folder) for folder in folders if (folder / STUDY_FILE).exists()]
    studies += by_config([read_run(folder) for folder in folders if not (folder / STUDY_FILE).exists()])
    out = given.out or (folders[0] if len(folders) == 1 else Path())
    report = write_report(
        studies, out if out.suffix.lower() in (".html", ".htm") else out / PAGE, given.figures
    )
    publish(report, studies, folders[0], "report", wandb_flags(given))
    return 0


def _read_study(folder: Path) -> Study:
    stored = read_json(folder / STUDY_FILE)
    return Study([read_run(folder / run["path"]) for run in stored["runs"]], stored["missing"])


def add_wandb_options(parser: ArgumentParser) -> None:
    modes = ("auto", "online", "offline", "disabled")
    parser.add_argument("--wandb.mode", choices=modes, help="as for fit (default: the first run's)")
    for option in ("project", "entity", "group"):
        parser.add_argument(f"--wandb.{option}", metavar="NAME", help="likewise")


def wandb_flags(given: Namespace) -> dict[str, str]:
    return {k.removeprefix("wandb."): v for k, v in vars(given).items() if k.startswith("wandb.") and v}


def publish(
    report: Report, studies: Sequence[Study], folder: Path, job: str, flags: Mapping[str, str]
) -> None:
    """Say where the report is, and log it where the first run was logged."""
    print_line(f"Report: {report.page}. Tables and figures: {report.folder}{os.sep}")
    first, options = RunFolder(studies[0].runs[0].folder), dict[str, Any]()
    # A run of the user's own Trainer has neither file.
    with suppress(OSError, yaml.YAMLError, KeyError, TypeError):
        options |= yaml.safe_load(first.config.read_text(encoding="utf-8"))["wandb"]
    with suppress(OSError):
        options["group"] = (first.root / "wandb" / "group.txt").read_text(encoding="utf-8")
    options |= {"name": None, **flags}
    if options.get("mode") != "disabled":
        from routecert.tracking.reports import log_report  # this imports Lightning

        log_report(folder, options, job, studies, report)
