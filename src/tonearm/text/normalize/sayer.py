"""From words as they are written to words as they are said, and the pauses asked for between.

A word that may begin an expression is held until enough has followed it to tell, so the result is
the same however the text is cut into fragments. Every other word passes at once.
"""

import re
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field

from tonearm.errors import Error
from tonearm.text import ipa
from tonearm.text.languages import english_evidence
from tonearm.text.normalize import english, foreign
from tonearm.text.normalize.pronunciations import ATOM, Pronunciations
from tonearm.text.normalize.rules import LOOKAHEAD, LOOKBEHIND, Reading
from tonearm.text.normalize.say_as import words_for
from tonearm.text.ssml import Marked
from tonearm.text.words import Gap

DEFAULT_PAUSE, MAX_PAUSE, MAX_PAUSES = 1.0, 60, 3600  # seconds; the last is for a whole text
MAX_HELD = 200  # words
SURE, LIKELY = 6, 2  # evidence that a text of no stated language is English
DOUBT_LOOKAHEAD = 12  # words to wait for such evidence
_POSSESSIVE = re.compile(r"['’][sS]")
_PAUSE = re.compile(r"(?i)\[pause(?:[ :=]+(\d*\.?\d+) ?(ms|s|sec|seconds?)?)? ?\]")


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


def _tidy(words: str) -> str:
    """Without the spaces around a sign's words that part nothing."""
    return re.sub(r"(?<=[(\[“«„¿¡]) ", "", " ".join(words.split())) if " " in words else words


class Sayer:
    def __init__(self, language: str, diction: Diction) -> None:
        self._list, self._normalizes = diction.pronunciations, diction.normalize
        self._without_phonemes = diction.without_phonemes
        if self._list and self._list.phonemes:
            self._check_phonemes(next(iter(self._list.phonemes)))
        self.use(language)
        self._lookahead = max(LOOKAHEAD, self._list.lookahead if self._list else 0)
        self._earlier = deque([""], LOOKBEHIND)  # The words before those held.
        self.held: list[tuple[Gap, str]] = []
        self._marks: dict[int, Marked] = {}  # by their places among those held
        self._plain_words = 0  # at the end of those held
        self._paused = 0.0

    def use(self, language: str) -> None:
        self._language, self._is_guessing = language, language == "auto"
        self._evidence = 0 if self._is_guessing else SURE
        self._may_begin_rule: Callable[[str, str], bool] | None = None
        if self._normalizes:
            self._may_begin_rule = (english if language in ("en", "auto") else foreign).may_begin

    def add(self, gap: Gap, word: str | Marked) -> list[Said]:
        said = []
        if gap >= Gap.LINE:
            said = self.flush()
            self._earlier = deque([""], LOOKBEHIND)
        if isinstance(word, Marked):
            self._marks[len(self.held)] = word
            word, may_begin = word.text or word.how, True
        else:
            may_begin = self._may_begin(word)
        if self._is_guessing:
            self._evidence = max(-SURE, min(SURE, self._evidence + english_evidence(word)))
        if not (may_begin or self.held):
            self._earlier.append(word)
            said.append(Said(gap, word, word))
            return said
        self.held.append((gap, word))
        self._plain_words = 0 if may_begin else self._plain_words + 1
        is_sure = abs(self._evidence) == SURE or not self._normalizes
        is_settled = is_sure or self._plain_words >= DOUBT_LOOKAHEAD
        if (self._plain_words >= self._lookahead and is_settled) or len(self.held) >= MAX_HELD:
            said += self.flush()
        return said

    def flush(self) -> list[Said]:
        if not self.held:
            return []
        held, self.held = self.held, []
        text = " ".join(self._earlier) + " "
        start, fixed = len(text), list[tuple[int, Reading]]()
        for index, (gap, word) in enumerate(held):
            text += " " * bool(gap and index)
            if (mark := self._marks.pop(index, None)) and (words := self._words_for(mark)):
                fixed.append((len(text), (len(text) + len(word), words)))
            text += word
        self._earlier.extend(word for _, word in held)
        return list(self._said(text, start, held[0][0], fixed))

    def _said(
        self, text: str, place: int, gap: Gap, fixed: list[tuple[int, Reading]]
    ) -> Iterator[Said]:
        """Of the text from `place` on: a written word or expression at a time."""
        start, words = place, ""
        for first, end, reading in self._readings(text, place, fixed):
            is_pause = not isinstance(reading, str)
            if words and (is_pause or first > place or text[place - 1] in "，。！？；：、"):
                yield Said(gap, _tidy(words), text[start:place])
                gap, words = Gap(first > place), ""
            start, place = start if words else first, end
            if not isinstance(reading, str):
                gap = max(gap, Gap.SPACE)
                yield Said(gap, "", "", reading)
            elif words.endswith(ipa.FENCE) and _POSSESSIVE.fullmatch(reading):
                words = ipa.with_s(words)
            else:
                words += reading
        if words:
            yield Said(gap, _tidy(words), text[start:place])

    def _readings(
        self, text: str, place: int, fixed: list[tuple[int, Reading]]
    ) -> Iterator[tuple[int, int, str | float]]:
        """Each start and end, with words or seconds. `fixed` has the phrases that are marked."""
        for limit, marked in [*fixed, (len(text), None)]:
            while atom := ATOM.search(text, place, limit):
                first = atom.start()
                if pause := _PAUSE.match(text, first, limit):
                    yield first, (place := pause.end()), self._seconds_of(pause)
                    continue
                reading = self._reading_at(text, first)
                if reading and reading[0] > limit:  # A rule may see the phrase, but not take it.
                    reading = self._reading_at(text[:limit], first)
                place, words = reading or (atom.end(), atom[0])
                yield first, place, words
            if marked:
                yield limit, *marked
                place = marked[0]

    def _may_begin(self, word: str) -> bool:
        previous = self.held[-1][1] if self.held else self._earlier[-1]
        return bool(
            (self._may_begin_rule and self._may_begin_rule(word, previous))
            or (self._list and self._list.may_begin(word))
            or ("[" in word and "[pause" in word.lower())
        )

    def _reading_at(self, text: str, place: int) -> Reading | None:
        if self._list and (reading := self._list.reading_at(text, place)):
            return reading
        if not self._normalizes:
            return None
        if self._language not in ("en", "auto"):
            return foreign.rules(self._language).reading_at(text, place)
        return english.reading_at(text, place) if self._evidence >= LIKELY else None

    def _words_for(self, marked: Marked) -> str | None:
        if marked.tag == "phoneme":
            self._check_phonemes(marked.text)
        is_english = self._is_guessing and self._evidence >= 0
        return words_for(marked, "en" if is_english else self._language)

    def _check_phonemes(self, word: str) -> None:
        if self._without_phonemes:
            raise Error(
                f"{self._without_phonemes} cannot read phonemes, so respell {word!r:.50} or choose "
                "a Kokoro or Piper voice."
            )

    def _seconds_of(self, pause: re.Match[str]) -> float:
        seconds = float(pause[1] or DEFAULT_PAUSE) / (1000 if str(pause[2]).lower() == "ms" else 1)
        self._paused += seconds
        if seconds > MAX_PAUSE:
            raise Error(f"A pause of {seconds:g} seconds is over the limit of {MAX_PAUSE}.")
        if self._paused > MAX_PAUSES:
            raise Error(f"The text's pauses are over the limit of {MAX_PAUSES:,} seconds in all.")
        return seconds
