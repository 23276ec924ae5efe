"""The settings of a session and of one response."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, PositiveInt

from tonearm.server.http.bodies import Body, VoiceName, parse
from tonearm.server.ids import Json
from tonearm.server.services.speech_audio import RATE
from tonearm.server.services.transcription import Hints

G711_RATE = 8000
# Plain voice detection stands in for the semantic kind, whose eagerness then sets its silence.
EAGER_MILLISECONDS = {"high": 300, "medium": 500, "auto": 500, "low": 1000}
Modalities = list[Literal["audio", "text"]]
TokenLimit = PositiveInt | Literal["inf"]


class Setting(Body):
    model_config = ConfigDict(extra="ignore")


class Format(Setting):
    type: Literal["audio/pcm", "audio/pcmu", "audio/pcma"] = "audio/pcm"
    rate: int = Field(default=RATE, ge=8000, le=48_000)

    @property
    def packing(self) -> tuple[str, int]:
        name = self.type.removeprefix("audio/")
        return name, self.rate if name == "pcm" else G711_RATE


class Turns(Setting):
    type: Literal["server_vad", "semantic_vad"] = "server_vad"
    threshold: float = Field(default=0.5, ge=0, le=1)
    prefix_padding_ms: int = Field(default=300, ge=0, le=10_000)
    silence_duration_ms: int = Field(default=500, ge=0, le=60_000)
    eagerness: Literal["low", "medium", "high", "auto"] | None = None
    create_response: bool = True
    interrupt_response: bool = True

    def detection(self) -> dict[str, float]:
        """The settings of the library's detector."""
        silence = EAGER_MILLISECONDS[self.eagerness] if self.eagerness else self.silence_duration_ms
        padding = self.prefix_padding_ms / 1000
        return {"threshold": self.threshold, "silence": silence / 1000, "padding": padding}


class Transcription(Hints):
    model_config = Setting.model_config


class Input(Setting):
    format: Format = Format()
    transcription: Transcription | None = None
    turn_detection: Turns | None = None


class Output(Setting):
    format: Format = Format()
    voice: VoiceName = "alloy"
    speed: float = Field(default=1.0, ge=0.25, le=4)


class Sound(Setting):
    input: Input = Input()
    output: Output = Output()


class Config(Setting):
    type: Literal["realtime", "transcription"] = "realtime"
    model: str | None = None
    instructions: str = ""
    output_modalities: Modalities = Field(default=["audio"], min_length=1)
    max_output_tokens: TokenLimit = "inf"
    audio: Sound = Sound()

    def changed(self, changes: Json) -> "Config":
        return parse(Config, _merged(self.model_dump(exclude_none=True), changes))

    def describe(self) -> Json:
        values = self.model_dump(exclude_none=True)
        heard = values["audio"]["input"]
        heard.setdefault("turn_detection", None)
        if hints := heard.setdefault("transcription", None):
            heard["transcription"] = {"language": None, "prompt": None} | hints
        return values | {"object": "realtime.session", "tools": []}


class Wish(Body):
    """What a `response.create` holds, beside changes to the session's settings."""

    conversation: Literal["auto", "none"] = "auto"
    input: list[Json] | None = None
    instructions: str | None = None
    metadata: Json | None = None
    tools: list[Any] | None = None


def _merged(old: Any, new: Any) -> Any:
    """A missing field keeps its value, and a null resets it. A new type of thing starts afresh."""
    if not isinstance(new, dict):
        return new
    old = old if isinstance(old, dict) else {}
    if "audio" not in old and new.get("type", old.get("type")) != old.get("type"):
        old = {}
    kept = {name: value for name, value in old.items() if name not in new}
    # Only settings that exist are followed down, which bounds the depth.
    changes = {n: _merged(old[n], v) if n in old else _without_nulls(v) for n, v in new.items()}
    return kept | {name: value for name, value in changes.items() if value is not None}


def _without_nulls(value: Any) -> Any:
    return {k: v for k, v in value.items() if v is not None} if isinstance(value, dict) else value
