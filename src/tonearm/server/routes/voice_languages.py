"""The languages that a request for speech may give with a voice."""

from fastapi import APIRouter, Request, Response

from tonearm.server.http.bodies import context_of
from tonearm.server.http.replies import json_reply
from tonearm.server.services.speech import SpeechFields, check
from tonearm.server.services.voice_listing import languages_of

router = APIRouter(tags=["voices"])


@router.get("/v1/audio/languages")
async def get_languages(
    request: Request, model: str | None = None, voice: str | None = None
) -> Response:
    """The codes that a request for speech with this model and voice accepts."""
    replica = context_of(request).replica
    await check(replica, SpeechFields(model=model, voice=voice))
    return json_reply({"languages": await languages_of(replica, model, voice)})
