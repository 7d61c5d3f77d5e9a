"""The default benchmark: a simulated inspection with five sensors."""

from itertools import product
from typing import Any

import numpy as np

from routecert.datamodules.generated.mixture import GaussianMixture, MixtureDataModule
from routecert.task import Source, SourceFormat, Task

COSTS = {"thermal": 1.0, "acoustic": 2.0, "strain": 1.5, "vibration": 2.5, "xray": 4.0}
CLASSES = ("intact", "cracked", "worn", "loose")
# The share of cases by what shows their class.
KINDS = {"thermal": 0.4, "acoustic": 0.25, "pair": 0.2, "xray": 0.15}
_WIDTH = 8
_CLEAR, _FAINT = 4.5, 2.5  # signals, in standard deviations of the noise


class Simulated(MixtureDataModule):
    """Five simulated sensors and four classes. Needs no files.

    The thermal sensor shows either the class or which other sensor will. In a fifth of the cases only
    strain and vibration together show it, and in 15% only the X-ray does, faintly.
    """

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        n_classes = len(CLASSES)
        components = list(product(KINDS, range(n_classes), range(n_classes)))
        means = np.zeros((len(components), len(COSTS), _WIDTH))
        for mean, (kind, label, key) in zip(means, components, strict=True):
            thermal, acoustic, strain, vibration, xray = mean
            thermal[label if kind == "thermal" else n_classes + list(KINDS).index(kind)] = _CLEAR
            if kind == "acoustic":
                acoustic[label] = _CLEAR
            elif kind == "pair":  # each is uniform on its own, and their difference is the class
                strain[key] = vibration[(key + label) % n_classes] = _CLEAR
            elif kind == "xray":
                xray[label] = _FAINT
        sources = (Source(name, cost, format=SourceFormat(shape=(_WIDTH,))) for name, cost in COSTS.items())
        self.mixture = GaussianMixture(
            self.priced(Task(tuple(sources), CLASSES)),
            weights=np.array([KINDS[kind] / n_classes**2 for kind, _, _ in components]),
            labels=np.array([label for _, label, _ in components]),
            means=means,
            deviations=np.ones_like(means),
        )
