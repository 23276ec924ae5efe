"""Long recordings as jobs, and subtitles from a transcript that has been corrected."""

import io
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Literal

from fastapi import APIRouter, Request, Response

from tonearm.audio.encode import FORMATS, Encoder
from tonearm.audio.tracks import Choice
from tonearm.server.errors import blaming, too_large
from tonearm.server.http.bodies import Body, Upload, context_of, documented, read, read_clip
from tonearm.server.ids import Json
from tonearm.server.services import jobs
from tonearm.server.services.jobs import JobFile
from tonearm.server.services.transcription import FileHints, listener
from tonearm.server.settings import MAX_CLIP, MEGABYTE
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, in_thread, with_progress
from tonearm.transcripts.transcript import Transcript

KIND = "transcript"
MEDIA_TYPES = {"json": "application/json", "vtt": "text/vtt"}
router = APIRouter(tags=["transcripts"])


class TranscriptOrder(FileHints):
    file: Upload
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
    replica, body = context_of(request).replica, await read(request, TranscriptOrder)
    options = body.options() | ({"translate": True} if body.translate else {})
    model = replica.model_names.find(
        body.model, "translation" if body.translate else "transcription"
    )
    if model.checkpoint.family == "whisper":
        options["words"] = True
    await replica.models.check_download(model)
    async with replica.turn(KIND, body.file):
        with blaming("file"):
            sounds, seconds = await with_progress(_sounds_of, body.file, options.pop("track", None))
        return await jobs.submit(replica, KIND, (body.model, sounds, seconds, options), seconds)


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


async def make(
    replica: Replica, order: Any, folder: Path, on_progress: CancellableProgress
) -> list[JobFile]:
    name, sounds, seconds, options = order
    counted = 0.0

    def progress(done: int, share: float) -> None:
        nonlocal counted
        share = (done + share) / len(sounds)
        replica.metrics.heard.inc(max(share - counted, 0) * seconds)
        counted = max(share, counted)
        on_progress("transcribing", share)

    on_progress("loading", 0)
    async with listener(replica, name, options, is_patient=True) as model:
        parts = []
        for done, (sound, track) in enumerate(sounds):
            own = {"track": track, "progress": partial(progress, done)}
            work = partial(model.transcribe, sound, **own, **options)
            parts.append(await in_thread(work, on_progress.stop))
    transcript = Transcript.of_tracks(parts)
    await in_thread(partial(transcript.save, path := folder / "transcript.json"))
    facts = {"language": transcript.language, "duration": transcript.duration}
    return [JobFile(path, MEDIA_TYPES["json"], facts)]


def _sounds_of(
    file: BinaryIO, track: Choice, progress: CancellableProgress
) -> tuple[list[tuple[bytes, Choice]], float]:
    """Recordings, each with the track to take from it, and their seconds in all.

    An order is held whole, so of a large file only the sound of those tracks is kept.
    """
    from tonearm.transcripts.recording import sounds_of
    from tonearm.vad.silero import RATE  # These import torch.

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
