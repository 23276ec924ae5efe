"""Long work as jobs: the routes that follow one, and the worker that does it.

A kind of job supplies a route that calls `submit`, and a function that makes its files.
"""

import asyncio
import logging
import math
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response

from tonearm import notices
from tonearm.server.errors import Refusal, explain
from tonearm.server.http.bodies import context_of
from tonearm.server.http.replies import Chunks, Stream, json_reply
from tonearm.server.ids import Json
from tonearm.server.state import downloads, scratch
from tonearm.server.state.job_queue import BLOCK, JobQueue, Queue, Ticket
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, first_of, in_thread

log = logging.getLogger(__name__)
WORKERS = 2  # for each queue, so that no kind or size of job keeps another waiting
REPORT_SECONDS, POLL_SECONDS = 0.2, 0.5


@dataclass(frozen=True)
class JobFile:
    path: Path
    media_type: str
    facts: Json  # what the job's record says of it


# From an order, into a folder. Its progress is a stage and a share.
Maker = Callable[[Replica, Any, Path, CancellableProgress], Awaitable[list[JobFile]]]


async def submit(replica: Replica, kind: str, order: Any, size: float = math.inf) -> Response:
    told = notices.take()
    job = await replica.on_primary(lambda job_queue: job_queue.submit(kind, order, told, size))
    replica.has_new_job.set()
    return json_reply(job, 202, {"location": f"/v1/{kind}s/{job['id']}"})


def routes_for(kind: str) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{kind}s", tags=[f"{kind}s"])

    @router.get("", name=f"list_{kind}s")
    async def list_jobs(request: Request) -> Response:
        """Newest first."""
        jobs = await context_of(request).replica.on_primary(lambda job_queue: job_queue.views(kind))
        return json_reply({"object": "list", "data": jobs})

    @router.get("/{id}", name=f"get_{kind}")
    async def get_job(request: Request, id: str) -> Response:
        """Its status, its progress and, once it is completed, its outputs."""
        return json_reply(await context_of(request).replica.on_primary(lambda b: b.view(kind, id)))

    @router.post("/{id}/cancel", name=f"cancel_{kind}")
    async def cancel_job(request: Request, id: str) -> Response:
        return json_reply(
            await context_of(request).replica.on_primary(lambda b: b.cancel(kind, id))
        )

    @router.delete("/{id}", name=f"delete_{kind}")
    async def delete_job(request: Request, id: str) -> Response:
        """Stops it if need be, and removes its files."""
        await context_of(request).replica.on_primary(lambda job_queue: job_queue.delete(kind, id))
        return json_reply({"id": id, "object": f"{kind}.deleted", "deleted": True})

    @router.get("/{id}/content", name=f"fetch_{kind}")
    async def fetch_output(request: Request, id: str, index: int = 0) -> Response:
        """The file of one of its outputs."""
        on_primary = context_of(request).replica.on_primary
        job = await on_primary(lambda job_queue: job_queue.view(kind, id))
        if job["status"] != "completed":
            message = f"The {kind} has no content, because its status is {job['status']}."
            raise Refusal(message, param="id")
        if not 0 <= index < len(job["outputs"]):
            raise Refusal(f"The {kind} has no output {index}.", 404, "index")
        output = job["outputs"][index]

        async def blocks() -> Chunks:
            for offset in range(0, output["bytes"], BLOCK):
                yield await on_primary(
                    partial(JobQueue.read, kind=kind, id=id, index=index, offset=offset)
                )

        return Stream(blocks(), output["media_type"], output["bytes"])

    return router


async def work(replica: Replica, makers: Mapping[str, Maker]) -> None:
    """Starts each queued job when a worker of its kind is free, for as long as the server runs."""
    running: dict[asyncio.Task[None], Queue] = {}
    downloads.lift_limit()

    async def do(ticket: Ticket, order: Any) -> None:
        with _surviving(), replica.admit("jobs"), notices.collected():
            await _run(replica, makers, ticket, order)

    def leave(task: asyncio.Task[None]) -> None:
        del running[task]
        replica.has_new_job.set()

    async def start_next() -> bool:
        full = [queue for queue, count in Counter(running.values()).items() if count >= WORKERS]
        if claimed := await replica.on_primary(partial(JobQueue.claim, full=full)):
            running[task := asyncio.create_task(do(*claimed))] = claimed[0].queue
            task.add_done_callback(leave)
        return claimed is not None

    try:
        while True:
            replica.has_new_job.clear()
            with _surviving():
                if len(running) < replica.settings.max_jobs and await start_next():
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await replica.has_new_job.wait()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


@contextmanager
def _surviving() -> Iterator[None]:
    """The job queue may be out of reach or of space. It queues the job again."""
    try:
        yield
    except Exception as error:
        explain(error, "A worker")


async def _run(replica: Replica, makers: Mapping[str, Maker], ticket: Ticket, order: Any) -> None:
    make, on_progress, status = makers[ticket.kind], CancellableProgress(), "cancelled"

    async def pass_on_notices() -> None:
        if unsent := notices.take():
            await replica.on_primary(lambda job_queue: job_queue.tell(ticket, unsent))

    async def report() -> None:
        while await replica.on_primary(partial(_report, ticket, on_progress.told)):
            await pass_on_notices()
            await asyncio.sleep(REPORT_SECONDS)

    async def produce() -> None:
        nonlocal status
        outputs, failure = [], None
        try:
            with scratch.folder() as folder:
                for index, output in enumerate(await make(replica, order, folder, on_progress)):
                    outputs.append(await _hand_in(replica, ticket, index, output))
        except Exception as error:
            outputs, failure = [], explain(error, ticket.id).describe()
        status = "failed" if failure else "completed"
        await pass_on_notices()
        await replica.on_primary(lambda job_queue: job_queue.finish(ticket, outputs, failure))

    await first_of(produce(), report())
    replica.metrics.jobs.labels(ticket.kind, status).inc()
    log.info("%s %s", ticket.id, status)


def _report(ticket: Ticket, told: tuple[Any, ...], job_queue: JobQueue) -> bool:
    return job_queue.report(ticket, *told)


async def _hand_in(replica: Replica, ticket: Ticket, index: int, output: JobFile) -> Json:
    size = output.path.stat().st_size
    with output.path.open("rb") as file:
        for offset in range(0, size, BLOCK):
            block = await in_thread(partial(file.read, BLOCK))
            await replica.on_primary(
                partial(JobQueue.write, ticket=ticket, index=index, offset=offset, block=block)
            )
    url = f"/v1/{ticket.kind}s/{ticket.id}/content?index={index}"
    return {"url": url, "media_type": output.media_type, "bytes": size, **output.facts}
