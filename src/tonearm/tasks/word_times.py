"""From what Whisper heard in a window, and where it listened, to words with times."""

import re
from bisect import bisect_right
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonearm.models.whisper.config import POSITION_SAMPLES, RATE
from tonearm.models.whisper.engine import Floats, Hearing
from tonearm.tasks.cues import UNSPACED
from tonearm.tasks.windows import Window
from tonearm.text.tokenizer import Tokenizer

STEP = POSITION_SAMPLES / RATE  # seconds
_LETTER, _OPENERS = r"[^\W_]", "(\\[¿¡“«„（「『《"
_MARKS = rf"(?:[^\w\s{_OPENERS}]|ー)*"
# A word with its punctuation and the space before it. Unspaced scripts part at each character.
WORD = re.compile(
    rf"(?:[^\w]|_)*(?:[{UNSPACED}]{_MARKS}|[^\s{UNSPACED}]+(?:(?=[{UNSPACED}]){_MARKS})?)"
    rf"(?:\s+[^\w\s{_OPENERS}]+(?!\S))*"
)


@dataclass
class Spoken:
    text: str  # with the space before it
    start: float  # in the window
    end: float
    confidence: float
    first: int  # The first of the window's tokens that belongs to it.
    tokens: int  # How many of the window's tokens there are up to its last letter.


def timed_words(hearing: Hearing, window: Window, tokenizer: Tokenizer) -> list[Spoken]:
    text, offsets = _offsets(hearing.tokens, tokenizer)
    if not re.search(_LETTER, text):
        return []
    starts, words = _warp(_scores(hearing.attention)) * STEP, list[Spoken]()
    for match in WORD.finditer(text):
        letters = [m.start() for m in re.finditer(_LETTER, match[0])] or [len(match[0]) - 1]
        first, last = (bisect_right(offsets, match.start() + n) for n in (letters[0], letters[-1]))
        # A character can take several tokens, of which only the last adds to the text.
        first = max(offsets.index(offsets[first - 1]), words[-1].tokens if words else 0)
        odds = np.exp(hearing.logprobs[min(first, last - 1) : last]).mean()
        own = min(offsets.index(offsets[bisect_right(offsets, match.start()) - 1]), first)
        start, end = starts[[first, last]].tolist()
        words.append(Spoken(match[0], start, end, float(odds), own, last))
    return words


def _offsets(tokens: list[int], tokenizer: Tokenizer) -> tuple[str, list[int]]:
    """The text, and how many of its characters are whole before each token."""
    done, part, first, offsets = "", "", 0, []
    for index, token in enumerate(tokens):
        offsets.append(len(done) + len(part))
        if (own := tokenizer.decode([token])).startswith(" "):
            done, part, first = done + part, own, index
        else:
            part = tokenizer.decode(tokens[first : index + 1])
    return done + part, offsets


def _scores(attention: Floats) -> Floats:
    spread = attention.std(1, keepdims=True) + 1e-9
    return np.asarray(((attention - attention.mean(1, keepdims=True)) / spread).mean(0))


def _warp(scores: Floats) -> NDArray[np.int64]:
    """Where the best path through [tokens, positions], never going back, enters each token."""
    sums = np.cumsum(scores, 1, dtype=np.float64)
    entries = np.empty_like(sums)  # The worth of entering at a position, less the row's sum so far.
    best = np.where(np.arange(sums.shape[1]) == 0, 0, -np.inf)
    for row, (own, total) in enumerate(zip(scores, sums, strict=True)):
        entries[row] = best - total + own
        ends = np.maximum.accumulate(entries[row]) + total
        best = np.concatenate([[-np.inf], ends[:-1]]) if len(sums) <= len(own) else ends
    starts, stop = np.zeros(len(sums), np.int64), sums.shape[1]
    for row in reversed(range(len(sums))):
        starts[row] = entries[row, :stop].argmax()
        stop = starts[row] + (len(sums) > sums.shape[1])
    return starts
