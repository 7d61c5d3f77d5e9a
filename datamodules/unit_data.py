"""Data sets in files, whose units are assigned to the roles by shares."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from routecert.data.questions.asking import Question
from routecert.data.questions.table import Inputs
from routecert.data.thinning import Missing, assumptions
from routecert.datamodules.case_set import NO_LABEL, CaseSet, Rows
from routecert.datamodules.role_data import RoleDataModule, Split
from routecert.datamodules.roles.content import salt_of, with_repeats_settled
from routecert.datamodules.roles.masking import as_bits, without_orphans
from routecert.datamodules.roles.recorded import as_if_ordered
from routecert.datamodules.roles.splitting import FOLDS, checked_shares, split_by_unit
from routecert.errors import InputError
from routecert.ranges import check_ranges
from routecert.splits import POPULATION_ROLES, Population

PopulationKind = Literal["new_units", "these_units"]


@dataclass(frozen=True)
class Sampling:
    """How a data set's cases came about. `read` sets it, as it can depend on the files.

    Attributes:
        case: What a case is called.
        unit: What a unit is called. The same word as `case` says that each case is its own unit.
        kind: The population, unless the user chooses one.
        complete_only: Whether cases that lack a source are left out, unless the user chooses.
        hidden_unit: The units that cluster the cases, where the files do not identify them.
        proviso: Ends the population's description.
        dropped: The classes that the loader leaves out, such as "frustrated utterances".
    """

    case: str
    unit: str
    kind: PopulationKind = "new_units"
    complete_only: bool = True
    hidden_unit: str | None = None
    proviso: str = ""
    dropped: str = ""


class UnitDataModule(RoleDataModule):
    """Assigns whole units to the roles. A subclass gives `read`, which may also set `sampling`."""

    sampling = Sampling("case", "unit")

    def __init__(
        self,
        data_dir: str | None = None,
        *,
        population: PopulationKind | None = None,
        shares: dict[str, float] | None = None,
        complete_only: bool | None = None,
        missing: Missing | None = None,
        cache_dir: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Data in files.

        Args:
            data_dir: The data's file, folder or zip archive, or a folder above them.
            population: Whom the certificate covers. `new_units` keeps one case per held-out unit.
                `these_units` draws calibration and evaluation cases from the same few units, and is the
                default for MHEALTH and IEMOCAP.
            shares: Relative shares of the units by role, where the default should change: reference 0.35,
                completion 0.15, tuning 0.1, calibration 0.25, audit 0, evaluation 0.15, and for
                `these_units` unseen 0.1.
            complete_only: Leave out cases that lack a source. The default is true, except for OwnData.
            missing: Why values are absent. `not_ordered` ones can be ordered in service, so their absence is
                never evidence. `unavailable` ones will be absent there for the same reasons.
            cache_dir: Where parsed data is kept. For public data sets the default is $ROUTECERT_CACHE or
                ~/.cache/routecert. Your own data stays in memory or in the run folder.
        """
        super().__init__(**kwargs)
        check_ranges("data.", UnitDataModule.__init__, locals())
        self.data_dir, self.cache_dir, self.missing = data_dir, cache_dir, missing
        self.population, self.shares, self.complete_only = population, checked_shares(shares), complete_only

    def split(self, cases: CaseSet) -> Split:
        sampling, shares = self.sampling, self.shares
        kind = self.population or sampling.kind
        if sampling.hidden_unit:
            if kind == "new_units":
                raise InputError(
                    f"The files do not identify the {sampling.hidden_unit}s, so no certificate can cover "
                    "new ones. Set data.population to these_units, or supply files with ids."
                )
            shares = {**shares, "unseen": 0.0}
        elif kind == "these_units" and sampling.case == sampling.unit:
            raise InputError("data.population is these_units, and there are no units. Set data.unit.")
        if cases.time is not None and (kind == "these_units" or cases.fold is not None):
            raise InputError("data.time deals the roles, as data.fold and these_units do. Give one of them.")
        (rows, proviso, notes), seed = self._usable(cases), self.split_seed + salt_of(cases)
        split = split_by_unit(cases, rows, shares, Population(kind, unit=sampling.unit), seed)
        if self.missing == "not_ordered":
            split, proviso = as_if_ordered(cases, replace(split, notes=()), seed), ""
        drawn = np.concatenate([split.rows[role] for role in POPULATION_ROLES if role in split.rows])
        units = np.unique(cases.unit[drawn]).tolist()
        case, unit = sampling.case, sampling.unit
        # Cases cluster in bouts or sessions, so those of another recording of the same unit are not covered.
        of = "drawn at random from these recordings of"
        if sampling.hidden_unit:
            description = f"{case}s {of} the test fold's {sampling.hidden_unit}s only"
            notes.append(
                f"The files do not identify the {sampling.hidden_unit}s: the reference and completion roles "
                "may share them, and there is no role of unseen ones."
            )
        elif kind == "these_units":
            description = f"{case}s {of} the {len(units):,} calibration {unit}s only"
        elif case == unit:
            description = f"new {case}s drawn like the calibration {case}s"
        else:
            description = f"a random {case} of a new {unit} drawn like the calibration {unit}s"
        description += proviso + sampling.proviso + cases.proviso
        if sampling.dropped:
            description += f", leaving out {sampling.dropped}"
        # Where a case is its own unit, the others of that unit are copies.
        all_cases = {} if case == unit else split.all_cases
        assumed = assumptions(self.missing, cases.task)
        assumed += ("future cases are like those of the calibration period",) * (cases.time is not None)
        population = replace(split.population, description=description, assumptions=assumed)
        notes += split.notes
        if all_cases:
            notes[-1] += " The certificate may test those too, by certification.per_unit."
        return Split(split.rows, population, tuple(notes), all_cases, split.withheld)

    def questions_about(self, cases: CaseSet) -> list[Question]:
        """Only a user's own rows raise any."""
        if cases.content is None or cases.present is None:
            return []
        label = cases.label if cases.excluded is None else np.where(cases.excluded, NO_LABEL, cases.label)
        unit = np.unique(cases.unit, return_inverse=True)[1]
        inputs = Inputs(cases.task, cases.values.__getitem__, cases.present, label, unit)
        absence = [] if self.missing else inputs.about_absence(of_sources=not self._takes_complete_only)
        return [*self._questions_about_columns(cases, inputs), *absence]

    def _questions_about_columns(self, cases: CaseSet, inputs: Inputs) -> list[Question]:
        return []

    @property
    def _takes_complete_only(self) -> bool:
        return self.sampling.complete_only if self.complete_only is None else self.complete_only

    def _identified(self, cases: CaseSet) -> CaseSet:
        return with_repeats_settled(super()._identified(cases))

    def _usable(self, cases: CaseSet) -> tuple[Rows, str, list[str]]:
        """The rows that get a role, how that narrows the population, and counts of the rest."""
        task, case = cases.task, self.sampling.case
        usable, proviso, notes = np.ones(len(cases), dtype=bool), "", []
        if cases.fold is not None and not (usable := np.isin(cases.fold, FOLDS)).all():
            notes.append(f"Left out {(~usable).sum():,} {case}s that are in no fold.")
        if cases.excluded is not None:
            usable &= ~cases.excluded
        if cases.present is not None and (cases.present != task.full_pattern).any():
            counts = (~as_bits(cases.present, len(task.sources))).sum(axis=0)
            lacking = ", ".join(f"{name} {n:,}" for name, n in zip(task.names, counts, strict=True) if n)
            notes.append(f"Of {len(cases):,} {case}s, these lack a source: {lacking}.")
            complete_only = self._takes_complete_only
            needed = task.full_pattern if complete_only else task.mandatory_pattern
            short = usable & (without_orphans(task, cases.present) & needed != needed)
            if short.any():
                which = "every source" if complete_only else task.pattern_name(needed)
                notes.append(f"Left out {short.sum():,} {case}s that do not have {which}.")
                usable, proviso = usable & ~short, f", among those with {which}"
        if not usable.any():
            raise InputError(f"No {case} is left. {' '.join(notes)} Check the files and data.complete_only.")
        return np.flatnonzero(usable), proviso, notes
