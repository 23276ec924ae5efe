"""Listing, uploading, designing and deleting voices."""

import re
from functools import partial
from typing import Literal

from fastapi import APIRouter, Request, Response

from tonearm.server.errors import Refusal, blaming, too_large
from tonearm.server.http.bodies import (
    Body,
    Upload,
    also,
    context_of,
    documented,
    read,
    read_clip,
)
from tonearm.server.http.replies import json_reply
from tonearm.server.ids import Json
from tonearm.server.services import voices as store
from tonearm.server.services.speech import SpeechFields, check, choose
from tonearm.server.services.voice_listing import _describe, list_voices
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread, with_progress
from tonearm.tasks.speech import voices
from tonearm.tasks.speech.cloning import Voice

router = APIRouter(prefix="/v1/audio/voices", tags=["voices"])
MAX_SAVED = 1000
STOCK_DESIGNERS = re.compile(r"auto|\d{4}-\d\d-\d\d")  # OpenAI's names for its own
_NEEDS = {
    "audio_sample": "A cloned voice needs a recording, and takes no description.",
    "prompt": "A designed voice needs a description, and takes no recording.",
}


class NewVoice(Body):
    name: str
    type: Literal["audio_sample", "prompt"] | None = None
    audio_sample: Upload = also("audio_sample", "file")
    prompt: str | None = also("prompt", "description")
    text: str | None = also("text", "ref_text", "script_hint")  # that is said, or is to be
    exact_text: bool = False  # Refuse the voice rather than save it with other words.
    as_is: bool = False  # Keep all of the recording, and check nothing.
    consent: str | None = None
    language: str | None = None
    model: str | None = None
    seed: int | None = None


@router.get("")
async def get_voices(request: Request, model: str | None = None) -> Response:
    """A speech model's own voices, the saved ones, and OpenAI's names."""
    return json_reply({"voices": await list_voices(context_of(request).replica, model)})


@router.post("", openapi_extra=documented(NewVoice))
async def create_voice(request: Request) -> Response:
    """Save a voice from a recording, or design one from a description."""
    replica, body = context_of(request).replica, await read(request, NewVoice)
    kind = body.type or ("prompt" if body.prompt else "audio_sample")
    if list(body.pick(["audio_sample", "prompt"])) != [kind]:
        raise Refusal(_NEEDS[kind], param=kind)
    if kind == "prompt" and (body.as_is or body.exact_text):
        raise Refusal("Only a voice from a recording takes as_is or exact_text.", param="prompt")
    with blaming("name"):
        name = voices.check_new_name(body.name)
    if name in (names := await replica.on_primary(lambda _: voices.names())):
        raise Refusal(f"There is already a voice {name!r}; choose another name.", param="name")
    if len(names) >= MAX_SAVED:
        raise too_large("number of saved voices", f"{MAX_SAVED:,}")
    with blaming(kind):
        voice = await (_design if kind == "prompt" else _listen)(replica, body)
    about: Json = {"notes": body.consent, "description": body.prompt}

    def save(_: object) -> Json:
        with blaming("name"):
            voices.add(body.name, voice, **about)
        return _describe(voices.find(name))

    return json_reply(await replica.on_primary(save))


@router.delete("/{id}")
async def delete_voice(request: Request, id: str) -> Response:
    def remove(_: object) -> None:
        if id.strip().lower() not in voices.names():
            raise Refusal(f"There is no saved voice {id!r}.", 404, "id")
        voices.remove(id)

    await context_of(request).replica.on_primary(remove)
    return json_reply({"id": id, "object": "audio.voice.deleted", "deleted": True})


async def _listen(replica: Replica, body: NewVoice) -> Voice:
    async with replica.turns["voice"]:
        clip = await in_thread(partial(read_clip, body.audio_sample, "audio_sample"))
        if body.as_is:
            return await in_thread(partial(Voice.from_clip, clip, body.text))
        voice = await store.listen_to(replica, clip, body.text, body.language)
    if body.exact_text and body.text and (voice.text or "").split() != body.text.split():
        message = f"The words that were heard are not the ones given. They are: “{voice.text}”"
        raise Refusal(message, param="text", code="text_differs")
    return voice


async def _design(replica: Replica, body: NewVoice) -> Voice:
    options = body.pick(["language", "seed"])
    name = None if STOCK_DESIGNERS.fullmatch(body.model or "") else body.model
    fields = SpeechFields(model=name, style=body.prompt, task_type="VoiceDesign", **options)
    await check(replica, fields)
    model, _ = await choose(replica, fields, "")
    async with replica.models.hold(model) as speaker:
        return await with_progress(Voice.design, body.prompt, body.text, speaker=speaker, **options)
