"""What a case's state says of its prospects: its chance of error, and features to foresee others from."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from routecert.networks.specialists.tensors import Weights

N_KNOTS = 8
_FEW_CLASSES = 3  # up to here, each emitted class has its own curve in the confidence
_CLASS_AXES = 24
_COLUMN_AXES = 12
_CENTRES = 32
_TASTE = 0.03  # in answers
_CASES_PER_FEATURE = 100


def doubt(probabilities: Tensor) -> Tensor:
    """The log-odds that the model gives to an error."""
    return torch.logit(1 - probabilities.amax(dim=1), eps=1e-4)


def chance_of_error(outlook: Mapping[str, Tensor], probabilities: Tensor) -> Tensor:
    slope, shift = outlook["error"]
    return torch.sigmoid(slope * doubt(probabilities) + shift)


def features(
    outlook: Mapping[str, Tensor], probabilities: Tensor, columns: Tensor, observed: Tensor
) -> Tensor:
    """(n, F), of which the first is 1.

    None tells what is available: a live case may only learn that of a source when it asks for it.
    """
    raw = _raw_features(outlook, probabilities, columns, observed)
    return functional.pad((raw - outlook["mean"]) * outlook["scale"], (1, 0), value=1.0)


def tie_break(outlook: Mapping[str, Tensor], move: int) -> Tensor:
    """Coefficients (F,) of a slight taste for one move, which reads the case's own values alone.

    Cases that look alike would otherwise be divided by a model's noise, and so differently in service.
    """
    count = outlook["column_axes"].shape[1]
    taste = torch.randn(count, generator=torch.Generator().manual_seed(move))
    return functional.pad(taste.sign() * _TASTE / count**0.5, (1, len(outlook["scale"]) - count))


def of_values(outlook: Mapping[str, Tensor]) -> Tensor:
    """(F,) bool: the features that read a case's own values, and not the model's opinion of it."""
    n_places, n_centres = outlook["column_axes"].shape[1], len(outlook["centres"])
    place, end = torch.arange(-1, len(outlook["scale"])), len(outlook["scale"]) - len(outlook["varying"])
    return (place >= 0) & (place < n_places) | (place >= end - n_centres) & (place < end)


def _raw_features(
    outlook: Mapping[str, Tensor], probabilities: Tensor, columns: Tensor, observed: Tensor
) -> Tensor:
    n_classes, knots = probabilities.shape[1], outlook["knots"]
    ramps = ((doubt(probabilities)[:, None] - knots[:-1]) / knots.diff().clamp_min(0.2)).clamp(0, 1)
    if n_classes <= _FEW_CLASSES:
        emitted = functional.one_hot(probabilities.argmax(dim=1), n_classes)[:, 1:]
        ramps = torch.cat([ramps, (emitted[:, :, None] * ramps[:, None]).flatten(1)], dim=1)
    classes = probabilities.sqrt() @ outlook["class_axes"]
    place = columns @ outlook["column_axes"]
    centres = outlook["centres"]
    nearness = ((2 * place @ centres.T - centres.square().sum(dim=1)) * outlook["sharpness"]).softmax(dim=1)
    unsure = 1 - probabilities.amax(dim=1, keepdim=True)
    return torch.cat(
        [place, ramps, classes, classes * unsure, nearness, observed[:, outlook["varying"]]], dim=1
    )


def fit_outlook(target: Tensor, probabilities: Tensor, columns: Tensor, observed: Tensor) -> Weights:
    """From the cases that can reach a pattern. Fewer cases get fewer features."""
    most = 2 + len(target) // _CASES_PER_FEATURE
    axes = _main_axes(columns, min(_COLUMN_AXES, most))
    centres, spread = cluster(columns @ axes, min(_CENTRES, most))
    outlook = {
        "error": _fit_error(doubt(probabilities), probabilities.argmax(dim=1) != target),
        "knots": doubt(probabilities).quantile(torch.linspace(0.02, 0.98, min(N_KNOTS, 2 + most))),
        "class_axes": _main_axes(probabilities.sqrt(), min(_CLASS_AXES, most)),
        "column_axes": axes,
        "centres": centres,
        "sharpness": 1.5 / spread.clamp_min(1e-2),
        "varying": (observed != observed[0]).any(dim=0).nonzero()[:, 0],
    }
    raw = _raw_features(outlook, probabilities, columns, observed)
    deviation = raw.std(dim=0, correction=0)
    # What barely varies is a model's noise, which differs between one fold's model and all together.
    scale = torch.where(deviation > 1e-3, 1 / deviation.clamp_min(0.1), 0.0)
    return outlook | {"mean": raw.mean(dim=0), "scale": scale}


def cluster(points: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The centres of k-means, and the mean squared distance to them."""
    centres = points[torch.linspace(0, len(points) - 1, count).long()]
    for _ in range(8):
        distance, nearest = torch.cdist(points, centres).min(dim=1)
        members = functional.one_hot(nearest, count).float()
        centres = (members.T @ points + 1e-3 * centres) / (members.sum(dim=0)[:, None] + 1e-3)
    return centres, distance.square().mean()


def _main_axes(values: Tensor, count: int) -> Tensor:
    centred = (values - values.mean(dim=0)).double()
    used = centred.any(dim=0)
    axes = values.new_zeros(values.shape[1], max(1, min(count, int(used.sum()))))
    if used.any():
        axes[used] = torch.linalg.eigh(centred[:, used].T @ centred[:, used])[1][:, -count:].float()
    return axes


def _fit_error(doubts: Tensor, wrong: Tensor) -> Tensor:
    """Logistic regression by Newton's method, drawn towards taking the model at its word."""
    inputs, trusting = functional.pad(doubts[:, None], (0, 1), value=1.0).double(), torch.tensor([1.0, 0.0])
    line, pull = trusting.double(), torch.diag(torch.tensor([20.0, 4.0])).double()
    for _ in range(12):
        chance = torch.sigmoid(inputs @ line)
        curvature = inputs.T @ (inputs * (chance * (1 - chance))[:, None]) + pull
        slope = inputs.T @ (chance - wrong.double()) + pull @ (line - trusting)
        line = line - torch.linalg.solve(curvature, slope).clamp(-0.5, 0.5)
    return torch.stack([line[0].clamp_min(0.05), line[1]]).float()
