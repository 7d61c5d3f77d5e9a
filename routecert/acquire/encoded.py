"""A loader's batches as arrays, with each present source encoded once for every policy to share."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from routecert.arrays import Floats, Ints, to_patterns
from routecert.cases import NO_TARGET
from routecert.data.answers import prices_of
from routecert.networks.embedding import check_masks, embed
from routecert.predictors.base import Predictor
from routecert.predictors.black_box import BlackBox
from routecert.predictors.reference import ReferencePredictor
from routecert.predictors.specialists.design import plain_values, plain_width
from routecert.protocols import Batch
from routecert.task import Task


@dataclass(frozen=True)
class EncodedCases:
    """n cases, of which a predictor's features can be made.

    Attributes:
        embeddings: (n, M, E), where E is 0 if the run has no reference model.
        values: By source, what a predictor can read with no encoder: (n, any), and zero where absent.
        start, available, present: (n,) patterns.
        reference: The decision with every source, or `NO_TARGET`.
        truth: (n, any) what judges open answers. Their `label` and `reference` only say whether it is known.
    """

    embeddings: Floats
    values: Mapping[str, Floats]
    start: Ints
    available: Ints
    present: Ints
    reference: Ints
    label: Ints
    case_id: NDArray[np.str_]
    unit: NDArray[np.str_]
    attributes: Mapping[str, NDArray[np.str_]]
    truth: Floats

    def __len__(self) -> int:
        return len(self.label)

    @classmethod
    def of(cls, task: Task, models: Predictor | None, batches: Sequence[Batch]) -> "EncodedCases":
        for batch in batches:
            check_masks(task, batch)
        start, available, present, label = (
            torch.cat([batch[name] for batch in batches]).numpy()
            for name in ("observed", "available", "present", "label")
        )
        values = {}
        for index, source in enumerate(task.sources):
            is_as_stated = batches[0]["sources"][source.name].shape[1:] == source.format.shape
            if isinstance(models, BlackBox):
                own = models.own_values(index, values_of(batches, source.name))
            elif plain_width(source) and is_as_stated:  # a ready model's data need not state its formats
                own = plain_values(source, values_of(batches, source.name))
            else:
                own = np.empty((len(label), 0), dtype=np.float32)
            values[source.name] = np.where(present[:, index, None], own, np.float32(0))
        embeddings = np.empty((len(label), len(task.sources), 0), dtype=np.float32)
        reference = np.full(len(label), NO_TARGET)
        if isinstance(models, ReferencePredictor):
            embedded = embed(models.reference, task, batches, models.device)
            embeddings = embedded.embeddings.float().cpu().numpy()
            reference = embedded.reference.cpu().numpy()
        elif models is not None and len(rows := np.flatnonzero(present.all(axis=1))):
            found = models.probabilities(np.hstack(list(values.values()))[rows], to_patterns(present[rows]))
            reference[rows] = np.where(np.isfinite(found).all(axis=1), found.argmax(axis=1), NO_TARGET)

        def texts(parts: list[list[str]]) -> NDArray[np.str_]:
            return np.array([text for part in parts for text in part], dtype=str)

        attributes = batches[0].get("attributes", {})
        return cls(
            embeddings=embeddings,
            values=values,
            start=to_patterns(start),
            available=to_patterns(available),
            present=to_patterns(present),
            reference=label if task.truth else reference,
            label=label,
            case_id=texts([batch["case_id"] for batch in batches]),
            unit=texts([batch["unit"] for batch in batches]),
            attributes={name: texts([batch["attributes"][name] for batch in batches]) for name in attributes},
            truth=np.concatenate(
                [batch.get("truth", np.empty((len(batch["label"]), 0))) for batch in batches]
            ),
        )

    @classmethod
    def join(cls, parts: Sequence["EncodedCases"]) -> "EncodedCases":
        def joined(own: list[Any]) -> Any:
            if isinstance(own[0], Mapping):
                return {name: np.concatenate([one[name] for one in own]) for name in own[0]}
            return np.concatenate(own)

        return cls(*(joined([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def take(self, rows: Ints) -> "EncodedCases":
        def taken(own: Any) -> Any:
            if isinstance(own, Mapping):
                return {name: array[rows] for name, array in own.items()}
            return own[rows]

        return EncodedCases(*(taken(getattr(self, field.name)) for field in fields(self)))

    def features(self, embedding_widths: Sequence[int], value_widths: Sequence[int]) -> Floats:
        """Those of every present source, as a `Predictor` of these widths makes them."""
        parts = []
        for index, values in enumerate(self.values.values()):
            parts += [self.embeddings[:, index, : embedding_widths[index]], values[:, : value_widths[index]]]
        return np.hstack(parts)

    def prices(self, task: Task) -> Floats | None:
        return prices_of(task, self.values)

    def targets(self, task: Task, grades: Ints) -> dict[str, Any]:
        """The `label` and `reference` of routed cases, given the grades of any open answers."""
        if task.truth is None:
            return {"label": self.label, "reference": self.reference}
        unknown, is_agreement = np.full(len(self), NO_TARGET), task.truth.kind == "agreement"
        return {
            "label": unknown if is_agreement else grades,
            "reference": grades if is_agreement else unknown,
        }

    def features_for(self, predictor: Predictor) -> Floats:
        return self.features(predictor.embedding_widths, predictor.value_widths)


def values_of(batches: Sequence[Batch], source: str) -> Floats:
    return torch.cat([batch["sources"][source] for batch in batches]).float().numpy()
