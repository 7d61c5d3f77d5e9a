"""What to certify, and how."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict

from routecert.errors import InputError
from routecert.parts import Part, check_name, is_class_path, name_of
from routecert.ranges import AboveZeroToOne, BelowOne, NotNegative, Range, Share, Whole, check_ranges
from routecert.store.formats import Stored, to_plain
from routecert.task import Task

KINDS = ("risk", "cov")
BY_CLASS = ("class_alpha", "miss_cap", "decline_cap", "prevalence")  # the options whose keys are classes
StartCount = Annotated[int, Range(ge=1, le=5)]
LookCount = Annotated[int, Range(ge=1, le=1000)]
REDRAW_CHANCE = 0.01  # that a sample at a stated prevalence wants more of a class than there are


@dataclass(frozen=True)
class CertificationOptions(Stored):
    """The guarantee to certify. Fix it before looking at calibration results.

    Attributes:
        alpha: The cap on the error rate among answers. For Cov, the cap on miscoverage.
        delta: The chance, over the calibration draw, that a Risk certificate is false.
        target: What an answer must agree with: the true `label`, or the `reference` model's decision with
            every source. `auto` becomes label, or with `audit_cap` reference.
        kind: `risk` caps the error among answers. `cov` gives prediction sets, and answers on singletons.
            Or the class path of your own `Certifier`.
        scope: `pointwise` holds for each pattern on its own, and `simultaneous` for all at once. Cov and
            the global cutoff have no δ to share, and so are always pointwise.
        test: `tuned_start` tests a ladder of cutoffs on all of calibration. `split` is the paper's rule:
            choose one cutoff on a part of calibration, and test it on the rest.
        class_alpha: Caps by answered class, such as {normal: 0.05}. Each pattern and class is then
            certified on its own, and the classes not named get `alpha`.
        miss_cap: Caps on the share of a true class that is answered wrongly, such as {MI: 0.1}. A cap of
            1 accepts any share.
        decline_cap: Caps on the share of a true class that is declined, such as {MI: 0.3}. They are tested on
            the evaluation cases, and nothing is answered unless they pass.
        cells: What is certified as one: a terminal `pattern`, a `start` with its terminal pattern, all
            patterns with the same `n_missing` sources, or a cell of `map`. `pooled` and `global_cutoff`
            are baselines with no guarantee for any pattern.
        cell_map: For `cells: map`, the patterns in each named cell.
        patterns: The only patterns or cells that may answer. By default, all that have enough cases.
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
        per_unit: For units with several cases, as in a random case of a new patient. `one` tests one random
            case of each, `all` tests every case by betting on units, and `auto` takes whichever answers more
            on the tuning cases. If null, calibration must already hold one case per unit.
        delta_shares: How a simultaneous claim shares δ among patterns: `equal`, `by_size`, or `by_need`,
            which gives most where the tuning cases show that it brings the most answers.
        shares_from: Which patterns get a share, and their sizes. `calibration` counts the calibration cases
            at each. `tuning` is the paper's rule, which counts the tuning cases alone.
        looks: How many times you may add calibration cases and certify, declared before the first time.
            Each look gets δ / `looks`.
        prevalence: The share of true classes in deployment, such as {MI: 0.4}, where it is not calibration's.
            Classes that are not named share the rest as they do in calibration.
        bill_delta: Where there are evaluation cases, the mean cost and the answered share are bounded on
            them. This is the chance that either bound is false, and it adds to `delta`. Null bounds nothing.
        cost_limit: For the bill of a table, the most that one case can cost.
        init_args: The options of your own certifier.
        confidence_weight: How many tuning cases the model's own confidence is worth when the `tuned_start`
            test places its starts. It helps where tuning cases are few, and has no bearing on validity.
    """

    # A stored option that this release does not know must not be dropped.
    __pydantic_config__ = ConfigDict(extra="forbid")

    alpha: Share = 0.1
    delta: Share = 0.1
    target: Literal["auto", "label", "reference"] = "auto"
    kind: str = "risk"
    scope: Literal["pointwise", "simultaneous"] = "simultaneous"
    test: Literal["tuned_start", "split"] = "tuned_start"
    class_alpha: dict[str, Share] = field(default_factory=dict)
    miss_cap: dict[str, AboveZeroToOne] = field(default_factory=dict)
    cells: Literal["pattern", "start", "n_missing", "map", "pooled", "global_cutoff"] = "pattern"
    cell_map: dict[str, list[str]] = field(default_factory=dict)
    patterns: list[str] = field(default_factory=list)
    n_starts: StartCount = 3
    split_fraction: Share = 0.3
    a_min: AboveZeroToOne | None = None
    audit_cap: Share | None = None
    audit_delta: Share = 0.05
    family: Literal["none", "simultaneous", "sequential", "select", "kfold"] = "none"
    selection_fraction: BelowOne = 0.2
    folds: Annotated[int, Range(ge=2, le=1000)] = 3
    max_cost: NotNegative | None = None
    min_answered: AboveZeroToOne | None = None
    seed: Whole = 0
    init_args: dict[str, Any] = field(default_factory=dict)
    per_unit: Literal["one", "all", "auto"] | None = "auto"
    delta_shares: Literal["equal", "by_size", "by_need"] = "by_need"
    shares_from: Literal["calibration", "tuning"] = "calibration"
    looks: LookCount = 1
    prevalence: dict[str, Share] = field(default_factory=dict)
    bill_delta: Share | None = 0.05
    cost_limit: NotNegative | None = None
    confidence_weight: Whole = 300
    decline_cap: dict[str, Share] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in BY_CLASS:  # YAML reads the class name 1 as a number
            object.__setattr__(self, name, {str(key): cap for key, cap in getattr(self, name).items()})
        if self.target == "auto":
            object.__setattr__(self, "target", "label" if self.audit_cap is None else "reference")
        check_ranges("certification.", CertificationOptions, vars(self))
        check_name("certification.kind", self.kind, KINDS)
        self._check_combination()

    @classmethod
    def of(cls, certifier: Part, **options: Any) -> Self:
        """The options that stand for a `Certifier` object, with any others."""
        return cls(kind=name_of(type(certifier)), init_args=to_plain(certifier.given_options()), **options)

    @property
    def targets_label(self) -> bool:
        return self.target == "label"

    @property
    def chooses_policy(self) -> bool:
        return self.family != "none"

    @property
    def covers_all_patterns(self) -> bool:
        return self.scope == "simultaneous" and self.kind != "cov" and self.cells != "global_cutoff"

    @property
    def is_simultaneous(self) -> bool:
        return self.covers_all_patterns or self.family in ("simultaneous", "sequential")

    @property
    def tests_all_cases(self) -> bool:
        return self.per_unit == "all"

    @property
    def may_test_all_cases(self) -> bool:
        """Whether every case of a held-out unit is worth routing."""
        return self.per_unit in ("all", "auto") and not self._against_betting()

    @property
    def shares_by_counts(self) -> bool:
        return self.shares_from == "calibration"

    @property
    def miss_limits(self) -> dict[str, float]:
        """The caps on misses that need a test."""
        return {name: cap for name, cap in self.miss_cap.items() if cap < 1}

    @property
    def needs_labels(self) -> bool:
        """Whether calibration cases need their true class, whatever the target."""
        return bool(self.miss_limits or self.decline_cap or self.prevalence)

    def spendable(self, delta: float) -> float:
        """What the tests of one look may spend of a δ."""
        return delta / self.looks * (1 - REDRAW_CHANCE if self.prevalence else 1)

    def alpha_of(self, emitted_class: str | None) -> float:
        return self.alpha if emitted_class is None else self.class_alpha.get(emitted_class, self.alpha)

    def check(self, task: Task, *, n_policies: int, roles: Collection[str]) -> None:
        """Refuse what cannot work for this task, this many policies and the roles that have cases."""
        self.check_truth(task)
        mapped = [task.parse_pattern(name) for names in self.cell_map.values() for name in names]
        if len(set(mapped)) < len(mapped):
            raise InputError("certification.cell_map names a pattern twice. Put each pattern in one cell.")
        for name in self.patterns if self.cells == "pattern" else ():
            task.parse_pattern(name)
        if self.cost_limit is not None:
            raise InputError("certification.cost_limit is for tables. Drop it: the sources' costs give it.")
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

    def check_truth(self, task: Task) -> None:
        """Refuse what is said of classes that the task lacks, and a target that it has not."""
        of_classes = [name for name in BY_CLASS if getattr(self, name)] if task.truth else []
        if task.truth or task.calls:
            of_classes += ["kind cov"] * (self.kind == "cov") + ["audit_cap"] * (self.audit_cap is not None)
            if self.targets_label == (task.truth is not None and task.truth.kind == "agreement"):
                of_classes.append(f"target {self.target}")
        for name in of_classes:
            what = "a cascade" if task.calls else "a numeric label"
            raise InputError(f"certification.{name} does not go with {what} like this one. Drop it.")
        self.check_classes(task.classes)

    def check_classes(self, classes: Collection[str]) -> None:
        for option in BY_CLASS:
            for name in getattr(self, option):
                if name not in classes:
                    raise InputError(
                        f"The option {option} names {name!r}, which is no class. "
                        f"Choose from {', '.join(classes)}."
                    )
        if len(self.prevalence) == len(classes) > 0 and (total := sum(self.prevalence.values())) < 1 - 1e-9:
            raise InputError(f"The option prevalence names every class, and adds up to {total:g}. Make it 1.")

    def _against_betting(self) -> str | None:
        """An option that needs independent cases, if there is one."""
        needs_cases = {
            f"kind {self.kind}": self.kind != "risk",
            "test split": self.test == "split",
            "cells global_cutoff": self.cells == "global_cutoff",
            f"family {self.family}": self.family not in ("none", "simultaneous"),
            "prevalence": bool(self.prevalence),
        }
        return next((name for name, used in needs_cases.items() if used), None)

    def _check_combination(self) -> None:
        risk_only = {
            "class_alpha": bool(self.class_alpha),
            "miss_cap": bool(self.miss_limits),
            "decline_cap": bool(self.decline_cap),
            "audit_cap": self.audit_cap is not None,
            "family": self.family != "none",
            "looks": self.looks > 1,
            "prevalence": bool(self.prevalence),
        }
        for name in (name for name, used in risk_only.items() if used):
            if self.kind == "cov":
                raise InputError(f"certification.{name} works only with kind risk. Drop one of the two.")
            if self.cells == "global_cutoff":
                raise InputError(f"certification.{name} needs a test, and cells global_cutoff has none.")
        aims = (self.max_cost is not None) + (self.min_answered is not None)
        audited = self.audit_cap is not None
        conflicts = {
            f"per_unit all does not go with {self._against_betting()}. Set per_unit to one or auto": (
                self.tests_all_cases and not self.may_test_all_cases
            ),
            "prevalence adds up to more than 1. Give shares of all cases": (
                sum(self.prevalence.values()) > 1 + 1e-9
            ),
            "cost_limit serves the bill. Set certification.bill_delta too": (
                self.cost_limit is not None and self.bill_delta is None
            ),
            "cells global_cutoff works only with kind risk. Drop one of the two": (
                self.kind != "risk" and self.cells == "global_cutoff"
            ),
            "a_min works only with kind cov. Drop it": self.a_min is not None and self.kind == "risk",
            "cell_map and cells map go together. Give both": bool(self.cell_map) != (self.cells == "map"),
            "max_cost and min_answered are two aims. Give one": aims > 1,
            "max_cost and min_answered choose within a family. Set certification.family too": (
                aims > 0 and self.family == "none"
            ),
            "audit_cap bounds the reference model's error, so it needs target reference. Change one": (
                audited and self.target != "reference"
            ),
            "audit_delta and delta add up to 1 or more. Lower them": (
                audited and self.delta + self.audit_delta >= 1
            ),
            "test split and family sequential would replace your certifier's test. Drop one": (
                is_class_path(self.kind) and (self.test == "split" or self.family == "sequential")
            ),
            "family sequential takes neither test split nor miss_cap. Use family simultaneous": (
                self.family == "sequential" and (self.test == "split" or bool(self.miss_limits))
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
