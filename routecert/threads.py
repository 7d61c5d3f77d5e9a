"""Keeping numerical libraries to one thread while work comes in small steps.

Their threads spin between steps, which on a busy machine costs several times the work itself. Results then
also do not depend on the number of cores.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from threadpoolctl import threadpool_limits


@contextmanager
def one_thread_each() -> Iterator[None]:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(threads)
