"""A model of the chance that an open answer is right: the first of two classes."""

import numpy as np

from routecert.arrays import Arrays, nested
from routecert.predictors.specialists.blending import blend_shares
from routecert.predictors.specialists.boosting import fit_boosting
from routecert.predictors.specialists.folds import Folds
from routecert.predictors.specialists.linear import fit_linear
from routecert.predictors.specialists.members import member_logits

_JUDGES = 4000


def fit_judge(folds: Folds, seed: int) -> Arrays:
    """The arrays of a `Blend`."""
    members = {"boosting": fit_boosting(folds, seed) or {}, "linear": fit_linear(folds)}
    judges = folds.take(folds.judges(_JUDGES))
    predicted = {name: judges.predict(member_logits(name, own)) for name, own in members.items() if own}
    shares = {
        name: np.array(share, np.float32) for name, share in blend_shares(predicted, judges.target).items()
    }
    return nested(share=shares, **{name: members[name] for name in shares})
