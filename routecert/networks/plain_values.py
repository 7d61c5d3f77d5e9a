"""What a model can read of a source with no encoder: a row's own values, or a series' summaries."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from routecert.task import Source, Task

MAX_WIDTH = 512  # a wider source is left to its encoder
_SUMMARIES = (torch.mean, torch.amin, torch.amax, lambda series, dim: series.std(dim, correction=0))


def plain_width(source: Source) -> int:
    form = source.format
    width = {"vector": 1, "series": len(_SUMMARIES)}.get(form.kind, 0) * form.shape[0]
    return width if width <= MAX_WIDTH else 0


def plain_values(task: Task, sources: Mapping[str, Tensor], present: Tensor) -> Tensor:
    """(n, all widths), zero where a source is absent, or is not of its stated format."""
    parts = []
    for source, here in zip(task.sources, present.T, strict=True):
        width = plain_width(source)
        if not width or source.name not in sources or sources[source.name].shape[1:] != source.format.shape:
            parts.append(torch.zeros(len(here), width, device=here.device))
            continue
        parts.append(torch.where(here[:, None], plain_of(source, sources[source.name].float()), 0.0))
    return torch.cat(parts, dim=1)


def plain_of(source: Source, values: Tensor) -> Tensor:
    """(n, width), for a source that has a plain width."""
    if source.format.kind == "series":
        return torch.cat([summary(values, 2) for summary in _SUMMARIES], dim=1)
    return values


def with_values(task: Task, embeddings: Tensor, values: Tensor) -> Tensor:
    """(n, M, E + the largest width): one row per source, so that one mask hides both."""
    widths = [plain_width(source) for source in task.sources]
    rows = [functional.pad(own, (0, max(widths) - own.shape[1])) for own in values.split(widths, dim=1)]
    return torch.cat([embeddings, torch.stack(rows, dim=1)], dim=2)
