"""A request for a transcript, checked once for every interface."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tonearm.audio.tracks import Choice, parse_choice
from tonearm.errors import Error
from tonearm.options import SEED, given, number, string

MAX_BEAMS, MAX_TEMPERATURES, MAX_PROMPT = 16, 16, 10_000
BRIEF_SECONDS = 10.5
FALLBACK = (0.0, 0.2, 0.4, 0.6, 0.8, 1.0)
SWITCHES = ("translate", "words", "vad", "brief")
OPTIONS = ("language", "prompt", "beam_size", "temperature", "seed", "track", *SWITCHES)
COMMON_OPTIONS = {"language", "vad", "track"}  # Only Whisper takes the others.


@dataclass(frozen=True)
class TranscriptionRequest:
    language: str | None = None  # Detected, if there is none.
    translate: bool = False  # into English
    prompt: str = ""  # Read before each window, for its spellings and style.
    words: bool = False
    beam_size: int = 1
    temperatures: tuple[float, ...] = FALLBACK  # Each is tried if the one before it failed.
    seed: int = 0
    vad: bool = True  # Whether to skip sound in which no voice is detected.
    brief: bool = False  # Whether to pad a short window less than Whisper was trained with.
    track: Choice = None  # Of a file's sound tracks. By default, the one that a player takes.

    @classmethod
    def parse(cls, options: dict[str, Any]) -> "TranscriptionRequest":
        values = given(options, OPTIONS)
        for name in SWITCHES:
            if not isinstance(values.get(name, False), bool):
                raise Error(f"The {name} setting must be True or False, not {values[name]!r}.")
        language = string("language", values.get("language", "auto"))
        values["language"] = None if language.lower() == "auto" else language or None
        values["prompt"] = _prompt(values.get("prompt", ""))
        values["beam_size"] = number("beam_size", values.get("beam_size", 1), (int, 1, MAX_BEAMS))
        values["seed"] = number("seed", values.get("seed", 0), SEED)
        values["track"] = parse_choice(values.get("track"))
        values["temperatures"] = _temperatures(values.pop("temperature", FALLBACK))
        if values["beam_size"] > 1 and 0 not in values["temperatures"]:
            raise Error("A beam size above 1 needs a temperature of 0; leave one of the two out.")
        return cls(**values)


def _prompt(value: Any) -> str:
    if len(text := string("prompt", value)) > MAX_PROMPT:
        raise Error(f"The prompt is longer than the limit of {MAX_PROMPT:,} characters.")
    return " ".join(text.encode(errors="ignore").decode().split())


def _temperatures(value: Any) -> tuple[float, ...]:
    values = value if isinstance(value, Sequence) and not isinstance(value, str) else [value]
    if not 0 < len(values) <= MAX_TEMPERATURES:
        raise Error(f"Give from 1 to {MAX_TEMPERATURES} temperatures.")
    return tuple(number("temperature", each, (float, 0, 2)) for each in values)
