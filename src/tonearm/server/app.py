"""The ASGI application, and what runs beside it."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NoReturn

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware

import tonearm
from tonearm import notices
from tonearm.errors import Error
from tonearm.server import (
    books,
    captioned_speech,
    chat,
    conversions,
    encoders,
    inventory,
    jobs,
    live_speech,
    narrations,
    operation,
    page,
    plans,
    realtime,
    scratch,
    songs,
    speech,
    transcription,
    transcripts,
    voice_languages,
    voices,
)
from tonearm.server.casting import Delivery, check, speak
from tonearm.server.directory import Model
from tonearm.server.errors import Refusal
from tonearm.server.exchange import exchanges
from tonearm.server.invalid import invalid
from tonearm.server.service import Service
from tonearm.server.threads import in_thread
from tonearm.tasks.choice import uses_cuda
from tonearm.workers import spare_cores

log = logging.getLogger(__name__)
PROTOCOLS = (
    *(speech, live_speech, captioned_speech, voices, transcription, chat, realtime, songs),
    *(operation, books, transcripts, plans, inventory, voice_languages, conversions, page),
)
MAKERS = {kind.KIND: kind.make for kind in (songs, plans, transcripts, narrations)}
_HTTP_MESSAGES = {
    404: "The server has no such route; /openapi.json lists those that it has.",
    405: "This route does not take that method; /openapi.json lists those that it takes.",
}


def create_app(service: Service) -> FastAPI:
    app = FastAPI(
        title="tonearm",
        version=tonearm.__version__,
        docs_url=None,  # These pages would run another site's scripts with this server's origin.
        redoc_url=None,
        # Where OpenTelemetry is set up, FastAPI would send it clients' paths and errors' words.
        telemetry={"tracing": False, "metrics": False, "logs": False, "auto_configure": False},
    )
    for router in (*(protocol.router for protocol in PROTOCOLS), *map(jobs.routes_for, MAKERS)):
        app.include_router(router)
    app.add_exception_handler(HTTPException, _as_refusal)
    app.add_exception_handler(RequestValidationError, _as_refusal)
    app.add_middleware(exchanges, service)
    if origins := service.access.origins:
        shown = ["x-request-id", "x-ignored-fields", "x-notices", "retry-after", "location"]
        shown += ["x-doubts", "x-doubt-count"]
        anything = dict(allow_methods=["*"], allow_headers=["*"])
        app.add_middleware(CORSMiddleware, allow_origins=origins, expose_headers=shown, **anything)  # type: ignore[arg-type]
    return app


async def _as_refusal(request: Request, error: Exception) -> NoReturn:
    """FastAPI's own errors take the shape of all the others."""
    if isinstance(error, HTTPException):
        message = _HTTP_MESSAGES.get(error.status_code, f"{error.detail.rstrip('.')}.")
        raise Refusal(message, error.status_code)
    assert isinstance(error, RequestValidationError)
    first = error.errors()[0]
    raise invalid(first, first["loc"][-1:])


def tune_interpreter() -> None:
    """For a process that is only a server, before it loads any model."""
    # At the usual 5 ms, the device would sit idle while its scheduler waited for the event loop.
    sys.setswitchinterval(0.0005)
    # A full collection stalls every stream, so it skips what was imported, and comes seldom.
    gc.freeze()
    gc.set_threshold(5000, 4, 50)
    # A notice from a thread that lost its caller may quote a client, so it must not be logged.
    notices.log.disabled = True


@asynccontextmanager
async def running(service: Service) -> AsyncIterator[None]:
    await in_thread(scratch.clear_abandoned)
    works = jobs.work(service, MAKERS), service.models.unload_idle_models()
    tasks = [asyncio.create_task(work) for work in works]
    try:
        # Only a GPU makes speech faster than threads can encode it.
        with encoders.hired(spare_cores() if uses_cuda(service.settings.device) else 0):
            yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await service.models.close()


async def prepare(service: Service) -> None:
    """Load the operator's models, and compile their kernels before any client waits."""
    for model in service.directory.named.values():  # First, since a load can undo a warm-up.
        async with service.models.hold(model):
            pass
    for name, model in service.directory.named.items():
        async with service.models.hold(model) as loaded:
            try:
                await _warm_up(service, model, loaded)
            except Error as error:
                log.warning("%s is not warmed up: %s", name, error)
            if "speech" not in model.tasks:
                continue
            with suppress(Error):  # Some speak only given a reference or a description.
                frames = None if model.checkpoint.family in ("piper", "kokoro") else 2
                async for _ in speak(service, Delivery(model=name, max_frames=frames), "It is 1."):
                    pass
    for name in service.settings.voices:
        await check(service, Delivery(voice=name))
    service.is_ready = True


async def _warm_up(service: Service, model: Model, loaded: Any) -> None:
    if "speech" in model.tasks:
        await in_thread(loaded.warm_up)
    elif "music" in model.tasks and uses_cuda(service.settings.device):
        # Or speech would stall while the first song's kernels compile.
        await in_thread(partial(loaded.compose, "A tune.", "La la.", duration=120))
