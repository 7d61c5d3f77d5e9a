import pytest

from tests.datamodules import tiny
from tests.runs import routecert, succeed


def exported(run_dir, out):
    assert routecert("export", "--run_dir", run_dir, "--out", out) == 0
    return out


@pytest.fixture(scope="session")
def bundle_dir(trained, tmp_path_factory):
    return exported(trained, tmp_path_factory.mktemp("deploy") / "bundle")


@pytest.fixture(scope="session")
def ecg(tmp_path_factory):
    """A folder with generated PTB-XL `data`, a `run` that buys every stage, and its `bundle`."""
    folder = tmp_path_factory.mktemp("ecg")
    tiny.ptbxl(folder / "data", patients_per_fold=12)
    policy = ["--policy.name=buy_everything", "--policy.max_mean_cost=null", "--certification.alpha=0.9"]
    succeed(
        "fit",
        folder / "run",
        "--config=ptbxl",
        f"--data.data_dir={folder / 'data'}",
        "--trainer.max_epochs=2",
        *policy,
    )
    exported(folder / "run", folder / "bundle")
    return folder
