"""The cases that specialists learn from and a plan is made on: the training roles in folds, and tuning."""

from collections.abc import Collection, Sequence

import numpy as np

from routecert.acquire.encoded import EncodedCases
from routecert.acquire.guard.limits import obtainable
from routecert.arrays import N_FOLDS, Bools, Ints, to_masks, unit_folds
from routecert.errors import InputError
from routecert.planner.cases import PlanningCases
from routecert.predictors.specialists.design import Design
from routecert.predictors.specialists.folds import HELD_OUT, Folds
from routecert.predictors.specialists.training import TrainingCases
from routecert.task import Task


def training_cases(
    task: Task, roles: Sequence[EncodedCases], embedded: Collection[int], target_name: str, seed: int
) -> tuple[TrainingCases, EncodedCases]:
    """From the reference, completion and tuning roles. The second result holds the planning cases."""
    cases, random = EncodedCases.join(roles), np.random.default_rng(seed)
    role = np.repeat(np.arange(len(roles)), [len(own) for own in roles])
    start, available = _masked_like_tuning(task, cases, role == len(roles) - 1, random)
    # The reference head joins a blend where it has something to add, and it reads every embedding.
    uses_reference = bool(embedded) or (target_name == "reference" and not task.truth)
    size = cases.embeddings.shape[2] * uses_reference
    widths = np.array([(size, values.shape[1]) for values in cases.values.values()]).T
    features, target = cases.features(*widths), getattr(cases, target_name)
    is_tuning, present = role == len(roles) - 1, to_masks(cases.present, len(task.sources))
    learns = (target >= 0) & ~is_tuning
    design = Design.fitted(task, widths, embedded, features[learns], present[learns])
    with np.errstate(all="ignore"):
        columns = np.where(present[:, design.source], design.standardised(features), np.float32(0))
    known = np.flatnonzero((target >= 0) & np.isfinite(columns).all(axis=1))
    n_tuning = np.count_nonzero(is_tuning[known])
    if len(known) - n_tuning < N_FOLDS or not n_tuning:
        raise InputError(
            f"{len(known) - n_tuning} training and {n_tuning} tuning cases have a target, which is too few "
            "to plan on. Supply more, or change certification.target."
        )
    fold = np.full(len(cases), HELD_OUT)
    fold[learns] = unit_folds(cases.unit[learns], random)
    judged = (role > 0) | (not uses_reference)  # the reference model flatters the cases that it learnt from
    rows = known[judged[known]]
    planning = PlanningCases(
        task,
        target[rows],
        cases.label[rows],
        start[rows],
        available[rows],
        is_tuning[rows],
        len(set(cases.unit[rows])),
        cases.take(rows).prices(task),
    )
    folds = Folds(columns, target, fold, judged, N_FOLDS, len(task.classes)).take(known)
    embeddings = cases.embeddings[known] if uses_reference else None
    training = TrainingCases(
        design, folds, features[known], present[known], embeddings, planning, cases.truth[known]
    )
    return training, cases.take(rows)


def _masked_like_tuning(
    task: Task, cases: EncodedCases, is_tuning: Bools, random: np.random.Generator
) -> tuple[Ints, Ints]:
    """Training cases come unmasked, so each borrows the start of a tuning case, and what it may not buy."""
    lender = np.where(is_tuning, np.arange(len(cases)), random.choice(np.flatnonzero(is_tuning), len(cases)))
    start = cases.start[lender] & cases.present
    if (cases.start == cases.available)[is_tuning].all():
        return start, start
    withheld = (cases.present & ~cases.available)[lender]
    return start, obtainable(task, task.full_pattern & (~cases.present | withheld))
