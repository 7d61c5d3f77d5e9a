"""Describing, hashing and rebuilding the networks, for checkpoints and bundles alike."""

import hashlib
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from routecert.networks.completion import COMPLETION_NETWORKS, CompletionNetwork, CompletionShape
from routecert.networks.reference import ReferenceNetwork, ReferenceShape
from routecert.task import Task


def hash_tensors(tensors: Mapping[str, Tensor]) -> str:
    """A hash of names, types, shapes and values, whatever the device or memory layout."""
    digest = hashlib.sha256()
    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu()
        digest.update(f"{name}:{tensor.dtype}:{tuple(tensor.shape)}".encode())
        digest.update(tensor.reshape(-1).contiguous().view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def describe(network: ReferenceNetwork | CompletionNetwork) -> dict[str, Any]:
    """JSON from which the builders below make the same network."""
    kind = next((name for name, cls in COMPLETION_NETWORKS.items() if type(network) is cls), "reference")
    return {"kind": kind, "shape": asdict(network.shape)}


def build_reference(
    task: Task, description: Mapping[str, Any], state: Mapping[str, Tensor]
) -> ReferenceNetwork:
    network = ReferenceNetwork(task, ReferenceShape(**description["shape"]))
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)


def build_completion(description: Mapping[str, Any], state: Mapping[str, Tensor]) -> CompletionNetwork:
    network = COMPLETION_NETWORKS[description["kind"]](CompletionShape(**description["shape"]))
    network.load_state_dict(state)
    return network.eval().requires_grad_(False)
