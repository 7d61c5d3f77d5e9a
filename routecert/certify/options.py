"""What to certify, and how."""

import math
from collections.abc import Collection
from dataclasses import dataclass, field, fields
from typing import Literal, get_args, get_origin

from routecert.errors import InputError
from routecert.task import Task

MAX_STARTS = 5


@dataclass(frozen=True)
class CertificationOptions:
    """The guarantee to certify. Fix it before looking at calibration results.

    Attributes:
        alpha: The cap on the error rate among answers. For Cov, the cap on miscoverage.
        delta: The chance, over the calibration draw, that a Risk certificate is false.
        target: What an answer must agree with: the reference model's decision with every source, or
            the true label.
        kind: `risk` caps the error among answers. `cov` gives prediction sets, and answers on singletons.
        scope: `pointwise` holds for each pattern on its own, and `simultaneous` for all at once.
        test: `tuned_start` tests a ladder of cutoffs on all of calibration. `split` is the paper's rule:
            choose one cutoff on a part of calibration, and test it on the rest.
        class_alpha: Caps by answered class, such as {normal: 0.05}. Each pattern and class is then
            certified on its own, and the classes not named get `alpha`.
        miss_cap: Caps on the share of a true class that is answered wrongly, such as {MI: 0.1}.
        cells: What is certified as one: a terminal `pattern`, a `start` with its terminal pattern, all
            patterns with the same `n_missing` sources, or a cell of `map`. `pooled` and `global_cutoff`
            are baselines with no guarantee for any pattern.
        cell_map: For `cells: map`, the patterns in each named cell.
        patterns: The only patterns or cells that may answer. By default a simultaneous claim takes
            those that the tuning cases reach often enough.
        n_starts: The most starts that share δ in the `tuned_start` test, from 1 to 5.
        split_fraction: The share of calibration on which the `split` test chooses its cutoff.
        a_min: For Cov, the answer rate that every pattern is assumed to reach. It calibrates at
            `alpha` × `a_min`, and so caps the average error among answers at `alpha`.
        audit_cap: γ, the cap on true-label risk that the audit role must confirm for a reference target.
        audit_delta: δ′, the chance that the audit is wrong. It adds to `delta`.
        family: How calibration may choose among several policies: `simultaneous` tests them all,
            `sequential` walks them in order, `select` chooses on one part and certifies on the rest, and
            `kfold` does that for each fold. `none` certifies one calibration-blind policy.
        selection_fraction: For `select`, the share of calibration that joins the tuning cases in choosing.
        folds: For `kfold`, the number of folds.
        max_cost: Deploy the policy with the most answers within this mean cost.
        min_answered: Deploy the cheapest policy that answers this share of cases.
        seed: Seeds every random division of the calibration cases.
    """

    alpha: float = 0.1
    delta: float = 0.1
    target: Literal["reference", "label"] = "reference"
    kind: Literal["risk", "cov"] = "risk"
    scope: Literal["pointwise", "simultaneous"] = "pointwise"
    test: Literal["tuned_start", "split"] = "tuned_start"
    class_alpha: dict[str, float] = field(default_factory=dict)
    miss_cap: dict[str, float] = field(default_factory=dict)
    cells: Literal["pattern", "start", "n_missing", "map", "pooled", "global_cutoff"] = "pattern"
    cell_map: dict[str, list[str]] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)
    n_starts: int = 3
    split_fraction: float = 0.3
    a_min: float | None = None
    audit_cap: float | None = None
    audit_delta: float = 0.05
    family: Literal["none", "simultaneous", "sequential", "select", "kfold"] = "none"
    selection_fraction: float = 0.2
    folds: int = 3
    max_cost: float | None = None
    min_answered: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("class_alpha", "miss_cap"):  # YAML reads the class name 1 as a number
            object.__setattr__(self, name, {str(key): cap for key, cap in getattr(self, name).items()})
        self._check_values()
        self._check_combination()

    @property
    def is_simultaneous(self) -> bool:
        return self.scope == "simultaneous" or self.family in ("simultaneous", "sequential")

    def alpha_of(self, emitted_class: str | None) -> float:
        return self.alpha if emitted_class is None else self.class_alpha.get(emitted_class, self.alpha)

    def check(self, task: Task, *, n_policies: int, roles: Collection[str]) -> None:
        """Refuse what cannot work for this task, this many policies and the roles that have cases."""
        self.check_classes(task.classes)
        mapped = [task.parse_pattern(name) for names in self.cell_map.values() for name in names]
        if len(set(mapped)) < len(mapped):
            raise InputError("certification.cell_map names a pattern twice. Put each pattern in one cell.")
        for name in self.patterns if self.cells == "pattern" else ():
            task.parse_pattern(name)
        if n_policies > 1 and self.family == "none":
            raise InputError(
                f"Letting calibration choose among {n_policies} policies voids a plain certificate. Set "
                "certification.family to simultaneous, sequential, select or kfold."
            )
        if self.audit_cap is not None and "audit" not in roles:
            raise InputError(
                "certification.audit_cap needs cases in the audit role, and there are none. Give the data "
                "an audit role, or certify true labels directly with certification.target label."
            )
        if self.family == "select" and self.selection_fraction == 0 and "tuning" not in roles:
            raise InputError(
                "There are no tuning cases to select on. Raise certification.selection_fraction."
            )

    def check_classes(self, classes: Collection[str]) -> None:
        for option in ("class_alpha", "miss_cap"):
            for name in getattr(self, option):
                if name not in classes:
                    raise InputError(
                        f"The option {option} names {name!r}, which is no class. "
                        f"Choose from {', '.join(classes)}."
                    )

    def _check_values(self) -> None:
        for option in fields(self):
            value, choices = getattr(self, option.name), get_args(option.type)
            if get_origin(option.type) is Literal:
                _require(value in choices, option.name, value, f"one of {', '.join(choices)}")
        shares = {name: getattr(self, name) for name in ("alpha", "delta", "split_fraction", "audit_delta")}
        shares |= {f"class_alpha.{name}": cap for name, cap in self.class_alpha.items()}
        shares |= {f"miss_cap.{name}": cap for name, cap in self.miss_cap.items()}
        shares |= {} if self.audit_cap is None else {"audit_cap": self.audit_cap}
        for name, share in shares.items():
            _require(0 < share < 1, name, share, "a number strictly between 0 and 1")
        for name, rate in (("a_min", self.a_min), ("min_answered", self.min_answered)):
            _require(rate is None or 0 < rate <= 1, name, rate, "a number above 0 and at most 1")
        fraction, cost = self.selection_fraction, self.max_cost
        _require(0 <= fraction < 1, "selection_fraction", fraction, "a number from 0 to below 1")
        _require(cost is None or 0 <= cost < math.inf, "max_cost", cost, "a finite cost of 0 or more")
        _require(1 <= self.n_starts <= MAX_STARTS, "n_starts", self.n_starts, f"1 to {MAX_STARTS}")
        _require(self.folds >= 2, "folds", self.folds, "2 or more")
        _require(self.seed >= 0, "seed", self.seed, "0 or more")

    def _check_combination(self) -> None:
        risk_only = {
            "scope": self.scope != "pointwise",
            "class_alpha": bool(self.class_alpha),
            "miss_cap": bool(self.miss_cap),
            "audit_cap": self.audit_cap is not None,
            "family": self.family != "none",
        }
        for name in (name for name, used in risk_only.items() if used):
            if self.kind == "cov":
                raise InputError(f"certification.{name} works only with kind risk. Drop one of the two.")
            if self.cells == "global_cutoff":
                raise InputError(f"certification.{name} needs a test, and cells global_cutoff has none.")
        aims = (self.max_cost is not None) + (self.min_answered is not None)
        audited = self.audit_cap is not None
        conflicts = {
            "cells global_cutoff works only with kind risk. Drop one of the two": (
                self.kind == "cov" and self.cells == "global_cutoff"
            ),
            "a_min works only with kind cov. Drop it": self.a_min is not None and self.kind != "cov",
            "cell_map and cells map go together. Give both": bool(self.cell_map) != (self.cells == "map"),
            "max_cost and min_answered are two aims. Give one": aims > 1,
            "max_cost and min_answered choose within a family. Set certification.family too": (
                aims > 0 and self.family == "none"
            ),
            "audit_cap bounds the reference model's error, so it needs target reference. Drop one": (
                audited and self.target != "reference"
            ),
            "audit_delta and delta add up to 1 or more. Lower them": (
                audited and self.delta + self.audit_delta >= 1
            ),
            "family sequential takes neither test split nor miss_cap. Use family simultaneous": (
                self.family == "sequential" and (self.test == "split" or bool(self.miss_cap))
            ),
        }
        for message in (message for message, holds in conflicts.items() if holds):
            raise InputError(f"certification.{message}.")
        lowest = min([self.alpha, *self.class_alpha.values()])
        if self.audit_cap is not None and self.test == "tuned_start" and self.audit_cap <= lowest:
            raise InputError(
                f"certification.audit_cap is {self.audit_cap}, which leaves nothing for the reference "
                f"model's error on top of alpha {lowest}. Raise the cap, or lower alpha."
            )


def _require(holds: bool, name: str, value: object, wanted: str) -> None:
    if not holds:
        raise InputError(f"certification.{name} is {value!r}. Give {wanted}.")
