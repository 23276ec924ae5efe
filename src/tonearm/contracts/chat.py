"""The settings of a conversation that every interface uses, and what a reply is made of."""

from dataclasses import dataclass, fields
from typing import Any

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.options import SAMPLING, SEED, Limits, given, number, refuse, string
from tonearm.text.words import check_text

MAX_CONTEXT = 32_768  # slots: a token, or 80 ms of audio
MAX_CHARACTERS = 200_000  # in a turn or a system prompt; more than any context holds
_LIMITS: dict[str, Limits] = {
    **SAMPLING,
    "repetition_penalty": (float, 0.01, 100),
    "seed": SEED,
    "context": (int, 128, MAX_CONTEXT),
    "max_tokens": (int, 1, 8192),
    "max_frames": (int, 1, 8192),
}


@dataclass(frozen=True)
class Event:
    """One part of a reply: text to append, audio to play, or a notice for the user."""

    text: str = ""
    audio: Audio | None = None
    notice: str = ""
    is_cut: bool = False  # Whether it tells that the reply ended early, as at its limit.


@dataclass(frozen=True)
class ChatRequest:
    """None leaves a setting to the model. The plain sampling settings are for its speech."""

    system: str | None = None
    speech: bool = True
    context: int = 8192
    seed: int | None = None
    max_tokens: int | None = None
    max_frames: int | None = None
    temperature: float | None = None
    top_k: int | None = None
    top_p: float | None = None
    repetition_penalty: float | None = None
    text_temperature: float | None = None
    text_top_k: int | None = None
    text_top_p: float | None = None
    text_repetition_penalty: float | None = None

    @classmethod
    def parse(cls, options: dict[str, Any]) -> "ChatRequest":
        values = given(options, [field.name for field in fields(cls)])
        for name, value in values.items():
            if limits := _LIMITS.get(name.removeprefix("text_")):
                values[name] = number(name, value, limits)
            elif name == "system":
                values[name] = chat_text("system prompt", value)
            elif not isinstance(value, bool):
                raise Error(f"The {name} must be True or False, not {value!r}.")
        if values.get("text_top_k") or "text_top_p" in values:
            values.setdefault("text_temperature", 1.0)  # Text is greedy, which would ignore them.
        request = cls(**values)
        if not request.speech:
            refuse(request, "A conversation in text", "max_frames", *SAMPLING, "repetition_penalty")
        return request


def chat_text(name: str, value: Any) -> str:
    text = string(name, value).replace("\r\n", "\n")
    if len(text) > MAX_CHARACTERS:
        raise Error(f"The {name} is over the limit of {MAX_CHARACTERS:,} characters.")
    check_text(text, name, keeps_markers=True)
    return text
