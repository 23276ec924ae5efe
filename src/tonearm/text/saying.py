"""From words as they are written to words as they are said, and the pauses asked for between.

A word that may begin an expression is held until enough has followed it to tell, so the result is
the same however the text is cut into fragments. Every other word passes at once.
"""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from tonearm.errors import Error
from tonearm.text import english, ipa
from tonearm.text.languages import english_evidence
from tonearm.text.pronunciations import ATOM, Pronunciations
from tonearm.text.words import Gap

DEFAULT_PAUSE, MAX_PAUSE, MAX_PAUSES = 1.0, 60, 3600  # seconds; the last is for a whole text
MAX_HELD = 200  # words
SURE, LIKELY = 6, 2  # evidence that a text of no stated language is English
DOUBT_LOOKAHEAD = 12  # words to wait for such evidence
_POSSESSIVE = re.compile(r"['’][sS]\b")
_PAUSE_SIGN = re.compile(r"\[pause\b|<break\b", re.IGNORECASE)
_LENGTH = r"(?P<length>\d*\.?\d+) ?(?P<unit>ms|s|sec|seconds?)?"
_PAUSES = rf"\[pause(?:[ :=]+{_LENGTH})? ?\]", rf"""<break(?: time=["']{_LENGTH}["'])? ?/?>"""


@dataclass(frozen=True)
class Diction:
    """How a text is to be read."""

    normalize: bool = True
    pronunciations: Pronunciations | None = None
    keeps_markers: bool = False  # Whether what looks like a control token is said or refused.
    languages: Mapping[str, str] = field(default_factory=dict)  # of speakers who have their own
    without_phonemes: str | None = None  # The name of a model that is to speak and reads none.


USUAL = Diction()


@dataclass(slots=True)
class Said:
    gap: Gap
    words: str
    written: str
    pause: float | None = None  # If so, there are no words.


class Sayer:
    def __init__(self, language: str, diction: Diction) -> None:
        self._list, self._normalizes = diction.pronunciations, diction.normalize
        if self._list and self._list.phonemes and diction.without_phonemes:
            raise Error(
                f"{diction.without_phonemes} cannot read phonemes, so respell "
                f"{next(iter(self._list.phonemes))!r:.50} or choose a Kokoro or Piper voice."
            )
        self.use(language)
        self._lookahead = max(english.LOOKAHEAD, self._list.lookahead if self._list else 0)
        self._previous = ""  # The word before those held.
        self.held: list[tuple[Gap, str]] = []
        self._plain_words = 0  # at the end of those held
        self._paused = 0.0

    def use(self, language: str) -> None:
        self._may_be_english = self._normalizes and language in ("en", "auto")
        self._is_guessing = self._may_be_english and language == "auto"
        self._evidence = 0 if self._is_guessing else SURE

    def add(self, gap: Gap, word: str) -> Iterator[Said]:
        if gap >= Gap.LINE:
            yield from self.flush()
            self._previous = ""
        if self._is_guessing:
            self._evidence = max(-SURE, min(SURE, self._evidence + english_evidence(word)))
        if self._may_begin(word):
            self._plain_words = -1
        elif not self.held:
            self._previous = word
            yield Said(gap, word, word)
            return
        self.held.append((gap, word))
        self._plain_words += 1
        is_settled = abs(self._evidence) == SURE or self._plain_words >= DOUBT_LOOKAHEAD
        if (self._plain_words >= self._lookahead and is_settled) or len(self.held) >= MAX_HELD:
            yield from self.flush()

    def flush(self) -> Iterator[Said]:
        if not self.held:
            return
        held, self.held = self.held, []
        gap, place = held[0][0], len(self._previous) + 1
        text = f"{self._previous} {held[0][1]}" + "".join(" " * g + word for g, word in held[1:])
        self._previous = held[-1][1]
        start, words = place, ""
        for atom in ATOM.finditer(text, place):
            if atom.start() < place:
                continue
            pause = self._pause_at(text, atom.start())
            is_new_word = atom.start() > place or (words and text[place - 1] in "，。！？；：、")
            if words and (pause or is_new_word):
                yield Said(gap, words, text[start:place])
                gap, words = Gap(atom.start() > place), ""
            if pause:
                place, gap = pause[0], max(gap, Gap.SPACE)
                yield Said(gap, "", "", pause[1])
                continue
            start = start if words else atom.start()
            place, reading = self._reading_at(text, atom.start()) or (atom.end(), atom[0])
            words += reading
        if words:
            yield Said(gap, words, text[start:place])

    def _may_begin(self, word: str) -> bool:
        previous = self.held[-1][1] if self.held else self._previous
        return bool(
            (self._may_be_english and english.may_begin(word, previous))
            or (self._list and self._list.may_begin(word))
            or (not word.isalnum() and _PAUSE_SIGN.search(word))
        )

    def _reading_at(self, text: str, place: int) -> tuple[int, str] | None:
        if self._list and (reading := self._list.reading_at(text, place)):
            ending = reading[1].endswith(ipa.FENCE) and _POSSESSIVE.match(text, reading[0])
            return (ending.end(), ipa.with_s(reading[1])) if ending else reading
        is_english = self._may_be_english and self._evidence >= LIKELY
        if is_english and not text[place - 1].isalnum():
            return english.reading_at(text, place)
        return None

    def _pause_at(self, text: str, place: int) -> tuple[int, float] | None:
        if not _PAUSE_SIGN.match(text, place):
            return None
        matches = (re.compile(form, re.IGNORECASE).match(text, place) for form in _PAUSES)
        if not (match := next(filter(None, matches), None)):
            return None
        seconds = float(match["length"] or DEFAULT_PAUSE)
        seconds /= 1000 if (match["unit"] or "").lower() == "ms" else 1
        self._paused += seconds
        if seconds > MAX_PAUSE or self._paused > MAX_PAUSES:
            raise Error(
                f"{match[0]} is over the limit of {MAX_PAUSE} seconds for a pause, "
                f"or of {MAX_PAUSES:,} for them all."
            )
        return match.end(), seconds
