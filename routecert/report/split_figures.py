"""Figures of a run's own split."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch, PathPatch
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from routecert.arrays import to_masks
from routecert.cases import NO_TARGET
from routecert.certify.bounds import upper_bound
from routecert.report.drawing import (
    AMBER,
    BLUE,
    GREY,
    INK,
    MUTED,
    PALE,
    RED,
    TEAL,
    new_figure,
    percent,
    short,
)
from routecert.report.split_view import RoleView

MAX_ROWS = 40
_FATES = {"right": TEAL, "wrong": RED, "unsure": GREY, "uncertified": AMBER}
_CURVE_POINTS = 120


def flow_figure(evaluation: RoleView) -> Figure:
    """A bar per pattern of the cases that reach it, and an arc for each purchase."""
    cases, moves = evaluation.cases, evaluation.moves()
    passing: Counter[int] = Counter()
    for (before, _), count in moves.items():
        passing[before] += count
    reaching = passing + Counter(cases.terminal.tolist())
    shown = sorted(
        dict(reaching.most_common(MAX_ROWS)), key=lambda p: (p.bit_count(), cases.task.cost_of(p), p)
    )
    counts = [[*np.bincount(evaluation.fate[cases.terminal == p], minlength=4), passing[p]] for p in shown]
    notes = [f"{reaching[p] - passing[p]:,} stop" for p in shown]
    names = [short(cases.task.pattern_name(p), 2.55) for p in shown]
    figure, axes = _stacked_bars(names, notes, np.array(counts), _FATES | {"buy more": PALE})
    longest, row = max(reaching.values()), {pattern: index for index, pattern in enumerate(shown)}
    arcs = {(row[a], row[b]): count for (a, b), count in moves.items() if a in row and b in row}
    gutter = 0.16 * longest * bool(arcs)
    for (top, bottom), count in arcs.items():
        bulge = -1.25 * gutter * ((bottom - top) / max(b - a for a, b in arcs)) ** 0.5
        # Leaving below a bar's middle and arriving above it keeps a chain of arcs apart.
        corners = [(0, top + 0.08), (bulge, top + 0.08), (bulge, bottom - 0.08), (0, bottom - 0.08)]
        curve = Path(corners, [Path.MOVETO, Path.CURVE4, Path.CURVE4, Path.CURVE4])
        axes.add_patch(PathPatch(curve, fill=False, color=BLUE, alpha=0.45, lw=0.4 + 7 * count / longest))
    axes.set_xlim(-gutter * 1.08, longest)
    return figure


def source_figure(evaluation: RoleView) -> Figure:
    """A bar per source of the cases that get it, by what becomes of them."""
    cases, task = evaluation.cases, evaluation.cases.task
    has = to_masks(cases.terminal, len(task.sources))
    shown = np.sort(np.argsort(-has.sum(axis=0), kind="stable")[:MAX_ROWS])
    shares = np.array([np.bincount(evaluation.fate[has[:, index]], minlength=4) for index in shown]) / len(
        cases
    )
    names = [short(task.names[index], 2.2) for index in shown]
    figure, axes = _stacked_bars(names, [f"{own.sum():.0%} of cases" for own in shares], shares, _FATES)
    axes.set_xlim(0, 1)
    return figure


def class_figure(evaluation: RoleView) -> Figure:
    """What becomes of each class: the true class where there are labels, and otherwise the target."""
    cases = evaluation.cases
    truth = cases.label if (cases.label != NO_TARGET).any() else evaluation.target
    fate = np.where(evaluation.answered, cases.prediction != truth, 2)
    sizes = Counter(truth[truth != NO_TARGET].tolist())
    shown = sorted(dict(sizes.most_common(MAX_ROWS)))
    shares = np.array([np.bincount(fate[truth == c], minlength=3) / sizes[c] for c in shown]).reshape(-1, 3)
    names = [short(cases.task.classes[c], 2.2) for c in shown]
    notes = [f"{share[1]:.1%} of {sizes[c]:,} wrong" for c, share in zip(shown, shares, strict=True)]
    figure, axes = _stacked_bars(names, notes, shares, {"right": TEAL, "wrong": RED, "declined": GREY})
    axes.set_xlim(0, 1)
    return figure


def number_figure(evaluation: RoleView) -> Figure:
    """What becomes of each fifth of the true numbers."""
    known = np.isfinite(number := evaluation.cases.number)
    edges = np.unique([float(f"{edge:.2g}") for edge in np.quantile(number[known], [0.2, 0.4, 0.6, 0.8])])
    band, fate = (
        np.searchsorted(edges, number[known]),
        np.where(evaluation.answered, evaluation.wrong, 2)[known],
    )
    names = [
        f"up to {edges[0]:g}",
        *(f"{low:g} to {high:g}" for low, high in pairwise(edges)),
        f"over {edges[-1]:g}",
    ]
    counts = np.array([np.bincount(fate[band == place], minlength=3) for place in range(len(names))])
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    notes = [
        f"{share[1]:.1%} of {size:,} wrong" for share, size in zip(shares, counts.sum(axis=1), strict=True)
    ]
    figure, axes = _stacked_bars(names, notes, shares, {"right": TEAL, "wrong": RED, "declined": GREY})
    axes.set_xlim(0, 1)
    return figure


def _stacked_bars(
    names: Sequence[str], notes: Sequence[str], values: np.ndarray, colours: dict[str, str]
) -> tuple[Figure, Axes]:
    figure = new_figure(0.5 + len(names) * (0.52 if len(names) <= 6 else 0.33))
    axes = figure.subplots()
    lefts, rows = values.cumsum(axis=1) - values, np.arange(len(names))
    for part, colour in enumerate(colours.values()):
        axes.barh(rows, values[:, part], 0.38, left=lefts[:, part], color=colour)
    for row, (name, note) in enumerate(zip(names, notes, strict=True)):
        axes.text(0, row - 0.22, name, va="bottom", size=8, in_layout=False)
        right = axes.get_yaxis_transform()
        axes.text(1, row - 0.22, note, va="bottom", ha="right", size=8, color=MUTED, transform=right)
    axes.set_ylim(len(names) - 0.6, -0.7)
    axes.set_axis_off()
    used = [
        Patch(color=c, label=name) for (name, c), v in zip(colours.items(), values.T, strict=True) if v.any()
    ]
    figure.legend(
        handles=used,
        loc="outside upper center",
        ncols=5,
        handlelength=0.8,
        columnspacing=0.6,
        handletextpad=0.3,
    )
    return figure, axes


def risk_panel(calibration: RoleView, evaluation: RoleView, entry: int) -> Figure:
    """One entry alone, small enough for a card. The page gives the legend once."""
    figure = Figure(figsize=(3.2, 2.1))
    _draw_risk(figure.add_axes((0.17, 0.2, 0.76, 0.75)), calibration, evaluation, entry)
    return figure


def risk_figure(calibration: RoleView, evaluation: RoleView, entries: Sequence[int]) -> Figure:
    n_columns = min(len(entries), 3)
    n_rows = math.ceil(len(entries) / n_columns)
    width, height = max(3.1 * n_columns, 5), 0.4 + 2.4 * n_rows
    # Margins in inches, as an automatic layout of 32 panels takes seconds.
    figure = Figure(figsize=(width, height))
    figure.subplots_adjust(0.65 / width, 0.8 / height, 1 - 0.25 / width, 1 - 0.3 / height, 0.32, 0.5)
    legend: dict[str, Line2D] = {}
    for position, entry in enumerate(entries, 1):
        axes = figure.add_subplot(n_rows, n_columns, position)
        _draw_risk(axes, calibration, evaluation, entry)
        axes.set_title(short(calibration.certificate.patterns[entry].title, 2.3))
        legend |= {str(line.get_label()): line for line in axes.lines}
    handles = [line for label, line in legend.items() if not label.startswith("_")]
    figure.legend(handles=handles, loc="lower center", ncols=6)
    return figure


def _draw_risk(axes: Axes, calibration: RoleView, evaluation: RoleView, index: int) -> None:
    entry = calibration.certificate.patterns[index]
    highest = 1.6 * entry.alpha
    for view, label, colour in ((evaluation, "evaluation", GREY), (calibration, "calibration", BLUE)):
        shares, errors, answers = view.risk_curve(index)
        kept = np.unique(np.linspace(0, len(shares) - 1, min(len(shares), _CURVE_POINTS)).astype(int))
        shares, errors, answers = shares[kept], errors[kept], answers[kept]
        marker = "." if len(kept) == 1 else None
        axes.plot(shares, errors / answers, color=colour, lw=1.4, marker=marker, label=label, zorder=3)
        highest = max([highest, *(1.2 * errors / answers)[-1:]])
        if view is calibration and entry.level:
            bounds = [upper_bound(k, n, entry.level) for k, n in zip(errors, answers, strict=True)]
            axes.plot(shares, bounds, color=BLUE, lw=1, ls=":", label="bound")
    axes.axhline(entry.alpha, color=RED, lw=1, ls="--", label="cap")
    if entry.status != "declined" and (inside := calibration.entry == index).any():
        share = calibration.answered[inside].mean()
        axes.axvspan(0, share, color=TEAL, alpha=0.08, lw=0)
        axes.axvline(share, color=TEAL, lw=1.2, label="cutoff", clip_on=False)
        if entry.risk_bound is not None:
            axes.plot(
                share,
                entry.risk_bound,
                "o",
                color=TEAL,
                ms=5,
                clip_on=False,
                zorder=4,
                label="bound of the test",
            )
    top = min(highest, 1)
    axes.set(xlim=(0, 1), ylim=(-0.02 * top, top), xlabel="Share answered", ylabel="Risk")
    axes.xaxis.set_major_formatter(percent)
    axes.xaxis.set_major_locator(MaxNLocator(4))
    axes.yaxis.set_major_formatter(percent)
    axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))


def spending_figure(evaluation: RoleView) -> Figure:
    """The share of cases that are done, and that are answered, within each cost."""
    cases, figure = evaluation.cases, new_figure(2.7)
    axes, full = figure.subplots(), cases.task.full_cost or 1
    costs = np.unique([0, *cases.cost, full, 1.04 * full])
    done, answered = (
        np.searchsorted(np.sort(paid), costs, side="right") / len(cases)
        for paid in (cases.cost, cases.cost[evaluation.answered])
    )
    axes.fill_between(costs, answered, step="post", color=TEAL, lw=0, alpha=0.85, label="answered")
    axes.fill_between(costs, answered, done, step="post", color=GREY, lw=0, alpha=0.7, label="declined")
    axes.axvline(float(cases.cost.mean()), color=INK, lw=1, ls="--", label="mean cost")
    axes.set(xlim=(0, costs[-1]), ylim=(0, 1), xlabel="Cost of a case", ylabel="Cases within this cost")
    axes.yaxis.set_major_formatter(percent)
    figure.legend(loc="outside upper center", ncols=3)
    return figure
