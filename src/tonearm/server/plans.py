"""A song's plan as a job of its own, to be read and edited before any sound is made."""

from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request, Response

from tonearm.server import jobs
from tonearm.server.bodies import Body, documented, exchange_of, read
from tonearm.server.jobs import Output
from tonearm.server.service import Service
from tonearm.server.threads import Brake, in_thread
from tonearm.tasks.music import METADATA, check_request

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
    service, body = exchange_of(request).service, await read(request, PlanOrder)
    model = service.directory.find(body.model, "music")
    options = body.pick(["lyrics", "seed", *METADATA])
    await in_thread(partial(check_request, body.caption, **options))
    await service.models.check_download(model)
    return await jobs.submit(service, KIND, (body.model, body.method, body.caption, options))


async def make(service: Service, order: Any, folder: Path, brake: Brake) -> list[Output]:
    name, method, caption, options = order
    model = service.directory.find(name, "music")
    brake("loading", 0)
    async with service.models.hold(model, is_patient=True) as composer:
        work = partial(getattr(composer, method), caption, progress=brake, **options)
        plan = await in_thread(work, brake.stop)
    await in_thread(partial(plan.save, path := folder / "plan.json"))
    return [Output(path, "application/json", {"model": model.name, "plan": asdict(plan)})]
