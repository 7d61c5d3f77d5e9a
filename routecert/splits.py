"""The data roles, and the record that shows they are disjoint."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path
from typing import Literal

from routecert.errors import InputError
from routecert.store.files import read_json, write_json
from routecert.store.formats import Stored
from routecert.store.migrations import migrate_splits

# No case is assigned to `planning`: routed cases with that role are simulated routes of training cases.
Role = Literal[
    "reference", "completion", "tuning", "calibration", "audit", "evaluation", "unseen", "planning"
]
REQUIRED_ROLES: tuple[Role, ...] = ("reference", "completion", "tuning", "calibration", "evaluation")
# Drawn from the population that the certificate covers.
POPULATION_ROLES: tuple[Role, ...] = ("calibration", "audit", "evaluation")
# `unseen` holds whole units, to show how a "these units only" certificate fares on new ones.
HELD_OUT_ROLES: tuple[Role, ...] = (*POPULATION_ROLES, "unseen")
ROUTED_ROLES: tuple[Role, ...] = ("tuning", *HELD_OUT_ROLES)
TRAINING_ROLES: tuple[Role, ...] = ("reference", "completion", "tuning")
FEWEST_UNITS_NAMED = 10  # a value that fewer have could point to a person, so it stays in the run folder


@dataclass(frozen=True)
class Population:
    """Whom a certificate covers.

    Attributes:
        kind: `new_units` has one case per unit in calibration. `these_units` draws calibration, audit
            and evaluation cases from the same few units, and promises nothing about another.
        description: A noun phrase, for the statement.
        unit: What a unit is called: patient, subject, speaker.
        starts: The distribution of initial masks in words. Deployment must match it.
        simulated: The data is generated.
        all_cases: For `new_units`, the routed roles hold every case of their units.
        assumptions: Clauses that follow "It assumes that" in the statement.
    """

    kind: Literal["new_units", "these_units"] = "new_units"
    description: str = "new cases drawn like the calibration cases"
    unit: str = "unit"
    starts: str = "every case starts with nothing observed"
    simulated: bool = False
    all_cases: bool = False
    assumptions: tuple[str, ...] = ()


@dataclass(frozen=True)
class SplitRecord(Stored):
    """Which case and unit went to which role. It cannot be built from roles that overlap.

    Attributes:
        case_ids: For each role that has cases, their ids in the loader's order.
        units: The unit of each of those cases.
        data_hash: Identifies the values and labels, whatever their path, costs, masks and split.
        population: Whom the calibration role stands for.
        notes: What was left out or repaired, with counts.
        is_fixed: The roles cannot be assigned again from the seed, so a run takes them from this record.
    """

    case_ids: Mapping[Role, Sequence[str]]
    units: Mapping[Role, Sequence[str]]
    data_hash: str
    population: Population = field(default_factory=Population)
    notes: Sequence[str] = ()
    is_fixed: bool = False

    def __post_init__(self) -> None:
        unit, shared_units = self.population.unit, self.population.kind == "these_units"
        for role in REQUIRED_ROLES:
            if not self.case_ids.get(role):
                raise InputError(f"The {role} role has no cases. Supply more {unit}s, or change the split.")
        unit_sets = {role: set(units) for role, units in self.units.items()}
        for first, second in combinations(unit_sets, 2):
            both = unit_sets[first] & unit_sets[second]
            if both and not (shared_units and first in POPULATION_ROLES and second in POPULATION_ROLES):
                raise InputError(
                    f"The {unit} {min(both)!r} is in both the {first} and the {second} role, which would "
                    f"void the certificate. Give each {unit} one role."
                )
        if repeat := first_repeat(cases := [case for ids in self.case_ids.values() for case in ids]):
            raise InputError(f"The case id {cases[repeat[0]]!r} occurs twice. Give each case its own id.")
        for role in () if shared_units or self.population.all_cases else POPULATION_ROLES:
            if repeat := first_repeat(units := self.units.get(role, ())):
                raise InputError(
                    f"The {unit} {units[repeat[0]]!r} has several cases in the {role} role, and they are not "
                    f"independent. Keep one case per {unit}, or certify for these {unit}s only."
                )


def read_splits(path: Path) -> SplitRecord:
    stored = migrate_splits(read_json(path))
    try:
        return SplitRecord.from_json(stored)
    except InputError as error:
        raise InputError(f"{path} is damaged: {error} Restore it from a copy.") from None


def keep_splits(path: Path, splits: SplitRecord) -> None:
    """Write a run's split record once, and refuse to mix in another. Masks may differ."""
    if not path.exists():
        write_json(path, splits.to_json())
        return
    stored, current = read_json(path), splits.to_json()
    if any(stored.get(key) != current[key] for key in ("data_hash", "case_ids", "units")):
        raise InputError(
            f"{path} records other data or another split. Give the data that this run was made from, "
            "or use a new run_dir."
        )


def first_repeat(names: Sequence[str]) -> tuple[int, int] | None:
    """The rows of the first name that occurs twice."""
    seen: dict[str, int] = {}
    for row, name in enumerate(names if len(set(names)) < len(names) else ()):
        if (first := seen.setdefault(name, row)) != row:
            return first, row
    return None
