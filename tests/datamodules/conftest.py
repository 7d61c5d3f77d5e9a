import shutil

import pytest

from tests.datamodules import tiny


@pytest.fixture(scope="session")
def tiny_ptbxl(tmp_path_factory):
    return tiny.ptbxl(tmp_path_factory.mktemp("tiny_ptbxl"))


@pytest.fixture
def ptbxl_copy(tiny_ptbxl, tmp_path):
    return shutil.copytree(tiny_ptbxl, tmp_path / "copy")


@pytest.fixture(scope="session")
def tiny_mhealth(tmp_path_factory):
    return tiny.mhealth(tmp_path_factory.mktemp("tiny_mhealth"))
