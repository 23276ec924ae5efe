"""Work for the host that a job hands to another thread, so that the scheduler keeps launching."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from tonearm.runtime.job import Job
from tonearm.runtime.waits import Work

T = TypeVar("T")
_workers = ThreadPoolExecutor(2, "tonearm-aside")


def aside(job: Job[Any], function: Callable[[], T]) -> Work[T]:
    future = _workers.submit(function)
    future.add_done_callback(lambda _: job.wake())
    while not future.done():
        yield None
    return future.result()
