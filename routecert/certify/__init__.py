"""Certificates from routed cases, on NumPy and SciPy alone. docs/guarantees.md states each guarantee."""

import lazy_loader

# __init__.pyi lists the public names, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
