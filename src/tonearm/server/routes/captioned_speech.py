"""Kokoro-FastAPI's route for speech with the times of its words."""

import base64
import json
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import BinaryIO

from fastapi import APIRouter, Request, Response

from tonearm.audio.clip import Audio
from tonearm.server.http.bodies import also, context_of, documented, read
from tonearm.server.http.replies import Chunks, Stream, to_base64, with_notices
from tonearm.server.ids import Json
from tonearm.server.services.speech import speak
from tonearm.server.services.speech_audio import Meter, SpeechFormat, packed, whole_file
from tonearm.server.settings import MEGABYTE
from tonearm.server.threads import in_thread

router = APIRouter(tags=["speech"])


class Captioned(SpeechFormat):
    input: str
    stream: bool = True
    words: bool | None = also("return_timestamps", "words")

    @property
    def media_type(self) -> str:
        return "audio/mpeg" if self.response_format == "mp3" else f"audio/{self.response_format}"


@router.post("/dev/captioned_speech", openapi_extra=documented(Captioned))
async def create_captioned_speech(request: Request) -> Response:
    """JSON with audio in base64 and its words: a line for each chunk, or one object."""
    body = await read(request, Captioned)
    body.words = body.words is not False
    if body.model is None and body.voice is None:
        body.model = "kokoro"
    chunks = speak(context_of(request).replica, body, body.input, body.stream)
    if body.stream:
        return Stream(_lines(chunks, body), "application/json")
    file, meter = await whole_file(request, chunks, body)
    timestamps = _timestamps(meter) if body.words else None
    details = {"audio_format": body.media_type, "timestamps": timestamps}
    return Stream(_object(file, with_notices(details)), "application/json")


async def _lines(chunks: AsyncGenerator[Audio, None], body: Captioned) -> Chunks:
    meter = Meter()
    async with aclosing(packed(meter.over(chunks), body.response_format, body.sample_rate)) as each:
        async for block in each:
            details = {"audio_format": body.media_type, "timestamps": _timestamps(meter)}
            yield json.dumps({"audio": to_base64(block), **with_notices(details)}).encode() + b"\n"


async def _object(file: BinaryIO, details: Json) -> Chunks:
    """The audio may be hours long, so it is encoded in blocks that need no padding."""
    file.seek(0)
    yield b'{"audio": "'
    while block := await in_thread(lambda: file.read(3 * MEGABYTE)):
        yield base64.b64encode(block)
    yield b'", ' + json.dumps(details).removeprefix("{").encode()


def _timestamps(meter: Meter) -> list[Json]:
    return [
        {"word": word["word"], "start_time": word["start"], "end_time": word["end"]}
        for word in meter.take_words()
    ]
