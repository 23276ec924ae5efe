"""Speech in the format that a client asks for, as a stream of bytes or as a whole file."""

import json
import math
import tempfile
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Literal

from fastapi import Request
from pydantic import Field

from tonearm.audio.clip import Audio
from tonearm.audio.words import Doubt, Word, retimed
from tonearm.server.errors import too_large
from tonearm.server.http.bodies import context_of
from tonearm.server.http.replies import Chunks
from tonearm.server.ids import Json
from tonearm.server.services.encoders import packing
from tonearm.server.services.speech import SpeechFields

RATE = 24_000  # Clients take this for granted, whatever the model's own rate.
FRAME_SECONDS = 0.08  # what `usage` counts as a token of audio
MAX_WHOLE_SECONDS = 4 * 3600  # of speech that waits on disk because it is not streamed
HEADER_DOUBTS = 10  # The notices take most of the room that a proxy leaves for headers.
AudioFormat = Literal["mp3", "opus", "aac", "flac", "wav", "pcm"]


class SpeechFormat(SpeechFields):
    response_format: AudioFormat = "mp3"
    sample_rate: int = Field(default=RATE, ge=8000, le=48_000)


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


async def whole_file(
    request: Request, chunks: AsyncGenerator[Audio, None], output: SpeechFormat
) -> tuple[BinaryIO, Meter]:
    """It lasts until the reply has ended, whose headers get its doubts."""
    context, meter = context_of(request), Meter(MAX_WHOLE_SECONDS)
    file: Any = context.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    async for _ in packed(meter.over(chunks), output.response_format, output.sample_rate, file):
        pass
    if meter.doubts:
        first = [{**_times(doubt), "fault": doubt.fault} for doubt in meter.doubts[:HEADER_DOUBTS]]
        context.headers["x-doubts"] = json.dumps(first)
        context.headers["x-doubt-count"] = str(len(meter.doubts))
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


def _times(mark: Word | Doubt) -> Json:
    return {"start": round(float(mark.start), 3), "end": round(float(mark.end), 3)}
