"""Running models so that a route depends on its case alone, on every device."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import nn

from routecert.errors import InputError


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off gradients, autocast and TF32, which would move routes between devices."""
    if device.type != "cuda":
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
        return
    matmul, convolution = torch.get_float32_matmul_precision(), torch.backends.cudnn.allow_tf32
    torch.set_float32_matmul_precision("highest")
    torch.backends.cudnn.allow_tf32 = False
    try:
        with torch.no_grad(), torch.autocast("cuda", enabled=False):
            yield
    finally:
        torch.set_float32_matmul_precision(matmul)
        torch.backends.cudnn.allow_tf32 = convolution


@contextmanager
def ready_to_route(models: Mapping[str, object], device: torch.device) -> Iterator[None]:
    """In training mode, dropout and batch norm would make a route depend on chance and on other cases."""
    modes: list[tuple[nn.Module, bool]] = []
    try:
        for stage, model in models.items():
            if not isinstance(model, nn.Module):
                continue
            if any(w.is_floating_point() and w.dtype != torch.float32 for w in model.parameters()):
                raise InputError(
                    f"The {stage} model's weights are not float32. "
                    "Certify with a trainer whose precision is 32-true or mixed."
                )
            modes += [(module, module.training) for module in model.modules()]
            model.to(device).eval()
        yield
    finally:
        for module, training in reversed(modes):
            module.training = training
