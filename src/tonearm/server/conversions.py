"""The sound of any recording as a file that browsers can play."""

import tempfile
from typing import Any, BinaryIO

from fastapi import APIRouter, Request, Response

from tonearm.audio.decode import read_chunks
from tonearm.audio.packing import MEDIA_TYPES, Packer
from tonearm.errors import Error
from tonearm.server.bodies import Body, Recording, documented, exchange_of, read
from tonearm.server.errors import blaming
from tonearm.server.replies import file_reply
from tonearm.server.speech import RATE
from tonearm.server.threads import Brake, with_brake

router = APIRouter(tags=["transcription"])
MAX_SECONDS = 24 * 3600  # as for a transcript


class Conversion(Body):
    file: Recording


@router.post("/v1/audio/conversions", openapi_extra=documented(Conversion))
async def create_conversion(request: Request) -> Response:
    """As mono MP3, whose times are those of the recording's transcript."""
    exchange, body = exchange_of(request), await read(request, Conversion)
    output: Any = exchange.held.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    async with exchange.service.turn("conversion", body.file):
        with blaming("file"):
            await with_brake(_convert, body, output)
    return file_reply(output, MEDIA_TYPES["mp3"])


def _convert(body: Conversion, output: BinaryIO, progress: Brake) -> None:
    chunk = None
    with Packer("mp3", RATE, output) as packer:
        for chunk in read_chunks(body.file, MAX_SECONDS):
            progress()
            packer.add(chunk)
        if chunk is None:
            raise Error("The recording holds no sound.")
        packer.finish()
