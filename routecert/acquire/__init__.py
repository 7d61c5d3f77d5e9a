"""The acquisition loop and its policies. Only the options are public."""

from routecert.acquire.options import PolicyOptions

__all__ = ["PolicyOptions"]
