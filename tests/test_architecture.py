"""What can be imported without torch. The direction of imports is checked by `make lint`."""

import subprocess
import sys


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
