"""OpenAI's speech route."""

import json
import math
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tonearm.audio.clip import Audio
from tonearm.audio.packing import MEDIA_TYPES
from tonearm.audio.words import Doubt, Word, retimed
from tonearm.server.bodies import documented, exchange_of, read
from tonearm.server.casting import Delivery, speak
from tonearm.server.encoders import packing
from tonearm.server.errors import Refusal, too_large
from tonearm.server.replies import Chunks, Json, Stream, event_stream, file_reply, to_base64

router = APIRouter(tags=["speech"])
RATE = 24_000  # Clients take this for granted, whatever the model's own rate.
FRAME_SECONDS = 0.08  # what `usage` counts as a token of audio
MAX_WHOLE_SECONDS = 4 * 3600  # of speech that waits on disk because it is not streamed
HEADER_DOUBTS = 10  # The notices take most of the room that a proxy leaves for headers.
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
        """Otherwise each piece is made whole, and can be checked."""
        if self.stream is None:  # Many readers fail on a FLAC with no length.
            return self.response_format != "flac" or self.stream_format is not None
        return self.stream


@dataclass
class Meter:
    """Notes what passes, timed from the start of the speech."""

    limit: float = math.inf
    seconds: float = 0
    words: list[Word] = field(default_factory=list)
    doubts: list[Doubt] = field(default_factory=list)

    async def over(self, chunks: AsyncGenerator[Audio, None]) -> AsyncGenerator[Audio, None]:
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk.words or chunk.doubts:
                    self.words += retimed(chunk.words, self.seconds)
                    self.doubts += retimed(chunk.doubts, self.seconds)
                self.seconds += chunk.duration
                if self.seconds > self.limit:
                    limit = f"{self.limit:,} seconds for one file; stream it"
                    raise too_large("speech", limit, "input")
                yield chunk

    def take_words(self) -> list[Json]:
        """Those that have passed since it was last called."""
        words, self.words = self.words, []
        return [{"word": word.text, **_times(word)} for word in words]


@router.post("/v1/audio/speech", openapi_extra=documented(Speech))
async def create_speech(request: Request) -> Response:
    """Audio as it is made, in bytes or in server-sent events."""
    exchange, body = exchange_of(request), await read(request, Speech)
    if body.words and body.stream_format != "sse":
        raise Refusal('Word times come in events; set stream_format to "sse".', param="words")
    chunks = speak(exchange.service, body, body.input, body.is_streamed)
    format, rate = body.response_format, body.sample_rate
    if body.stream_format == "sse":
        return event_stream(_events(chunks, body), exchange.id, "origin" in request.headers)
    media_type = MEDIA_TYPES[format] + (f";rate={rate}" if format == "pcm" and rate != RATE else "")
    if not body.is_streamed:
        file, _ = await whole_file(request, chunks, body)
        return file_reply(file, media_type)
    return Stream(packed(chunks, format, rate), media_type)


async def whole_file(
    request: Request, chunks: AsyncGenerator[Audio, None], output: Output
) -> tuple[BinaryIO, Meter]:
    """It lasts until the reply has ended, whose headers get its doubts."""
    exchange, meter = exchange_of(request), Meter(MAX_WHOLE_SECONDS)
    file: Any = exchange.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    async for _ in packed(meter.over(chunks), output.response_format, output.sample_rate, file):
        pass
    if meter.doubts:
        first = [{**_times(doubt), "fault": doubt.fault} for doubt in meter.doubts[:HEADER_DOUBTS]]
        exchange.headers["x-doubts"] = json.dumps(first)
        exchange.headers["x-doubt-count"] = str(len(meter.doubts))
    return file, meter


async def packed(
    chunks: AsyncGenerator[Audio, None], format: str, rate: int, file: BinaryIO | None = None
) -> Chunks:
    async with packing(format, rate, file) as pack, aclosing(chunks):
        async for chunk in chunks:
            if data := await pack(chunk):
                yield data
        if data := await pack(None):
            yield data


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


def _times(mark: Word | Doubt) -> Json:
    return {"start": round(float(mark.start), 3), "end": round(float(mark.end), 3)}
