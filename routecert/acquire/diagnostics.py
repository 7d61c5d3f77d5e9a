"""Numbers that describe a task and its models. They back no guarantee."""

import torch
from torch import Tensor

from routecert.acquire.engine import Engine
from routecert.acquire.market import Groups
from routecert.acquire.state import CaseState
from routecert.networks.embedding import EmbeddedCases
from routecert.networks.precision import full_precision


def _at_start(engine: Engine, cases: EmbeddedCases) -> CaseState:
    key = torch.zeros_like(cases.label)
    return engine.state(cases.embeddings, cases.start, cases.available, cases.start, key, 0)


def mean_residual_size(engine: Engine, cases: EmbeddedCases) -> float:
    """The mean |L| before any purchase. It grows with K."""
    with full_precision(engine.device):
        return float(_at_start(engine, cases).residual_size.double().mean())


def needs_a_pair(engine: Engine, cases: EmbeddedCases) -> float:
    """The share of cases that some pair resolves, from their start, and no single source does.

    A group resolves a case if the residual set has one class once the group's true values are known.
    """
    with full_precision(engine.device):
        start = _at_start(engine, cases)

        def still_open(rows: Tensor, groups: Groups) -> Tensor:
            rows = rows.clone()
            for group, allowed in zip(groups.members, groups.affordable(start, None).T, strict=True):
                tried = (rows & allowed).nonzero()[:, 0]
                if len(tried):
                    observed = cases.start[tried] | group
                    visible = torch.where(observed[:, :, None], cases.embeddings[tried], 0.0)
                    rows[tried] = engine.predictor.predict(visible, observed)[1] != 1
            return rows

        after_singles = still_open(start.residual_size > 1, engine.market.singles)
        return float((after_singles & ~still_open(after_singles, engine.market.pairs)).double().mean())
