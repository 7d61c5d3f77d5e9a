"""A bundle's reference and completion models. A table's plan has neither, and is served without torch."""

from collections.abc import Mapping
from typing import Any

import torch

from routecert.arrays import Arrays
from routecert.networks.noise import NoiseBank
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.weights import as_tensors, build_completion, build_reference
from routecert.predictors.base import Predictor
from routecert.predictors.loading import predictor_of, unpickled
from routecert.task import Task


def load_networks(
    task: Task, networks: Mapping[str, Any], weights: Mapping[str, Arrays], settings: Mapping[str, Any]
) -> tuple[Predictor, list[object]]:
    """Their predictor, and the parts whose code the certificate may pin."""
    described = networks["reference"]
    if "ready" in described:
        reference, size = unpickled(weights["reference"], described["ready"]), described["embedding_size"]
    else:
        reference = build_reference(task, described, as_tensors(weights["reference"]))
        size = reference.shape.embedding_size
    parts, completing = (
        [reference, *(reference.encoders if isinstance(reference, ReferenceNetwork) else ())],
        None,
    )
    if "bank" in settings:
        described, own = networks["completion"], weights["completion"]
        parts.append(
            unpickled(own, described["ready"])
            if "ready" in described
            else build_completion(described, as_tensors(own))
        )
        completing = parts[-1], NoiseBank(**as_tensors(weights["noise"])), settings["confidence"] == "direct"
    return predictor_of(task, reference, size, torch.device("cpu"), completing), parts
