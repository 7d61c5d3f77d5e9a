"""A policy of your own, which learns weights on the tuning cases: python examples/own_policy.py [RUN_DIR]"""

import sys
from typing import Any, Self

import torch
from torch import Tensor

from routecert import Pipeline, Run
from routecert.acquire import CaseState, Market, Policy, Predictor, TuningCases


class LearntValue(Policy):
    """Until it is confident, buys the source that a ridge regression expects to help most per cost."""

    needs_completions = False
    confidence: float = 0.9

    def fit(self, tuning: TuningCases) -> Self:
        n, n_sources = tuning.start.shape
        some = tuning.start | (torch.rand(n, n_sources) < 0.3).to(tuning.start.device) & tuning.available

        def chance_of_target(observed: Tensor) -> Tensor:
            return tuning.state(observed).probabilities.gather(1, tuning.target[:, None])

        singles = tuning.engine.market.singles.members
        after = torch.cat([chance_of_target(some | source & tuning.available) for source in singles], dim=1)
        x = features(tuning.state(some))
        ridge = x.T @ x + torch.eye(x.shape[1], device=x.device)
        return self.changed(
            weights={"gain": torch.linalg.solve(ridge, x.T @ (after - chance_of_target(some)))}
        )

    def unsettled(self, cases: CaseState) -> Tensor:
        return cases.probabilities.amax(dim=1) < self.confidence

    def choose(self, cases: CaseState, market: Market, predictor: Predictor) -> Tensor:
        singles, gains = market.singles, features(cases) @ self.weights["gain"]
        return singles.best(singles.per_cost(gains), singles.affordable(cases, self.budget))


def features(cases: CaseState) -> Tensor:
    return torch.cat([cases.embeddings.flatten(1), cases.observed, ~cases.observed], dim=1)


def main(run_dir: str, **settings: Any) -> Run:
    settings = {"data": "Simulated", "completion": None} | settings
    run = Pipeline(policy=LearntValue(confidence=0.8, budget=8), run_dir=run_dir, **settings).fit()
    print(run.certificate.statement, run.certificate.evaluation, sep="\n")
    return run


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-policy")
