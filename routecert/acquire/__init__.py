"""The acquisition loop and its policies. The options, the loop and a fitted plan need no torch."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
