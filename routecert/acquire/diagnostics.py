"""Whether looking ahead to pairs can pay on a task."""

import torch
from torch import Tensor

from routecert.acquire.embedding import EmbeddedCases
from routecert.acquire.engine import Engine, full_precision
from routecert.acquire.market import Groups


def needs_a_pair(engine: Engine, cases: EmbeddedCases) -> float:
    """The share of cases that some pair resolves, from their start, and no single source does.

    A group resolves a case if the residual set has one class once the group's true values are known.
    """
    key = torch.zeros_like(cases.label)
    with full_precision(engine.device):
        start = engine.stand(cases.embeddings, cases.start, cases.available, cases.start, key, 0)

        def still_open(rows: Tensor, groups: Groups) -> Tensor:
            rows = rows.clone()
            for group, allowed in zip(groups.members, groups.affordable(start, None).T, strict=True):
                tried = (rows & allowed).nonzero()[:, 0]
                if len(tried):
                    observed = cases.start[tried] | group
                    visible = torch.where(observed[:, :, None], cases.embeddings[tried], 0.0)
                    rows[tried] = engine.foresight.predict(visible, observed)[1] != 1
            return rows

        after_singles = still_open(start.residual_size > 1, engine.market.singles)
        return float((after_singles & ~still_open(after_singles, engine.market.pairs)).double().mean())
