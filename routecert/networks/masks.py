"""Patterns as integers, and as masks over the sources."""

import torch
from torch import Tensor

from routecert.task import Task


def to_masks(patterns: Tensor, n_sources: int) -> Tensor:
    """(...) integers to (..., M) booleans."""
    return (patterns[..., None] >> torch.arange(n_sources, device=patterns.device) & 1).bool()


def to_patterns(masks: Tensor) -> Tensor:
    return (masks.long() << torch.arange(masks.shape[-1], device=masks.device)).sum(dim=-1)


def prerequisite_masks(task: Task) -> Tensor:
    """(M, M) booleans: row i holds source i and all that it requires."""
    count = len(task.sources)
    return to_masks(torch.tensor([task.with_prerequisites(1 << i) for i in range(count)]), count)


def without_orphans(task: Task, masks: Tensor) -> Tensor:
    """Drop from masks (..., M) each source that lacks a prerequisite."""
    return (~masks).float() @ prerequisite_masks(task).to(masks.device).float().T == 0
