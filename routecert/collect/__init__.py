"""Making a cascade's log, by running each model on a table of requests."""

from routecert.collect.collecting import Collected, collect
from routecert.collect.models import Chat, Function, load_models

__all__ = ["Chat", "Collected", "Function", "collect", "load_models"]
