"""The speech request that every interface uses, and what a family provides to serve it."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from itertools import groupby
from pathlib import Path
from typing import Any, Literal, Protocol

from tonearm import options
from tonearm.audio.clip import Audio
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error, RunawayError
from tonearm.runtime.job import Job
from tonearm.text.languages import language_code
from tonearm.text.normalize.pronunciations import Pronunciations
from tonearm.text.pieces import Piece
from tonearm.text.script import speaker_key
from tonearm.text.words import check_text

MAX_FRAMES = 8192
FRAMES_PER_ID = 3  # About the pace of real speech, in frames of 80 ms.
FASTEST = 28  # letters a second. Real readers have a median of 12, and the quickest 23.
MAX_STYLE = 2000  # characters
MAX_CAST = 100  # speakers
FEEDS = ("whole", "streamed")
# Where a checkpoint gets its voice: it has its own, makes one up from a style, or clones one.
VoiceSource = Literal["preset", "description", "reference"]
SAMPLING = tuple(options.SAMPLING)

_LIMITS: dict[str, options.Limits] = {
    **options.SAMPLING,
    "speed": (float, 0.25, 4),
    "seed": options.SEED,
    "max_frames": (int, 1, MAX_FRAMES),
    "repetition_penalty": (float, 0.01, 100),
}


@dataclass(frozen=True)
class SpeechRequest:
    """How to speak. None leaves a setting to the model."""

    voice: str | VoiceData | None = None
    language: str = "auto"
    style: str | None = None
    speed: float = 1.0
    seed: int | None = None
    max_frames: int | None = None
    feed: str | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    predictor_temperature: float | None = None
    predictor_top_k: int | None = None
    predictor_top_p: float | None = None
    # These are settled before a model sees the text.
    normalize: bool = field(default=True, compare=False)
    pronunciations: Pronunciations | None = field(default=None, compare=False)
    cast: Mapping[str, str | VoiceData] | None = field(default=None, compare=False)
    # This leaves the sound as it is.
    words: bool = field(default=False, compare=False)

    @classmethod
    def parse(cls, settings: dict[str, Any]) -> "SpeechRequest":
        """Check what does not depend on the model, and settle the spelling of names."""
        values = options.given(settings, [option.name for option in fields(cls)])
        return cls(**{name: _parse_value(name, value) for name, value in values.items()})

    @property
    def recordings(self) -> list[Path | None]:
        """The files that its voices are cloned from."""
        voices = self.voice, *(self.cast or {}).values()
        return [voice.source for voice in voices if isinstance(voice, VoiceData)]

    def accept_only(self, model: str, *names: str) -> None:
        """Refuse each setting that is left to a model, but for these, the voice and the seed.

        A model lists what it has, so that a setting which is added later is never ignored.
        """
        settings = (option for option in fields(self) if option.compare and option.default is None)
        self.refuse(model, *(s.name for s in settings if s.name not in (*names, "voice", "seed")))

    def refuse(self, model: str, *names: str) -> None:
        options.refuse(self, model, *names)


def _parse_value(name: str, value: Any) -> Any:
    if limits := _LIMITS.get(name.removeprefix("predictor_")):
        return options.number(name, value, limits)
    if name == "voice" and isinstance(value, VoiceData):
        return value
    if name in ("normalize", "words"):
        if not isinstance(value, bool):
            raise Error(f"The {name} setting must be true or false, not {value!r}.")
        return value
    if name == "pronunciations":
        return value if isinstance(value, Pronunciations) else Pronunciations(value)
    if name == "cast":
        return _parse_cast(value)
    if name == "feed":
        return options.one_of(name, value, FEEDS)
    value = options.string(name, value)
    if name == "language":
        return language_code(value)
    if name == "style":
        check_text(value, "style")
        if len(value) > MAX_STYLE:
            raise Error(f"The style is over the limit of {MAX_STYLE:,} characters.")
        return value or None
    return value


def _parse_cast(cast: Any) -> dict[str, str | VoiceData]:
    if not isinstance(cast, Mapping) or len(cast) > MAX_CAST:
        raise Error(f"The cast must map at most {MAX_CAST} speakers' names to voices.")
    return {
        speaker_key(options.string("speaker", speaker)): _parse_value("voice", voice)
        for speaker, voice in cast.items()
    }


def frame_cap(text_ids: int) -> int:
    """Past this, the model has missed its end: four times the usual pace, and six seconds more."""
    return 75 + 4 * FRAMES_PER_ID * text_ids


def least_seconds(text: str) -> float:
    """Nobody says it sooner. A letter that repeats is one sound, and a CJK syllable is two."""
    letters = (letter for letter, _ in groupby(text) if letter.isalnum())
    return sum(2 if "\u3040" <= letter <= "\ud7a3" else 1 for letter in letters) / FASTEST


class Take(Job[Audio]):
    """One attempt at saying one piece. A model serves the take of the lowest `rank` first.

    Its `seed` is random if the request has none. If it `is_streamed`, its first audio is sent as
    soon as it exists.
    """

    def __init__(
        self,
        piece: Piece,
        seed: int,
        max_frames: int | None,
        notify: Callable[[], None],
        *,
        is_streamed: bool,
        is_urgent: bool,
        size: float = math.inf,
        attempt: int = 0,
    ) -> None:
        super().__init__(notify, size=size, is_streamed=is_streamed, is_urgent=is_urgent)
        self.piece, self.seed, self.max_frames = piece, seed, max_frames
        self.attempt = attempt  # How many takes of the piece came before it.
        if not piece.is_complete:  # It is a cycle, and a busy server pays for collecting those.
            piece.on_change = lambda: self.wake()

    def report(self, seconds: float) -> None:
        """Tell how much has been made of audio that is held back."""
        self.seconds = seconds
        self._notify()

    def frame_limit(self, text_ids: int, is_random: bool) -> int:
        """Random weights never end by themselves, so they get the usual pace."""
        natural = FRAMES_PER_ID * text_ids if is_random else frame_cap(text_ids)
        return self.max_frames or min(max(natural, 1), MAX_FRAMES)

    def runaway(self) -> RunawayError:
        return RunawayError(f"The model did not stop speaking {self.piece.excerpt}")

    def check_ending(self) -> None:
        """For a model that chooses when to stop, and has."""
        if not self.max_frames and self.seconds < least_seconds(self.piece.readable):
            raise RunawayError(f"The model stopped too soon to have said {self.piece.excerpt}")


@dataclass(frozen=True)
class PreparedModel:
    """A loaded model, set up for one request."""

    rate: int
    wave_size: int  # pieces to start together
    follows_live_text: bool  # Whether a piece may start before its text is complete.
    start: Callable[[Sequence[Take]], None]


class Synthesizer(Protocol):
    piece_size: int  # bytes of text that the model says best in one go
    language: str  # The one that it speaks, or "auto".
    speaks_markers: bool  # Whether text that looks like a control token is said or refused.
    voice_source: VoiceSource
    takes_differ: bool  # Whether another seed reads a piece differently.
    may_skip_words: bool  # It decides when to stop, rather than giving every phoneme its time.
    reads_voice_files: bool  # Whether `prepare` reads a built-in voice from disk.
    reads_phonemes: bool  # Whether it has `phonemes`, and takes a pronunciation in IPA.
    # Whether chunks have `words` when the request asks for them. Over a take's chunks there is one
    # for each of `piece.text.split()`, timed from the start of the chunk that it is in.
    times_words: bool

    @property
    def voices(self) -> Sequence[str]:
        """The names that a request may give."""

    def load(self) -> object:
        """Fetch and read the weights, unless that is done."""

    def warm_up(self) -> None:
        """Load, and do now whatever else would hold up a listener later."""

    def check(self, request: SpeechRequest) -> str:
        """Refuse what the model cannot do, as far as that is known without its weights.

        Returns the language that the request or its voice names, or "auto".
        """

    def phonemes(self, request: SpeechRequest, text: str) -> str:
        """What a model that `reads_phonemes` is given for a piece's text. No weights are read."""

    def prepare(self, request: SpeechRequest, is_live: bool) -> PreparedModel: ...

    def close(self) -> None: ...
