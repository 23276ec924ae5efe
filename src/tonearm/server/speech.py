"""OpenAI's speech route."""

import math
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tonearm.audio.clip import Audio
from tonearm.audio.packing import MEDIA_TYPES
from tonearm.server.bodies import documented, exchange_of, read
from tonearm.server.casting import Delivery, speak
from tonearm.server.encoders import packing
from tonearm.server.errors import too_large
from tonearm.server.replies import Chunks, Json, Stream, event_stream, file_reply, to_base64

router = APIRouter(tags=["speech"])
RATE = 24_000  # Clients take this for granted, whatever the model's own rate.
FRAME_SECONDS = 0.08  # what `usage` counts as a token of audio
MAX_WHOLE_SECONDS = 4 * 3600  # of speech that waits on disk because it is not streamed
AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class Output(Delivery):
    response_format: AudioFormat = "mp3"
    sample_rate: int = Field(default=RATE, ge=8000, le=48_000)


class Speech(Output):
    input: str
    stream_format: Literal["audio", "sse"] | None = None
    stream: bool | None = None

    @property
    def is_streamed(self) -> bool:
        if self.stream is None:  # Many readers fail on a FLAC with no length.
            return self.response_format != "flac" or self.stream_format is not None
        return self.stream or self.stream_format == "sse"


@router.post("/v1/audio/speech", openapi_extra=documented(Speech))
async def create_speech(request: Request) -> Response:
    """Audio as it is made, in bytes or in server-sent events."""
    exchange, body = exchange_of(request), await read(request, Speech)
    chunks = speak(exchange.service, body, body.input, body.is_streamed)
    format, rate = body.response_format, body.sample_rate
    if body.stream_format == "sse":
        return event_stream(_events(chunks, body), exchange.id, "origin" in request.headers)
    media_type = MEDIA_TYPES[format] + (f";rate={rate}" if format == "pcm" and rate != RATE else "")
    if not body.is_streamed:
        file: Any = exchange.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        async for _ in packed(_Meter(MAX_WHOLE_SECONDS).over(chunks), format, rate, file):
            pass
        return file_reply(file, media_type)
    return Stream(packed(chunks, format, rate), media_type)


async def packed(
    chunks: AsyncGenerator[Audio, None], format: str, rate: int, file: BinaryIO | None = None
) -> Chunks:
    async with packing(format, rate, file) as pack, aclosing(chunks):
        async for chunk in chunks:
            if data := await pack(chunk):
                yield data
        if data := await pack(None):
            yield data


@dataclass
class _Meter:
    limit: float = math.inf
    seconds: float = 0

    async def over(self, chunks: AsyncGenerator[Audio, None]) -> AsyncGenerator[Audio, None]:
        async with aclosing(chunks):
            async for chunk in chunks:
                self.seconds += chunk.duration
                if self.seconds > self.limit:
                    limit = f"{self.limit:,} seconds for one file; stream it"
                    raise too_large("speech", limit, "input")
                yield chunk


async def _events(chunks: AsyncGenerator[Audio, None], body: Speech) -> AsyncGenerator[Json, None]:
    meter, format, rate = _Meter(), body.response_format, body.sample_rate
    async with aclosing(packed(meter.over(chunks), format, rate)) as blocks:
        async for block in blocks:
            yield {"type": "speech.audio.delta", "audio": to_base64(block)}
    taken, made = len(body.input), round(meter.seconds / FRAME_SECONDS)
    usage = {"input_tokens": taken, "output_tokens": made, "total_tokens": taken + made}
    yield {"type": "speech.audio.done", "usage": usage}
