"""From the fields that ask for a transcript, on any protocol, to a model that makes it."""

from collections.abc import AsyncGenerator, AsyncIterator, Generator
from contextlib import aclosing, asynccontextmanager
from typing import Any

from tonearm.audio.tracks import parse_choice
from tonearm.contracts.transcription import COMMON_OPTIONS, TranscriptionRequest
from tonearm.server.errors import Refusal
from tonearm.server.http.bodies import Body, also
from tonearm.server.ids import Json
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, from_thread
from tonearm.transcripts.cues import join
from tonearm.transcripts.transcript import Segment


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


class FileHints(Hints):
    track: int | str | None = None  # a number from 1, or "all"

    def options(self) -> Json:
        track = parse_choice(None if self.track == "" else self.track)
        return super().options() | ({"track": track} if track else {})


@asynccontextmanager
async def listener(
    replica: Replica, name: str | None, options: Json, is_patient: bool = False
) -> AsyncIterator[Any]:
    model = replica.model_names.find(
        name, "translation" if "translate" in options else "transcription"
    )
    if model.checkpoint.family != "whisper" and (extra := options.keys() - COMMON_OPTIONS):
        raise Refusal(f"{model.name} has no {min(extra)} setting; leave it out.", param="model")
    async with replica.models.hold(model, is_patient) as loaded:
        yield loaded


async def deltas(
    replica: Replica, name: str | None, audio: Any, options: Json
) -> AsyncGenerator[str, None]:
    """Text to append, a segment at a time."""
    on_progress, last = CancellableProgress(), ""
    async with listener(replica, name, options) as model:
        segments = _segments(model, audio, options | {"progress": on_progress})
        async with aclosing(from_thread(segments, on_progress.stop)) as stream:
            async for segment in stream:
                yield join([last, segment.text]).removeprefix(last)
                last = join([segment.text])


def _segments(model: Any, audio: Any, options: Json) -> Generator[Segment, None, None]:
    """LFM3-Audio gives them all at once."""
    if hasattr(model, "segments"):
        yield from model.segments(audio, **options)
    else:
        yield from model.transcribe(audio, **options).segments
