"""Which sources a held-out case starts with. Masks cover whole sources."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.roles.draws import uniforms
from routecert.errors import InputError
from routecert.task import Task

MaskingKind = Literal["cold", "rates", "patterns", "every"]
MAX_SOURCES_FOR_EVERY = 12


def without_orphans(task: Task, patterns: NDArray[np.int64]) -> NDArray[np.int64]:
    """Remove from each pattern the sources whose prerequisites it lacks."""
    kept = np.zeros_like(patterns)
    for index in range(len(task.sources)):
        needed = task.with_prerequisites(1 << index)
        kept[patterns & needed == needed] |= 1 << index
    return kept


def as_bits(patterns: NDArray[np.int64], n_sources: int) -> NDArray[np.bool_]:
    return np.asarray(patterns[:, None] >> np.arange(n_sources) & 1, dtype=bool)


def as_patterns(bits: NDArray[np.bool_]) -> NDArray[np.int64]:
    return np.asarray(bits @ (1 << np.arange(bits.shape[1])), dtype=np.int64)


@dataclass(frozen=True)
class Masking:
    """The distribution of initial masks. `RoleDataModule` documents the options."""

    kind: MaskingKind
    rates: float | Mapping[str, float] | None
    patterns: Mapping[str, float] | None
    seed: int
    can_buy: bool

    def __post_init__(self) -> None:
        for kind, given in (("rates", self.rates), ("patterns", self.patterns)):
            if (self.kind == kind) != (given is not None):
                raise InputError(f"data.mask_{kind} goes with `data.masking: {kind}`. Set both or neither.")
        if self.kind == "cold" and not self.can_buy:
            raise InputError("A cold start with `data.buy_masked: false` can see nothing. Set data.masking.")
        for rate in self.rates.values() if isinstance(self.rates, Mapping) else [self.rates or 0]:
            if not 0 <= rate <= 1:
                raise InputError(f"data.mask_rates holds {rate}. Give rates from 0 to 1.")
        if self.patterns is not None:
            weights = list(self.patterns.values())
            if not (all(weight >= 0 for weight in weights) and 0 < sum(weights) < math.inf):
                raise InputError("data.mask_patterns needs finite weights of 0 or more, one above 0.")

    def starts(self, task: Task, case_ids: NDArray[np.str_]) -> NDArray[np.int64]:
        """Each case's initial pattern, as if its record were complete."""
        if self.kind == "cold":
            return np.full(len(case_ids), task.mandatory_pattern, dtype=np.int64)
        if self.kind == "rates":
            kept = uniforms(case_ids, self.seed, "mask", len(task.sources)) >= self._rates(task)
            return without_orphans(task, as_patterns(kept) | task.mandatory_pattern)
        shares = self._shares(task)
        edges = np.cumsum(list(shares.values()))[:-1]
        chosen = np.searchsorted(edges, uniforms(case_ids, self.seed, "mask")[:, 0], side="right")
        return np.array(list(shares), dtype=np.int64)[chosen]

    def describe(self, task: Task) -> str:
        """The distribution in words, for the certificate."""
        if self.kind == "cold":
            first = task.pattern_name(task.mandatory_pattern) if task.mandatory_pattern else "nothing"
            return f"every case starts with {first} observed"
        if self.kind == "rates":
            rates = ", ".join(f"{n} {r:g}" for n, r in zip(task.names, self._rates(task), strict=True))
            words = f"each source is masked independently at the start ({rates})"
        elif self.kind == "every":
            words = f"cases start from each of the {len(self._shares(task))} patterns equally often"
        else:
            shares = self._shares(task).items()
            words = "cases start from " + ", ".join(f"{task.pattern_name(p)} ({s:.3g})" for p, s in shares)
        return f"{words}, and masked sources {'can' if self.can_buy else 'cannot'} be bought"

    def _rates(self, task: Task) -> list[float]:
        if not isinstance(self.rates, Mapping):
            return [0.0 if source.mandatory else self.rates or 0.0 for source in task.sources]
        masked = task.pattern_of(name for name, rate in self.rates.items() if rate > 0)
        task.pattern_of(self.rates)
        if clash := masked & task.mandatory_pattern:
            raise InputError(f"data.mask_rates masks the mandatory {task.pattern_name(clash)}. Leave it out.")
        return [self.rates.get(name, 0.0) for name in task.names]

    def _shares(self, task: Task) -> dict[int, float]:
        weights: dict[int, float] = {}
        if self.patterns is None:
            if len(task.sources) > MAX_SOURCES_FOR_EVERY:
                raise InputError(
                    f"`data.masking: every` takes up to {MAX_SOURCES_FOR_EVERY} sources, and there are "
                    f"{len(task.sources)}. Use `rates` or `patterns`."
                )
            every = without_orphans(task, np.arange(task.full_pattern + 1) | task.mandatory_pattern)
            weights = dict.fromkeys(every[every > 0].tolist(), 1.0)
        for name, weight in (self.patterns or {}).items():
            pattern = task.parse_pattern(name) | task.mandatory_pattern
            if lacking := task.with_prerequisites(pattern) & ~pattern:
                raise InputError(
                    f"The pattern {name!r} of data.mask_patterns lacks its prerequisite "
                    f"{task.pattern_name(lacking)}. Add it."
                )
            weights[pattern] = weights.get(pattern, 0.0) + weight
        total = math.fsum(weights.values())
        return {pattern: weights[pattern] / total for pattern in sorted(weights) if weights[pattern] > 0}
