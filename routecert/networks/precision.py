"""Running models so that a route depends on its case alone, on every device."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from routecert.errors import InputError


@contextmanager
def full_precision(device: torch.device) -> Iterator[None]:
    """Turn off gradients, autocast, TF32 and bf16 products, which would move routes between devices."""
    with ExitStack() as stack:
        if hasattr(torch.backends, "fp32_precision"):
            # From torch 2.9 on, reading the older flags fails once a user has set one of these.
            for switch in _switches(device):
                if switch.fp32_precision not in ("ieee", "none"):
                    stack.callback(setattr, switch, "fp32_precision", switch.fp32_precision)
                    switch.fp32_precision = "ieee"
        elif device.type == "cuda":
            stack.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            stack.callback(setattr, torch.backends.cudnn, "allow_tf32", torch.backends.cudnn.allow_tf32)
            torch.set_float32_matmul_precision("highest")
            torch.backends.cudnn.allow_tf32 = False
        with torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield


def _switches(device: torch.device) -> list[Any]:
    backends: Any = torch.backends
    if device.type == "cuda":
        return [backends.cuda.matmul, backends.cudnn.conv, backends.cudnn.rnn]
    return [backends.mkldnn.matmul, backends.mkldnn.conv, backends.mkldnn.rnn]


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
