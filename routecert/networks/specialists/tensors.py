"""Fitted models as flat mappings of tensors, which are stored with no pickle and move to any device."""

from collections.abc import Mapping

from torch import Tensor

Weights = dict[str, Tensor]


def nested(**groups: Mapping[str, Tensor]) -> Weights:
    return {f"{group}.{name}": tensor for group, own in groups.items() for name, tensor in own.items()}


def group_of(weights: Mapping[str, Tensor], group: str) -> Weights:
    prefix = f"{group}."
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}
