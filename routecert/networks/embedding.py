"""From a loader's batches to the reference model's embeddings."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from routecert.cases import NO_TARGET
from routecert.errors import InputError
from routecert.networks.masks import prerequisite_masks, to_masks
from routecert.networks.precision import full_precision
from routecert.protocols import Batch, ReferenceModel
from routecert.task import Task


def encode_source(reference: ReferenceModel, task: Task, index: int, sources: Mapping[str, Tensor]) -> Tensor:
    """Embed a source, showing the encoder nothing but it and its prerequisites."""
    visible = (task.sources[i].name for i in task.members(task.with_prerequisites(1 << index)))
    return reference.encode(task.sources[index].name, {name: sources[name] for name in visible})


def encode_present(
    reference: ReferenceModel, task: Task, sources: Mapping[str, Tensor], present: Tensor
) -> Tensor:
    """(n, M, E), zero where a source is absent. Absent values may be anything, so encoders get zeros."""
    if present.is_cuda or not present.all():  # on a card, asking would make the host wait
        sources = {
            name: torch.where(here.view(-1, *[1] * (sources[name].ndim - 1)), sources[name], 0.0)
            for name, here in zip(task.names, present.T, strict=True)
        }
    encoded = [encode_source(reference, task, index, sources) for index in range(len(task.sources))]
    if len({embedding.shape for embedding in encoded}) > 1 or encoded[0].ndim != 2:
        shapes = ", ".join(f"{name} {tuple(e.shape)}" for name, e in zip(task.names, encoded, strict=True))
        raise InputError(
            f"The reference model's `encode` gave {shapes}. Return (cases, width), with one width."
        )
    return torch.where(present[:, :, None], torch.stack(encoded, dim=1), 0.0)


@dataclass(frozen=True)
class EmbeddedCases:
    """n cases as the reference model sees them, on its device."""

    embeddings: Tensor  # (n, M, E), zero where not present
    start: Tensor  # (n, M) bool
    available: Tensor  # (n, M) bool
    present: Tensor  # (n, M) bool
    reference: Tensor  # (n,) the decision with every source, or NO_TARGET
    label: Tensor  # (n,)

    def __len__(self) -> int:
        return len(self.label)


def embed(
    reference: ReferenceModel, task: Task, batches: Iterable[Batch], device: torch.device
) -> EmbeddedCases:
    with full_precision(device):
        parts = [vars(_embed_batch(reference, task, batch, device)).values() for batch in batches]
    return EmbeddedCases(*map(torch.cat, zip(*parts, strict=True)))


def _embed_batch(reference: ReferenceModel, task: Task, batch: Batch, device: torch.device) -> EmbeddedCases:
    check_masks(task, batch)
    present = batch["present"].to(device)
    sources = {name: batch["sources"][name].to(device) for name in task.names}
    embeddings = encode_present(reference, task, sources, present)
    logits = reference.fuse(embeddings)
    if logits.shape != (len(embeddings), len(task.classes)):
        raise InputError(
            f"The reference model's `fuse` gave the shape {tuple(logits.shape)}. "
            f"Return one logit for each of the {len(task.classes)} classes."
        )
    has_target = present.all(dim=1) & logits.softmax(dim=1).isfinite().all(dim=1)
    return EmbeddedCases(
        embeddings=embeddings,
        start=batch["observed"].to(device),
        available=batch["available"].to(device),
        present=present,
        reference=torch.where(has_target, logits.argmax(dim=1), NO_TARGET),
        label=batch["label"].to(device),
    )


def check_masks(task: Task, batch: Batch) -> None:
    """An observed source whose prerequisite is unobserved would leak it through the encoder."""
    observed, available, present = batch["observed"].cpu(), batch["available"].cpu(), batch["present"].cpu()
    needed = observed.float() @ prerequisite_masks(task).float() > 0
    needed |= to_masks(torch.tensor(task.mandatory_pattern), len(task.sources))
    wrong = (needed & ~observed) | (observed & ~available) | (available & ~present)
    if wrong.any():
        case, source = wrong.nonzero()[0].tolist()
        raise InputError(
            f"The masks of case {batch['case_id'][case]!r} are wrong at source {task.names[source]!r}. "
            "`observed` must hold the mandatory sources and every prerequisite of its own, and lie within "
            "`available`, which lies within `present`."
        )
