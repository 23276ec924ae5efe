"""Long recordings as jobs, and subtitles from a transcript that has been corrected."""

import io
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request, Response

from tonearm.audio.encode import FORMATS, Encoder
from tonearm.audio.tracks import Choice
from tonearm.server import jobs
from tonearm.server.bodies import Body, Recording, documented, exchange_of, read, read_clip
from tonearm.server.errors import blaming, too_large
from tonearm.server.jobs import Output
from tonearm.server.replies import Json
from tonearm.server.service import Service
from tonearm.server.settings import MAX_CLIP, MEGABYTE
from tonearm.server.threads import Brake, in_thread, with_brake
from tonearm.server.transcription import FileHints, listener
from tonearm.tasks.transcript import Transcript

KIND = "transcript"
MEDIA_TYPES = {"json": "application/json", "vtt": "text/vtt"}
router = APIRouter(tags=["transcripts"])


class TranscriptOrder(FileHints):
    file: Recording
    translate: bool = False


class Subtitles(Body):
    transcript: Json
    response_format: Literal["srt", "vtt", "txt", "json"] = "srt"
    width: int | None = None
    lines: int | None = None
    seconds: float | None = None


@router.post("/v1/transcripts", status_code=202, openapi_extra=documented(TranscriptOrder))
async def create_transcript(request: Request) -> Response:
    """Checks the recording and queues it. The output is the library's JSON, with word times."""
    service, body = exchange_of(request).service, await read(request, TranscriptOrder)
    options = body.options() | ({"translate": True} if body.translate else {})
    model = service.directory.find(body.model, "translation" if body.translate else "transcription")
    if model.checkpoint.family == "whisper":
        options["words"] = True
    await service.models.check_download(model)
    async with service.turn(KIND, body.file):
        with blaming("file"):
            sounds, seconds = await with_brake(_sounds_of, body.file, options.pop("track", None))
        return await jobs.submit(service, KIND, (body.model, sounds, seconds, options), seconds)


@router.post("/v1/subtitles", openapi_extra=documented(Subtitles))
async def create_subtitles(request: Request) -> Response:
    """Where a segment's text was changed, its words are timed anew."""
    body = await read(request, Subtitles)

    def render() -> str:
        from tonearm.tasks.correction import read_transcript  # It imports torch.

        with blaming("transcript"):
            transcript = read_transcript(body.transcript)
        return transcript.render(body.response_format, **body.pick(["width", "lines", "seconds"]))

    media_type = MEDIA_TYPES.get(body.response_format, "text/plain")
    return Response(await in_thread(render), media_type=media_type)


async def make(service: Service, order: Any, folder: Path, brake: Brake) -> list[Output]:
    name, sounds, seconds, options = order
    counted = 0.0

    def progress(done: int, share: float) -> None:
        nonlocal counted
        share = (done + share) / len(sounds)
        service.metrics.heard.inc(max(share - counted, 0) * seconds)
        counted = max(share, counted)
        brake("transcribing", share)

    brake("loading", 0)
    async with listener(service, name, options, is_patient=True) as model:
        parts = []
        for done, (sound, track) in enumerate(sounds):
            own = {"track": track, "progress": partial(progress, done)}
            work = partial(model.transcribe, sound, **own, **options)
            parts.append(await in_thread(work, brake.stop))
    transcript = Transcript.of_tracks(parts)
    await in_thread(partial(transcript.save, path := folder / "transcript.json"))
    facts = {"language": transcript.language, "duration": transcript.duration}
    return [Output(path, MEDIA_TYPES["json"], facts)]


def _sounds_of(
    file: BinaryIO, track: Choice, progress: Brake
) -> tuple[list[tuple[bytes, Choice]], float]:
    """Recordings, each with the track to take from it, and their seconds in all.

    An order is held whole, so of a large file only the sound of those tracks is kept.
    """
    from tonearm.models.silero import RATE  # These import torch.
    from tonearm.tasks.windows import sounds_of

    is_small, seconds = file.seek(0, 2) <= MAX_CLIP, 0.0
    kept, room = list[tuple[bytes, Choice]](), MAX_CLIP
    file.seek(0)
    for sound in sounds_of(file, track):
        if is_small:
            next(sound.samples())
        else:
            with Encoder(packed := io.BytesIO(), FORMATS["flac"]) as encoder:
                for samples in sound.samples():
                    progress()
                    encoder.write(samples, RATE)
                    if packed.tell() > room:
                        raise too_large("sound", f"{MAX_CLIP // MEGABYTE} MB as FLAC", "file")
            kept.append((packed.getvalue(), None))
            room -= packed.tell()
        seconds += sound.length
    return [(read_clip(file, "file"), track)] if is_small else kept, seconds
