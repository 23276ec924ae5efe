"""Threads that do first the work that someone is waiting to hear."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

from tonearm.errors import Error
from tonearm.runtime.job import Job

T = TypeVar("T")


class _Task(NamedTuple):
    job: Job[Any]
    work: Callable[[], Any]
    future: Future[Any]


class Workers:
    """Work starts in the order of `Job.rank`. It cannot be paused, so `spare` threads are kept for
    work that is due, which would otherwise wait for a long sentence to end.
    """

    def __init__(self, count: int, spare: int = 0) -> None:
        self._count, self._spare = count, spare
        self._threads = ThreadPoolExecutor(count + spare, "tonearm")
        self._waiting: list[_Task] = []
        self._running = 0
        self._changed = threading.Condition()
        self._is_closed = False

    def submit(self, job: Job[Any], work: Callable[[], T]) -> Future[T]:
        task = _Task(job, work, Future())
        with self._changed:
            if self._is_closed:
                raise Error("The model is closed.")
            self._waiting.append(task)
            self._start_next()
        return task.future

    def close(self) -> None:
        """Take no more work, and finish what there is."""
        with self._changed:
            self._is_closed = True
            self._changed.wait_for(lambda: not self._running)
        self._threads.shutdown()

    def _start_next(self) -> None:
        while self._waiting and self._running < self._count + self._spare:
            now = time.monotonic()
            ranks = [task.job.rank(now) for task in self._waiting]  # They change with the time.
            first = min(ranks)
            if self._running >= self._count and first[0] > now:
                return
            self._threads.submit(self._run, self._waiting.pop(ranks.index(first)))
            self._running += 1

    def _run(self, task: _Task) -> None:
        try:
            task.future.set_result(task.work())
        except Exception as error:
            task.future.set_exception(error)
        finally:
            with self._changed:
                self._running -= 1
                self._start_next()
                self._changed.notify_all()
