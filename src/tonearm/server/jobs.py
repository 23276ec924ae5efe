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
from tonearm.server import downloads, scratch
from tonearm.server.board import BLOCK, Board, Queue, Ticket
from tonearm.server.bodies import exchange_of
from tonearm.server.errors import Refusal, explain
from tonearm.server.replies import Chunks, Json, Stream, json_reply
from tonearm.server.service import Service
from tonearm.server.threads import Brake, first_of, in_thread

log = logging.getLogger(__name__)
WORKERS = 2  # for each queue, so that no kind or size of job keeps another waiting
REPORT_SECONDS, POLL_SECONDS = 0.2, 0.5


@dataclass(frozen=True)
class Output:
    path: Path
    media_type: str
    facts: Json  # what the job's record says of it


# From an order, into a folder. The brake is its `progress`, told a stage and a share.
Maker = Callable[[Service, Any, Path, Brake], Awaitable[list[Output]]]


async def submit(service: Service, kind: str, order: Any, size: float = math.inf) -> Response:
    told = notices.take()
    job = await service.home(lambda board: board.submit(kind, order, told, size))
    service.has_new_job.set()
    return json_reply(job, 202, {"location": f"/v1/{kind}s/{job['id']}"})


def routes_for(kind: str) -> APIRouter:
    router = APIRouter(prefix=f"/v1/{kind}s", tags=[f"{kind}s"])

    @router.get("", name=f"list_{kind}s")
    async def list_jobs(request: Request) -> Response:
        """Newest first."""
        jobs = await exchange_of(request).service.home(lambda board: board.views(kind))
        return json_reply({"object": "list", "data": jobs})

    @router.get("/{id}", name=f"get_{kind}")
    async def get_job(request: Request, id: str) -> Response:
        """Its status, its progress and, once it is completed, its outputs."""
        return json_reply(await exchange_of(request).service.home(lambda b: b.view(kind, id)))

    @router.post("/{id}/cancel", name=f"cancel_{kind}")
    async def cancel_job(request: Request, id: str) -> Response:
        return json_reply(await exchange_of(request).service.home(lambda b: b.cancel(kind, id)))

    @router.delete("/{id}", name=f"delete_{kind}")
    async def delete_job(request: Request, id: str) -> Response:
        """Stops it if need be, and removes its files."""
        await exchange_of(request).service.home(lambda board: board.delete(kind, id))
        return json_reply({"id": id, "object": f"{kind}.deleted", "deleted": True})

    @router.get("/{id}/content", name=f"fetch_{kind}")
    async def fetch_output(request: Request, id: str, index: int = 0) -> Response:
        """The file of one of its outputs."""
        home = exchange_of(request).service.home
        job = await home(lambda board: board.view(kind, id))
        if job["status"] != "completed":
            message = f"The {kind} has no content, because its status is {job['status']}."
            raise Refusal(message, param="id")
        if not 0 <= index < len(job["outputs"]):
            raise Refusal(f"The {kind} has no output {index}.", 404, "index")
        output = job["outputs"][index]

        async def blocks() -> Chunks:
            for offset in range(0, output["bytes"], BLOCK):
                yield await home(partial(Board.read, kind=kind, id=id, index=index, offset=offset))

        return Stream(blocks(), output["media_type"], output["bytes"])

    return router


async def work(service: Service, makers: Mapping[str, Maker]) -> None:
    """Starts each of the board's jobs when its queue has a worker free, for good."""
    running: dict[asyncio.Task[None], Queue] = {}
    downloads.lift_limit()

    async def do(ticket: Ticket, order: Any) -> None:
        with _surviving(), service.admit("jobs"), notices.collected():
            await _run(service, makers, ticket, order)

    def leave(task: asyncio.Task[None]) -> None:
        del running[task]
        service.has_new_job.set()

    async def start_next() -> bool:
        full = [queue for queue, count in Counter(running.values()).items() if count >= WORKERS]
        if claimed := await service.home(partial(Board.claim, full=full)):
            running[task := asyncio.create_task(do(*claimed))] = claimed[0].queue
            task.add_done_callback(leave)
        return claimed is not None

    try:
        while True:
            service.has_new_job.clear()
            with _surviving():
                if len(running) < service.settings.max_jobs and await start_next():
                    continue
            with suppress(TimeoutError):
                async with asyncio.timeout(POLL_SECONDS):
                    await service.has_new_job.wait()
    finally:
        for task in running:
            task.cancel()
        await asyncio.gather(*running, return_exceptions=True)


@contextmanager
def _surviving() -> Iterator[None]:
    """The board may be out of reach or of space. It queues the job again."""
    try:
        yield
    except Exception as error:
        explain(error, "A worker")


async def _run(service: Service, makers: Mapping[str, Maker], ticket: Ticket, order: Any) -> None:
    make, brake, status = makers[ticket.kind], Brake(), "cancelled"

    async def pass_on_notices() -> None:
        if unsent := notices.take():
            await service.home(lambda board: board.tell(ticket, unsent))

    async def report() -> None:
        while await service.home(partial(_report, ticket, brake.told)):
            await pass_on_notices()
            await asyncio.sleep(REPORT_SECONDS)

    async def produce() -> None:
        nonlocal status
        outputs, failure = [], None
        try:
            with scratch.folder() as folder:
                for index, output in enumerate(await make(service, order, folder, brake)):
                    outputs.append(await _hand_in(service, ticket, index, output))
        except Exception as error:
            outputs, failure = [], explain(error, ticket.id).describe()
        status = "failed" if failure else "completed"
        await pass_on_notices()
        await service.home(lambda board: board.finish(ticket, outputs, failure))

    await first_of(produce(), report())
    service.metrics.jobs.labels(ticket.kind, status).inc()
    log.info("%s %s", ticket.id, status)


def _report(ticket: Ticket, told: tuple[Any, ...], board: Board) -> bool:
    return board.report(ticket, *told)


async def _hand_in(service: Service, ticket: Ticket, index: int, output: Output) -> Json:
    size = output.path.stat().st_size
    with output.path.open("rb") as file:
        for offset in range(0, size, BLOCK):
            block = await in_thread(partial(file.read, BLOCK))
            await service.home(
                partial(Board.write, ticket=ticket, index=index, offset=offset, block=block)
            )
    url = f"/v1/{ticket.kind}s/{ticket.id}/content?index={index}"
    return {"url": url, "media_type": output.media_type, "bytes": size, **output.facts}
