"""OpenAI's speech route."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict
from typing import Literal

from fastapi import APIRouter, Request, Response

from tonearm.audio.clip import Audio
from tonearm.audio.packing import MEDIA_TYPES
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import context_of, documented, read
from tonearm.server.http.replies import Stream, event_stream, file_reply, to_base64
from tonearm.server.ids import Json
from tonearm.server.services.speech import speak
from tonearm.server.services.speech_audio import (
    FRAME_SECONDS,
    RATE,
    Meter,
    SpeechFormat,
    _times,
    packed,
    whole_file,
)

router = APIRouter(tags=["speech"])


class Speech(SpeechFormat):
    input: str
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None

    @property
    def is_streamed(self) -> bool:
        """Otherwise each piece is made whole, and can be checked."""
        if self.stream is None:  # Many readers fail on a FLAC with no length.
            return self.response_format != "flac" or self.stream_format is not None
        return self.stream


@router.post("/v1/audio/speech", openapi_extra=documented(Speech))
async def create_speech(request: Request) -> Response:
    """Audio as it is made, in bytes or in server-sent events."""
    context, body = context_of(request), await read(request, Speech)
    if body.words and body.stream_format != "sse":
        raise Refusal('Word times come in events; set stream_format to "sse".', param="words")
    chunks = speak(context.replica, body, body.input, body.is_streamed)
    format, rate = body.response_format, body.sample_rate
    if body.stream_format == "sse":
        return event_stream(_events(chunks, body), context.id, "origin" in request.headers)
    media_type = MEDIA_TYPES[format] + (f";rate={rate}" if format == "pcm" and rate != RATE else "")
    if not body.is_streamed:
        file, _ = await whole_file(request, chunks, body)
        return file_reply(file, media_type)
    return Stream(packed(chunks, format, rate), media_type)


async def _events(chunks: AsyncGenerator[Audio, None], body: Speech) -> AsyncGenerator[Json, None]:
    meter, format, rate = Meter(), body.response_format, body.sample_rate
    async with aclosing(packed(meter.over(chunks), format, rate)) as blocks:
        async for block in blocks:
            words = {"words": meter.take_words()} if body.words else {}
            yield {"type": "speech.audio.delta", "audio": to_base64(block), **words}
    taken, made = len(body.input), round(meter.seconds / FRAME_SECONDS)
    usage = {"input_tokens": taken, "output_tokens": made, "total_tokens": taken + made}
    doubts = [asdict(doubt) | _times(doubt) for doubt in meter.doubts]
    yield {"type": "speech.audio.done", "usage": usage} | ({"doubts": doubts} if doubts else {})
