"""Health, readiness, metrics, and the list of models."""

from fastapi import APIRouter, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

import tonearm
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import context_of
from tonearm.server.http.replies import json_reply
from tonearm.server.ids import Json
from tonearm.server.state.model_names import LISTED_STOCK, STOCK, Model
from tonearm.server.state.replica import Replica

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
    replica = context_of(request).replica
    status = "draining" if replica.draining.is_set() else "ready" if replica.is_ready else "loading"
    return json_reply({"status": status}, 200 if status == "ready" else 503)


@router.get("/metrics")
async def metrics(request: Request) -> Response:
    """In Prometheus's text format."""
    registry = context_of(request).replica.metrics.shown
    return Response(generate_latest(registry), media_type=CONTENT_TYPE_LATEST)


@router.get("/v1/models")
async def list_models(request: Request) -> Response:
    return json_reply({"object": "list", "data": _listing(context_of(request).replica)})


@router.get("/v1/audio/models")
async def list_speech_models(request: Request) -> Response:
    """In the shape that Open WebUI reads."""
    models = _listing(context_of(request).replica)
    return json_reply({"models": [model for model in models if "speech" in model["tasks"]]})


@router.get("/v1/models/{name:path}")
async def get_model(request: Request, name: str) -> Response:
    replica = context_of(request).replica
    if tasks := [task for task in STOCK if replica.model_names.is_stock(name, task)]:
        return json_reply(_entry(name, tasks))
    return json_reply(_describe(replica, replica.model_names.get(name)) | {"id": name})


@router.post("/v1/models/{name:path}/download", status_code=202)
async def download_model(request: Request, name: str) -> Response:
    """Starts to fetch all that the model can need. /v1/catalog shows how far that is."""
    replica = context_of(request).replica
    await replica.models.pull(model := replica.model_names.get(name))
    return json_reply(_describe(replica, model), 202)


@router.post("/v1/models/{name:path}/load")
async def load_model(request: Request, name: str) -> Response:
    replica = context_of(request).replica
    if not (model := replica.model_names.get(name)).tasks:
        raise Refusal(f"{name} is only a part of a model, so it cannot be loaded.", param="model")
    async with replica.models.hold(model):
        return json_reply(_describe(replica, model))


@router.post("/v1/models/{name:path}/unload")
async def unload_model(request: Request, name: str) -> Response:
    replica = context_of(request).replica
    await replica.models.unload(model := replica.model_names.get(name))
    return json_reply(_describe(replica, model))


def _listing(replica: Replica) -> list[Json]:
    models = [_describe(replica, model) for model in replica.model_names.listed()]
    return models + [_entry(name, [task]) for name, task in LISTED_STOCK.items()]


def _describe(replica: Replica, model: Model) -> Json:
    return _entry(model.name, list(model.tasks)) | {"loaded": replica.models.is_loaded(model)}


def _entry(name: str, tasks: list[str]) -> Json:
    return {"id": name, "object": "model", "created": 0, "owned_by": "tonearm", "tasks": tasks}
