"""Health, readiness, metrics, and the list of models."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import tonearm
from tonearm.server.bodies import exchange_of
from tonearm.server.directory import LISTED_STOCK, STOCK, Model
from tonearm.server.errors import Refusal
from tonearm.server.replies import Json, json_reply
from tonearm.server.service import Service

router = APIRouter(tags=["operation"])


@router.get("/health")
@router.head("/health", include_in_schema=False)
@router.get("/v1/", include_in_schema=False)  # LiveKit opens its connection with this.
async def health() -> Response:
    """The process is alive."""
    return json_reply({"status": "ok", "version": tonearm.__version__})


@router.get("/ready")
async def ready(request: Request) -> Response:
    """200 once the operator's models are loaded, and 503 before that and while draining."""
    service = exchange_of(request).service
    status = "draining" if service.draining.is_set() else "ready" if service.is_ready else "loading"
    return json_reply({"status": status}, 200 if status == "ready" else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    registry = exchange_of(request).service.metrics.shown
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    return json_reply({"object": "list", "data": _listing(exchange_of(request).service)})


@router.get("/v1/audio/models")
async def list_speech_models(request: Request) -> Response:
    """In the shape that Open WebUI reads."""
    models = _listing(exchange_of(request).service)
    return json_reply({"models": [model for model in models if "speech" in model["tasks"]]})


@router.get("/v1/models/{name:path}")
async def get_model(request: Request, name: str) -> Response:
    service = exchange_of(request).service
    if tasks := [task for task in STOCK if service.directory.is_stock(name, task)]:
        return json_reply(_entry(name, tasks))
    return json_reply(_describe(service, service.directory.get(name)) | {"id": name})


@router.post("/v1/models/{name:path}/download", status_code=202)
async def download_model(request: Request, name: str) -> Response:
    """Starts to fetch all that the model can need. /v1/catalog shows how far that is."""
    service = exchange_of(request).service
    await service.models.pull(model := service.directory.get(name))
    return json_reply(_describe(service, model), 202)


@router.post("/v1/models/{name:path}/load")
async def load_model(request: Request, name: str) -> Response:
    service = exchange_of(request).service
    if not (model := service.directory.get(name)).tasks:
        raise Refusal(f"{name} is only a part of a model, so it cannot be loaded.", param="model")
    async with service.models.hold(model):
        return json_reply(_describe(service, model))


@router.post("/v1/models/{name:path}/unload")
async def unload_model(request: Request, name: str) -> Response:
    service = exchange_of(request).service
    await service.models.unload(model := service.directory.get(name))
    return json_reply(_describe(service, model))


def _listing(service: Service) -> list[Json]:
    models = [_describe(service, model) for model in service.directory.listed()]
    return models + [_entry(name, [task]) for name, task in LISTED_STOCK.items()]


def _describe(service: Service, model: Model) -> Json:
    return _entry(model.name, list(model.tasks)) | {"loaded": service.models.is_loaded(model)}


def _entry(name: str, tasks: list[str]) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tonearm", "tasks": tasks}
