"""Libraries that only some users need."""

from collections.abc import Iterator
from contextlib import contextmanager

from routecert.errors import InputError


@contextmanager
def from_extra(extra: str) -> Iterator[None]:
    """Around an import."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise InputError(
            f"This needs {error.name}, which is not installed. "
            f'In RouteCert\'s folder, run `pip install ".[{extra}]"`.'
        ) from None
