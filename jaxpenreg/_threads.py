"""Run independent tasks on every core. One compiled solver loop keeps only one busy."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_helpers = ThreadPoolExecutor(CORES, thread_name_prefix="jaxpenreg")
_limiting = threading.Lock()


def run_tasks(task: Callable[[int], None], count: int, most_threads: int = CORES) -> None:
    """Call `task` on each of `range(count)`, from this thread and one more for each other core."""
    if count == 1:
        return task(0)
    pending = deque(range(count))

    def work() -> None:
        try:
            while True:
                try:
                    index = pending.popleft()
                except IndexError:
                    return
                task(index)
        finally:
            # After an error or Ctrl-C, the other threads stop at the end of their current task.
            pending.clear()

    futures = [_helpers.submit(work) for _ in range(min(CORES, count, most_threads) - 1)]
    work()
    for future in futures:
        if not future.cancel():
            future.result()


@functools.cache
def _blas() -> Any:
    """threadpoolctl's view of the loaded BLAS libraries."""
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS at one thread. Its own threads spin for a long while after each product, which takes cores from ours.

    The limit is process-wide, so one caller at a time sets and restores it.
    """
    with contextlib.ExitStack() as stack:
        if _limiting.acquire(blocking=False):
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield
