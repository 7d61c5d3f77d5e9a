"""A generated task with a known share of cases that need a pair."""

from itertools import product
from typing import Any

import numpy as np

from routecert.datamodules.generated.mixture import GaussianMixture, MixtureDataModule
from routecert.ranges import Probability, check_ranges
from routecert.task import Source, SourceFormat, Task

SOURCES = ("context", "direct", "left", "right", "noise")
_SIGNAL = 8.0  # in standard deviations, so that the sources that show a class leave no doubt


class Synergy(MixtureDataModule):
    """Five sources at unit cost, and two classes. Needs no files.

    The mandatory `context` says which kind a case is, and nothing about its class. In one kind `direct`
    shows the class. In the other it is `left` XOR `right`, and no single source has any gain. A budget
    of 3 covers the context and a pair.
    """

    def __init__(self, *, pair_mass: Probability = 0.3, **kwargs: Any) -> None:
        """The synergy task.

        Args:
            pair_mass: The share of cases that only the pair resolves.
        """
        super().__init__(**kwargs)
        check_ranges("data.", Synergy.__init__, locals())
        masses = (1 - pair_mass, pair_mass)
        components = [(pair, label, key) for pair, label, key in product((0, 1), repeat=3) if masses[pair]]
        means = np.zeros((len(components), len(SOURCES), 2))
        for mean, (pair, label, key) in zip(means, components, strict=True):
            context, direct, left, right, _ = mean
            context[pair] = _SIGNAL
            if pair:
                left[key] = right[key ^ label] = _SIGNAL
            else:
                direct[label] = _SIGNAL
        form = SourceFormat(shape=(2,))
        sources = tuple(Source(name, mandatory=name == "context", format=form) for name in SOURCES)
        self.mixture = GaussianMixture(
            self.priced(Task(sources, ("0", "1"))),
            weights=np.array([masses[pair] / 4 for pair, _, _ in components]),
            labels=np.array([label for _, label, _ in components]),
            means=means,
            deviations=np.ones_like(means),
        )
