import shutil

import numpy as np
import pytest

import routecert
from tests.deploy.tables import SOURCES, clinic


def with_records(frame, seed):
    """Seven-digit record numbers, and a ward of their own for some patients."""
    numbers = np.random.default_rng(seed).choice(np.arange(4_000_000, 5_000_000), len(frame), replace=False)
    return frame.assign(patient=numbers, ward=frame.ward.mask(frame.index % 50 == 0, "room " + frame.patient))


HOME = with_records(clinic(2000, lacking=0.15), 0)


@pytest.fixture(scope="session")
def planned(tmp_path_factory):
    """A folder with a planned `run` on the clinic, and its `bundle`."""
    folder = tmp_path_factory.mktemp("planned")
    run = routecert.fit(HOME, "y", SOURCES, unit="patient", max_mean_cost=3.5, run_dir=folder / "run")
    run.export(folder / "bundle")
    return folder


@pytest.fixture
def own(planned, tmp_path):
    return shutil.copytree(planned, tmp_path / "own")
