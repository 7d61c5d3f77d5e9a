"""The cases that a plan may learn from: the training roles in folds, and the tuning role held out."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from routecert.errors import InputError
from routecert.networks.embedding import EmbeddedCases
from routecert.networks.encoders.series import SeriesEncoder
from routecert.networks.encoders.vector import VectorEncoder
from routecert.networks.masks import without_orphans
from routecert.networks.plain_values import plain_width, with_values
from routecert.networks.reference import ReferenceNetwork
from routecert.networks.specialists.design import designed, fit_design, picked_columns
from routecert.networks.specialists.folds import HELD_OUT, Folds
from routecert.networks.specialists.tensors import Weights
from routecert.protocols import ReferenceModel
from routecert.splits import Role
from routecert.task import Task

N_FOLDS = 4
_FEW_UNITS = 8
TRAINING_ROLES: tuple[Role, ...] = ("reference", "completion")


@dataclass(frozen=True)
class PlanningCases:
    task: Task
    design: Weights
    folds: Folds
    raw: Tensor  # (n, any) the picked columns, from which the folds' are designed
    embeddings: Tensor | None  # (n, M, E), where the reference head has something to add
    label: Tensor  # (n,)
    start: Tensor  # (n, M) bool
    available: Tensor
    present: Tensor
    n_units: int  # among the judged cases

    def columns(self, rows: Tensor, observed: Tensor) -> Tensor:
        return self.folds.columns[rows] * observed[..., self.design["source"]]


def planning_cases(
    task: Task,
    reference: ReferenceModel,
    roles: Sequence[EmbeddedCases],
    targets_label: bool,
    random: torch.Generator,
) -> PlanningCases:
    """`roles` holds the training roles and then tuning. Cases with no target are left out."""
    cases, device = EmbeddedCases.join(roles), random.device
    sizes = torch.tensor([len(own) for own in roles], device=device)
    role = torch.arange(len(roles), device=device).repeat_interleave(sizes)
    is_tuning, taught_reference = role == len(roles) - 1, role == 0
    n_new_units = len({unit for own in roles[1:] for unit in own.unit})
    embedded = _embedded_sources(task, reference, n_new_units < _FEW_UNITS)
    picks = {k: v.to(device) for k, v in picked_columns(task, cases.embeddings.shape[2], embedded).items()}
    raw = with_values(task, cases.embeddings, cases.values).flatten(1)[:, picks["picked"]]
    target = cases.label if targets_label else cases.reference
    known = (target >= 0) & raw.isfinite().all(dim=1)
    learns = known & ~is_tuning
    if int(learns.sum()) < N_FOLDS or not (known & is_tuning).any():
        raise InputError(
            f"{int(learns.sum())} training and {int((known & is_tuning).sum())} tuning cases have a target, "
            "which is too few to plan on. Supply more, or change certification.target."
        )
    design = {k: v.to(device) for k, v in fit_design(picks, raw[learns], cases.present[learns]).items()}
    fold = torch.full_like(target, HELD_OUT)
    fold[learns] = _folds([cases.unit[row] for row in learns.nonzero()[:, 0].tolist()], random)
    # The reference model flatters the cases that it learnt from.
    uses_reference = bool(embedded) or not targets_label
    judged = ~taught_reference if uses_reference else torch.ones_like(known)
    columns = designed(design, raw, cases.present)
    folds = Folds(columns, target, fold, judged, N_FOLDS, len(task.classes)).take(known)
    start, available = _masked_like_tuning(task, cases, is_tuning, random)
    masks = start[known], available[known], cases.present[known]
    embeddings = cases.embeddings[known] if uses_reference else None
    n_units = n_new_units if uses_reference else len(set(cases.unit))
    return PlanningCases(task, design, folds, raw[known], embeddings, cases.label[known], *masks, n_units)


def _embedded_sources(task: Task, reference: ReferenceModel, has_few_units: bool) -> list[int]:
    """All but those whose own values say everything that our encoder of vectors could.

    With few units, a series gives up its embedding too, so that the reference role's units may judge.
    """
    spared = (VectorEncoder, SeriesEncoder) if has_few_units else (VectorEncoder,)
    encoders = reference.encoders if isinstance(reference, ReferenceNetwork) else [None] * len(task.sources)
    return [
        index
        for index, (source, encoder) in enumerate(zip(task.sources, encoders, strict=True))
        if type(encoder) not in spared or not plain_width(source)
    ]


def _folds(units: list[str], random: torch.Generator) -> Tensor:
    """Whole units, as new cases come from other units. Too few units are dealt case by case."""
    names = list(dict.fromkeys(units))
    if len(names) < N_FOLDS:
        return torch.randperm(len(units), generator=random, device=random.device) % N_FOLDS
    dealt = torch.randperm(len(names), generator=random, device=random.device) % N_FOLDS
    fold_of = dict(zip(names, dealt.tolist(), strict=True))
    return dealt.new_tensor([fold_of[unit] for unit in units])


def _masked_like_tuning(
    task: Task, cases: EmbeddedCases, is_tuning: Tensor, random: torch.Generator
) -> tuple[Tensor, Tensor]:
    """Training cases come unmasked, so each borrows the start of a tuning case, and what it may not buy."""
    tuning, own = is_tuning.nonzero()[:, 0], torch.arange(len(cases), device=random.device)
    drawn = tuning[torch.randint(len(tuning), own.shape, generator=random, device=random.device)]
    lender = torch.where(is_tuning, own, drawn)
    start = cases.start[lender] & cases.present
    if (cases.start == cases.available)[tuning].all():
        return start, start
    withheld = (cases.present & ~cases.available)[lender]
    return start, without_orphans(task, cases.present & ~withheld)
