"""Some planning cases as they would stand at each pattern. The search reads nothing else."""

from dataclasses import dataclass

import torch
from torch import Tensor

from routecert.acquire.market import BUDGET_SLACK
from routecert.acquire.planning.heads import Heads
from routecert.acquire.planning.outlook import chance_of_error, features, fit_outlook, of_values, tie_break
from routecert.acquire.planning.rule import ENTRY
from routecert.networks.masks import to_patterns
from routecert.networks.specialists.folds import HELD_OUT
from routecert.networks.specialists.tensors import Weights

_RIDGE = 50.0  # in cases
_WARY_TRUST = 0.2
_OUTLOOK_CASES = 8000
_TRUSTED_TUNING = 300  # this many tuning cases weigh as much as all others in the mean cost


@dataclass(frozen=True)
class Stop:
    outlook: Weights
    probabilities: Tensor  # (n, C)
    emitted: Tensor  # (n,)
    error: Tensor  # (n,) its smoothed chance
    features: Tensor  # (n, F)
    reachable: Tensor  # (n,) bool: available, and within the budget
    paid: Tensor  # (n,) by a case that ends here

    def take(self, rows: Tensor) -> "Stop":
        return Stop(self.outlook, *(own[rows] for own in vars(self).values() if isinstance(own, Tensor)))


class Stops:
    """The judged cases at positions `rows`, on the CPU. Specialists predict at `specialised` patterns."""

    def __init__(self, heads: Heads, rows: Tensor, budget: float | None, specialised: set[int]) -> None:
        self.heads, self.task, self.budget, self.specialised = heads, heads.task, budget, specialised
        self.positions, self.rows = rows, heads.judged[rows.to(heads.device)]
        cases = heads.cases
        self.target, self.label = cases.folds.target[self.rows].cpu(), cases.label[self.rows].cpu()
        self.start = to_patterns(cases.start[self.rows]).cpu()
        # Tuning cases are predicted as new cases will be, by the models of all folds together.
        is_tuning = (cases.folds.fold[self.rows] == HELD_OUT).cpu().double()
        trust = is_tuning.sum() / (is_tuning.sum() + _TRUSTED_TUNING)
        self.weight = trust * is_tuning / is_tuning.sum().clamp_min(1) + (1 - trust) / len(rows)
        self._costs = torch.tensor([source.cost for source in self.task.sources], dtype=torch.float64)
        self._whole: tuple[Stops, Tensor] | None = None
        self._stops: dict[int, Stop] = {}
        self._smoothers: dict[tuple[int, bool, bytes], tuple[Tensor, Tensor]] = {}

    def __len__(self) -> int:
        return len(self.rows)

    def part(self, rows: Tensor) -> "Stops":
        part = Stops(self.heads, self.positions[rows], self.budget, self.specialised)
        part._whole = self, rows
        return part

    def __getitem__(self, pattern: int) -> Stop:
        if pattern not in self._stops:
            self._stops[pattern] = (
                self._whole[0][pattern].take(self._whole[1]) if self._whole else self._stop(pattern)
            )
        return self._stops[pattern]

    def foresee(self, here: int, there: int, worth: Tensor, wary: bool) -> tuple[Tensor, Tensor]:
        """Ridge regression of `worth` at one stop on the features of another.

        Returns the coefficients, and each case's prediction from the other cases alone.
        """
        known, inputs = self[there].reachable, self[here].features
        key, trust = (here, wary, known.numpy().tobytes()), _WARY_TRUST if wary else 1.0
        if key not in self._smoothers:
            own, ridge = inputs[known].double(), torch.full((inputs.shape[1],), _RIDGE, dtype=torch.float64)
            ridge[0] = 1e-2
            ridge[of_values(self[here].outlook)] /= trust**2
            inverse = torch.linalg.inv(own.T @ own + ridge.diag()).float()
            self._smoothers[key] = inverse, (((inputs @ inverse) * inputs).sum(dim=1) * known).clamp_max(0.9)
        inverse, leverage = self._smoothers[key]
        coefficients = inverse @ ((worth * known) @ inputs)
        # A case that sees nothing must not learn its own worth from being left out of the mean.
        if not self[here].outlook["scale"].any():
            leverage = torch.zeros_like(leverage)
        taste = trust * tie_break(self[here].outlook, there)
        return coefficients + taste, (inputs @ coefficients - leverage * worth) / (
            1 - leverage
        ) + inputs @ taste

    def _stop(self, pattern: int) -> Stop:
        heads, cases, rows = self.heads, self.heads.cases, self.rows
        start, available = cases.start[rows], cases.available[rows]
        observed = start if pattern == ENTRY else heads.mask(pattern).expand_as(start)
        specialist = heads.specialist(pattern) if pattern in self.specialised else None
        if specialist:
            probabilities = specialist[1].cpu()[self.positions]
        else:
            probabilities = heads.shared_probabilities(rows, observed & cases.present[rows]).cpu()
        paid = (
            self.task.cost_of(self.task.mandatory_pattern) + (observed & ~start).cpu().double() @ self._costs
        )
        reachable = ~(observed & ~available).any(dim=1).cpu()
        if self.budget is not None:
            reachable &= paid <= self.budget * (1 + BUDGET_SLACK)
        state = probabilities, cases.columns(rows, observed).cpu(), observed.cpu()
        fitted = (reachable if reachable.any() else ~reachable).nonzero()[:_OUTLOOK_CASES, 0]
        outlook = fit_outlook(self.target[fitted], *(part[fitted] for part in state))
        error = chance_of_error(outlook, probabilities)
        emitted = probabilities.argmax(dim=1)
        return Stop(outlook, probabilities, emitted, error, features(outlook, *state), reachable, paid)
