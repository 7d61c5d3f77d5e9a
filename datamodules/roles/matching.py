"""Drawing, from the eligible part of a population, a sample that looks like the whole."""

import numpy as np
from numpy.typing import NDArray

from routecert.datamodules.roles.draws import uniforms

_FEWEST_WITH_TRAIT = 10  # matching a rarer trait would rest on a few huge weights
_SWEEPS = 20


def matching_weights(traits: NDArray[np.bool_], eligible: NDArray[np.bool_]) -> NDArray[np.float64]:
    """Rake the eligible rows of (n, traits) until each trait has its share among all rows."""
    weights = eligible / eligible.sum()
    counts = traits[eligible].sum(axis=0)
    common = traits.T[np.minimum(counts, eligible.sum() - counts) >= _FEWEST_WITH_TRAIT]
    for _ in range(_SWEEPS):
        for has in common:
            wanted, found = has.mean(), weights[has].sum()
            weights *= np.where(has, wanted / found, (1 - wanted) / (1 - found))
    return np.asarray(weights)


def matched_sample(
    ids: NDArray[np.str_], traits: NDArray[np.bool_], eligible: NDArray[np.bool_], size: int, seed: int
) -> NDArray[np.str_]:
    """`size` of the eligible ids, by Pareto sampling (Rosén 1997) with the matching weights."""
    chance = (size * matching_weights(traits, eligible)[eligible]).clip(1e-9, 1 - 1e-9)
    draws = uniforms(ids[eligible], seed, "matched")[:, 0]
    rank = draws / (1 - draws) * (1 - chance) / chance
    return ids[eligible][np.argsort(rank, kind="stable")[:size]]
