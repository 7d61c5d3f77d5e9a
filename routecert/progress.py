"""Progress bars: in a terminal or a notebook, and never in a log."""

import sys
from collections.abc import Iterable
from typing import Any


def is_watched() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel") or sys.stderr.isatty()


def bar(
    title: str, items: Iterable[Any] | None = None, *, unit: str, total: int | None = None, shown: bool = True
) -> Any:
    """It appears once the work has taken a second."""
    from tqdm import tqdm

    return tqdm(items, title, total, leave=False, unit=unit, delay=1, disable=not (shown and is_watched()))
