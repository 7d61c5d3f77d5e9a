"""`routecert report`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, Literal

from routecert.cli.parsing import FieldsOf
from routecert.report.page import Report, write_report
from routecert.report.terminal import print_line
from routecert.run_folder import RunFolder
from routecert.store.files import read_json
from routecert.store.migrations import read_config
from routecert.study.runs import STUDY_FILE, Study, by_config, read_run
from routecert.tracking.options import WandbOptions

PAGE = "report.html"
WandbFlags = Annotated[
    dict[str, Any], FieldsOf(WandbOptions, ("mode", "project", "entity", "group"), "wandb", "the first run's")
]


def report(
    runs: list[Path],
    *,
    out: Path | None = None,
    figures: Sequence[Literal["pdf", "png", "svg"]] = ("pdf", "png"),
    wandb: WandbFlags,
) -> None:
    """Write a self-contained HTML report.

    Args:
        runs: Run folders or study folders.
        out: An .html file or a folder. By default RUN/report.html, or ./report.html for several.
        figures: The file types of the figures.
    """
    folders = list({folder.resolve(): folder for folder in runs}.values())
    studies = [_read_study(folder) for folder in folders if (folder / STUDY_FILE).exists()]
    studies += by_config([read_run(folder) for folder in folders if not (folder / STUDY_FILE).exists()])
    out = out or (folders[0] if len(folders) == 1 else Path())
    page = out if out.suffix.lower() in (".html", ".htm") else out / PAGE
    publish(write_report(studies, page, figures), studies, folders[0], "report", wandb)


def _read_study(folder: Path) -> Study:
    stored = read_json(folder / STUDY_FILE)
    return Study([read_run(folder / run["path"]) for run in stored["runs"]], stored["missing"])


def publish(
    report: Report, studies: Sequence[Study], folder: Path, job: str, flags: Mapping[str, str]
) -> None:
    """Say where the report is, and log it where the first run was logged."""
    print_line(f"Report: {report.page}. Tables and figures: {report.folder}{os.sep}")
    first, options = RunFolder(studies[0].runs[0].folder), dict[str, Any]()
    if first.config.is_file():  # a run of the user's own Trainer has none
        options |= read_config(first.config).get("wandb", {})
    with suppress(OSError):
        options["group"] = (first.root / "wandb" / "group.txt").read_text(encoding="utf-8")
    options |= {"name": None, **flags}
    if options.get("mode") != "disabled":
        from routecert.tracking.reports import log_report  # wandb is slow to import

        log_report(folder, options, job, studies, report)
