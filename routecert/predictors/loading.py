"""A run's reference and completion models as one predictor, and a user's ready model as stored arrays."""

import io
import pickle
from typing import Any

import numpy as np
import torch

from routecert.arrays import Arrays
from routecert.errors import InputError
from routecert.networks.noise import NoiseBank
from routecert.parts import check_may_import
from routecert.predictors.base import Predictor
from routecert.predictors.black_box import BlackBox, only_predicts
from routecert.predictors.completing import CompletingPredictor
from routecert.predictors.reference import ReferenceEmbedder, ReferencePredictor
from routecert.protocols import CompletionModel
from routecert.task import Task


def predictor_of(
    task: Task,
    reference: Any,
    embedding_size: int,
    device: torch.device,
    completing: tuple[CompletionModel, NoiseBank, bool] | None = None,
) -> Predictor:
    """`completing` holds a completion model, its noise, and whether the confidence is direct all the same."""
    if only_predicts(reference):
        return BlackBox(task, reference)
    embedder = ReferenceEmbedder(task, reference, embedding_size, device)
    return CompletingPredictor(embedder, *completing) if completing else ReferencePredictor(embedder)


def pickled(model: object) -> Arrays | None:
    """Only a pickle can hold any object. None for a model that holds a lambda, a connection or the like."""
    try:
        torch.save(model, content := io.BytesIO())
    except (pickle.PicklingError, TypeError, AttributeError, RuntimeError):
        return None
    return {"pickle": np.frombuffer(content.getvalue(), dtype=np.uint8)}


def unpickled(stored: Arrays, name: str) -> Any:
    """This runs code, so it is refused wherever imports are."""
    check_may_import(name)
    try:
        model = torch.load(io.BytesIO(stored["pickle"].tobytes()), map_location="cpu", weights_only=False)
    except (ImportError, AttributeError) as error:
        raise InputError(f"Cannot load the model {name} ({error}). Add its folder to PYTHONPATH.") from None
    return model.eval() if isinstance(model, torch.nn.Module) else model
