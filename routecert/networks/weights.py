"""Describing and rebuilding the networks, for checkpoints and bundles alike."""

from collections.abc import Mapping
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from routecert.errors import InputError
from routecert.networks.completion import COMPLETION_NETWORKS, CompletionNetwork, CompletionShape
from routecert.networks.encoders import default_encoder
from routecert.networks.encoders.base import ReferenceShape
from routecert.networks.reference import ReferenceNetwork
from routecert.parts import describe, find_class
from routecert.store.formats import to_plain
from routecert.store.weights import as_arrays
from routecert.task import Task

Network = TypeVar("Network", bound=nn.Module)


def as_tensors(weights: Mapping[str, Any], device: torch.device | None = None) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.copy()).to(device) for name, array in as_arrays(weights).items()}


def describe_network(network: ReferenceNetwork | CompletionNetwork) -> dict[str, Any]:
    """JSON from which the builders below make the same network."""
    shape = to_plain(network.shape)
    if isinstance(network, CompletionNetwork):
        return describe(network, "shape") | {"shape": shape}
    described = [(source, describe(network.encoder(source.name))) for source in network.task.sources]
    chosen = {
        source.name: own
        for source, own in described
        if own != {"kind": default_encoder(source.format.kind, network.shape)}
    }
    return {"kind": "reference", "shape": shape} | ({"encoders": chosen} if chosen else {})


def build_reference(
    task: Task, description: Mapping[str, Any], state: Mapping[str, Tensor]
) -> ReferenceNetwork:
    network = ReferenceNetwork(task, ReferenceShape(**description["shape"]), encoders_of(description))
    return _frozen(network, state)


def encoders_of(description: Mapping[str, Any]) -> dict[str, Any]:
    """The `encoders` argument that makes a described reference network again."""
    return {
        source: {"class_path": own["kind"], "init_args": own.get("init_args")}
        for source, own in description.get("encoders", {}).items()
    }


def build_completion(description: Mapping[str, Any], state: Mapping[str, Tensor]) -> CompletionNetwork:
    kind = find_class("the completion model", description["kind"], CompletionNetwork, COMPLETION_NETWORKS)
    network = kind(shape=CompletionShape(**description["shape"]), **description.get("init_args", {}))
    return _frozen(network, state)


def _frozen(network: Network, state: Mapping[str, Tensor]) -> Network:
    try:
        network.load_state_dict(state)
    except RuntimeError as error:
        raise InputError(
            f"The stored weights do not fit the present classes ({' '.join(str(error).split())[:300]}). "
            "Restore the code that they were trained with, or train in a new run_dir."
        ) from None
    return network.eval().requires_grad_(False)
