"""Encoders, heads and samplers as plain torch modules, so that a bundle needs no Lightning."""

import lazy_loader

# __init__.pyi lists the public names, and each is imported on first use.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
