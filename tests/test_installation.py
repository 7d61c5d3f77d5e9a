import os
import shutil
import subprocess
import sys

import pytest

from tests.conftest import CHECKOUT
from tests.runs import QUIET, SMALL, certificate_of

needs_git = pytest.mark.skipif(not (CHECKOUT / ".git").exists(), reason="not a git checkout")


def built_wheel(scratch):
    subprocess.run(["git", "clone", "-q", CHECKOUT, scratch / "clone"], check=True)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", scratch / "clone"], check=True)
    return next((scratch / "clone/dist").glob("*.whl"))


@pytest.mark.slow
@needs_git
@pytest.mark.parametrize(
    "origin", [built_wheel, lambda scratch: f"git+{CHECKOUT.as_uri()}"], ids=["wheel", "git"]
)
def test_installed_program_fits_beside_a_users_own_models_folder(tmp_path, origin):
    site, project = tmp_path / "site", tmp_path / "project"
    install = ["install", "--no-deps", "--no-index", "--no-build-isolation", "--target", site]
    subprocess.run([sys.executable, "-m", "pip", *install, origin(tmp_path)], check=True)
    shutil.rmtree(tmp_path / "clone", ignore_errors=True)
    assert {path.name.split("-")[0] for path in site.iterdir()} == {"bin", "routecert"}
    (project / "models").mkdir(parents=True)
    (project / "models/__init__.py").write_text("raise ImportError('the models of the user')")
    there = {"cwd": project, "env": {**os.environ, "PYTHONPATH": f"{project}:{site}"}, "check": True}
    where = subprocess.run(
        [sys.executable, "-c", "import routecert; print(routecert.__file__)"], capture_output=True, **there
    )
    assert where.stdout.decode().startswith(str(site))
    program = [sys.executable, site / "bin/routecert"]
    subprocess.run([*program, "fit", *SMALL, *QUIET, "--trainer.max_epochs=1"], **there)
    (run,) = (project / "runs").iterdir()
    assert certificate_of(run)["patterns"]
    subprocess.run([*program, "report", run, "--wandb.mode=disabled"], **there)


@pytest.mark.parametrize(
    ("cards", "driver", "asked", "chosen"),
    [
        ("7.0", "580.65.06", "auto", "cu126"),
        ("9.0 7.0", "580.65.06", "auto", "cu126"),
        ("7.5 12.0", "580.65.06", "auto", "default"),
        ("8.0", "535.104.05", "auto", "cu126"),
        ("12.0", "570.86.10", "auto", "default"),
        ("", "", "auto", "default"),
        ("", "", "cu126", "cu126"),
    ],
)
def test_setup_picks_the_torch_build_that_the_card_and_driver_need(tmp_path, cards, driver, asked, chosen):
    (tmp_path / "nvidia-smi").write_text(
        f"#!/bin/sh\ncase $1 in *driver*) echo {driver} ;; *) printf '%s\\n' {cards} ;; esac\n"
    )
    (tmp_path / "nvidia-smi").chmod(0o755)
    environment = {**os.environ, "PATH": f"{tmp_path}:{os.environ['PATH']}", "TORCH_ONLY": "1"}
    assert (
        subprocess.check_output(["bash", CHECKOUT / "scripts/setup.sh", asked], env=environment, text=True)
        == f"{chosen}\n"
    )
