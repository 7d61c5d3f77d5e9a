"""Settings and fixtures for the whole suite."""

import gc
import os
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest
from filelock import FileLock

# Test workers share the cores, and no test may reach a W&B account.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ["WANDB_MODE"] = "offline"
os.environ["WANDB_ERROR_REPORTING"] = "false"

CHECKOUT = Path(__file__).parents[1]
gc.set_threshold(50_000)  # as in the program
# Workers take whole files in order, so a slow one that came last would leave the others idle.
SLOW_FIRST = (
    "slurm/",
    "answers/",
    "cli/",
    "pipeline/",
    "gpu/",
    "test_configs",
    "acquire/",
    "study/",
    "release/",
)


def pytest_collection_modifyitems(items):
    def place(item):
        name = item.nodeid.removeprefix("tests/")
        return next((n for n, start in enumerate(SLOW_FIRST) if name.startswith(start)), len(SLOW_FIRST))

    items.sort(key=place)
    gc.freeze()  # the collector need not walk the libraries again


def pytest_unconfigure():
    gc.freeze()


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


@pytest.fixture(scope="session")
def real_data():
    """The folder of real data sets, which the repository does not hold."""
    folder = Path(os.environ.get("ROUTECERT_TEST_DATA", CHECKOUT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no real data: set ROUTECERT_TEST_DATA to its folder")
    return folder


@pytest.fixture(scope="session")
def real_ptbxl(real_data, tmp_path_factory):
    """Unpacked once for all workers. Tests only read it."""
    own = tmp_path_factory.getbasetemp()
    folder = (own.parent if "PYTEST_XDIST_WORKER" in os.environ else own) / "real-ptbxl"
    with FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            partial = tmp_path_factory.mktemp("ptbxl")
            subprocess.run([sys.executable, real_data / "ptbxl" / "unpack", partial], check=True)
            partial.rename(folder)
    return folder


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """A finished look-ahead run on simulated data. Tests that write use `run`, a copy of it."""
    from tests.runs import SMALL, succeed

    return succeed("fit", tmp_path_factory.mktemp("trained") / "run", *SMALL)


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "a moved run's folder")


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not installed")
    with (
        sync_playwright() as playwright,
        closing(playwright.chromium.launch(executable_path=chromium)) as opened,
    ):
        yield opened


@pytest.fixture(scope="session")
def hub():
    from huggingface_hub import model_info

    try:
        model_info("sentence-transformers/all-MiniLM-L6-v2", timeout=10)
    except Exception as error:
        pytest.skip(f"the Hugging Face hub cannot be reached: {error!r:.80}")
