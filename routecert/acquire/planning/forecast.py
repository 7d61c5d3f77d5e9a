"""The test that a plan will face, and two forecasts of it: a quick one to search by, and a rehearsal."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy import special
from torch import Tensor

from routecert.acquire.planning.rule import with_confidence
from routecert.cases import PolicyRecord, RoutedCases
from routecert.certify import CertificationOptions
from routecert.certify.simulation import simulate_certificate
from routecert.certify.translation import cell_rule_of
from routecert.splits import Population
from routecert.task import Task

NO_CELL = -1
_PRIOR_ERRORS = 10
_DOUBT_OF_ONE_UNIT = 5.0
_NUDGE = 0.1  # in errors, for a slope
_LADDER_LOSS = 0.3  # in standard errors: the real test must choose its starts beforehand


@dataclass(frozen=True)
class Endings:
    """Where n planning cases end under a plan."""

    terminal: Tensor
    cell: Tensor  # or NO_CELL
    paid: Tensor
    emitted: Tensor
    confidence: Tensor
    error: Tensor  # its smoothed chance
    answers: Tensor  # bool: the plan expects to answer
    start: Tensor
    target: Tensor
    label: Tensor

    @classmethod
    def join(cls, parts: Sequence["Endings"]) -> "Endings":
        return cls(**{name: torch.cat([getattr(part, name) for part in parts]) for name in vars(parts[0])})

    def missed(self, true_class: int) -> Tensor:
        return (self.label == true_class) & (self.emitted != true_class)


class Exam:
    """The certification options and sizes, as a plan needs them."""

    def __init__(
        self,
        task: Task,
        options: CertificationOptions,
        n_calibration: int,
        n_tuning: int,
        n_units: float = np.inf,
    ) -> None:
        """`n_units` counts the units of the cases that plans are judged on."""
        self.n_units = n_units
        self.task, self.n_calibration, self.n_tuning = task, n_calibration, n_tuning
        self.options, self.cell_rule = options, cell_rule_of(options, task)
        self.miss_caps = {task.classes.index(name): cap for name, cap in options.miss_cap.items()}

    def cells(self, start: int, menu: Sequence[int]) -> tuple[dict[int, Tensor], Tensor]:
        """For each pattern the cell of each emitted class, and the cap of each cell."""
        listed, known = self.cell_rule.listed(), dict[tuple[str, str | None], int]()
        cells = {pattern: torch.full((len(self.task.classes),), NO_CELL) for pattern in menu}
        for pattern in menu:
            name = self.cell_rule.of_route(start, pattern)
            if name is not None and (not listed or name in listed):
                own = self.cell_rule.split_by_class([name], self.task.classes)
                cells[pattern][:] = torch.tensor([known.setdefault(cell, len(known)) for cell in own])
        return cells, torch.tensor([self.options.alpha_of(emitted) for _, emitted in known])

    def eased(self, factor: float) -> "Exam":
        """With every cap raised by a factor."""
        options = self.options
        caps: dict[str, Any] = {
            name: {of: min(cap * factor, (1 + cap) / 2) for of, cap in getattr(options, name).items()}
            for name in ("class_alpha", "miss_cap")
        }
        alpha = min(options.alpha * factor, (1 + options.alpha) / 2)
        return Exam(
            self.task,
            replace(options, alpha=alpha, audit_cap=None, **caps),
            self.n_calibration,
            self.n_tuning,
            self.n_units,
        )

    def level(self, n_cells: int) -> float:
        ways = max(n_cells, 1) + len(self.miss_caps) if self.options.is_simultaneous else 1
        return self.options.spendable(self.options.delta) / ways

    def quick_forecast(self, endings: Endings, caps: Tensor, level: float) -> tuple[float, Tensor]:
        """The answered share, and by cell the answers that one more error would lose.

        Sums each case's chance that a cutoff low enough for it passes, by the normal approximation.
        """
        scale, order = self.n_calibration / len(endings.cell), np.argsort(-endings.confidence.numpy())
        wrong = (endings.emitted != endings.target).numpy()[order]
        expected, answers = endings.error.numpy()[order], endings.answers.numpy()[order]
        cell, above_floor = endings.cell.numpy()[order], np.ones(len(order))
        for true_class, cap in self.miss_caps.items():
            misses = endings.missed(true_class).numpy()[order].cumsum() * scale
            passes = _passes(misses, float((endings.label == true_class).sum()) * scale, cap, level, scale)
            spared = (endings.emitted.numpy()[order] == true_class) & bool(self.options.class_alpha)
            above_floor = np.minimum(above_floor, np.maximum(passes, spared))
        answered, nudges = np.zeros((2, len(caps))), np.array([[0], [_NUDGE]])
        for index, cap in enumerate(caps.tolist()):
            own = np.flatnonzero(cell == index)
            # Counted errors alone would reward a plan for its luck, so expected ones smooth them.
            counted, foreseen = (part[own[answers[own]]].sum() + _PRIOR_ERRORS for part in (wrong, expected))
            errors = (wrong[own] + expected[own] * counted / foreseen).cumsum() * scale / 2
            passes = _passes(errors + nudges, np.arange(1, len(own) + 1) * scale, cap, level, scale)
            chances = np.maximum.accumulate(passes[:, ::-1], axis=1)[:, ::-1]
            answered[:, index] = np.minimum(chances, above_floor[own]).sum(axis=1) * scale
        share = float(answered[0].sum()) / scale / len(order) * self._trust(endings)
        return share, torch.from_numpy(answered[0] - answered[1]).float() / _NUDGE

    def rehearsed_share(self, endings: Endings) -> float:
        """The real certifier, on draws of its real size."""
        n, even = len(endings.cell), torch.ones(len(endings.cell), len(self.task.classes))
        names, start, terminal = np.arange(n).astype(str), endings.start.numpy(), endings.terminal.numpy()
        targets = {"label": endings.label.numpy()} | {self.options.target: endings.target.numpy()}
        cases = RoutedCases(
            self.task,
            PolicyRecord("plan"),
            Population(),
            *(
                names,
                names,
                names,
                start,
                terminal,
                np.zeros((n, 1), np.int64),
                terminal,
                endings.paid.numpy(),
            ),
            probabilities=with_confidence(even, endings.emitted, endings.confidence).double().numpy(),
            residual_size=np.ones(n, np.int64),
            reference=endings.target.numpy(),
            label=targets["label"],
        )
        scope = "simultaneous" if self.options.is_simultaneous else self.options.scope
        alone = replace(self.options, family="none", max_cost=None, min_answered=None, scope=scope)
        return simulate_certificate([cases], alone, self.n_calibration, self.n_tuning)[
            "answered_fraction"
        ] * self._trust(endings)

    def _trust(self, endings: Endings) -> float:
        """Other units may err far more than a few did. So the fewer they are, the more each error counts."""
        wrong = float((endings.emitted != endings.target).float().mean())
        return math.exp(-_DOUBT_OF_ONE_UNIT * wrong / self.n_units)


def allowed_rate(n: Tensor, cap: Tensor | float, deviations: float) -> Tensor:
    """The error rate among n answers that lies this many standard errors below the cap."""
    n = n.clamp_min(1)
    return cap - deviations * (cap * (1 - cap) / n) ** 0.5 - 0.5 / n


def deviations_for(level: float) -> float:
    return -float(special.ndtri(level))


def _passes(errors: np.ndarray, n: np.ndarray | float, cap: float, level: float, scale: float) -> np.ndarray:
    """Errors vary in calibration, and also in the planning cases, of which each stands for `scale`."""
    allowed = n * cap - (deviations_for(level) + _LADDER_LOSS) * np.sqrt(n * cap * (1 - cap)) - 0.4
    return np.asarray(
        special.ndtr((allowed - errors) / np.sqrt((1 + scale) * errors + 0.1))
        * (n * np.log1p(-cap) <= np.log(level))
    )
