"""The tables of a study's seeds and resplits."""

from collections.abc import Sequence

from routecert.certify import CertificationOptions
from routecert.report.sheets import Sheet, Spread, Style
from routecert.study.certifiers import OWN
from routecert.study.resplits import PatternTally
from routecert.study.runs import StudiedRun, Study
from routecert.study.true_classes import ClassOutcome

HEADLINE: dict[str, tuple[str, Style]] = {
    "answered_fraction": ("Answered", "share"),
    "selective_risk": ("Risk", "share"),
    "worst_pattern_risk": ("Worst in a draw", "share"),
    "mean_cost": ("Mean cost", "cost"),
}
_EXTRA: dict[str, tuple[str, Style]] = {
    "coverage": ("Coverage", "share"),
    "label_risk": ("True-label risk", "share"),
}


def all_sheets(study: Study) -> list[Sheet]:
    own = study.resplits[OWN]
    sheets = [certifier_sheet(study), tally_sheet(study, [OWN]), draw_sheet(study)]
    if len(study.resplits) > 1:
        sheets.append(tally_sheet(study, list(study.resplits)))
    if len(study.runs) > 1:
        sheets += [noise_sheet(study), run_sheet(study.runs)]
    if own.true_classes and len(own.draws) > 1:
        sheets.append(true_class_sheet(own.true_classes, study.runs[0], len(own.draws)))
    return sheets


def certifier_sheet(study: Study) -> Sheet:
    spreads = {name: study.spread(name) for name in study.resplits}
    metrics = HEADLINE | {k: v for k, v in _EXTRA.items() if any(k in s["mean"] for s in spreads.values())}
    rows = []
    for name, spread in spreads.items():
        worst = study.resplits[name].worst_pattern
        values = (Spread(spread["mean"].get(key), spread["calibration_std"].get(key)) for key in metrics)
        answering = worst and len(worst.risks) / len(study.resplits[name].draws)
        rows.append([name, *values, worst and worst.mean_risk, worst and worst.name, answering])
    columns: dict[str, Style] = {"Certifier": "text", **dict(metrics.values())}
    columns |= {"Worst mean risk": "share", "At pattern": "text", "Which answers in": "share"}
    return Sheet("certifiers", "Each certifier: mean ± deviation between resplits", columns, rows)


def noise_sheet(study: Study) -> Sheet:
    spread = study.spread(OWN)
    rows = [[title, *(part[key] for part in spread.values())] for key, (title, _) in HEADLINE.items()]
    columns: dict[str, Style] = {"Figure": "text", "Mean": "number"}
    columns |= {"Between resplits": "number", "Between seeds": "number"}
    return Sheet("noise", "Calibration noise and seed noise, as standard deviations", columns, rows)


def tally_sheet(study: Study, certifiers: Sequence[str]) -> Sheet:
    """The terminal patterns of each certifier, and its cells where those differ."""

    def row(certifier: str, kind: str, tally: PatternTally) -> list[object]:
        n_draws = len(study.resplits[certifier].draws)
        return [
            *([certifier] if len(certifiers) > 1 else []),
            f"{kind}{tally.name}",
            tally.n_routed / n_draws,
            None if tally.n_certified is None else tally.n_certified / n_draws,
            tally.n_answered / tally.n_routed if tally.n_routed else None,
            *(tally.mean_risk, tally.cap, tally.n_excess / n_draws, tally.n_significant / n_draws),
        ]

    rows = [
        row(name, kind, tally)
        for name in certifiers
        for kind, tallies in (("cell: ", study.resplits[name].cells), ("", study.resplits[name].patterns))
        for tally in sorted(tallies, key=lambda tally: -tally.n_routed)
    ]
    columns: dict[str, Style] = {"Certifier": "text"} if len(certifiers) > 1 else {}
    columns |= {"Pattern": "text", "Cases": "count", "Certifies": "share", "Answered": "share"}
    columns |= {"Mean risk": "share", "Cap": "share", "Over the cap": "share", "Significantly": "share"}
    if len(certifiers) > 1:
        return Sheet("patterns-by-certifier", "Each pattern under each certifier", columns, rows)
    return Sheet("patterns-over-resplits", "Each pattern over the resplits", columns, rows)


def draw_sheet(study: Study) -> Sheet:
    rows = [
        [name, run.name, index, *(draw[key] for key in HEADLINE)]
        for name in study.resplits
        for run in study.runs
        for index, draw in enumerate(run.resplits[name].draws)
    ]
    columns: dict[str, Style] = {"Certifier": "text", "Run": "text", "Resplit": "count"}
    return Sheet("resplits", "Every resplit", columns | dict(HEADLINE.values()), rows)


def run_sheet(runs: Sequence[StudiedRun]) -> Sheet:
    keys = ("answered_fraction", "selective_risk", "mean_cost")
    rows = []
    for run in runs:
        means, fixed = run.resplits[OWN].mean, run.certificate.evaluation
        seed = None if run.seed is None else str(run.seed)
        rows.append([run.name, seed, *(means[key] for key in keys), *(fixed[key] for key in keys)])
    columns: dict[str, Style] = {"Run": "text", "Seed": "text", **dict(HEADLINE[key] for key in keys)}
    columns |= {f"{HEADLINE[key][0]}, own split": HEADLINE[key][1] for key in keys}
    return Sheet("runs", "Each run: its mean over the resplits, then its own split", columns, rows)


def true_class_sheet(outcomes: Sequence[ClassOutcome], run: StudiedRun, n_draws: int = 1) -> Sheet:
    """The clinical picture: a row per group for two classes, and otherwise one per group and class."""
    columns: dict[str, Style] = {"By": "text", "Group": "text"}
    rows: list[list[object]]
    if len(classes := run.cases.task.classes) == 2:
        positive = _positive(classes, run.certificate.options)
        columns |= {"Cases": "count", "Positive": "count", "Sensitivity": "share", "Specificity": "share"}
        for sign in ("Positives", "Negatives"):
            columns |= {f"{sign} wrong": "share", f"{sign} declined": "share"}
        rows = [
            [
                *(yes.grouping, yes.group, (yes.n_cases + no.n_cases) / n_draws, yes.n_cases / n_draws),
                *(yes.recall, no.recall),
                *(yes.wrong_fraction, yes.declined_fraction, no.wrong_fraction, no.declined_fraction),
            ]
            for no, yes in zip(outcomes[1 - positive :: 2], outcomes[positive::2], strict=True)
        ]
        title = f"True labels, with {classes[positive]} as positive"
    else:
        columns |= {"True class": "text", "Cases": "count", "Recall": "share"}
        columns |= {"Wrong": "share", "Declined": "share"}
        rows = [
            [
                *(entry.grouping, entry.group, entry.true_class, entry.n_cases / n_draws),
                *(entry.recall, entry.wrong_fraction, entry.declined_fraction),
            ]
            for entry in outcomes
            if entry.n_cases
        ]
        title = "True labels"
    if n_draws > 1:
        return Sheet("true-classes-over-resplits", f"{title}, over the resplits", columns, rows)
    return Sheet("true-classes", f"{title}, on the run's own split", columns, rows)


def _positive(classes: Sequence[str], options: CertificationOptions) -> int:
    """Of two classes: the one whose misses are capped most tightly, or else the second."""
    # A tighter cap on answers of "well" also guards against missing the ill.
    strictness = [
        (options.miss_cap.get(own, 2), options.alpha_of(other)) for own, other in (classes, classes[::-1])
    ]
    return int(strictness[1] <= strictness[0])
