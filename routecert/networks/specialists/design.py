"""From what is known of each source to the columns that heads and specialists read."""

import re
from collections.abc import Collection, Mapping

import torch
from torch import Tensor

from routecert.networks.plain_values import plain_width
from routecert.networks.specialists.tensors import Weights
from routecert.task import Task

MAX_CATEGORIES = 64  # per column; the rarer ones share the all-zero code
_NORMAL_QUARTILES = 1.349


def picked_columns(task: Task, embedding_size: int, embedded: Collection[int]) -> Weights:
    """Where in `with_values` each source's plain values lie, and the embeddings of the `embedded` ones."""
    stride = embedding_size + max(map(plain_width, task.sources))
    picked, categorical = [], []
    for index, source in enumerate(task.sources):
        form, first = source.format, index * stride
        own = range(0 if index in embedded else embedding_size, embedding_size + plain_width(source))
        picked += [first + column for column in own]
        categorical += [first + embedding_size + form.channels.index(name) for name in form.categories]
    columns = torch.tensor(picked)
    is_category = torch.isin(columns, torch.tensor(categorical, dtype=torch.int64))
    return {"picked": columns, "source": columns // stride, "is_category": is_category}


def fit_design(picks: Mapping[str, Tensor], raw: Tensor, present: Tensor) -> Weights:
    """Scales and categories from the picked columns (n, picked) of training cases with masks (n, M)."""
    numeric, scales, coded, codes = [], [], list[int](), list[float]()
    for column, (source, is_category) in enumerate(zip(picks["source"], picks["is_category"], strict=True)):
        values = raw[present[:, source], column]
        if is_category:
            seen, counts = values.unique(return_counts=True)
            frequent = seen[counts.argsort(descending=True, stable=True)[:MAX_CATEGORIES]].tolist()
            coded, codes = coded + [column] * len(frequent), codes + frequent
        else:
            numeric.append(column)
            scales.append(_scales(values))
    read = torch.tensor(numeric + coded, dtype=torch.int64)
    return {
        "picked": picks["picked"],
        "read": read,
        "source": picks["source"][read],
        "scales": torch.tensor(scales).view(-1, 3).T.contiguous(),
        "codes": torch.tensor(codes, dtype=torch.float32),
    }


def _scales(values: Tensor) -> tuple[float, float, float]:
    """The median, a spread that long tails do not inflate, and the size that is left after asinh."""
    if not len(values):
        return 0.0, 1.0, 1.0
    ordered = values.double().sort().values
    low, median, high = (float(ordered[len(ordered) * quarter // 4]) for quarter in (1, 2, 3))
    spread = (high - low) / _NORMAL_QUARTILES or float(ordered.std(correction=0))
    spread = spread if spread > 1e-12 else 1.0
    return median, spread, max(1.0, float(torch.asinh((ordered - median) / spread).square().mean().sqrt()))


def unscaled(design: Mapping[str, Tensor], raw: Tensor) -> Tensor:
    """As `designed`, with numbers as they were measured."""
    numbers, categories = raw[:, design["read"]].split(
        [design["scales"].shape[1], len(design["codes"])], dim=1
    )
    return torch.cat([numbers, categories == design["codes"]], dim=1)


def column_names(task: Task, design: Mapping[str, Tensor], embedding_size: int) -> list[str]:
    """A table's own names, `column=category`, or `source_3`. Boosting libraries take them all."""
    stride, names = embedding_size + max(map(plain_width, task.sources)), dict[str, None]()
    codes = [None] * design["scales"].shape[1] + design["codes"].long().tolist()
    for place, code in zip(design["picked"][design["read"]].tolist(), codes, strict=True):
        source, column = task.sources[place // stride], place % stride - embedding_size
        is_named = source.format.kind == "vector" and source.format.channels and column >= 0
        name = source.format.channels[column] if is_named else f"{source.name}_{place % stride}"
        if code is not None:
            name += f"={[*source.format.categories[name], 'other'][code]}"
        name = re.sub(r'[\[\]<>{}":,\s]', "_", name)
        names[f"{name}_{len(names)}" if name in names else name] = None
    return list(names)


def designed(design: Mapping[str, Tensor], raw: Tensor, observed: Tensor) -> Tensor:
    """(n, D) from the picked columns, zero where a source is unobserved."""
    median, spread, size = design["scales"]
    numbers, categories = raw[:, design["read"]].split([len(median), len(design["codes"])], dim=1)
    columns = torch.cat([torch.asinh((numbers - median) / spread) / size, categories == design["codes"]], 1)
    return torch.where(observed[:, design["source"]], columns, 0.0)
