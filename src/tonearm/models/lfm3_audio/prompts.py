"""Markers, voices, and prompts as entries.

An entry is a row of a token and 12 more numbers: a frame's codes if the token is `frame`, or a
clip's number and an index into it if the token is `audio`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields

import numpy as np

from tonearm.errors import Error
from tonearm.models.lfm3_audio.config import Config
from tonearm.runtime.waits import Ints
from tonearm.text.languages import NAMES
from tonearm.text.tokenizer import Tokenizer

LANGUAGES = [code for code in NAMES if code != "ru"]
ACCENTS = {code: [NAMES[code]] for code in LANGUAGES} | {
    "en": ["american_english", "british_english"]
}
VOICES = {
    f"{accent}_{gender}": code
    for code, accents in ACCENTS.items()
    for accent in accents
    for gender in ("female", "male")
}
INTERLEAVE = "Respond with interleaved text and audio."
LIVE = "Perform live ASR."


@dataclass(frozen=True)
class Markers:
    start: int = 124894
    end_of_text: int = 124895
    im_start: int = 124899
    im_end: int = 124900
    think: int = 124901
    end_think: int = 124902
    audio_start: int = 125012
    text_end: int = 125014
    mixed_start: int = 125015
    mixed_end: int = 125016
    audio: int = 125031
    frame: int = 125032

    @staticmethod
    def find(ids: dict[str, int]) -> "Markers":
        spellings = [SPELLINGS.get(field.name, f"<|{field.name}|>") for field in fields(Markers)]
        if missing := [spelling for spelling in spellings if spelling not in ids]:
            raise Error(f"The model's tokenizer lacks the marker {missing[0]}.")
        return Markers(*(ids[spelling] for spelling in spellings))


SPELLINGS = {
    "start": "<|startoftext|>",
    "end_of_text": "<|endoftext|>",
    "think": "<think>",
    "end_think": "</think>",
    "frame": "<|audio_out|>",
}


def transcribing(language: str) -> str:
    return "Perform ASR." if language == "auto" else f"Perform ASR in {NAMES[language].title()}."


class Prompts:
    def __init__(self, config: Config, tokenizer: Tokenizer, markers: Markers) -> None:
        self.tokenizer, self.markers, self._width = tokenizer, markers, 1 + config.codebooks
        self.end_of_audio = np.array(
            [[markers.frame, *[config.end_code] * config.codebooks]], np.int32
        )

    def entries(self, *parts: int | str | Ints) -> Ints:
        """From markers, text that stays text, and entries that are made already."""
        return np.concatenate([self._entries(part) for part in parts])

    def clip(self, number: int, tokens: int) -> Ints:
        rows = self._tokens([self.markers.audio] * tokens)
        rows[:, 1], rows[:, 2] = number, np.arange(tokens)
        return rows

    def opening(self, system: str | None) -> Ints:
        marks = self.markers
        turn: tuple[int | str, ...] = (marks.im_start, f"system\n{system}", marks.im_end, "\n")
        return self.entries(marks.start, *(turn if system else ()))

    def turn(self, said: str | Ints, *reply_start: int) -> Ints:
        """A user's turn, up to where the reply is generated."""
        marks = self.markers
        user = [f"user\n{said}"] if isinstance(said, str) else ["user\n", said]
        return self.entries(marks.im_start, *user, marks.im_end, "\n", self.assistant(*reply_start))

    def reading(self, voice: str, text: str) -> tuple[Ints, Ints]:
        """The opening and the turn that have a text read aloud."""
        accent, _, gender = voice.rpartition("_")
        system = f"Perform TTS in {accent.replace('_', ' ').title()} using a {gender} voice."
        return self.opening(system), self.turn(text, self.markers.audio_start)

    def assistant(self, *reply_start: int) -> Ints:
        return self.entries(self.markers.im_start, "assistant\n", *reply_start)

    def _entries(self, part: int | str | Ints) -> Ints:
        if isinstance(part, np.ndarray):
            return part
        return self._tokens(self.tokenizer.encode(part) if isinstance(part, str) else [part])

    def _tokens(self, ids: Sequence[int]) -> Ints:
        rows = np.zeros((len(ids), self._width), np.int32)
        rows[:, 0] = ids
        return rows
