"""OpenAI's transcriptions and translations, and word times for a known text."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import AliasChoices, Field

from tonearm.audio.tracks import parse_choice
from tonearm.models.transcription import COMMON_OPTIONS, TranscriptionRequest
from tonearm.models.whisper.languages import NAMES
from tonearm.server.bodies import Body, Recording, also, documented, exchange_of, read
from tonearm.server.directory import Directory, Model
from tonearm.server.errors import Refusal
from tonearm.server.listeners import aligner_named
from tonearm.server.replies import Json, event_stream, json_reply
from tonearm.server.service import Service
from tonearm.server.threads import Brake, from_thread, in_thread, with_brake
from tonearm.tasks.cues import join
from tonearm.tasks.transcript import Segment, Transcript

router = APIRouter(tags=["transcription"])
PLAIN_TYPES = {"text": "text/plain", "srt": "text/plain", "vtt": "text/vtt"}
FIGURES = ("temperature", "avg_logprob", "compression_ratio", "no_speech_prob")


class Hints(Body):
    """What a recogniser is told, on any protocol."""

    model: str | None = None
    language: str | None = None
    languages: list[str] = []  # noqa: RUF012
    prompt: str | None = also("prompt", "context")
    keywords: list[str] = []  # noqa: RUF012
    hotwords: str | None = None
    temperature: float | None = None
    beam_size: int | None = also("beam_size", "num_beams")
    seed: int | None = None
    vad: bool | None = also("vad", "vad_filter")

    def options(self) -> Json:
        """For the library. Among several languages it detects the one that is spoken."""
        options = self.pick(["language", "temperature", "beam_size", "seed", "vad"])
        if len(self.languages) == 1:
            options.setdefault("language", self.languages[0])
        terms = ", ".join(filter(None, [*self.keywords, self.hotwords]))
        options["prompt"] = " ".join(filter(None, [terms and f"{terms}.", self.prompt]))
        # For OpenAI, a temperature of 0 is the one that allows the fallback.
        blank = [name for name in ("prompt", "temperature", "language") if not options.get(name)]
        options = {name: value for name, value in options.items() if name not in blank}
        TranscriptionRequest.parse(options)
        return options


class Recorded(Body):
    file: Recording = Field(validation_alias=AliasChoices("file", "input_audio", "audio"))


class FileHints(Hints):
    track: int | str | None = None  # a number from 1, or "all"

    def options(self) -> Json:
        track = parse_choice(None if self.track == "" else self.track)
        return super().options() | ({"track": track} if track else {})


class Upload(Recorded, FileHints):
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


@router.post("/v1/audio/transcriptions", openapi_extra=documented(Upload))
async def create_transcription(request: Request) -> Response:
    """The format of the audio is told by its bytes."""
    return await _transcribe(request, "transcription")


@router.post("/v1/audio/translations", openapi_extra=documented(Upload))
async def create_translation(request: Request) -> Response:
    """Into English."""
    return await _transcribe(request, "translation")


@router.post("/v1/audio/alignments", openapi_extra=documented(Alignment))
async def create_alignment(request: Request) -> Response:
    """When each word of the text is said. A low confidence means that it is not."""
    service, body = exchange_of(request).service, await read(request, Alignment)
    service.check_length(len(body.text), "text")
    model = await in_thread(partial(_aligner, service.directory, body))
    async with service.models.hold(model) as aligner:
        options = body.pick(["language", "track"])
        transcript = await with_brake(aligner.align, body.file, body.text, **options)
    service.metrics.heard.inc(transcript.duration)
    if body.response_format in PLAIN_TYPES:
        return await _plain(transcript, body.response_format)
    details = await in_thread(partial(_verbose, transcript, "align", has_words=True))
    return json_reply(details | {"confidence": transcript.confidence})


def _aligner(directory: Directory, body: Alignment) -> Model:
    from tonearm.tasks.alignment import model_for  # It imports torch, which takes seconds.

    if not directory.is_stock(body.model, "alignment"):
        return directory.find(body.model, "alignment")
    return aligner_named(directory, model_for(body.text, body.language))


async def _transcribe(request: Request, task: str) -> Response:
    exchange, body = exchange_of(request), await read(request, Upload)
    service, format = exchange.service, body.response_format
    if format == "diarized_json" or body.known_speaker_names or "diarize" in (body.model or ""):
        raise Refusal("tonearm does not label speakers.", param="response_format")
    if "word" in body.timestamp_granularities and format in ("json", "text"):
        raise Refusal("Word times need the verbose_json format.", param="timestamp_granularities")
    if body.stream and format not in ("json", "text"):
        raise Refusal(f"A stream is events of text, so it cannot be {format}.", param="stream")
    has_words = "word" in body.timestamp_granularities
    options = body.options() | {"translate": True} if task == "translation" else body.options()
    is_whisper = service.directory.find(body.model, task).checkpoint.family == "whisper"
    if has_words or (is_whisper and format in ("srt", "vtt")):  # Cues are cut between words.
        options["words"] = True
    if body.stream:
        return event_stream(_events(deltas(service, body.model, body.file, options)), exchange.id)
    async with listener(service, body.model, options) as model:
        transcript = await with_brake(model.transcribe, body.file, **options)
    service.metrics.heard.inc(transcript.duration or 0)
    if format in PLAIN_TYPES:
        return await _plain(transcript, format)
    if format == "verbose_json":
        verb = "translate" if task == "translation" else "transcribe"
        return json_reply(await in_thread(partial(_verbose, transcript, verb, has_words)))
    languages = [{"code": transcript.language}] if transcript.language else []
    return json_reply(
        {"text": transcript.text, "languages": languages, "usage": _usage(transcript)}
    )


@asynccontextmanager
async def listener(
    service: Service, name: str | None, options: Json, is_patient: bool = False
) -> AsyncIterator[Any]:
    model = service.directory.find(
        name, "translation" if "translate" in options else "transcription"
    )
    if model.checkpoint.family != "whisper" and (extra := options.keys() - COMMON_OPTIONS):
        raise Refusal(f"{model.name} has no {min(extra)} setting; leave it out.", param="model")
    async with service.models.hold(model, is_patient) as loaded:
        yield loaded


async def deltas(
    service: Service, name: str | None, audio: Any, options: Json
) -> AsyncGenerator[str, None]:
    """Text to append, a segment at a time."""
    brake, last = Brake(), ""
    async with listener(service, name, options) as model:
        segments = _segments(model, audio, options | {"progress": brake})
        async with aclosing(from_thread(segments, brake.stop)) as stream:
            async for segment in stream:
                yield join([last, segment.text]).removeprefix(last)
                last = join([segment.text])


def _segments(model: Any, audio: Any, options: Json) -> Generator[Segment, None, None]:
    """LFM3-Audio gives them all at once."""
    if hasattr(model, "segments"):
        yield from model.segments(audio, **options)
    else:
        yield from model.transcribe(audio, **options).segments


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
