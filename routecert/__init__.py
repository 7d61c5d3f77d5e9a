"""RouteCert: buy inputs case by case, and certify the error rate at each pattern of inputs."""

import os

import lazy_loader

__version__ = "0.2.0"

# By default idle threads spin, which multiplies the CPU time on busy cores. These are read on loading.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ["OMP_WAIT_POLICY"] = "PASSIVE"
    os.environ.setdefault("GOMP_SPINCOUNT", "3000")  # enough to bridge two layers of a network
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")

# __init__.pyi lists the public names, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
