import pytest

import routecert
from benchmarks.open_worlds import HOUSE_SOURCES, MODELS, houses, model_log, reviews

TEXTS = [{"name": "title", "mandatory": True}, {"name": "review", "cost": 9}]


def fitted(folder, *given, **options):
    run = routecert.fit(*given, run_dir=folder / "run", **options)
    run.export(folder / "bundle")
    return folder


@pytest.fixture(scope="session")
def priced(tmp_path_factory):
    """A folder with a `run` on a numeric label, and its `bundle`."""
    folder = tmp_path_factory.mktemp("priced")
    return fitted(folder, houses(2000), "price", HOUSE_SOURCES, within="20%", max_mean_cost=3)


@pytest.fixture(scope="session")
def cascade(tmp_path_factory):
    return fitted(
        tmp_path_factory.mktemp("cascade"), model_log(3000), "label", MODELS, alpha=0.05, max_mean_cost=0.0003
    )


@pytest.fixture(scope="session")
def reviewed(tmp_path_factory):
    return fitted(
        tmp_path_factory.mktemp("reviewed"), reviews(3000), "likes", TEXTS, alpha=0.07, max_mean_cost=7
    )
