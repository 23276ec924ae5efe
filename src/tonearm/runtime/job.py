"""The handle that a caller holds on work that another thread does."""

import math
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Generic, TypeVar

T = TypeVar("T")
Rank = tuple[float, float]
SHORT_SECONDS = 15  # of audio. Someone is waiting for a result this short, as for a stream's start.

_is_background = ContextVar("is_background", default=False)


@contextmanager
def in_background() -> Iterator[None]:
    """Jobs made in this block go last, however short: they are parts of something long."""
    token = _is_background.set(True)
    try:
        yield
    finally:
        _is_background.reset(token)


class Job(Generic[T]):
    """The worker calls `emit` and `finish`, and each calls `notify` on the worker's thread.

    `size` is the seconds of audio that must be made or heard before the caller gets this result.
    A streamed job `is_urgent` if its output is the next to be played.
    """

    def __init__(
        self,
        notify: Callable[[], None],
        *,
        size: float = math.inf,
        is_streamed: bool = False,
        is_urgent: bool = False,
    ) -> None:
        self.size = math.inf if _is_background.get() else size
        self.is_streamed = is_streamed or is_urgent
        self.outputs: deque[T] = deque()
        self.error: BaseException | None = None
        self.seconds = 0.0  # of audio emitted
        self.is_finished = False
        self.is_cancelled = False
        # When the listener will run out of audio; never, if nobody listens as it is made.
        self.deadline = time.monotonic() if is_urgent else math.inf
        if not self.is_streamed and self.size <= SHORT_SECONDS:
            self.deadline = -math.inf  # It is due until it ends.
        # The worker sets this, to learn of new input and of cancellation.
        self.wake: Callable[[], None] = lambda: None
        self._notify = notify

    @property
    def can_wait(self) -> bool:
        return not self.is_streamed and self.size > SHORT_SECONDS

    def rank(self, now: float) -> Rank:
        """Every queue serves the lowest first: the nearest deadline, then the shortest work.

        Deadlines that have passed are equal, so a short request overtakes a backlog.
        """
        return max(self.deadline, now), self.size

    def emit(self, output: T, seconds: float = 0) -> None:
        if self.is_streamed:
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
