"""The handle that a caller holds on work that another thread does."""

import math
import time
from collections import deque
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")


class Job(Generic[T]):
    """The worker calls `emit` and `finish`, and each calls `notify` on the worker's thread."""

    def __init__(self, notify: Callable[[], None], *, is_urgent: bool = False) -> None:
        self.outputs: deque[T] = deque()
        self.error: BaseException | None = None
        self.seconds = 0.0  # of audio emitted
        self.is_finished = False
        self.is_cancelled = False
        # When the listener will run out of audio; never, if nobody listens as it is made.
        self.deadline = time.monotonic() if is_urgent else math.inf
        # The worker sets this, to learn of new input and of cancellation.
        self.wake: Callable[[], None] = lambda: None
        self._notify = notify

    def emit(self, output: T, seconds: float = 0) -> None:
        self.deadline = max(self.deadline, time.monotonic()) + seconds
        self.seconds += seconds
        self.outputs.append(output)
        self._notify()

    def finish(self, error: BaseException | None = None) -> None:
        self.error, self.is_finished = error, True
        self._notify()

    def cancel(self) -> None:
        if not self.is_finished:
            self.is_cancelled = True
            self.wake()
