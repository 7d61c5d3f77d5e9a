"""Named weights as safetensors files, and their hashes. Arrays and tensors are alike here."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from safetensors.numpy import save

from routecert.arrays import Arrays


def as_arrays(weights: Mapping[str, Any]) -> Arrays:
    on_host = {
        name: own.detach().cpu().numpy() if hasattr(own, "detach") else own for name, own in weights.items()
    }
    return {name: np.asarray(own, order="C") for name, own in on_host.items()}


def hash_weights(weights: Mapping[str, Any]) -> str:
    """A hash of names, types, shapes and values, whatever the device or memory layout."""
    digest = hashlib.sha256()
    for name, array in sorted(as_arrays(weights).items()):
        digest.update(f"{name}:torch.{array.dtype}:{array.shape}".encode())
        digest.update(array.tobytes())
    return digest.hexdigest()


def weights_bytes(weights: Mapping[str, Any]) -> bytes:
    return save(as_arrays(weights))
