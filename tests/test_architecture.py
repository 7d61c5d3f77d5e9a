"""What can be imported, and without torch. The direction of imports is checked by `make lint`."""

import subprocess
import sys

import pytest


def test_package_certificates_and_options_need_no_torch():
    script = """
import sys
sys.modules["torch"] = None
from routecert.acquire import PolicyOptions
from routecert.certify import *
from routecert.cli import certify_table, monitor, resplits, verify
from routecert.deploy import Answer, Monitor, Signal
from routecert.study import *
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
def test_each_package_can_be_the_first_import():
    """A circular import shows only from the package at which it starts."""
    script = """
import sys
for package in "callbacks pipeline models datamodules networks acquire deploy study certify".split():
    for name in [name for name in sys.modules if name.partition(".")[0] == "routecert"]:
        del sys.modules[name]
    exec(f"from routecert.{package} import *", {})
"""
    subprocess.run([sys.executable, "-c", script], check=True)
