"""A data set of your own, in code: python examples/own_data_set.py [RUN_DIR]"""

import sys
from typing import Any

import numpy as np

from routecert import Pipeline, Run
from routecert.datamodules import CaseSet, UnitDataModule
from routecert.task import Source


class Pumps(UnitDataModule):
    """Generated readings of pumps, two of each. A pump is a unit, and so has one role."""

    def __init__(self, n_pumps: int = 2000, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.n_pumps = n_pumps

    def read(self) -> CaseSet:
        rng = np.random.default_rng(0)
        pump = np.arange(self.n_pumps).repeat(2)
        worn = rng.random(self.n_pumps)[pump] < 0.4
        gauges = rng.normal(worn[:, None], 1.2, (len(pump), 3))
        hum = np.sin(np.arange(32) * np.where(worn, 1.2, 0.4)[:, None]) + rng.normal(size=(len(pump), 32))
        sources = [Source("gauges", cost=1, mandatory=True), Source("hum", cost=5)]
        values = {"gauges": gauges, "hum": hum[:, None]}
        return CaseSet.from_arrays(sources, values, label=np.where(worn, "worn", "sound"), unit=pump)


def main(run_dir: str, **settings: Any) -> Run:
    run = Pipeline(Pumps(n_pumps=1500, batch_size=64), run_dir=run_dir, **settings).fit()
    print(run.certificate.statement, run.certificate.evaluation, sep="\n")
    return run


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else "runs/own-data-set")
