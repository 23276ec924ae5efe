"""The languages that a request for speech may give with a voice."""

from contextlib import suppress

from fastapi import APIRouter, Request, Response

from tonearm.errors import Error
from tonearm.models.speech import SpeechRequest
from tonearm.server.bodies import exchange_of
from tonearm.server.casting import Delivery, cast, check
from tonearm.server.directory import Model
from tonearm.server.errors import Refusal
from tonearm.server.replies import json_reply
from tonearm.server.service import Service
from tonearm.text.languages import NAMES
from tonearm.text.script import NARRATOR

router = APIRouter(tags=["voices"])


@router.get("/v1/audio/languages")
async def get_languages(
    request: Request, model: str | None = None, voice: str | None = None
) -> Response:
    """The codes that a request for speech with this model and voice accepts."""
    service = exchange_of(request).service
    await check(service, Delivery(model=model, voice=voice))
    return json_reply({"languages": await languages_of(service, model, voice)})


async def languages_of(service: Service, name: str | None, voice: str | None) -> list[str]:
    """No weights are read. Where the server chooses the model, the language may decide it."""
    languages, unavailable = [], set[Model]()
    for language in sorted({*NAMES, *await _own(service, name, voice)}):
        delivery = Delivery(model=name, voice=voice, language=language)
        with suppress(Error):
            model, _ = await cast(service, delivery, "")
            if model in unavailable:  # Each try would wait for the hub again.
                continue
            try:
                await service.models.blank(model)
            except Refusal:
                unavailable.add(model)
                continue
            await check(service, delivery)
            languages.append(language)
    return languages


async def _own(service: Service, name: str | None, voice: str | None) -> set[str]:
    """A voice of Piper's or Kokoro's may have a language that no model of many languages has."""
    with suppress(Error):
        model, options = await cast(service, Delivery(model=name, voice=voice), "")
        roles = (await service.models.blank(model)).roles(SpeechRequest.parse(options))
        return {roles[NARRATOR].language} - {"auto"}
    return set()
