"""A source's learnt values: what the guard can judge it by, and a linear model's scores on each view."""

import threading
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from routecert.arrays import Arrays, Floats, group_of
from routecert.data.columns import as_columns
from routecert.data.raw.pretrained import Embedder, pinned
from routecert.data.raw.terms import Terms
from routecert.data.raw.transformer import Transformer
from routecert.data.raw.values import Cells
from routecert.errors import InputError
from routecert.task import Source

_DRIFT = 1e-3
_PROBED_TEXTS = ("The 2 of them were very good, and it is not bad.", "No.", "Yes, I love it!")


def inputs_of(source: Source, values: Floats, cells: Cells | None) -> Any:
    """What a user's transformer gets."""
    if cells and source.format.raw and source.format.raw.kind == "text":
        return list(cells.items)
    import pandas

    return pandas.DataFrame(as_columns(source, values, len(values)))


def own_measures(source: Source, values: Floats) -> dict[str, Floats]:
    """Those that show an empty input, from its values as they were read."""
    if (raw := source.format.raw) is None:
        return {}
    if raw.kind == "text":
        return {"the logarithm of its length": np.log(values[:, 2])}
    if raw.kind == "audio":
        return {"its loudness": values[:, 0], "its length in seconds": values[:, 1]}
    return {"its contrast": values.reshape(*values.shape[:2], -1).std(axis=2).mean(axis=1)}


def distance(dense: Floats, head: Arrays) -> Floats:
    """From the mean of the training inputs, in their standard deviations."""
    return np.asarray(np.sqrt(np.square((dense - head["mean"]) / head["spread"]).mean(axis=1)))


def scores(view: Any, head: Arrays) -> Floats:
    return np.asarray(view @ head["weights"] + head["bias"], dtype=np.float32)


def probe_of(source: Source, transformer: Transformer, head: Arrays, typical: Floats) -> Floats:
    """Its scores for made-up inputs, which show whether a transformer works as it did."""
    is_text = source.format.raw is not None and source.format.raw.kind == "text"
    return scores(transformer(list(_PROBED_TEXTS) if is_text else inputs_of(source, typical, None)), head)


class LearntSource:
    """Made from the stored arrays, so that calibration gets the very values that a bundle will.

    A pretrained model is loaded when the first case buys its source.
    """

    def __init__(self, source: Source, stored: Arrays, bundle: Path | None = None) -> None:
        self.source, self.stored, self._bundle = source, stored, bundle
        self.heads = {
            name: head for name in ("terms", "pretrained", "transform") if (head := self._head(name))
        }
        self._terms = Terms(group_of(stored, "terms")) if "terms" in self.heads else None
        self._transformer = None
        if "transform" in self.heads:
            self._transformer = own = Transformer.from_arrays(group_of(stored, "transformer"))
            probed = probe_of(source.as_read, own, self.heads["transform"], stored["typical"])
            if not np.allclose(probed, stored["probed"], atol=_DRIFT):
                raise InputError(
                    f"The transform of {source.name!r} gives other values here than when it was certified. "
                    "Install the versions that it was fitted with, or fit again."
                )
        self._embedder: Embedder | None = None
        self._lock = threading.Lock()

    def __call__(self, values: Floats, cells: Cells | None) -> Floats:
        """(n, width) from cases that can be read."""
        embeddings = self._embed(cells) if cells and "pretrained" in self.heads else None
        return np.column_stack(list(self.columns(values, cells, embeddings).values())).astype(np.float32)

    def columns(self, values: Floats, cells: Cells | None, embeddings: Floats | None) -> dict[str, Floats]:
        """Each is (n,) or (n, any). Those that are named after a view hold its scores."""
        source, views = self.source.as_read, dict[str, Any]()
        found = own_measures(source, values)
        if self._terms and cells:
            views["terms"], found["the share of its terms that are known"] = self._terms(cells.items)
        if embeddings is not None:
            views["pretrained"] = embeddings
        if self._transformer:
            views["transform"] = self._transformer(inputs_of(source, values, cells))
        for name, view in views.items():
            if "spread" in self.heads[name]:
                found[f"its distance from the training inputs, by the {name} model"] = distance(
                    view, self.heads[name]
                )
            found[name] = scores(view, self.heads[name])
        return found | ({"feature": views["transform"]} if "passes_on" in self.stored else {})

    def _head(self, name: str) -> Arrays:
        return group_of(self.stored, f"head.{name}")

    def _embed(self, cells: Cells) -> Floats:
        learnt = self.source.format.learnt
        assert learnt is not None
        assert learnt.pretrained is not None
        assert learnt.of.raw is not None
        with self._lock:
            self._embedder = self._embedder or Embedder(
                pinned(learnt.pretrained, self._bundle), learnt.of.raw
            )
        return self._embedder(cells)


def channels_of(columns: Mapping[str, Floats]) -> Sequence[str]:
    return [
        name if own.ndim == 1 else f"{name} {'score ' * (name != 'feature')}{place + 1}"
        for name, own in columns.items()
        for place in range(1 if own.ndim == 1 else own.shape[1])
    ]
