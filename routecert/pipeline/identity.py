"""Telling whether a user's model is the one that routed the stored cases."""

from collections.abc import Mapping
from dataclasses import is_dataclass
from typing import Any

import numpy as np
import torch
from lightning import LightningModule
from torch import Tensor, nn

from routecert.acquire.encoded import EncodedCases
from routecert.networks.embedding import embed
from routecert.networks.precision import full_precision
from routecert.predictors.black_box import BlackBox, only_predicts
from routecert.protocols import RoleData
from routecert.store.code import code_hash
from routecert.store.weights import hash_weights

_FRAMEWORK = set(vars(LightningModule()))


def weights_hash(model: object) -> str | None:
    state = model.state_dict() if isinstance(model, nn.Module) else {}
    return hash_weights({k: v for k, v in state.items() if isinstance(v, Tensor)}) if state else None


def identity(model: object) -> Any:
    """JSON for a model's code and all that it holds. None if it has no weights, or holds anything opaque."""
    try:
        return weights_hash(model) and _content(model)
    except (TypeError, RecursionError):
        return None


def behaviour(models: Mapping[str, Any], data: RoleData, device: torch.device) -> str:
    """A hash of the outputs for some tuning cases, since code can also read globals and files."""
    batches = [next(iter(data.loader("tuning")))]
    if only_predicts(models["reference"]):
        box = BlackBox(data.task, models["reference"])
        known = EncodedCases.of(data.task, box, batches)
        return hash_weights({"probabilities": box.probabilities(known.features_for(box), known.present)})
    cases = embed(models["reference"], data.task, batches, device)
    with full_precision(device):
        outputs = {"embeddings": cases.embeddings, "logits": models["reference"].fuse(cases.embeddings)}
        if (completion := models.get("completion")) is not None:
            noise = torch.full((len(cases), 2, completion.noise_size), 0.5, device=device)
            observed = torch.where(cases.start[..., None], cases.embeddings, 0)
            outputs["drawn"] = completion.complete(observed, cases.start, noise)
    return hash_weights(outputs)


def _content(value: Any) -> Any:
    if isinstance(value, nn.Module) and (code := code_hash(type(value))):
        held = {
            name: item for name, item in vars(value).items() if name not in _FRAMEWORK or "forward" in name
        }
        layers = [dict(value.named_parameters(recurse=False)), dict(value.named_buffers(recurse=False))]
        return [type(value).__qualname__, code, _content([held, *layers, dict(value.named_children())])]
    if isinstance(value, Tensor | np.ndarray):
        return hash_weights({"": torch.as_tensor(value)})
    if isinstance(value, Mapping) or is_dataclass(value):
        return _content(list((value if isinstance(value, Mapping) else vars(value)).items()))
    if isinstance(value, list | tuple):
        return list(map(_content, value))
    if value is None or isinstance(value, str | int | float):
        return repr(value)
    raise TypeError(value)
