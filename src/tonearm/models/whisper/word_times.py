"""From what Whisper heard in a window, and where it listened, to words with times."""

import re
import unicodedata
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tonearm.audio.pauses import Meter
from tonearm.models.whisper.config import POSITION_SAMPLES, RATE
from tonearm.models.whisper.engine import Floats, Hearing
from tonearm.text.tokenizer import Tokenizer
from tonearm.transcripts.cues import WORD
from tonearm.transcripts.word_edges import DIGITAL_SILENCE, UNDER_PEAK
from tonearm.vad.windows import FRAME_SECONDS, Window, runs

STEP = POSITION_SAMPLES / RATE  # seconds
LAG = 0.04  # Attention reaches a sound this long before it starts.
HASTE = 0.1  # Before a pause, it moves on to the next word this much earlier still.
SHORTEST_WORD, SHORTEST_PAUSE, SURE_PAUSE = 0.06, 0.16, 0.4  # A stop consonant is no pause.
REACH = 0.3  # The most sound that an edge moves across, to reach a pause that may be none.
# Seconds of sound that a word takes at least for each token, and at most: once, and for each.
BRISK, DRAWN_OUT, SLOW = 0.08, 0.5, 0.4
NEARBY = 60  # positions
# Sound is this far over the quietest nearby, unless that is too near the loudest.
OVER_NOISE, MOST_NOISE = 10 ** (12 / 20), 10 ** (-18 / 20)
PUNCTUATION_BONUS = 0.1  # Seconds of sound by which a pause prefers to follow punctuation.
_LETTERS = re.compile(r"[^\W_](?:.*[^\W_])?")  # From the first to the last.


@dataclass
class Spoken:
    text: str  # with the space before it
    start: float  # in the window
    end: float
    confidence: float
    first: int  # The first of the window's tokens that belongs to it.
    tokens: int = 1  # in its letters

    @property
    def is_punctuated(self) -> bool:
        return unicodedata.category(self.text[-1]).startswith("P")


def timed_words(hearing: Hearing, window: Window, tokenizer: Tokenizer) -> list[Spoken]:
    text, offsets = _offsets(hearing.tokens, tokenizer)
    if not _LETTERS.search(text):
        return []
    starts = (_warp(hearing.attention) * STEP + LAG).tolist()
    odds = np.exp(hearing.logprobs).tolist()

    def token_of(character: int) -> int:
        """A character can take several tokens, of which only the last adds to the text."""
        return bisect_left(offsets, offsets[bisect_right(offsets, character) - 1])

    words, stop = [], 0
    for match in WORD.finditer(text):
        letters = _LETTERS.search(text, *match.span()) or match
        first, stop = max(token_of(letters.start()), stop), bisect_right(offsets, letters.end() - 1)
        confidence = fmean(odds[min(first, stop - 1) : stop])
        own = token_of(match.start()), max(stop - first, 1)
        words.append(Spoken(match[0], starts[first], starts[stop], confidence, *own))
    is_sounding = _sounding(window)
    _leave_out_other_sound(words, is_sounding)
    _fit_to_pauses(words, is_sounding)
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


def _warp(scores: Floats) -> NDArray[np.int64]:
    """Where the best path through [tokens, positions], never going back, enters each token."""
    count, length = scores.shape
    gap = int(count <= length)  # Each token has a position of its own, if there are enough.
    sums = np.cumsum(scores, 1)
    entries = scores - sums  # The worth of entering at a position, less the row's sum so far.
    entries[0, 1:] = entries[1:, :gap] = -np.inf
    for row in range(count - 1):
        ends = np.maximum.accumulate(entries[row]) + sums[row]
        entries[row + 1, gap:] += ends[: length - gap]
    starts, stop = np.zeros(count, np.int64), length
    for row in reversed(range(count)):
        starts[row] = entries[row, :stop].argmax()
        stop = starts[row] + 1 - gap
    return starts


def _sounding(window: Window) -> NDArray[np.bool_]:
    """Which positions hold speech. Loudness has sharp edges, and the detector knows a breath."""
    meter = Meter()
    meter.add(np.pad(window.samples, (0, -len(window.samples) % POSITION_SAMPLES)))
    levels = meter.levels
    peaks = _nearby(levels).max(1)
    noise = _nearby(np.where(levels > DIGITAL_SILENCE, levels, np.inf)).min(1)
    floor = np.clip(noise * OVER_NOISE, peaks * UNDER_PEAK, peaks * MOST_NOISE)
    is_near_voice = np.convolve(window.is_voiced, np.ones(5))[2:-2] > 0
    frames = (np.arange(len(levels)) * STEP / FRAME_SECONDS).astype(int)
    return np.asarray((levels > floor) & is_near_voice[frames.clip(max=len(window) - 1)])


def _nearby(levels: Floats) -> Floats:
    return sliding_window_view(np.pad(levels, NEARBY, "edge"), 2 * NEARBY + 1)


def _leave_out_other_sound(words: list[Spoken], is_sounding: NDArray[np.bool_]) -> None:
    """A phrase's first or last word takes in any music beside it that was taken for a voice.

    Its inner edge is right, so it is measured from there. The rest is marked as not sounding.
    """
    opens = [True, *(word.is_punctuated for word in words[:-1])]
    for word, is_first in zip(words, opens, strict=True):
        span = is_sounding[int(word.start / STEP) : int(word.end / STEP)]
        is_last = word.is_punctuated or word is words[-1]
        if is_first and not is_last and (own := _own_length(word, span[::-1])) < len(span):
            span[: len(span) - own], word.start = False, word.end - own * STEP
        elif is_last and not is_first and (own := _own_length(word, span)) < len(span):
            span[own:], word.end = False, word.start + own * STEP


def _own_length(word: Spoken, is_sounding: NDArray[np.bool_]) -> int:
    """In positions: up to a pause, once it has had enough sound, or until it has had too much."""
    heard = is_sounding.cumsum() * STEP
    longest = DRAWN_OUT + SLOW * word.tokens
    is_too_long = len(heard) and heard[-1] > longest
    for first, stop in runs(~is_sounding):
        is_inner = stop < len(heard) and (stop - first) * STEP >= SURE_PAUSE
        if is_inner and (STEP if is_too_long else BRISK * word.tokens) <= heard[first] <= longest:
            return first
    return int(heard.searchsorted(longest / 2)) if is_too_long else len(heard)


def _fit_to_pauses(words: list[Spoken], is_sounding: NDArray[np.bool_]) -> None:
    """Attention lets a word take in the pause beside it. Put each pause between two words."""
    length, heard = len(is_sounding) * STEP, np.append(0, is_sounding.cumsum()) * STEP
    times = np.arange(len(heard)) * STEP
    # How much sound has passed on each side of each joint, the window's ends included.
    lows = np.interp([0, *(word.end for word in words)], times, heard)
    highs = np.interp([*(word.start for word in words), length], times, heard)
    bonus = PUNCTUATION_BONUS * np.array([True, *(word.is_punctuated for word in words)])
    pauses: dict[int, tuple[float, float]] = {}
    for first, stop in runs(~is_sounding):
        start, end = first * STEP, stop * STEP
        is_inner = first > 0 and stop < len(is_sounding)
        if is_inner and end - start < SHORTEST_PAUSE:
            continue
        place = heard[first] - (HASTE if is_inner else 0)
        costs = np.maximum(lows - place, place - highs).clip(min=0) - bonus
        joint = int(costs.argmin())
        if is_inner and end - start < SURE_PAUSE and costs[joint] > REACH:
            continue
        # Several words in it are speech that was too faint to detect.
        if sum(start < word.start < word.end < end for word in words) < 3:
            pauses[joint] = pauses.get(joint, (start,))[0], end
    for before, after in pairwise(words):
        before.end = min(after.start, before.end + REACH)
    for joint, (start, end) in pauses.items():
        if joint:
            words[joint - 1].end = start
        if joint < len(words):
            words[joint].start = end
    free = 0.0
    for word in words:
        word.start = min(max(word.start, free), length)
        word.end = free = min(max(word.end, word.start + SHORTEST_WORD), length)
