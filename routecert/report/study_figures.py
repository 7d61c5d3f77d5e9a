"""Figures over policies, runs, seeds and resplits."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from routecert.report.drawing import BLUE, INK, MUTED, RED, SERIES, TEAL, new_figure, percent, short
from routecert.report.split_figures import MAX_ROWS
from routecert.store.files import atomic_path
from routecert.study.certifiers import OWN
from routecert.study.resplits import Metrics
from routecert.study.runs import Study

_MOST_DOTS = 250  # per row of a strip plot, as each dot is an element of the page


def frontier_figure(curves: Mapping[str, Sequence[Metrics]], runs: Mapping[str, Sequence[Metrics]]) -> Figure:
    """Answers against mean cost: a line for each policy in `curves`, and a star for each run."""
    n_lines = (len(curves) + len(runs) + 1) // 2
    figure = new_figure(2.55 + 0.17 * n_lines)
    axes, handles = figure.subplots(), []
    for points, colour, marker in zip(curves.values(), cycle(SERIES), cycle("osD^vPX<>hp")):
        line = sorted((point["mean_cost"], point["answered_fraction"]) for point in points)
        handles += axes.plot(
            *zip(*line, strict=True), color=colour, marker=marker, ms=3.5, lw=1, clip_on=False
        )
    for points, colour in zip(runs.values(), cycle([INK] if curves else (TEAL, *SERIES[:-1]))):
        costs, shares = ([point[key] for point in points] for key in ("mean_cost", "answered_fraction"))
        handles += axes.plot(costs, shares, "*", color=colour, ms=12, mec="white", mew=0.5, clip_on=False)
    full = max(point["full_cost"] for points in runs.values() for point in points) or 1
    axes.set(xlim=(0, full), ylim=(0, 1), xlabel="Mean cost per case", ylabel="Share answered")
    axes.yaxis.set_major_formatter(percent)
    axes.grid()
    figure.legend(
        handles, [short(name, 1.5) for name in (*curves, *runs)], loc="outside lower center", ncols=2
    )
    return figure


def spread_figure(study: Study) -> Figure:
    """A dot per resplit: the scatter of one colour is calibration noise, and that of colours seed noise."""
    figure = new_figure(2.9)
    axes, dots = figure.subplots(), 0
    for run, colour in zip(study.runs, cycle(SERIES)):
        draws = [draw for draw in run.resplits[OWN].draws if draw["selective_risk"] is not None][:_MOST_DOTS]
        shares, risks = ([draw[key] for draw in draws] for key in ("answered_fraction", "selective_risk"))
        label = "a resplit" if len(study.runs) == 1 else f"seed {run.seed}"
        axes.plot(shares, risks, "o", color=colour, ms=3.5, mew=0, alpha=0.7, label=label, clip_on=False)
        dots += len(draws)
    axes.axhline(alpha := study.resplits[OWN].options.alpha, color=RED, lw=1, ls="--", label="cap")
    if not dots:
        axes.text(0.5, 0.4, "No resplit answers any case", ha="center", color=MUTED, transform=axes.transAxes)
    axes.set_xlim(*np.clip(axes.get_xlim(), 0, 1))
    axes.set(xlabel="Share answered", ylabel="Risk", ylim=(0, max(axes.get_ylim()[1], 1.2 * alpha)))
    axes.xaxis.set_major_formatter(percent)
    axes.yaxis.set_major_formatter(percent)
    axes.locator_params(nbins=5, steps=[1, 2, 5, 10])
    axes.grid()
    figure.legend(loc="outside upper center", ncols=4)
    return figure


def pattern_spread_figure(study: Study) -> Figure | None:
    answering = [tally for tally in study.resplits[OWN].patterns if tally.risks]
    shown = sorted(answering, key=lambda tally: -tally.n_routed)[:MAX_ROWS]
    if not shown:
        return None
    figure = new_figure(0.7 + len(shown) * (0.5 if len(shown) <= 6 else 0.32))
    axes = figure.subplots()
    _strips(axes, [tally.risks for tally in shown], [short(tally.name, 3.5) for tally in shown], shown[0].cap)
    axes.set_xlabel("Risk on the evaluation cases of each resplit")
    return figure


def certifier_figure(study: Study) -> Figure:
    results = study.resplits
    figure = new_figure(0.7 + 0.42 * len(results))
    left, right = figure.subplots(1, 2)

    def values(key: str) -> list[list[Any]]:
        return [[draw[key] for draw in result.draws if draw[key] is not None] for result in results.values()]

    _strips(left, values("answered_fraction"), [short(name, 1.7) for name in results])
    _strips(right, values("worst_pattern_risk"), [""] * len(results), results[OWN].options.alpha)
    left.set(xlim=(0, 1), xlabel="Share answered")
    right.set_xlabel("Worst pattern's risk")
    return figure


def _strips(
    axes: Axes, rows: Sequence[Sequence[float]], names: Sequence[str], cap: float | None = None
) -> None:
    """A row of dots under each name, with a tick at their mean."""
    jitter = np.random.default_rng(0)
    for row, (values, name) in enumerate(zip(rows, names, strict=True)):
        dots = values[:: len(values) // _MOST_DOTS + 1]
        heights = row + jitter.uniform(-0.14, 0.14, len(dots))
        axes.plot(dots, heights, "o", color=BLUE, ms=2.6, mew=0, alpha=0.45, clip_on=False, in_layout=False)
        if values:
            axes.plot(np.mean(values), row, "|", color=INK, ms=9, mew=1.6)
        axes.text(
            0, row - 0.22, name, va="bottom", size=8, transform=axes.get_yaxis_transform(), in_layout=False
        )
    if cap is not None:
        axes.axvline(cap, color=RED, lw=1, ls="--", zorder=1)
        axes.set_xlim(0, min(max(axes.get_xlim()[1], 1.2 * cap), 1))
    axes.set(ylim=(len(rows) - 0.6, -0.75), yticks=[])
    axes.spines["left"].set_visible(False)
    axes.xaxis.set_major_formatter(percent)
    axes.locator_params("x", nbins=4, steps=[1, 2, 2.5, 5, 10])
    axes.grid(axis="x")


def plot_comparison(rows: Sequence[Mapping[str, Any]], paths: Sequence[Path]) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes = figure.subplots()
    for name, marker in zip(dict.fromkeys(row["policy"] for row in rows), cycle("osD^vP*X<>h")):
        points = sorted((row["mean_cost"], row["answered_fraction"]) for row in rows if row["policy"] == name)
        axes.plot(*zip(*points, strict=True), marker=marker, label=name, alpha=0.8)
    axes.set(xlabel="Mean cost per case", ylabel="Share of evaluation cases answered", ylim=(-0.02, 1.02))
    axes.grid(alpha=0.3)
    figure.legend(loc="outside right upper", frameon=False)
    for path in paths:
        with atomic_path(path) as partial:
            figure.savefig(partial, format=path.suffix[1:], dpi=150)
