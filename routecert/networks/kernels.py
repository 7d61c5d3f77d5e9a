"""The inner loop: complete many cases and pass the completions through the head.

A kernel takes embeddings (n, J, M, E) that are zero outside `observed` (n, M), and noise (J, K, Z).
It returns logits (C, n, J, K). Classes come first because reducing a short last axis is slow.
"""

import math
import threading

import torch
from torch import Tensor

from routecert.networks.completion import ConditionalVAE
from routecert.networks.reference import ReferenceNetwork
from routecert.protocols import CompletionModel, ReferenceModel


class PlainKernel:
    """Works with any models, through the protocols alone."""

    def __init__(self, reference: ReferenceModel, completion: CompletionModel) -> None:
        self.reference, self.completion = reference, completion

    def floats_per_draw(self, n_values: int) -> int:
        return 4 * max(n_values, 64)

    def __call__(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        n, versions = embeddings.shape[:2]
        known, seen = embeddings.flatten(0, 1), observed.repeat_interleave(versions, dim=0)
        drawn = self.completion.complete(known, seen, noise.repeat(n, 1, 1))
        filled = torch.where(seen[:, None, :, None], known[:, None], drawn)
        return self.reference.fuse(filled.flatten(0, 1)).T.reshape(-1, n, *noise.shape[:2]).contiguous()


class FoldedKernel:
    """The VAE's decoder and the head as one network that never forms a completed embedding.

    The decoder's last layer and the head's first are both linear, so their product is one small matrix
    per source, and a pattern's matrix is the sum over its missing sources. Each layer's input is a part
    per draw plus a part c per case. As relu(x + c) = max(x, −c) + c, the case's part moves on to the next
    layer outside the loop over draws, which leaves one matmul and one maximum per layer.
    """

    def __init__(self, reference: ReferenceNetwork, vae: ConditionalVAE) -> None:
        n_sources, hidden = vae.shape.n_sources, vae.shape.hidden_size
        mean, scale = vae.standardize.mean.double(), vae.standardize.scale.double()
        head = reference.hidden.weight.double()
        self._per_thread = threading.local()
        self.sizes = [hidden, hidden, len(head)]

        def per_source(matrix: Tensor) -> Tensor:
            return torch.unflatten(matrix, 1, (n_sources, -1))

        on_values, on_mask = vae.condition.weight.double().split([vae.size, n_sources], dim=1)
        first_values = on_values / scale
        first_mask = on_mask - per_source(first_values * mean).sum(2)
        first_bias = vae.condition.bias.double()
        second = vae.hidden.weight.double()
        offsets = per_source(head * (vae.output.bias * scale + mean)).sum(2)
        decoded = per_source(vae.output.weight.T * scale)

        # Negated, as the maxima need them. Columns: first layer, second layer, head.
        self.from_values = -torch.cat([first_values, second @ first_values, head]).T.float().contiguous()
        self.from_mask = -torch.cat([first_mask, second @ first_mask, -offsets]).T.float().contiguous()
        biases = [first_bias, second @ first_bias + vae.hidden.bias, reference.hidden.bias + offsets.sum(1)]
        self.bias = -torch.cat(biases).float()
        self.bridges = torch.einsum("hme,gme->mhg", decoded, per_source(head)).flatten(1).float()
        self.latent = vae.latent.weight.T.float().contiguous()
        self.second = second.T.float().contiguous()
        self.last = (reference.output.weight / reference.temperature).float()
        self.last_bias = (reference.output.bias / reference.temperature).float()[:, None]

    def floats_per_draw(self, n_values: int) -> int:
        return sum(self.sizes) + len(self.last)

    def _scratch(self, name: str, *shape: int) -> Tensor | None:
        """This thread's reusable output. Fresh CPU memory costs page faults, unlike a GPU's."""
        if self.last.is_cuda:
            return None
        buffers: dict[str, Tensor] = vars(self._per_thread)
        if name not in buffers or len(buffers[name]) < math.prod(shape):
            with torch.inference_mode(False):
                buffers[name] = torch.empty(math.prod(shape))
        return buffers[name][: math.prod(shape)].view(shape)

    def __call__(self, embeddings: Tensor, observed: Tensor, noise: Tensor) -> Tensor:
        n, (versions, draws) = len(embeddings), noise.shape[:2]
        hidden, _, head = self.sizes
        mask = observed.float()
        floors = embeddings.flatten(2) @ self.from_values
        floors += torch.addmm(self.bias, mask, self.from_mask)[:, None]
        first, second, third = floors.split(self.sizes, dim=2)
        bridge = torch.mm(1 - mask, self.bridges, out=self._scratch("bridge", n, hidden * head))
        bridge = bridge.view(n, hidden, head)
        third = torch.baddbmm(third, second, bridge)

        rows = n, versions, draws
        x = torch.maximum(noise @ self.latent, first[:, :, None], out=self._scratch("odd", *rows, hidden))
        x = torch.mm(x.view(-1, hidden), self.second, out=self._scratch("even", math.prod(rows), hidden))
        x = x.view(*rows, hidden).clamp_min_(second[:, :, None])
        x = torch.bmm(x.view(n, -1, hidden), bridge, out=self._scratch("odd", n, versions * draws, head))
        x = x.view(*rows, head).clamp_min_(third[:, :, None])
        logits = (self.last @ x.view(-1, head).T).view(-1, n, versions, draws)
        shift = torch.addmm(self.last_bias, self.last, third.view(-1, head).T, alpha=-1)
        return logits.add_(shift.view(-1, n, versions, 1))


@torch.no_grad()
def kernel_for(reference: ReferenceModel, completion: CompletionModel) -> PlainKernel | FoldedKernel:
    # Exact types: a subclass may compute something that the folded weights don't.
    if type(reference) is ReferenceNetwork and type(completion) is ConditionalVAE:
        return FoldedKernel(reference, completion)
    return PlainKernel(reference, completion)
