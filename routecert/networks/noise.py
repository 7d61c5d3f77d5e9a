"""The noise bank: one set of draws for all cases, which makes a route a fixed function of its case."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.quasirandom import SobolEngine


@dataclass(frozen=True)
class NoiseBank:
    current: Tensor  # (K, Z) completes the case as it stands
    hypothetical: Tensor  # (J, Z) imagines the values of a group that is not bought yet
    fresh: Tensor  # (J, K, Z) completes the rest, for each of those

    @classmethod
    def draw(cls, noise_size: int, completions: int, hypotheticals: int, seed: int) -> "NoiseBank":
        generator = torch.Generator().manual_seed(seed)
        first, second, *rest = torch.randint(2**31, (hypotheticals + 2,), generator=generator).tolist()
        return cls(
            _stratified(completions, noise_size, first),
            _stratified(hypotheticals, noise_size, second),
            torch.stack([_stratified(completions, noise_size, own_seed) for own_seed in rest]),
        )

    def to(self, device: torch.device) -> "NoiseBank":
        return NoiseBank(self.current.to(device), self.hypothetical.to(device), self.fresh.to(device))


def _stratified(count: int, size: int, seed: int) -> Tensor:
    """Scrambled Sobol normals in antithetic pairs: a small plain sample would be a lottery."""
    sobol = SobolEngine(size, scramble=True, seed=seed)
    half = torch.special.ndtri(sobol.draw((count + 1) // 2, dtype=torch.float64).clamp(1e-6, 1 - 1e-6))
    # Rounding gives the same bits on every platform, so that the bank can be checked by its hash.
    return (torch.cat([half, -half])[:count] * 1024).round().float() / 1024
