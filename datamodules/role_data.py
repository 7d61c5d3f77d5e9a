"""What all data modules share: roles, masks, costs and loaders."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from lightning import LightningDataModule
from numpy.typing import NDArray
from torch.utils.data import DataLoader

from routecert.arrays import Arrays
from routecert.data.answers import price_in, rough_classes
from routecert.data.questions.asking import Question
from routecert.datamodules.case_set import NO_LABEL, CaseSet, Rows, with_known_columns
from routecert.datamodules.roles.batches import RoleCases, already_collated
from routecert.datamodules.roles.content import with_keys
from routecert.datamodules.roles.draws import shuffled
from routecert.datamodules.roles.masking import Masking, MaskingKind, without_orphans
from routecert.errors import InputError
from routecert.parts import Configured
from routecert.protocols import Batch, RoleData
from routecert.ranges import Count, Whole, check_ranges
from routecert.splits import FEWEST_UNITS_NAMED, ROUTED_ROLES, Population, Role, SplitRecord
from routecert.store.migrations import earlier_unit_names
from routecert.task import Task
from routecert.truth import NO_TOLERANCE, is_number

_CEILING = 2  # times the dearest call in training
_THRESHOLDS = np.linspace(0.1, 0.9, 9)


@dataclass(frozen=True)
class Split:
    """The rows of each role, whom calibration stands for, and what the split left out.

    Where a routed role keeps one random case of each unit, `all_cases` may give every case of those units.
    No case may have the sources of the pattern `withheld`.
    """

    rows: Mapping[Role, Rows]
    population: Population
    notes: Sequence[str] = ()
    all_cases: Mapping[Role, Rows] = field(default_factory=dict)
    withheld: int = 0


@dataclass(frozen=True)
class _Roles:
    task: Task
    record: SplitRecord
    rows: Mapping[Role, Rows]
    split: Split
    whole: CaseSet


@dataclass(frozen=True)
class Prepared:
    """The cases once their sources have learnt from the training roles.

    Attributes:
        cases: Each with the values of models that never saw it.
        served: Each with the values that it would get in service.
        weights: What was learnt, by its hash.
    """

    task: Task
    cases: CaseSet
    served: CaseSet
    weights: Mapping[str, Arrays] = field(default_factory=dict)


class RoleDataModule(Configured, LightningDataModule):
    """A data set divided into roles. A subclass gives `read` and `split`."""

    NO_RETRAINING: ClassVar[frozenset[str]] = frozenset(
        {"data_dir", "file", "cache_dir", "download", "url", "sha256", "num_workers", "memory_gb", "costs"}
        | {"masking", "mask_rates", "mask_patterns", "mask_seed", "buy_masked"}
    )
    _fixed_roles: SplitRecord | None = None

    def __init__(
        self,
        *,
        batch_size: Count = 256,
        split_seed: Whole = 0,
        costs: dict[str, float] | None = None,
        masking: MaskingKind = "cold",
        mask_rates: float | dict[str, float] | None = None,
        mask_patterns: dict[str, float] | None = None,
        mask_seed: int = 0,
        buy_masked: bool = True,
        memory_gb: float = 2.0,
        num_workers: Whole = 2,
    ) -> None:
        """Check the options. No file is read before `prepare_data` or `setup`.

        Args:
            batch_size: Cases per batch.
            split_seed: Decides which unit gets which role, and draws simulated data.
            costs: Prices by source name, in place of the data set's own.
            masking: What tuning and held-out cases start with. `cold` is the mandatory sources alone,
                `rates` masks each source independently, `patterns` draws from `mask_patterns`, and
                `every` gives each non-empty pattern an equal share of the cases.
            mask_rates: For `rates`: the chance that a source is masked, for all or by source name.
            mask_patterns: For `patterns`: the weight of each starting pattern, such as `text+audio`.
            mask_seed: With a case's id, or else its content, decides its mask.
            buy_masked: Whether a masked source can be bought.
            memory_gb: Roles are held in memory up to this total. The rest streams from the cache.
            num_workers: Processes that read a streamed role.
        """
        super().__init__()
        check_ranges("data.", RoleDataModule.__init__, locals())
        if not memory_gb >= 0:
            raise InputError(f"data.memory_gb is {memory_gb}. Give 0 or more.")
        self.batch_size, self.split_seed, self.costs = batch_size, split_seed, dict(costs or {})
        self.masking = Masking(masking, mask_rates, mask_patterns, mask_seed, buy_masked)
        self.memory_gb, self.num_workers = memory_gb, num_workers

    def use_roles(self, record: SplitRecord | None) -> None:
        """Take the roles from a run's split record, if it is of this data. With None, assign them anew."""
        if record != self._fixed_roles:
            self._fixed_roles = record
            for name in ("_roles", "prepared", "_role_cases"):
                vars(self).pop(name, None)

    def read(self) -> CaseSet:
        """Every case, whatever its role."""
        raise InputError(f"{type(self).__name__} lacks `read`, so it cannot be a data set. Add that member.")

    def split(self, cases: CaseSet) -> Split:
        """Give the cases their roles, from `split_seed` alone."""
        raise InputError(f"{type(self).__name__} lacks `split`. Add that member, or subclass UnitDataModule.")

    def questions_about(self, cases: CaseSet) -> list[Question]:
        """What the user must say of these cases before they are certified."""
        return []

    @property
    def all_cases(self) -> CaseSet:
        return self._roles.whole

    def prepare_data(self) -> None:
        self.setup()

    def setup(self, stage: str | None = None) -> None:
        _ = self._roles

    def learn(self, prepared: Prepared, rows: Mapping[Role, Rows]) -> Prepared:
        """Fit whatever the sources' values come from, on the training roles alone."""
        return prepared

    @cached_property
    def prepared(self) -> Prepared:
        own = self._roles
        cases = own.whole
        if own.split.withheld:
            cases = replace(cases, present=_present(cases, own.task) & ~own.split.withheld)
        if own.task.answers_numbers:
            cases = _with_ranks(cases, own.rows["reference"])
        return self.learn(Prepared(own.task, cases, cases), own.rows)

    @property
    def outline(self) -> Task:
        """The task before its sources have learnt anything, which may take long."""
        return self._roles.task

    @property
    def task(self) -> Task:
        return self.prepared.task

    @property
    def splits(self) -> SplitRecord:
        return self._roles.record

    @property
    def may_shift(self) -> bool:
        """Whether the roles follow folds or time, so that calibration can differ from training."""
        return self._roles.whole.fold is not None or self._roles.whole.time is not None

    def loader(self, role: Role, *, shuffle: bool = False) -> DataLoader[Batch]:
        """Each case of the role once, in the order of `splits` unless shuffled."""
        roles = self._role_cases
        if role not in roles:
            raise InputError(f"This split has no {role} role. Its roles are {', '.join(roles)}.")
        cases = roles[role]
        n_held = sum(len(other) for other in roles.values() if other.held is not None)
        if cases.held is None and (n_held + len(cases)) * cases.cases.bytes_per_case <= self.memory_gb * 1e9:
            cases.hold()
        workers = self.num_workers if cases.held is None else 0
        return DataLoader(
            cases,
            min(self.batch_size, len(cases)),
            shuffle=shuffle,
            num_workers=workers,
            collate_fn=already_collated,
        )

    def train_dataloader(self) -> DataLoader[Batch]:
        return self.loader("reference", shuffle=True)

    def val_dataloader(self) -> DataLoader[Batch]:
        return self.loader("tuning")

    def test_dataloader(self) -> DataLoader[Batch]:
        return self.loader("evaluation")

    def priced(self, task: Task) -> Task:
        """The task at this module's costs. Call it before a long read, so that bad options fail early."""
        for index in task.members(task.pattern_of(self.costs)):
            if index in task.calls and task.calls[index].price:
                raise InputError(f"{task.names[index]!r} has a price for each call. Drop it from data.costs.")
        self.masking.describe(task)
        sources = (replace(source, cost=self.costs.get(source.name, source.cost)) for source in task.sources)
        return replace(task, sources=tuple(sources))

    def _identified(self, cases: CaseSet) -> CaseSet:
        """The cases with the keys and units by which their roles are assigned."""
        return with_keys(cases)

    @cached_property
    def _roles(self) -> _Roles:
        cases = self._identified(self.read())
        task = self.priced(cases.task)
        split = self.split(cases)
        rows = {role: _in_order(cases, members) for role, members in split.rows.items() if len(members)}
        fixed = self._fixed_roles
        recorded = None if fixed is None else _as_recorded(cases, fixed)
        if fixed is not None and recorded is not None:
            cases, split = recorded, _recorded_split(recorded, split, fixed)
            rows = dict(split.rows)
        present, starts = _present(cases, task), self.masking.describe(task)
        if task.mandatory_pattern != task.full_pattern and self.masking.kind != "cold":
            lacks = any((present[members] != task.full_pattern).any() for members in rows.values())
            starts += ", among the sources that a case has" * lacks
        record = SplitRecord(
            _by_role(cases.case_id, rows),
            _by_role(cases.unit, rows),
            cases.content_hash(),
            replace(split.population, starts=starts),
            (*cases.notes, *split.notes),
            is_fixed=recorded is not None,
        )
        if not task.calls and not task.truth:
            _check_classes(task, cases.label[rows["reference"]])
        # The models of a run with fixed roles were built for every category.
        task = with_known_columns(task, cases, rows, 1 if record.is_fixed else FEWEST_UNITS_NAMED)
        return _Roles(_with_known_models(task, cases, rows["reference"]), record, rows, split, cases)

    @cached_property
    def _role_cases(self) -> dict[Role, RoleCases]:
        return self._masked(self.prepared.cases, self.task, self._roles.rows)

    def as_served(self) -> Self:
        """A view in which training cases too have the values that service would give them."""
        if self.prepared.served is self.prepared.cases:
            return self
        view = copy.copy(self)
        view._role_cases = self._masked(self.prepared.served, self.task, self._roles.rows)
        return view

    def _with_all_cases(self) -> Self:
        own = self._roles
        if not own.split.all_cases:
            return self
        cases, role_cases = self.prepared.cases, self._role_cases
        rows = {role: _in_order(cases, members) for role, members in own.split.all_cases.items()}
        record = replace(
            own.record,
            case_ids={**own.record.case_ids, **_by_role(cases.case_id, rows)},
            units={**own.record.units, **_by_role(cases.unit, rows)},
            population=replace(own.record.population, all_cases=True),
        )
        view = copy.copy(self)
        view._roles = replace(own, record=record)
        view._role_cases = {**role_cases, **self._masked(cases, self.task, rows)}
        return view

    def _masked(self, cases: CaseSet, task: Task, rows: Mapping[Role, Rows]) -> dict[Role, RoleCases]:
        present, roles = _present(cases, task), {}
        for role, members in rows.items():
            observed, available = np.full(len(members), task.mandatory_pattern), present[members]
            if role in ROUTED_ROLES:
                observed = self.masking.starts(task, cases.draw_key[members]) & available
                available = available if self.masking.can_buy else observed
            masks = np.stack([observed, available, present[members]], axis=1)
            roles[role] = RoleCases(cases, task, members, masks)
        return roles


def data_to_route(data: RoleData, all_cases: bool) -> RoleData:
    """The data, or a view whose routed roles hold every case of their units. The run's split is unchanged."""
    return data._with_all_cases() if all_cases and isinstance(data, RoleDataModule) else data


def _as_recorded(cases: CaseSet, record: SplitRecord) -> CaseSet | None:
    """The cases with their units named as in the record, or None if it is of other data."""
    renamed = replace(cases, unit=earlier_unit_names(cases.case_id, cases.unit))
    return next((own for own in (cases, renamed) if own.content_hash() == record.data_hash), None)


def _recorded_split(cases: CaseSet, fresh: Split, record: SplitRecord) -> Split:
    """The record's roles, in its order. A fresh split tells which further cases of their units are usable."""
    row_of = {case: row for row, case in enumerate(cases.case_id.tolist())}
    rows = {role: np.array([row_of[case] for case in ids]) for role, ids in record.case_ids.items()}
    usable = np.unique(np.concatenate([*fresh.rows.values(), *fresh.all_cases.values()]))
    all_cases = {role: usable[np.isin(cases.unit[usable], record.units[role])] for role in fresh.all_cases}
    return Split(rows, record.population, fresh.notes, all_cases)


def _present(cases: CaseSet, task: Task) -> NDArray[np.int64]:
    present = np.full(len(cases), task.full_pattern) if cases.present is None else cases.present
    return without_orphans(task, present)


def _by_role(names: NDArray[np.str_], rows: Mapping[Role, Rows]) -> dict[Role, list[str]]:
    return {role: names[members].tolist() for role, members in rows.items()}


def _in_order(cases: CaseSet, rows: Rows) -> Rows:
    return np.sort(rows) if cases.key is None else rows[shuffled(cases.key[rows], 0, "order")]


def _with_known_models(task: Task, cases: CaseSet, training: Rows) -> Task:
    """With each model's accuracy, and its mean price where that differs by call."""
    sources = list(task.sources)
    for index, call in task.calls.items():
        assert cases.truth is not None
        values = (cases.values[training[block]][:, cases.columns[index]] for block in cases.blocks(training))
        prices, right = np.concatenate(list(map(price_in, values))), cases.truth[training, index]
        call = replace(call, accuracy=round(float(np.nansum(right) / max(np.isfinite(right).sum(), 1)), 3))
        if call.price:
            call = replace(call, ceiling=call.ceiling or float(f"{_CEILING * prices.max():.2g}"))
        cost = float(f"{prices.mean():.6g}") if call.price else sources[index].cost
        sources[index] = replace(sources[index], cost=cost, format=replace(sources[index].format, call=call))
    return replace(task, sources=tuple(sources))


def _with_ranks(cases: CaseSet, training: Rows) -> CaseSet:
    """An encoder learns a number from the training labels' deciles that it exceeds."""
    assert cases.truth is not None
    if not len(known := cases.truth[training][cases.label[training] != NO_LABEL]):
        raise InputError("No training case has a label. Check data.label.")
    above = (cases.truth > np.quantile(known, _THRESHOLDS)).astype(np.float32)
    return replace(cases, label=rough_classes(cases.truth, float(np.median(known))), extra_targets=above)


def _check_classes(task: Task, labels: Rows) -> None:
    counts = np.bincount(labels[labels != NO_LABEL], minlength=len(task.classes))
    if absent := [repr(name) for name, count in zip(task.classes, counts, strict=True) if not count]:
        raise InputError(
            f"The reference role has no case of the class {', '.join(absent[:10])}, so no model can learn "
            "it. Supply more cases of it, merge it with another class, or change the split."
            + f" {NO_TOLERANCE}"
            * all(map(is_number, task.classes))
        )
