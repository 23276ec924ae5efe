"""OpenAI's transcriptions and translations, and word times for a known text."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from tonearm.models.whisper.languages import NAMES
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import Body, Upload, context_of, documented, read
from tonearm.server.http.replies import event_stream, json_reply
from tonearm.server.ids import Json
from tonearm.server.services.listeners import aligner_named
from tonearm.server.services.transcription import FileHints, deltas, listener
from tonearm.server.state.model_names import Model, ModelNames
from tonearm.server.threads import in_thread, with_progress
from tonearm.transcripts.transcript import Segment, Transcript

router = APIRouter(tags=["transcription"])
PLAIN_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
FIGURES = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")


class Recorded(Body):
    file: Upload = Field(validation_alias=AliasChoices("file", "input_audio", "audio"))


class TranscriptionFields(Recorded, FileHints):
    response_format: Literal["json", "text", "srt", "vtt", "verbose_json", "diarized_json"] = "json"
    timestamp_granularities: list[Literal["segment", "word"]] = []  # noqa: RUF012
    stream: bool = False
    known_speaker_names: list[str] = []  # noqa: RUF012


class Alignment(Recorded):
    text: str
    model: str | None = None
    language: str | None = None
    track: int | None = None
    response_format: Literal["json", "verbose_json", "srt", "vtt"] = "json"


@router.post("/v1/audio/transcriptions", openapi_extra=documented(TranscriptionFields))
async def create_transcription(request: Request) -> Response:
    """The format of the audio is told by its bytes."""
    return await _transcribe(request, "transcription")


@router.post("/v1/audio/translations", openapi_extra=documented(TranscriptionFields))
async def create_translation(request: Request) -> Response:
    """Into English."""
    return await _transcribe(request, "translation")


@router.post("/v1/audio/alignments", openapi_extra=documented(Alignment))
async def create_alignment(request: Request) -> Response:
    """When each word of the text is said. A low confidence means that it is not."""
    replica, body = context_of(request).replica, await read(request, Alignment)
    replica.check_length(len(body.text), "text")
    model = await in_thread(partial(_aligner, replica.model_names, body))
    async with replica.models.hold(model) as aligner:
        options = body.pick(["language", "track"])
        transcript = await with_progress(aligner.align, body.file, body.text, **options)
    replica.metrics.heard.inc(transcript.duration)
    if body.response_format in PLAIN_TYPES:
        return await _plain(transcript, body.response_format)
    details = await in_thread(partial(_verbose, transcript, "align", has_words=True))
    return json_reply(details | {"confidence": transcript.confidence})


def _aligner(model_names: ModelNames, body: Alignment) -> Model:
    from tonearm.tasks.transcription.aligner import (
        model_for,  # It imports torch, which takes seconds.
    )

    if not model_names.is_stock(body.model, "alignment"):
        return model_names.find(body.model, "alignment")
    return aligner_named(model_names, model_for(body.text, body.language))


async def _transcribe(request: Request, task: str) -> Response:
    context, body = context_of(request), await read(request, TranscriptionFields)
    replica, format = context.replica, body.response_format
    if format == "diarized_json" or body.known_speaker_names or "diarize" in (body.model or ""):
        raise Refusal("tonearm does not label speakers.", param="response_format")
    if "word" in body.timestamp_granularities and format in ("json", "text"):
        raise Refusal("Word times need the verbose_json format.", param="timestamp_granularities")
    if body.stream and format not in ("json", "text"):
        raise Refusal(f"A stream is events of text, so it cannot be {format}.", param="stream")
    has_words = "word" in body.timestamp_granularities
    options = body.options() | {"translate": True} if task == "translation" else body.options()
    is_whisper = replica.model_names.find(body.model, task).checkpoint.family == "whisper"
    if has_words or (is_whisper and format in ("srt", "vtt")):  # Cues are cut between words.
        options["words"] = True
    if body.stream:
        return event_stream(_events(deltas(replica, body.model, body.file, options)), context.id)
    async with listener(replica, body.model, options) as model:
        transcript = await with_progress(model.transcribe, body.file, **options)
    replica.metrics.heard.inc(transcript.duration or 0)
    if format in PLAIN_TYPES:
        return await _plain(transcript, format)
    if format == "verbose_json":
        verb = "translate" if task == "translation" else "transcribe"
        return json_reply(await in_thread(partial(_verbose, transcript, verb, has_words)))
    languages = [{"code": transcript.language}] if transcript.language else []
    return json_reply(
        {"text": transcript.text, "languages": languages, "usage": _usage(transcript)}
    )


async def _events(texts: AsyncGenerator[str, None]) -> AsyncGenerator[Json, None]:
    said = []
    async with aclosing(texts):
        async for text in texts:
            said.append(text)
            yield {"type": "transcript.text.delta", "delta": text}
    yield {"type": "transcript.text.done", "text": "".join(said)}


async def _plain(transcript: Transcript, format: str) -> Response:
    text = f"{transcript.text}\n"
    text = text if format == "text" else await in_thread(partial(transcript.render, format))
    return Response(text, media_type=PLAIN_TYPES[format])


def _usage(transcript: Transcript) -> Json:
    return {"type": "duration", "seconds": round(transcript.duration or 0, 3)}


def _verbose(transcript: Transcript, task: str, has_words: bool) -> Json:
    details = {
        "task": task,
        "language": NAMES.get(transcript.language or "", "unknown"),
        "duration": transcript.duration,
        "text": transcript.text,
        "segments": [_segment(*numbered) for numbered in enumerate(transcript.segments)],
        "usage": _usage(transcript),
    }
    words = [
        {"word": w.text, **_times(w), "probability": round(w.confidence, 3)}
        for w in transcript.words
    ]
    return details | {"words": words} if has_words else details


def _segment(number: int, segment: Segment) -> Json:
    figures = {name: float(getattr(segment, name, 0)) for name in FIGURES}
    place = {"id": number, "seek": 0, **_times(segment)}
    track = {"track": segment.track} if segment.track else {}
    return place | {"text": segment.text, "tokens": [], **figures, **track}


def _times(timed: Any) -> Json:
    return {"start": round(float(timed.start), 3), "end": round(float(timed.end), 3)}
