"""The W&B run of a study's summary or a report. It shows what is on disk already."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import wandb

from routecert.report.page import Report
from routecert.study.certifiers import OWN
from routecert.study.runs import Study
from routecert.tracking.runs import WandbOptions, forgiving, tracked


def log_report(
    folder: Path, options: Mapping[str, Any], job: str, studies: Sequence[Study], report: Report
) -> None:
    """Log the figures, tables, plots and page, and an artifact that names each certificate and model."""
    runs = [run for study in studies for run in study.runs]
    missing = [name for study in studies for name in study.missing]
    config = {"runs": [run.name for run in runs], "seeds": [run.seed for run in runs], "missing": missing}
    with tracked(folder, WandbOptions(**options), job, config) as tracker, forgiving("log the report"):
        if tracker is None:
            return
        if len(studies) == 1:
            tracker.summary.update(_scalars(studies[0]))
        tracker.log(_media(report))
        # Offline runs cannot `use_artifact`. The seeds' runs name their models by these hashes.
        links = [
            {"run": run.name, **{key: run.certificate.provenance.get(key) for key in ("try_id", "models")}}
            for run in runs
        ]
        artifact = wandb.Artifact("report", "report", metadata={"certificates": links[:100]})
        for path in (report.page, *report.files):
            artifact.add_file(str(path), path.relative_to(report.page.parent).as_posix())
        for number, run in enumerate(runs):
            artifact.add_file(str(run.folder / "certificate.json"), f"certificates/{number}.json")
        tracker.log_artifact(artifact)


def _scalars(study: Study) -> dict[str, Any]:
    return {"partial": bool(study.missing)} | {
        f"{statistic}/{name}": value
        for statistic, figures in study.spread(OWN).items()
        for name, value in figures.items()
        if isinstance(value, float)
    }


def _media(report: Report) -> dict[str, Any]:
    media: dict[str, Any] = {"report": wandb.Html(report.page.read_text(encoding="utf-8"), inject=False)}
    media |= {
        f"figures/{path.stem}": wandb.Image(str(path)) for path in report.files if path.suffix == ".png"
    }
    for stem, sheet in report.sheets.items():
        header, rows = sheet.plain()
        media[f"tables/{stem}"] = wandb.Table(columns=list(header), data=rows)
        if sheet.name == "resplits":
            own = wandb.Table(columns=list(header), data=[row for row in rows if row[0] == OWN])
            media[f"plots/{stem}"] = wandb.plot.scatter(own, "Answered", "Risk", title="Each resplit")
    return media
