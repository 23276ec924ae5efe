"""A song's plan as a job of its own, to be read and edited before any sound is made."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from tonearm.server.http.bodies import Body, context_of, documented, read
from tonearm.server.services import jobs
from tonearm.server.services.jobs import JobFile
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, in_thread
from tonearm.tasks.music.composer import METADATA, check_request

KIND = "plan"
router = APIRouter(tags=["plans"])


class PlanOrder(Body):
    model: str | None = None
    method: Literal["plan", "inspire", "format"] = "plan"  # of the library's `Composer`
    caption: str = ""
    lyrics: str | None = None
    duration: float | None = None
    bpm: int | None = None
    key: str | None = None
    time_signature: int | str | None = None
    language: str | None = None
    seed: int | None = None


@router.post("/v1/plans", status_code=202, openapi_extra=documented(PlanOrder))
async def create_plan(request: Request) -> Response:
    """Its output's `plan`, edited or not, is the `plan` of a song."""
    replica, body = context_of(request).replica, await read(request, PlanOrder)
    model = replica.model_names.find(body.model, "music")
    options = body.pick(["lyrics", "seed", *METADATA])
    await in_thread(partial(check_request, body.caption, **options))
    await replica.models.check_download(model)
    return await jobs.submit(replica, KIND, (body.model, body.method, body.caption, options))


async def make(
    replica: Replica, order: Any, folder: Path, on_progress: CancellableProgress
) -> list[JobFile]:
    name, method, caption, options = order
    model = replica.model_names.find(name, "music")
    on_progress("loading", 0)
    async with replica.models.hold(model, is_patient=True) as composer:
        work = partial(getattr(composer, method), caption, progress=on_progress, **options)
        plan = await in_thread(work, on_progress.stop)
    await in_thread(partial(plan.save, path := folder / "plan.json"))
    return [JobFile(path, "application/json", {"model": model.name, "plan": asdict(plan)})]
