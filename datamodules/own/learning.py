"""What a user's sources learn from the training roles, once the roles are dealt."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError
from safetensors.numpy import load

from routecert import __version__
from routecert.arrays import Arrays, Floats, Ints, group_of, nested, unit_folds
from routecert.data.raw.embedding_cache import embedded
from routecert.data.raw.learning import Lessons, learn
from routecert.data.raw.learnt import LearntSource, channels_of
from routecert.data.raw.pretrained import Embedder, locate
from routecert.data.raw.values import Cells
from routecert.datamodules.case_set import CaseSet, Rows, Values
from routecert.datamodules.role_data import Prepared
from routecert.datamodules.roles.batches import RoleCases
from routecert.errors import InputError
from routecert.progress import bar
from routecert.splits import Role
from routecert.store.files import atomic_path, hash_json, locked
from routecert.store.weights import hash_weights, weights_bytes
from routecert.task import Learnt, Pretrained, Source, SourceFormat, Task

_FEWEST = 20  # training cases
_BLOCK = 2048


@dataclass(frozen=True)
class Widened:
    """Some values, with more columns after them."""

    first: Values
    more: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.more), self.first.shape[1] + self.more.shape[1]

    def __getitem__(self, rows: Rows) -> Any:
        return np.hstack([self.first[rows], self.more[rows]])


def with_learnt_source(
    prepared: Prepared,
    index: int,
    entry: Mapping[str, Any],
    rows: Mapping[Role, Rows],
    cells: Callable[[Source], Cells],
    folder: Callable[[], Path | None],
) -> Prepared:
    """Any `folder` keeps the result, so that no later command fits it again."""
    cases, task = prepared.cases, prepared.task
    source, training = task.sources[index], np.concatenate([rows["reference"], rows["completion"]])
    files, model = (
        locate(entry["pretrained"], entry.get("revision")) if "pretrained" in entry else (None, None)
    )
    shaping = [cases.content_hash(), cases.case_id[training].tolist(), entry.get("transform"), source.name]
    key = hash_json([__version__, *shaping, model and model.sha256, task.truth and task.truth.claim])
    place = folder()

    def fit() -> Arrays:
        embed = partial(_embeddings, source, files, model, place) if files and model else None
        raw = cells(source) if source.format.raw else None
        return _fitted(prepared, index, training, raw, embed, entry.get("transform"))

    found = _kept(place / f"learnt-{key[:16]}.safetensors", fit) if place else fit()
    stored, channels = group_of(found, "stored"), tuple(found["channels"].tobytes().decode().split("\n"))
    name = entry.get("transform") and (entry["transform"].get("of") or entry["transform"])["class_path"]
    learnt = Learnt(source.format, hash_weights(stored), model, name, bool(found["keeps_rows"]))
    form = SourceFormat("vector", (len(channels),), channels, learnt=learnt)

    def reformed(own: Task) -> Task:
        return replace(
            own, sources=tuple(replace(s, format=form) if s.name == source.name else s for s in own.sources)
        )

    def widened(own: CaseSet, more: Floats) -> CaseSet:
        columns, width = list(own.columns), own.values.shape[1]
        columns[index] = range(width, width + len(channels))
        return replace(own, task=reformed(own.task), values=Widened(own.values, more), columns=columns)

    both = widened(cases, found["unseen"]), widened(prepared.served, found["served"])
    return Prepared(reformed(task), *both, {**prepared.weights, learnt.weights: stored})


def _kept(path: Path, fit: Callable[[], Arrays]) -> Arrays:
    """One process fits it, and any others read that."""
    with locked(path.with_suffix(".lock")):
        with suppress(OSError, SafetensorError):
            return load(path.read_bytes())
        found = fit()
        with atomic_path(path) as unfinished:
            unfinished.touch(mode=0o600)
            unfinished.write_bytes(weights_bytes(found))
        return found


def _embeddings(source: Source, files: Path, model: Pretrained, folder: Path | None, cells: Cells) -> Floats:
    assert source.format.raw is not None
    embedder = partial(Embedder, files, source.format.raw, "cuda" if torch.cuda.is_available() else "cpu")
    key, cache = f"{model.sha256} {source.format.raw.array_rate}", folder and folder / "embeddings.sqlite"
    return embedded(embedder, key, cells, cache, f"Embedding {source.name}")


def _fitted(
    prepared: Prepared,
    index: int,
    training: Rows,
    cells: Cells | None,
    embed: Callable[[Cells], Floats] | None,
    spec: Mapping[str, Any] | None,
) -> Arrays:
    cases, source = prepared.cases, prepared.task.sources[index]
    assert cases.present is not None
    holders = np.flatnonzero(cases.present >> index & 1)
    learners = training[np.isin(training, holders) & (cases.label[training] >= 0)]
    if len(learners) < _FEWEST:
        raise InputError(
            f"{len(learners)} training cases have {source.name!r} and a label, and it takes {_FEWEST}. "
            "Supply more."
        )
    embeddings = embed(cells.take(holders)) if embed and cells else None
    reader = RoleCases(cases, prepared.task, holders, np.empty(0, np.int64))

    def inputs(rows: Rows) -> tuple[Floats, Cells | None, Floats | None]:
        values = np.concatenate([reader.read(rows[block])[source.name] for block in cases.blocks(rows)])
        own = None if embeddings is None else embeddings[np.searchsorted(holders, rows)]
        return values, cells and cells.take(rows), own

    targets, label = _targets(prepared.task, cases, learners)
    fold = unit_folds(cases.unit[learners], np.random.default_rng(0))
    stored, scores, keeps_rows = learn(
        source, Lessons(*inputs(learners), targets, label, cases.unit[learners], fold), spec
    )
    reading = LearntSource(source, stored)
    blocks = bar(f"Reading {source.name}", np.array_split(holders, -(-len(holders) // _BLOCK)), unit="block")
    parts = [reading.columns(*inputs(rows)) for rows in blocks]
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    served, unseen = np.zeros((2, len(cases), len(channels := channels_of(columns))), np.float32)
    served[holders] = np.column_stack(list(columns.values()))
    for name, own in scores.items():
        columns[name][np.searchsorted(holders, learners)] = own
    unseen[holders] = np.column_stack(list(columns.values()))
    names = np.frombuffer("\n".join(channels).encode(), np.uint8)
    found: Arrays = {
        "served": served,
        "unseen": unseen,
        "channels": names,
        "keeps_rows": np.array(keeps_rows),
    }
    return found | nested(stored=stored)


def _targets(task: Task, cases: CaseSet, rows: Ints) -> tuple[Floats, Any]:
    """What the scores estimate: which models are right, a number's rank, or the class. Then the label."""
    label = cases.label[rows]
    if cases.truth is None:
        return np.eye(len(task.classes))[label][:, len(task.classes) == 2 :], label
    if task.calls:
        return cases.truth[rows][:, list(task.calls)], label
    numbers = cases.truth[rows, 0]
    return np.searchsorted(np.sort(numbers), numbers)[:, None] / len(rows), numbers
