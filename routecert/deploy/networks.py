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
    parts = [reference, *(reference.encoders if isinstance(reference, ReferenceNetwork) else ())]
    completing = None
    if "bank" in settings:
        completion = _completion(networks["completion"], weights["completion"])
        parts.append(completion)
        completing = completion, NoiseBank(**as_tensors(weights["noise"])), settings["confidence"] == "direct"
    return predictor_of(task, reference, size, torch.device("cpu"), completing), parts


def _completion(described: Mapping[str, Any], weights: Arrays) -> Any:
    if "ready" in described:
        return unpickled(weights, described["ready"])
    return build_completion(described, as_tensors(weights))
