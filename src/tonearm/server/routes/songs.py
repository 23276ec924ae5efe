"""Songs as jobs. The fields are the library's, and ACE-Step's own server's names also work."""

from dataclasses import asdict, fields
from functools import partial
from pathlib import Path
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import create_model, field_validator

from tonearm.audio.packing import MEDIA_TYPES
from tonearm.contracts.music import SOURCE_TASKS, SongRequest
from tonearm.contracts.song_plan import Plan
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import (
    Body,
    Upload,
    also,
    context_of,
    documented,
    read,
    read_clip,
)
from tonearm.server.ids import Json
from tonearm.server.services import jobs
from tonearm.server.services.jobs import JobFile
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, in_thread
from tonearm.tasks.music.composer import METADATA, check_request
from tonearm.tasks.music.song import Song

KIND = "song"
RECORDINGS = (*SOURCE_TASKS, "reference")
SETTINGS = {field.name: field.type for field in fields(SongRequest) if field.name != "task"}
router = APIRouter(tags=["songs"])


class _Described(Body):
    model: str | None = None
    caption: str | None = also("caption", "prompt")
    lyrics: str | None = None
    plan: Json | None = None  # as an earlier song's output gives it
    duration: float | None = also("duration", "audio_duration")
    bpm: int | None = None
    key: str | None = also("key", "key_scale")
    time_signature: int | str | None = None
    language: str | None = also("language", "vocal_language")
    takes: int | None = also("takes", "batch_size")
    response_format: Literal["mp3", "flac", "wav", "opus", "m4a"] | None = also(
        "response_format", "audio_format"
    )

    @field_validator("span", "guidance_interval", "tracks", mode="before", check_fields=False)
    @classmethod
    def _from_form(cls, value: Any) -> Any:
        """As in 12:18.5, or drums,bass."""
        return value.replace(":", ",").split(",") if isinstance(value, str) else value


_FIELDS: Json = {name: (kind, None) for name, kind in SETTINGS.items()}
_FIELDS |= dict.fromkeys(RECORDINGS, (Upload, None))
_FIELDS |= {"steps": (int | None, also("steps", "inference_steps"))}
_FIELDS |= {"reference": (Upload, also("reference", "reference_audio"))}
SongOrder = create_model("SongOrder", __base__=_Described, **_FIELDS)


@router.post("/v1/songs", status_code=202, openapi_extra=documented(SongOrder))
async def create_song(request: Request) -> Response:
    """Checks the request and queues it. To edit a recording, upload it under the task's name."""
    replica, body = context_of(request).replica, await read(request, SongOrder)
    if "src_audio" in (body.model_extra or ()):
        message = "Upload the source under the name of its task, such as cover or repaint."
        raise Refusal(message, param="src_audio")
    if body.plan is not None and body.caption:
        raise Refusal("Give a caption or a plan, not both.", param="plan")
    model = replica.model_names.find(body.model, "music")
    options = body.pick(["lyrics", *METADATA, *SETTINGS])
    options["caption"] = (body.caption or "") if body.plan is None else Plan.from_dict(body.plan)
    options["takes"] = 1 if body.takes is None else body.takes
    format = body.response_format or "mp3"
    async with replica.turns[KIND]:
        for name, file in body.pick(RECORDINGS).items():
            options[name] = await in_thread(partial(read_clip, file, name))
        if replica.models.is_loaded(model):
            async with replica.models.hold(model) as composer:
                await in_thread(partial(composer.check, **options))
        else:  # The job waits for the model, and fails on any mistake that only the model can see.
            await in_thread(partial(check_request, **options))
            await replica.models.check_download(model)
        return await jobs.submit(replica, KIND, (body.model, options, format))


async def make(
    replica: Replica, order: Any, folder: Path, on_progress: CancellableProgress
) -> list[JobFile]:
    name, options, format = order
    model = replica.model_names.find(name, "music")
    on_progress("loading", 0)
    async with replica.models.hold(model, is_patient=True) as composer:
        songs = await in_thread(
            partial(composer.compose_many, progress=on_progress, **options), on_progress.stop
        )
    paths = [folder / f"{take}.{format}" for take in range(len(songs))]
    for song, path in zip(songs, paths, strict=True):
        on_progress("encoding", paths.index(path) / len(paths))
        await in_thread(partial(song.save, path))
    media_type = MEDIA_TYPES.get(format, "audio/mp4")
    return [
        JobFile(p, media_type, _facts(model.name, s)) for s, p in zip(songs, paths, strict=True)
    ]


def _facts(model: str, song: Song) -> Json:
    """Enough to make the take again."""
    facts = {"model": model, "duration": song.duration, "seed": song.seed}
    return facts | {"plan": asdict(song.plan), "settings": song.recipe.settings.as_options()}
