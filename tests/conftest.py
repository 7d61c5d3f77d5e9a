"""Settings and fixtures for the whole suite."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

# Test workers share the cores, and no test may reach a W&B account.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

CHECKOUT = Path(__file__).parents[1]


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    os.environ["ROUTECERT_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _card(request):
    """A test that is marked `gpu` runs on the pretend card where there is no real one."""
    if request.node.get_closest_marker("gpu"):
        import torch

        from tests.gpu.pretend_card import pretend_card

        if not torch.cuda.is_available():
            with pretend_card():
                yield
            return
    yield


@pytest.fixture
def brief_planning(monkeypatch):
    """For tests of how parts join: the planner's networks take 20 steps, and not 200 or more."""
    monkeypatch.setattr("routecert.acquire.planning.heads.steps_for", lambda *_: 20)


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which the repository does not hold."""
    folder = Path(os.environ.get("ROUTECERT_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set ROUTECERT_TEST_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def real_ptbxl(real_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ptbxl")
    subprocess.run([sys.executable, real_data / "ptbxl" / "unpack", folder], check=True)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished run on simulated data. Tests that write use `run`, a copy of it."""
    from tests.runs import SMALL, succeed

    return succeed("fit", tmp_path_factory.mktemp("trained"), *SMALL)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "a moved run's folder")
