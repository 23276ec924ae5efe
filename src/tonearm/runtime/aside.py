"""Work for the host that a job hands to another thread, so that the scheduler keeps launching."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tonearm.runtime.job import Job
from tonearm.runtime.waits import Work

T = TypeVar("T")
_workers = ThreadPoolExecutor(2, "tonearm-aside")


def aside(job: Job[Any], function: Callable[[], T]) -> Work[T]:
    try:
        future = _workers.submit(function)
    except RuntimeError:  # Executors stop when the main thread returns, while others may go on.
        return function()
    future.add_done_callback(lambda _: job.wake())
    while not future.done():
        yield None
    return future.result()
