"""Which models are on disk and loaded, and what the machine is doing."""

import time

import psutil
from fastapi import APIRouter, Request, Response
from prometheus_client import Counter

import tonearm
from tonearm.catalog.disk_usage import bytes_on_disk
from tonearm.contracts.song_plan import LANGUAGES as SUNG
from tonearm.cores import usable_bytes
from tonearm.models.whisper.languages import NAMES as HEARD
from tonearm.server.http.bodies import context_of
from tonearm.server.http.replies import json_reply
from tonearm.server.ids import Json
from tonearm.server.services.speech import SpeechFields, choose
from tonearm.server.state.loaded_models import LoadedModels
from tonearm.server.state.model_names import Model
from tonearm.server.threads import in_thread
from tonearm.text.languages import NAMES as SPOKEN

router = APIRouter(tags=["operation"])
LANGUAGES = {
    "speech": list(SPOKEN),
    "transcription": list(HEARD),
    "music": [code for code in SUNG if code != "unknown"],
}


@router.get("/v1/catalog")
async def get_catalog(request: Request) -> Response:
    """Each model's size, licence and state, and each task's default model and languages."""
    replica = context_of(request).replica
    model_names, models = replica.model_names, replica.model_names.listed()
    entries = await in_thread(lambda: list(map(_describe, models)))
    for model, entry in zip(models, entries, strict=True):
        entry |= _state(replica.models, model, entry["on_disk"], entry["bytes_on_disk"])
    tasks = ("transcription", "music", "conversation")
    defaults = {task: model_names.find(None, task).name for task in tasks}
    defaults["speech"] = (await choose(replica, SpeechFields(), ""))[0].name
    return json_reply({"models": entries, "defaults": defaults, "languages": LANGUAGES})


@router.get("/v1/status")
async def get_status(request: Request) -> Response:
    """Of the process that answers. Two readings of its running totals give a speed."""
    replica = context_of(request).replica
    return json_reply(
        {
            "version": tonearm.__version__,
            "time": time.time(),
            "memory": {"used": psutil.Process().memory_info().rss, "total": usable_bytes()},
            "gpu": _gpu(replica.settings.device) if replica.model_names.has_gpu else None,
            "jobs": replica.active["jobs"],
            "spoken_seconds": _total(replica.metrics.spoken),
            "heard_seconds": _total(replica.metrics.heard),
        }
    )


def _describe(model: Model) -> Json:
    checkpoint = model.checkpoint
    (here, arriving), is_whole = bytes_on_disk(checkpoint), checkpoint.is_here
    return {
        "id": model.name,
        "tasks": model.tasks,
        "about": checkpoint.about,
        "licence": checkpoint.licence,
        "notice": checkpoint.notice,
        "bytes": here if is_whole else checkpoint.megabytes * 10**6,
        "bytes_on_disk": here + arriving,
        "on_disk": is_whole,
    }


def _state(loaded_models: LoadedModels, model: Model, is_here: bool, size: int) -> Json:
    downloads, checkpoint = loaded_models.downloads, model.checkpoint
    is_loading = downloads.is_running(checkpoint) or loaded_models.is_pulling(model)
    is_downloading = (is_loading and not is_here) or loaded_models.is_pulling(model)
    size, is_stalled = downloads.progress(checkpoint, size) if is_downloading else (size, False)
    return {
        "bytes_on_disk": size,
        "loaded": loaded_models.is_loaded(model),
        "loading": is_loading,
        "downloading": is_downloading,
        "stalled": is_stalled,
        "error": downloads.error(checkpoint, is_here),
    }


def _gpu(name: str | None) -> Json:
    import torch

    from tonearm.runtime.device import choose_device, reserved_bytes

    device = choose_device(name)
    card = torch.cuda.get_device_properties(device)
    used = reserved_bytes(device)
    return {"name": card.name, "used": used, "total": card.total_memory}


def _total(counter: Counter) -> float:
    samples = (sample for family in counter.collect() for sample in family.samples)
    return sum(sample.value for sample in samples if sample.name.endswith("_total"))
