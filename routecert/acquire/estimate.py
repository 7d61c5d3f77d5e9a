"""Refusing, before any work, routing that cannot fit in memory or would run for days."""

import os
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.quasirandom import SobolEngine

from routecert.acquire.options import PolicyOptions
from routecert.acquire.translation import policy_of
from routecert.errors import InputError

MAX_HOURS = 36
MAX_DRAWS = 1_000_000
# On the hopeful side, so that only hopeless jobs are refused.
CORE_FLOPS = 40e9
GPU_FLOPS = 5e12


def memory_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return int(torch.cuda.get_device_properties(device).total_memory)
    per_node, per_cpu, cpus = (
        int(os.environ.get(f"SLURM_{name}") or 0) for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    allotted = (per_cpu * cpus or per_node) << 20
    return allotted or os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def check_weights(stage: str, network: nn.Module, device: torch.device) -> None:
    # Weights, gradients, two moments and the best weights so far, in float32.
    needed, present = 20 * sum(weight.numel() for weight in network.parameters()), memory_bytes(device)
    if needed > present:
        raise InputError(
            f"Training the {stage} model takes about {needed / 2**30:,.0f} GB, and the {device.type} has "
            f"{present / 2**30:.0f} GB. Lower {stage}.hidden_size and the other sizes under {stage}."
        )


def check_noise(noise_size: int) -> None:
    if noise_size > SobolEngine.MAXDIM:
        raise InputError(
            f"A completion takes {noise_size:,} noise values, and the limit is {SobolEngine.MAXDIM:,}. "
            "Lower completion.latent_size, or for a diffusion model reference.embedding_size."
        )


def check_draws(options: PolicyOptions) -> None:
    """This needs no data and no model, so it also holds for a model whose cost cannot be estimated."""
    if (draws := options.completions * options.hypotheticals) > MAX_DRAWS:
        raise InputError(
            f"J × K is {draws:,} draws for each candidate, and the limit is {MAX_DRAWS:,}: more takes "
            "days and many GB. Lower policy.completions or policy.hypotheticals."
        )


def check_routing(
    options: PolicyOptions, n_sources: int, n_cases: int, weights: Sequence[Tensor], device: torch.device
) -> None:
    """`weights` are those that one draw passes through."""
    width, flops_per_draw = max(max(w.shape, default=1) for w in weights), 2 * sum(w.numel() for w in weights)
    draws = options.completions * options.hypotheticals
    lower = "Lower policy.completions or policy.hypotheticals"
    needed, present = 4 * 4 * draws * width, memory_bytes(device)
    if needed > present:
        raise InputError(
            f"Scoring one candidate takes J × K = {draws:,} draws and about {needed / 2**30:,.0f} GB, "
            f"and the {device.type} has {present / 2**30:.0f} GB. {lower}."
        )
    rounds = (n_sources + 1) / 2  # a typical case is taken to buy half of the sources
    per_case = rounds * options.completions + draws * policy_of(options).groups_scored(n_sources, rounds)
    speed = GPU_FLOPS if device.type == "cuda" else CORE_FLOPS * torch.get_num_threads()
    hours = options.n_policies * n_cases * per_case * flops_per_draw / speed / 3600
    if hours > MAX_HOURS:
        family = f", or shrink the family of {options.n_policies} policies" * (options.n_policies > 1)
        raise InputError(
            f"Routing {n_cases:,} cases would take about {hours / 24:,.0f} days on the {device.type}, "
            f"and the limit is {MAX_HOURS} hours. {lower}{family}."
        )
