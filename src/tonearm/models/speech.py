"""The speech request that every interface uses, and what a family provides to serve it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any, Protocol

from tonearm.audio.clip import Audio
from tonearm.errors import Error, unknown
from tonearm.models.voice import Voice
from tonearm.runtime.handle import Job
from tonearm.text.languages import language_code
from tonearm.text.pieces import Piece
from tonearm.text.words import check_text

MAX_FRAMES = 8192
MAX_STYLE = 2000  # characters
FEEDS = ("whole", "streamed")
SAMPLING = ("temperature", "top_k", "top_p")

_LIMITS: dict[str, tuple[type, float, float]] = {
    "speed": (float, 0.25, 4),
    "seed": (int, 0, 2**64 - 1),
    "max_frames": (int, 1, MAX_FRAMES),
    "temperature": (float, 0, 100),
    "top_k": (int, 0, math.inf),
    "top_p": (float, 0, 1),
    "repetition_penalty": (float, 0.01, 100),
}


@dataclass(frozen=True)
class SpeechRequest:
    """How to speak. None leaves a setting to the model."""

    voice: str | Voice | None = None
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

    @classmethod
    def parse(cls, options: dict[str, Any]) -> "SpeechRequest":
        """Check what does not depend on the model, and settle the spelling of names."""
        names = [field.name for field in fields(cls)]
        values = {}
        for name, value in options.items():
            if name not in names:
                raise unknown("option", name, names)
            if value is not None:
                values[name] = _parse_value(name, value)
        return cls(**values)

    def refuse(self, model: str, *names: str) -> None:
        for name in names:
            if getattr(self, name) is not None:
                raise Error(f"{model} has no {name} setting; leave it out or choose another model.")


def _parse_value(name: str, value: Any) -> Any:
    if limits := _LIMITS.get(name.removeprefix("predictor_")):
        kind, low, high = limits
        is_number = isinstance(value, Integral if kind is int else Real)
        if not is_number or isinstance(value, bool) or not low <= value <= high:
            noun = "a whole number" if kind is int else "a number"
            span = f"of {low} or more" if high == math.inf else f"from {low} to {high}"
            raise Error(f"The {name} must be {noun} {span}, not {value!r}.")
        return kind(value)
    if name == "voice" and isinstance(value, Voice):
        return value
    if not isinstance(value, str):
        raise Error(f"The {name} must be a string, not {type(value).__name__}.")
    value = value.strip()
    if name == "language":
        return language_code(value)
    if name == "feed" and value not in FEEDS:
        raise unknown("feed", value, FEEDS)
    if name == "style":
        check_text(value, "style")
        if len(value) > MAX_STYLE:
            raise Error(f"The style is over the limit of {MAX_STYLE:,} characters.")
        return value or None
    return value


class Take(Job[Audio]):
    """One attempt at saying one piece."""

    def __init__(
        self,
        piece: Piece,
        seed: int,
        max_frames: int | None,
        notify: Callable[[], None],
        *,
        is_streamed: bool,
        is_urgent: bool,
    ) -> None:
        super().__init__(notify, is_urgent=is_urgent)
        self.piece, self.seed, self.max_frames = piece, seed, max_frames
        self.is_streamed = is_streamed  # Whether to send the first audio as soon as it exists.
        piece.on_change = lambda: self.wake()


@dataclass(frozen=True)
class Reader:
    """A loaded model, set up for one request."""

    rate: int
    wave_size: int  # pieces to start together
    follows_live_text: bool  # Whether a piece may start before its text is complete.
    start: Callable[[Sequence[Take]], None]


class Synthesizer(Protocol):
    piece_size: int  # bytes of text that the model says best in one go

    def load(self) -> object:
        """Fetch and read the weights, unless that is done."""

    def check(self, request: SpeechRequest) -> None:
        """Refuse what the model cannot do, as far as that is known without its weights."""

    def prepare(self, request: SpeechRequest, is_live: bool) -> Reader: ...

    def close(self) -> None: ...
