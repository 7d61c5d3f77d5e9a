"""The models and guards of bundles in formats 1 and 2."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from routecert.acquire.guard.limits import NO_LIMIT, Guard
from routecert.acquire.guard.measures import measures_of
from routecert.arrays import Arrays, group_of, nested
from routecert.task import Task

_MAX_PLAIN_WIDTH = 512
_SUMMARIES = {"vector": 1, "series": 4}
_FAR = 20  # standard deviations
_ECG_STEP = (0.4, 23.0)  # in mV per second


def policy_weights(task: Task, weights: Arrays, networks: Mapping[str, Any]) -> Arrays:
    """A plan's or a learned greedy policy's arrays in today's layout. Any others stay as they are."""
    if "design.picked" not in weights:
        return weights
    kept = {name: array for name, array in weights.items() if name.startswith(("shared.", "specialist."))}
    design = _design(task, weights, networks["reference"]["shape"]["embedding_size"])
    kept |= nested(design=design, information=group_of(weights, "foresight"))
    for pattern in {name.partition(".")[0] for name in group_of(weights, "rule")}:
        rule, features = group_of(weights, f"rule.{pattern}"), group_of(weights, f"outlook.{pattern}")
        rule |= {"value_coefficients": rule.pop("foresight"), "error_line": features.pop("error")}
        kept |= nested(**{f"rule.{pattern}": rule | nested(features=features)})
    return kept


def _design(task: Task, weights: Arrays, size: int) -> Arrays:
    """Format 2 gave every source a row of one width, with its embedding first."""
    old = group_of(weights, "design")
    values = np.array([_SUMMARIES.get(s.format.kind, 0) * s.format.shape[0] for s in task.sources])
    values[values > _MAX_PLAIN_WIDTH] = 0
    source, column = np.divmod(old["picked"][old["read"]], size + values.max())
    is_embedded = (column < size).any() or any(name.endswith(".share.reference") for name in weights)
    widths = np.stack([np.full_like(values, size * is_embedded), values])
    read = widths.sum(axis=0).cumsum()[source] - values[source] + column - size
    fills = np.zeros(old["scales"].shape[1], dtype=np.bool_)
    return {"widths": widths, "read": read, "scales": old["scales"], "codes": old["codes"], "fills": fills}


def missing_guard(task: Task, provenance: Mapping[str, Any], reference: Arrays) -> Guard | None:
    """For a bundle that was certified before there were guards: limits that only absurd values break."""
    if provenance["policy_options"].get("guard") is False:
        return None
    low, high = {}, {}
    for index, source in enumerate(task.sources):
        is_value = np.array([measure.kind == "value" for measure in measures_of(source)])
        limits = np.repeat([[-NO_LIMIT], [NO_LIMIT]], len(is_value), axis=1)
        statistics = group_of(reference, f"encoders.{index}.standardize")
        if statistics and source.format.kind == "vector" and len(is_value) == source.format.shape[0]:
            mean, scale = statistics["mean"], statistics["scale"]
            is_flag = np.isclose(mean * (1 - mean), scale**2, rtol=0.05)  # whose rare 1 is far from the mean
            limits[:, is_value] = mean + np.maximum(_FAR * scale, is_flag) * np.array([[-1], [1]])
        elif (source.format.kind, source.format.unit) == ("ecg", "mV"):
            limits[:] = np.array(_ECG_STEP)[:, None] / (source.format.sampling_rate or 100)
        low[source.name], high[source.name] = limits.tolist()
    return Guard(low, high)
