"""The sound of any recording as a file that browsers can play."""

import tempfile
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import numpy as np
from fastapi import APIRouter, Request, Response

from tonearm.audio.clip import Samples
from tonearm.audio.encode import FORMATS, Encoder
from tonearm.audio.packing import MEDIA_TYPES
from tonearm.audio.tracks import Choice, parse_choice
from tonearm.server.errors import blaming
from tonearm.server.http.bodies import Body, Upload, context_of, documented, read
from tonearm.server.http.replies import file_reply
from tonearm.server.settings import MEGABYTE
from tonearm.server.threads import with_progress

router = APIRouter(tags=["transcription"])


class Conversion(Body):
    file: Upload
    track: int | str | None = None  # a number from 1, or "all"


@router.post("/v1/audio/conversions", openapi_extra=documented(Conversion))
async def create_conversion(request: Request) -> Response:
    """What the recogniser hears, as MP3, so its times are those of the recording's transcript."""
    context, body = context_of(request), await read(request, Conversion)
    with blaming("track"):
        track = parse_choice(body.track)
    output: Any = context.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    async with context.replica.turn("conversion", body.file):
        with blaming("file"):
            await with_progress(_convert, body.file, track, output)
    return file_reply(output, MEDIA_TYPES["mp3"])


def _convert(file: BinaryIO, track: Choice, output: BinaryIO, progress: Callable[[], None]) -> None:
    from tonearm.transcripts.recording import sounds_of
    from tonearm.vad.silero import RATE  # These import torch.

    with Encoder(output, FORMATS["mp3"]) as encoder, tempfile.TemporaryFile() as mix:
        for sound in sounds_of(file, track):
            number, count = sound.part
            for samples in _added(sound.samples(), mix):
                progress()
                if number == count:
                    encoder.write(samples.clip(-1, 1), RATE)
                else:  # Tracks are decoded in turn, so their sum so far waits on disk.
                    mix.write(samples.tobytes())


def _added(chunks: Iterator[Samples], mix: BinaryIO) -> Iterator[Samples]:
    """Their sum with a file of samples, which is left at each chunk's start to be written over."""
    place = 0
    for chunk in chunks:
        mix.seek(place)
        earlier = mix.read(chunk.nbytes).ljust(chunk.nbytes, b"\0")
        mix.seek(place)
        place += chunk.nbytes
        yield chunk + np.frombuffer(earlier, np.float32)
    mix.seek(place)
    while rest := mix.read(MEGABYTE):
        mix.seek(-len(rest), 1)
        yield np.frombuffer(rest, np.float32)
        mix.seek(place := place + len(rest))
