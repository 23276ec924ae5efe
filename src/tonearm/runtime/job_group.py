"""One model's jobs on a device's scheduler: starting them, waiting for them, and stopping all."""

import math
import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar
from weakref import WeakSet

import torch

from tonearm.errors import check_usable
from tonearm.runtime.device import finish_uploads, memory_errors, scheduler_for
from tonearm.runtime.job import Job
from tonearm.runtime.pool import shrink_idle_pools
from tonearm.runtime.waits import Steps, Work

T = TypeVar("T")
POLL_SECONDS = 0.1


class JobGroup:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._jobs: WeakSet[Job[Any]] = WeakSet()
        self._lock = threading.Lock()
        self._is_closed, self._process = False, scheduler_for(device).process

    def check_open(self) -> None:
        check_usable(self._is_closed, self._process)

    def submit(self, jobs: Sequence[tuple[Job[Any], Work[Any]]]) -> None:
        with self._lock:
            self.check_open()
            self._jobs.update(job for job, _ in jobs)
            scheduler_for(self._device).submit(jobs)

    def run(
        self,
        works: Sequence[Work[T]],
        tick: Callable[[], None] = lambda: None,
        size: float = math.inf,
    ) -> list[T]:
        """Start these together and return their results, calling `tick` often meanwhile.

        `size` is that of `Job`.
        """
        changed = threading.Event()
        jobs: list[Job[T]] = [Job(changed.set, size=size) for _ in works]

        def deliver(job: Job[T], work: Work[T]) -> Steps:
            with memory_errors(self._device):
                job.emit((yield from work))

        self.submit([(job, deliver(job, work)) for job, work in zip(jobs, works, strict=True)])
        try:
            while True:
                changed.wait(POLL_SECONDS)
                changed.clear()
                is_done = all(job.is_finished for job in jobs)
                if error := next((job.error for job in jobs if job.error), None):
                    raise error
                tick()
                if is_done:
                    return [job.outputs.pop() for job in jobs]
        finally:
            for job in jobs:
                job.cancel()

    def make_room(self) -> None:
        """Before loading weights: have every idle pool on the device give back what it grew."""
        scheduler_for(self._device).drain(partial(shrink_idle_pools, self._device))

    def settle(self) -> None:
        """Return once the scheduler holds nothing of the jobs that have ended."""
        scheduler_for(self._device).drain(partial(finish_uploads, self._device))

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            for job in list(self._jobs):
                job.cancel()
        self.settle()
