"""What all replicas must see alike: jobs with their files, and the replies that chats refer to.

A job is a kind and an order, which only its kind understands. A worker claims it, reports on it,
sends its files and ends it. One whose worker falls silent is queued again.
"""

import math
import pickle
import shutil
import threading
import time
from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from tonearm.server.errors import Refusal, too_many
from tonearm.server.ids import Json, new_id
from tonearm.server.settings import MEGABYTE
from tonearm.server.state import scratch

KEEP_SECONDS, MAX_KEPT_JOBS, MAX_KEPT_REPLIES = 3600, 256, 4096
SILENT_SECONDS, MAX_ATTEMPTS = 15, 3
FETCH_SECONDS = 5  # How long a shutdown waits for the next request for a job's files.
BLOCK = 4 * MEGABYTE
SIZE_CLASSES = (30, 600)  # seconds of audio, at which short jobs and then medium ones end

Queue = tuple[str, int]  # a kind and a size class, which has workers of its own


class Ticket(NamedTuple):
    id: str
    kind: str
    attempt: int
    queue: Queue


@dataclass
class _Job:
    id: str
    kind: str
    created_at: int
    size: float
    status: str = "queued"
    stage: str | None = None
    progress: float = 0.0  # of the stage
    error: Json | None = None
    outputs: list[Json] = field(default_factory=list)
    notices: list[str] = field(default_factory=list)
    attempt: int = 0
    touched: float = field(default_factory=time.monotonic)

    @property
    def is_open(self) -> bool:
        return self.status in ("queued", "in_progress")

    @property
    def queue(self) -> Queue:
        return self.kind, bisect_left(SIZE_CLASSES, self.size)

    def view(self) -> Json:
        names = ("id", "created_at", "status", "stage", "progress", "error", "outputs")
        facts = {name: getattr(self, name) for name in names}
        return {"object": self.kind, **facts, "notices": self.notices}


class JobQueue:
    def __init__(self, max_jobs: int) -> None:
        self._max_jobs, self._lock = max_jobs, threading.Lock()
        self._held = ExitStack()
        self._folder = self._held.enter_context(scratch.folder())
        self._jobs: dict[str, _Job] = {}
        self._replies: dict[str, tuple[int, Any]] = {}

    def close(self) -> None:
        self._held.close()

    def submit(
        self, kind: str, order: Any, notices: Sequence[str] = (), size: float = math.inf
    ) -> Json:
        """`size` is about how many seconds of audio it is to make or hear."""
        job = _Job(new_id(kind), kind, int(time.time()), size, notices=list(notices))
        with self._lock:
            if sum(other.is_open for other in self._jobs.values()) >= self._max_jobs:
                raise too_many("jobs", self._max_jobs)
            self._path(job.id).mkdir()
            try:
                with self._path(job.id, "order").open("wb") as file:
                    pickle.dump(order, file)
            except OSError:  # A full disk must get its space back.
                shutil.rmtree(self._path(job.id))
                raise
            self._jobs[job.id] = job
            return job.view()

    def view(self, kind: str, id: str) -> Json:
        with self._lock:
            return self._find(kind, id).view()

    def views(self, kind: str) -> list[Json]:
        with self._lock:
            return [job.view() for job in reversed(self._jobs.values()) if job.kind == kind]

    def cancel(self, kind: str, id: str) -> Json:
        with self._lock:
            if (job := self._find(kind, id)).is_open:
                self._end(job, "cancelled")
            return job.view()

    def delete(self, kind: str, id: str) -> None:
        with self._lock:
            self._forget(self._find(kind, id))

    def read(self, kind: str, id: str, index: int, offset: int) -> bytes:
        with self._lock:
            self._find(kind, id).touched = time.monotonic()
            with self._path(id, index).open("rb") as file:
                file.seek(offset)
                return file.read(BLOCK)

    def is_busy(self) -> bool:
        """Whether a job is unfinished, or a client may be about to fetch one."""
        lately = time.monotonic() - FETCH_SECONDS
        with self._lock:
            return any(j.is_open or (j.outputs and j.touched > lately) for j in self._jobs.values())

    def claim(self, full: Collection[Queue] = ()) -> tuple[Ticket, Any] | None:
        """The next job of any other queue. A shorter one overtakes, but only by the difference."""
        with self._lock:
            self._tidy()
            ready = (j for j in self._jobs.values() if j.status == "queued" and j.queue not in full)
            job = min(ready, key=lambda job: job.created_at + job.size, default=None)
            if job is None:
                return None
            job.status, job.touched = "in_progress", time.monotonic()
            job.attempt += 1
            with self._path(job.id, "order").open("rb") as file:
                return Ticket(job.id, job.kind, job.attempt, job.queue), pickle.load(file)

    def report(self, ticket: Ticket, stage: str | None = None, progress: float = 0) -> bool:
        """False if nobody wants the work."""
        with self._lock:
            if job := self._claimed(ticket):
                job.stage, job.progress = stage, progress
            return job is not None

    def tell(self, ticket: Ticket, notices: list[str]) -> None:
        with self._lock:
            if job := self._claimed(ticket):
                job.notices = list(dict.fromkeys([*job.notices, *notices]))

    def write(self, ticket: Ticket, index: int, offset: int, block: bytes) -> None:
        with self._lock:
            if self._claimed(ticket):
                with self._path(ticket.id, index).open("ab" if offset else "wb") as file:
                    file.write(block)

    def finish(self, ticket: Ticket, outputs: list[Json], error: Json | None = None) -> None:
        with self._lock:
            if job := self._claimed(ticket):
                job.outputs, job.error, job.progress = outputs, error, float(not error)
                self._end(job, "failed" if error else "completed")

    def keep_reply(self, id: str, reply: Any) -> int:
        """Returns when it expires."""
        expires_at = int(time.time()) + KEEP_SECONDS
        with self._lock:
            self._replies[id] = expires_at, reply
            if len(self._replies) > MAX_KEPT_REPLIES:
                del self._replies[next(iter(self._replies))]
        return expires_at

    def reply(self, id: str) -> Any:
        expires_at, reply = self._replies.get(id, (0, None))
        return reply if expires_at >= time.time() else None

    def _path(self, *parts: object) -> Path:
        return Path(self._folder, *map(str, parts))

    def _find(self, kind: str, id: str) -> _Job:
        if id not in self._jobs or self._jobs[id].kind != kind:
            causes = "it was deleted, it has expired, or the server has restarted"
            message = f"The server does not have this {kind}: {causes}."
            raise Refusal(message, 404, "id", "job_not_found")
        return self._jobs[id]

    def _claimed(self, ticket: Ticket) -> _Job | None:
        job = self._jobs.get(ticket.id)
        if job is None or (job.status, job.attempt) != ("in_progress", ticket.attempt):
            return None
        job.touched = time.monotonic()
        return job

    def _end(self, job: _Job, status: str) -> None:
        job.status, job.stage, job.touched = status, None, time.monotonic()
        self._path(job.id, "order").unlink()
        if status != "completed":  # A full disk must get its space back.
            for output in self._path(job.id).iterdir():
                output.unlink()

    def _forget(self, job: _Job) -> None:
        del self._jobs[job.id]
        shutil.rmtree(self._path(job.id))

    def _tidy(self) -> None:
        now, kept = time.monotonic(), 0
        for job in reversed(list(self._jobs.values())):
            kept += not job.is_open
            if not job.is_open and (kept > MAX_KEPT_JOBS or now - job.touched > KEEP_SECONDS):
                self._forget(job)
            elif job.status == "in_progress" and now - job.touched > SILENT_SECONDS:
                job.status, job.stage, job.progress = "queued", None, 0.0
                if job.attempt == MAX_ATTEMPTS:
                    message = f"The server crashed in each of {MAX_ATTEMPTS} tries at this."
                    job.error = Refusal(message, 500).describe()
                    self._end(job, "failed")
        for id in [id for id, (expires_at, _) in self._replies.items() if expires_at < time.time()]:
            del self._replies[id]
