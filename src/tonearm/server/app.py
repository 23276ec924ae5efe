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
from tonearm.server.errors import Refusal
from tonearm.server.http.context import with_request_context
from tonearm.server.http.invalid import invalid
from tonearm.server.routes import (
    books,
    captioned_speech,
    chat,
    conversions,
    health,
    models,
    realtime,
    song_plans,
    songs,
    speech,
    speech_socket,
    studio,
    transcript_jobs,
    transcription,
    voice_languages,
    voices,
)
from tonearm.server.services import encoders, jobs, narration
from tonearm.server.services.speech import SpeechFields, check, speak
from tonearm.server.state import scratch
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks.choice import uses_cuda
from tonearm.workers import spare_cores

log = logging.getLogger(__name__)
PROTOCOLS = (
    *(speech, speech_socket, captioned_speech, voices, transcription, chat, realtime, songs),
    *(health, books, transcript_jobs, song_plans, models, voice_languages, conversions, studio),
)
MAKERS = {kind.KIND: kind.make for kind in (songs, song_plans, transcript_jobs, narration)}
_HTTP_MESSAGES = {
    404: "The server has no such route; /openapi.json lists those that it has.",
    405: "This route does not take that method; /openapi.json lists those that it takes.",
}


def create_app(replica: Replica) -> FastAPI:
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
    app.add_middleware(with_request_context, replica)
    if origins := replica.access.origins:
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
async def running(replica: Replica) -> AsyncIterator[None]:
    await in_thread(scratch.clear_abandoned)
    works = jobs.work(replica, MAKERS), replica.models.unload_idle_models()
    tasks = [asyncio.create_task(work) for work in works]
    try:
        # Only a GPU makes speech faster than threads can encode it.
        with encoders.worker_processes(spare_cores() if uses_cuda(replica.settings.device) else 0):
            yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        await replica.models.close()


async def prepare(replica: Replica) -> None:
    """Load the operator's models, and compile their kernels before any client waits."""
    for model in replica.model_names.named.values():  # First, since a load can undo a warm-up.
        async with replica.models.hold(model):
            pass
    for name, model in replica.model_names.named.items():
        async with replica.models.hold(model) as loaded:
            try:
                await _warm_up(replica, model, loaded)
            except Error as error:
                log.warning("%s is not warmed up: %s", name, error)
            if "speech" not in model.tasks:
                continue
            with suppress(Error):  # Some speak only given a reference or a description.
                frames = None if model.checkpoint.family in ("piper", "kokoro") else 2
                async for _ in speak(
                    replica, SpeechFields(model=name, max_frames=frames), "It is 1."
                ):
                    pass
    for name in replica.settings.voices:
        await check(replica, SpeechFields(voice=name))
    replica.is_ready = True


async def _warm_up(replica: Replica, model: Model, loaded: Any) -> None:
    if "speech" in model.tasks:
        await in_thread(loaded.warm_up)
    elif "music" in model.tasks and uses_cuda(replica.settings.device):
        # Or speech would stall while the first song's kernels compile.
        await in_thread(partial(loaded.compose, "A tune.", "La la.", duration=120))
