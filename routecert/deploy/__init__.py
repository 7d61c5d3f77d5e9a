"""A certified policy in service: the bundle, live cases and the monitor. None needs Lightning or W&B."""

import lazy_loader

from routecert.data.inputs import Reply, Signal

# __init__.pyi lists the public names, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ += ["Reply", "Signal"]
