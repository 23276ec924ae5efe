"""Which downloads a request may start, and what has become of those that did."""

import math
import time
from collections import Counter
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from tonearm.catalog.disk_usage import STALLED_SECONDS, missing_bytes
from tonearm.contracts.checkpoint import Checkpoint
from tonearm.errors import Error
from tonearm.server.errors import Refusal, explain
from tonearm.server.state.model_names import Model
from tonearm.server.threads import detached, in_thread

T = TypeVar("T")
HEADER = "x-max-download"
MAX_UNASKED = 10**9  # bytes, for a model that is neither named nor a default

_limit: ContextVar[float | None] = ContextVar("limit", default=None)


def set_limit(header: str | None) -> None:
    """For the rest of this request."""
    if header is not None and not (header.isdecimal() and len(header) < 20):
        raise Refusal(f"The {HEADER} header must be a whole number of bytes.")
    _limit.set(None if header is None else int(header))


def lift_limit() -> None:
    """For the rest of this job, which was checked when it was submitted."""
    _limit.set(math.inf)


async def check(model: Model) -> None:
    """Refuse a model that would download more than this request allows."""
    if (limit := _limit.get()) is None:
        limit = MAX_UNASKED if model.is_unasked else math.inf
    if limit == math.inf:
        return
    size = await in_thread(lambda: sum(map(missing_bytes, model.checkpoints)))
    if size > limit:
        name, needs = model.name, f"This needs {model.name}, a download of {size / 1e9:.2g} GB."
        is_servers_rule = _limit.get() is None
        way = "name it as the model" if is_servers_rule else f"raise the {HEADER} header to {size}"
        message = f"{needs} Run `tonearm models pull {name}` on the server, or {way}."
        raise Refusal(message, 400, "model", "download_needed", model=name, bytes=size)


class Downloads:
    """The state outlasts the request that began it, so a page that is reloaded still shows it."""

    def __init__(self) -> None:
        self._running = Counter[Checkpoint]()
        self._progress: dict[Checkpoint, tuple[int, float]] = {}  # the most bytes, and since when
        self._errors: dict[Checkpoint, tuple[str, bool]] = {}  # and whether it was then on disk

    async def run(self, checkpoint: Checkpoint, work: Callable[[], T]) -> T:
        """Do work that may download it. Await this in a task that no client can cancel."""
        self._errors.pop(checkpoint, None)
        self._running[checkpoint] += 1
        try:
            return await detached(work)
        except Exception as error:
            cause = error if isinstance(error, Error) else explain(error, checkpoint.name)
            self._errors[checkpoint] = str(cause), checkpoint.is_here
            raise cause from error.__cause__
        finally:
            self._running -= Counter([checkpoint])
            self._progress.pop(checkpoint, None)

    def is_running(self, checkpoint: Checkpoint) -> bool:
        return checkpoint in self._running

    def error(self, checkpoint: Checkpoint, is_here: bool) -> str | None:
        """Why the last attempt failed, unless another process has downloaded it since."""
        cause, was_here = self._errors.get(checkpoint, (None, is_here))
        return cause if was_here == is_here else None

    def progress(self, checkpoint: Checkpoint, size: int) -> tuple[int, bool]:
        """From the bytes now seen on disk: the most that have arrived, and whether it stalls."""
        most, since = self._progress.get(checkpoint, (-1, 0.0))
        if size > most:
            most, since = self._progress[checkpoint] = size, time.monotonic()
        return most, time.monotonic() - since > STALLED_SECONDS
