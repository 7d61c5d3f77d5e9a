"""CUBE, a standard generated task of feature acquisition."""

from typing import Any

import numpy as np

from routecert.datamodules.generated.mixture import GaussianMixture, MixtureDataModule
from routecert.ranges import Positive, check_ranges
from routecert.task import Source, Task

_N_FEATURES, _N_CLASSES = 20, 8


class Cube(MixtureDataModule):
    """CUBE, after Rückstieß et al.: 20 features at unit cost, and 8 classes. Needs no files.

    In class c, from 0, features c + 1 to c + 3 hold the bits of c, lowest first, with normal noise.
    Every other feature is normal with mean 0.5 and deviation 0.3.
    """

    def __init__(self, *, noise: Positive = 0.1, **kwargs: Any) -> None:
        """The CUBE task.

        Args:
            noise: The standard deviation of a class's three informative features.
        """
        super().__init__(**kwargs)
        check_ranges("data.", Cube.__init__, locals())
        means = np.full((_N_CLASSES, _N_FEATURES, 1), 0.5)
        deviations = np.full_like(means, 0.3)
        for label in range(_N_CLASSES):
            means[label, label : label + 3, 0] = label >> np.arange(3) & 1
            deviations[label, label : label + 3] = noise
        sources = tuple(Source(f"f{number}") for number in range(1, _N_FEATURES + 1))
        task = self.priced(Task(sources, tuple(map(str, range(_N_CLASSES)))))
        weights = np.full(_N_CLASSES, 1 / _N_CLASSES)
        self.mixture = GaussianMixture(task, weights, np.arange(_N_CLASSES), means, deviations)
