"""The figures of one certificate, for its W&B run."""

import io
from collections.abc import Iterator

import wandb
from matplotlib.figure import Figure
from PIL import Image

from routecert.cases import RoutedCases
from routecert.certify import Certificate
from routecert.report import split_figures, study_figures
from routecert.report.drawing import house_style
from routecert.report.split_view import RoleView
from routecert.study.resplits import Metrics

_DPI = 110  # for a panel on a screen
_MOST_PANELS = 12
_FEWEST_FOR_A_CURVE = 5


def certificate_images(certificate: Certificate, cases: RoutedCases) -> dict[str, wandb.Image]:
    images = {}
    with house_style():
        for name, figure in _figures(certificate, cases):
            # Left uncompressed, as W&B encodes it again.
            figure.savefig(png := io.BytesIO(), format="png", dpi=_DPI, pil_kwargs={"compress_level": 0})
            images[f"figures/{name}"] = wandb.Image(Image.open(png))
    return images


def _figures(certificate: Certificate, cases: RoutedCases) -> Iterator[tuple[str, Figure]]:
    calibration = RoleView(certificate, cases.of_role("calibration"))
    evaluation = RoleView(certificate, cases.of_role("evaluation"))
    sizes = [entry.n_routed for entry in certificate.patterns]
    largest = sorted(range(len(sizes)), key=lambda index: -sizes[index])[:_MOST_PANELS]
    if drawn := sorted(index for index in largest if sizes[index] >= _FEWEST_FOR_A_CURVE):
        yield "risk", split_figures.risk_figure(calibration, evaluation, drawn)
    if len(evaluation.cases):
        yield "flow", split_figures.flow_figure(evaluation)
        yield "classes", split_figures.class_figure(evaluation)
        yield "spending", split_figures.spending_figure(evaluation)
        own = {"this run": [certificate.evaluation]}
        yield "frontier", study_figures.frontier_figure(_alternatives(certificate, cases), own)


def _alternatives(certificate: Certificate, cases: RoutedCases) -> dict[str, list[Metrics]]:
    """What other aims or candidates would cost and answer, where the run knows."""
    curves: dict[str, list[Metrics]] = {}
    if cases.policy.forecast and (frontier := cases.policy.settings["rule"]["frontier"]):
        curves["predicted"] = [{"mean_cost": cost, "answered_fraction": share} for cost, share in frontier]
    if len(certificate.family) > 1:
        curves["candidates"] = list(certificate.family)
    return curves
