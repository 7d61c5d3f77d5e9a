"""The tables of a run's own split."""

from collections.abc import Sequence

import numpy as np

from routecert.cases import NO_TARGET
from routecert.certify import Certificate
from routecert.report.sheets import Sheet, Style
from routecert.report.split_view import RoleView, status_of
from routecert.study.resplits import Metrics


def entry_sheet(certificate: Certificate) -> Sheet:
    is_cov = certificate.gives_sets
    columns: dict[str, Style] = {"Pattern": "text", "Status": "text", "Cap": "share"}
    columns |= {"Threshold" if is_cov else "Cutoff": "number"}
    columns |= {"Calibration cases": "count", "Tested answers": "count", "Errors": "count"}
    columns |= {} if is_cov else {"Bound": "share"}
    columns |= {"Evaluation cases": "count", "Answered": "share", "Risk": "share"}
    rows = []
    for entry in sorted(certificate.patterns, key=lambda entry: -entry.n_routed):
        seen, tested = entry.evaluation, entry.status != "declined"
        rows.append(
            [
                *(
                    entry.title,
                    status_of(entry, certificate),
                    entry.alpha,
                    entry.threshold if is_cov else entry.cutoff,
                ),
                *(entry.n_routed, *((entry.n_answered, entry.n_errors) if tested else (None, None))),
                *([] if is_cov else [entry.risk_bound]),
                *(
                    seen.n_routed,
                    _ratio(seen.n_answered, seen.n_routed),
                    _ratio(seen.n_errors, seen.n_answered),
                ),
            ]
        )
    return Sheet("patterns", "The certificate, pattern by pattern", columns, rows)


def answer_sheet(evaluation: RoleView) -> Sheet:
    cases, options = evaluation.cases, evaluation.certificate.options
    judged, classes = evaluation.answered & (evaluation.target != NO_TARGET), cases.task.classes
    answers, errors = (
        np.bincount(cases.prediction[rows], minlength=len(classes)).tolist()
        for rows in (judged, judged & evaluation.wrong)
    )
    rows = [
        [name, n, k, _ratio(k, n), *[options.alpha_of(name)] * bool(options.class_alpha)]
        for name, n, k in zip(classes, answers, errors, strict=True)
    ]
    columns: dict[str, Style] = {"Answer": "text", "Given": "count", "Wrong": "count"}
    columns |= {"Risk": "share", "Cap": "share"} if options.class_alpha else {"Risk": "share"}
    return Sheet("answers", "How often each answer disagrees with the target", columns, rows)


def model_sheet(evaluation: RoleView) -> Sheet:
    """For a cascade: who is called, and who answers."""
    cases, task, rows = evaluation.cases, evaluation.cases.task, []
    for index, call in task.calls.items():
        answers = evaluation.answered & (cases.answer == index)
        shares = float((cases.terminal >> index & 1).mean()), float(answers.mean())
        risk = _ratio(int((answers & evaluation.wrong).sum()), int(answers.sum()))
        rows.append([task.names[index], task.sources[index].cost, *shares, risk, call.accuracy])
    columns: dict[str, Style] = {"Model": "text", "Mean price": "cost", "Called": "share", "Answers": "share"}
    columns |= {"Risk": "share", "Right in training": "share"}
    return Sheet("models", "Who is called, and who answers, in shares of all cases", columns, rows)


def policy_sheet(rows: Sequence[Metrics], title: str) -> Sheet:
    columns: dict[str, Style] = {"Policy": "text", "Budget": "cost", "Answered": "share"}
    columns |= {"Mean cost": "cost", "Risk": "share"}
    keys = ("policy", "budget", "answered_fraction", "mean_cost", "selective_risk")
    return Sheet("policies", title, columns, [[row.get(key) for key in keys] for row in rows])


def _ratio(part: int, whole: int) -> float | None:
    return part / whole if whole else None
