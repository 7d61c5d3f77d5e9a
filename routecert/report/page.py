"""One self-contained HTML page, with its tables and figures as files beside it."""

import base64
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from matplotlib.figure import Figure

from routecert import __version__
from routecert.certify import Certificate
from routecert.certify.certification import independent_sample
from routecert.certify.display import CLASS_HEADER, class_rows
from routecert.errors import InputError
from routecert.parts import is_class_path
from routecert.progress import bar
from routecert.report import split_figures, split_sheets, study_figures, study_sheets
from routecert.report.drawing import house_style, inline_svg, save_figure
from routecert.report.sheets import Sheet, show
from routecert.report.split_view import RoleView, remedy, status_of
from routecert.report.terminal import more_cases_advice
from routecert.rules import Rules
from routecert.store.files import read_json, write_json, write_text
from routecert.study.certifiers import OWN
from routecert.study.resplits import Metrics
from routecert.study.runs import StudiedRun, Study
from routecert.study.true_classes import class_outcomes

MAX_PANELS = 32
_FEWEST_FOR_A_CURVE = 5
_UNFOLDED = 6  # cards; where there are more, the largest come first
_INDEX = "files.json"
_FORECAST = "forecast for other aims"


@dataclass
class Report:
    """What was written.

    Attributes:
        page: The HTML file.
        formats: The file types of the figures.
        sheets: Each table, by the stem of its files.
        files: The tables and figures, in a folder named after the page.
    """

    page: Path
    formats: Sequence[str]
    sheets: dict[str, Sheet] = field(default_factory=dict)
    files: list[Path] = field(default_factory=list)

    @property
    def folder(self) -> Path:
        return self.page.with_suffix("")


@dataclass(frozen=True)
class _Saver:
    """Saves one config's tables and figures, and returns them as the page needs them."""

    report: Report
    prefix: str

    def table(self, sheet: Sheet) -> dict[str, Any]:
        stem = self.prefix + sheet.name
        paths = sheet.save(self.report.folder / "tables", stem)
        self.report.sheets[stem] = sheet
        self.report.files += paths
        downloads = {path.name: base64.b64encode(path.read_bytes()).decode() for path in paths}
        return {"sheet": sheet, "downloads": downloads}

    def figure(self, name: str, figure: Figure | None) -> Markup | None:
        if figure is None:
            return None
        svg = Markup(inline_svg(figure))
        self.save(name, figure)
        return svg

    def save(self, name: str, figure: Figure) -> None:
        for kind in self.report.formats:
            self.report.files.append(self.report.folder / "figures" / f"{self.prefix}{name}.{kind}")
            save_figure(figure, self.report.files[-1])


def write_report(studies: Sequence[Study], page: Path, formats: Sequence[str] = ("pdf", "png")) -> Report:
    """Write a chapter for each study. Its first run is the one that is shown in detail."""
    report, overview = Report(page, formats), None
    _check_own(report)
    with house_style():
        if len(studies) > 1:
            saver = _Saver(report, "")
            means = {s.runs[0].name: [run.resplits[OWN].mean for run in s.runs] for s in studies}
            if len(means) < len(studies):
                means = {str(s.runs[0].folder): [run.resplits[OWN].mean for run in s.runs] for s in studies}
            own = {
                name: _forecasts(s.runs[0]).get(_FORECAST) for name, s in zip(means, studies, strict=False)
            }
            forecasts = {f"{name}, forecast": points for name, points in own.items() if points}
            overview = {
                "frontier": saver.figure("cost", study_figures.frontier_figure(forecasts, means)),
                "runs": saver.table(study_sheets.run_sheet([run for s in studies for run in s.runs])),
            }
        chapters = [
            _chapter(study, _Saver(report, f"{number}-" if overview else ""))
            for number, study in enumerate(bar("Report", studies, unit="study"), 1)
        ]
    loader = PackageLoader("routecert.report")
    templates = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    templates.filters.update(show=show, breakable=_breakable)
    template = templates.get_template("report.html.j2")
    write_text(page, template.render(chapters=chapters, overview=overview, version=__version__))
    _drop_outdated_files(report)
    return report


def _check_own(report: Report) -> None:
    """A report replaces only an earlier report."""
    page, folder = report.page, report.folder
    if page.is_symlink() or (page.is_file() and b"RouteCert report" not in page.read_bytes()):
        raise InputError(f"{page} exists, and is no report of RouteCert's. Choose another --out.")
    is_taken = any((folder / name).exists() for name in ("tables", "figures"))
    if is_taken and not page.exists() and not (folder / _INDEX).exists():
        raise InputError(f"{folder} holds tables or figures that are not a report's. Choose another --out.")
    if not (folder / _INDEX).exists():
        write_json(folder / _INDEX, {"files": []})  # or a report that was cut short would look like another's


def _chapter(study: Study, saver: _Saver) -> dict[str, Any]:
    run, certificate = study.runs[0], study.runs[0].certificate
    calibration, evaluation = (
        RoleView(certificate, independent_sample(run.cases.of_role(role), certificate.options))
        for role in ("calibration", "evaluation")
    )
    entries, task, settings = certificate.patterns, run.cases.task, run.cases.policy.settings
    rules = Rules.from_json(settings["rules"]) if "rules" in settings else None
    models = [task.sources[index] for index in task.calls]
    by_size = sorted(range(len(entries)), key=lambda index: -entries[index].n_routed)
    drawn = [index for index in by_size if entries[index].n_routed >= _FEWEST_FOR_A_CURVE]
    drawn = [index for index in drawn if status_of(entries[index], certificate) != "gives up"][:MAX_PANELS]
    policies, policies_title = _policies(run)
    curves = _forecasts(run)
    for row in policies:
        curves.setdefault(row["policy"] if "budget" in row else "candidates", []).append(row)
    own_splits = {
        "this run" if len(study.runs) == 1 else "each seed": [r.certificate.evaluation for r in study.runs]
    }
    figures = {
        "flow": split_figures.flow_figure(evaluation),
        "cost": study_figures.frontier_figure(curves, own_splits),
        "sources": split_figures.source_figure(evaluation),
        "spending": split_figures.spending_figure(evaluation),
        "classes": None if task.truth else split_figures.class_figure(evaluation),
        "numbers": split_figures.number_figure(evaluation) if task.answers_numbers else None,
        "resplits": study_figures.spread_figure(study),
        "pattern-resplits": study_figures.pattern_spread_figure(study),
        "certifiers": study_figures.certifier_figure(study) if len(study.resplits) > 1 else None,
    }
    if drawn and saver.report.formats:  # the page has a card for each panel instead
        saver.save("risk", split_figures.risk_figure(calibration, evaluation, sorted(drawn)))
    sheets = [split_sheets.entry_sheet(certificate)]
    sheets += [] if task.truth else [split_sheets.answer_sheet(evaluation)]
    sheets += [split_sheets.model_sheet(evaluation)] if models else []
    sheets += [split_sheets.policy_sheet(policies, policies_title)] if policies else []
    if outcomes := class_outcomes(evaluation.cases, evaluation.answered):
        sheets.append(study_sheets.true_class_sheet(outcomes, run))
    return {
        "id": f"c{saver.prefix}",
        "study": study,
        "run": run,
        "certificate": certificate,
        "class_header": CLASS_HEADER,
        "class_rows": class_rows(certificate),
        "spread": study.spread(OWN),
        "n_resplits": " or ".join(map(str, sorted({len(r.resplits[OWN].draws) for r in study.runs}))),
        "fates": np.bincount(evaluation.fate, minlength=4) / len(evaluation.fate),
        "figures": {name: saver.figure(name, figure) for name, figure in figures.items()},
        "panels": [
            (entries[index], Markup(inline_svg(split_figures.risk_panel(calibration, evaluation, index))))
            for index in (sorted(drawn) if len(drawn) <= _UNFOLDED else drawn)
        ],
        "tables": {sheet.name: saver.table(sheet) for sheet in [*sheets, *study_sheets.all_sheets(study)]},
        "declines": [
            (entries[i], remedy(entries[i], certificate))
            for i in by_size
            if status_of(entries[i], certificate) == "declined"
        ],
        "gives_up": [entry for entry in entries if status_of(entry, certificate) == "gives up"],
        "rules": rules,
        "flow_chart": rules and Markup(rules.flow_chart()),
        "best_model": max(models, key=lambda own: getattr(own.format.call, "accuracy", 0), default=None),
        "more_cases": more_cases_advice(certificate),
        "traces": evaluation.traces(),
        "max_rows": split_figures.MAX_ROWS,
    }


def _forecasts(run: StudiedRun) -> dict[str, list[Metrics]]:
    """A planner's own frontiers."""
    rule = run.cases.policy.settings["rule"] if run.cases.policy.forecast else {}
    curves = {
        _FORECAST: rule.get("frontier"),
        "forecast in whole stages": rule.get("staged_frontier"),
        "forecast of the best fixed subset": [
            (own["cost"], own["subset_answered"]) for own in rule.get("points", ()) if own["subset"]
        ],
    }
    return {
        title: [{"mean_cost": cost, "answered_fraction": share} for cost, share in points]
        for title, points in curves.items()
        if points
    }


def _policies(run: StudiedRun) -> tuple[Sequence[Mapping[str, Any]], str]:
    """The rows of `routecert compare` if it made this run's claim, or else the family's candidates."""
    if (compared := run.folder / "compare" / "compare.json").exists():
        rows = read_json(compared)["rows"]
        if "certificate" not in rows[0]:
            return rows, "Every policy, as forecast from the tuning cases when they were compared"
        theirs = Certificate.load(run.folder / rows[0]["certificate"])
        ours = run.certificate
        # A run's own policy may need no completion model, where some that were compared do.
        models, compared_models = (c.provenance.get("models", {}) for c in (ours, theirs))
        same_models = all(compared_models.get(stage, model) == model for stage, model in models.items())
        if same_models and _claim(theirs) == _claim(ours):
            return rows, "Every policy, on the evaluation cases"
    family = run.certificate.family
    return family if len(family) > 1 else [], "The candidates, on the calibration cases"


def _claim(certificate: Certificate) -> object:
    """What is claimed of risk, without what a statement says of its own policy."""
    as_issued = certificate.as_issued if is_class_path(certificate.options.kind) else None
    bare = replace(certificate, bill=None, per_unit=None, policy=None, as_issued=as_issued, provenance={})
    return bare.guarantee, bare.task, certificate.options.per_unit


def _breakable(text: str) -> Markup:
    """Let a long pattern wrap between its sources."""
    return Markup("<wbr>").join(re.split(r"(?<=\+)", text))


def _drop_outdated_files(report: Report) -> None:
    """A table of an earlier certificate must not lie among the new ones."""
    index = report.folder / _INDEX
    names = [path.relative_to(report.folder).as_posix() for path in report.files]
    outdated: set[str] = set()
    with suppress(InputError, KeyError, TypeError):  # the index is missing or damaged, and is written anew
        outdated = set(read_json(index)["files"]) - set(names)
    for path in report.folder.glob("*/*"):
        if path.relative_to(report.folder).as_posix() in outdated:
            path.unlink()
    write_json(index, {"files": names})
