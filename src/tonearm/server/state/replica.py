"""One replica's state, which every protocol works on."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, BinaryIO, Protocol, TypeVar

from tonearm.server.errors import too_large, too_many
from tonearm.server.settings import MEGABYTE, Settings
from tonearm.server.state.access import Access
from tonearm.server.state.job_queue import JobQueue
from tonearm.server.state.loaded_models import LoadedModels
from tonearm.server.state.metrics import Metrics
from tonearm.server.state.model_names import ModelNames
from tonearm.server.threads import in_thread
from tonearm.tasks.speech.cloning import Voice

T = TypeVar("T")
AT_ONCE = 2
SMALL_UPLOAD = 4 * MEGABYTE


class Primary(Protocol):
    """Runs a function in the one process that holds the job queue and the voice store.

    That may be on another machine, so the function must capture only plain values.
    """

    async def __call__(self, work: Callable[[JobQueue], T], /) -> T: ...


def on_a_thread(job_queue: JobQueue) -> Primary:
    async def call(work: Callable[[JobQueue], T], /) -> T:
        return await in_thread(partial(work, job_queue))

    return call


class Replica:
    def __init__(self, settings: Settings, on_primary: Primary, is_primary: bool = False) -> None:
        self.settings, self.on_primary, self.is_primary = settings, on_primary, is_primary
        self.access, self.metrics = Access(settings), Metrics()
        self.model_names = ModelNames(settings)
        self.models = LoadedModels(settings, self.model_names, self.metrics)
        self.is_ready = False
        self.draining, self.has_new_job = asyncio.Event(), asyncio.Event()
        self.active = Counter[str]()
        # For each kind of upload that is read whole. Those that wait their turn are still on disk.
        self.turns = defaultdict[str, asyncio.Semaphore](partial(asyncio.Semaphore, AT_ONCE))
        # Lately used: saved ones with their versions, and uploaded ones with their notices.
        self.voices: dict[Hashable, tuple[Any, Voice]] = {}

    @contextmanager
    def admit(self, kind: str) -> Iterator[None]:
        """Counts one of the requests, sockets or jobs in progress."""
        if self.active[kind] >= (limit := getattr(self.settings, f"max_{kind}")):
            raise too_many(kind, limit)
        gauge = self.metrics.active.labels(kind)
        self.active[kind] += 1
        gauge.inc()
        try:
            yield
        finally:
            self.active[kind] -= 1
            gauge.dec()

    def turn(self, kind: str, upload: BinaryIO) -> asyncio.Semaphore:
        """A small upload does not wait behind large ones, which may take minutes to decode."""
        size = upload.seek(0, 2)
        upload.seek(0)
        return self.turns[f"small {kind}" if size <= SMALL_UPLOAD else kind]

    def check_length(self, characters: int, param: str) -> None:
        if characters > self.settings.max_text:
            raise too_large("text", f"{self.settings.max_text:,} characters", param)
