"""Trying a user's networks on a few cases, before any time goes into training them."""

from collections.abc import Callable

import torch
from torch import Tensor

from routecert.errors import InputError
from routecert.networks.completion import CompletionNetwork
from routecert.networks.reference import ReferenceNetwork
from routecert.protocols import Batch


def try_encoders(network: ReferenceNetwork, batch: Batch) -> None:
    for name in network.task.names:
        encoder, values = network.encoder(name), network.inputs(name, batch["sources"])[:8].nan_to_num()
        _try(f"{type(encoder).__name__}.forward", encoder, [values], (network.shape.embedding_size,))


def try_completion(network: CompletionNetwork) -> None:
    sizes = network.shape.n_sources, network.shape.embedding_size
    observed = torch.rand(8, sizes[0]) < 0.5
    inputs = [torch.randn(8, *sizes) * observed[..., None], observed, torch.randn(8, 3, network.noise_size)]
    _try(f"{type(network).__name__}.complete", network.complete, inputs, (3, *sizes))


def _try(name: str, run: Callable[..., Tensor], inputs: list[Tensor], per_case: tuple[int, ...]) -> None:
    together, wanted = run(*inputs), (len(inputs[0]), *per_case)
    if together.shape != wanted:
        raise InputError(f"{name} gave {tuple(together.shape)}. Return the shape {wanted} for these cases.")
    alone, tolerance = run(*(part[:1] for part in inputs)), 1e-3 * float(together.abs().max())
    if not torch.allclose(alone, together[:1], atol=tolerance):
        raise InputError(
            f"{name} treats a case differently alone than in a batch, so a certificate would not cover live "
            "cases. In eval mode, use no chance of its own and no statistic of the batch."
        )
