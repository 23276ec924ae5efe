"""Hearing a window as segments, and hearing again what was passed over or in another language."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from tonearm.contracts.transcription import TranscriptionRequest
from tonearm.models.whisper.engine import MAX_NO_SPEECH, MIN_LOGPROB, Hearing, Order
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.models.whisper.word_times import STEP, timed_words
from tonearm.runtime.waits import Work
from tonearm.text.tokenizer import Tokenizer
from tonearm.transcripts.cues import LONG_GAP, ends_sentence
from tonearm.transcripts.transcript import Segment, Word
from tonearm.vad.windows import FRAME_SECONDS, Window, runs

MAX_UNHEARD = 1.8  # Seconds of speech. Up to 1.7 pass between tokens when none is missing.
MAX_DEPTH = 3
DOUBTED_SPEECH = 0.2
SURE = 0.8  # The odds of a language that leave little doubt.
# Signs of a second language: its odds, and the mean log-probability of a run of tokens.
RIVAL, GARBLED, RUN = 0.1, -1.5, 8
SHORTEST_TURN = 1.5  # Seconds of speech. In less, the model can be sure of the wrong language.


@dataclass(frozen=True)
class WhisperSegment(Segment):
    """With the figures of the window that it came from, under OpenAI's names."""

    temperature: float = 0
    avg_logprob: float = 0
    compression_ratio: float = 0
    no_speech_prob: float = 0


@dataclass(frozen=True)
class Passage:
    first: Hearing  # of the whole window
    parts: list[tuple[Window, Hearing]]  # that one, or those that replace it

    def segments(self, tokenizer: Tokenizer) -> list[Segment]:
        """For the caller's thread: on the scheduler's, the device would wait for it."""
        return [s for window, hearing in self.parts for s in _segments(window, hearing, tokenizer)]


def order_for(window: Window, request: TranscriptionRequest, **known: Any) -> Order:
    """With no voice detection, the model hears the sound as it is."""
    return Order(window.levelled() if request.vad else window.samples, request, **known)


def is_invented(hearing: Hearing) -> bool:
    """As "Music" is, for music that the detector took for a voice."""
    return hearing.draft.logprob < MIN_LOGPROB and hearing.no_speech > DOUBTED_SPEECH


def keeps_language(own: Hearing, other: Hearing) -> bool:
    """Whether the language that was detected stands against that of the speech around it."""
    return own.languages[own.language] >= SURE and own.draft.logprob >= other.draft.logprob


def hear(
    model: Recognizer, window: Window, request: TranscriptionRequest, language: str | None = None
) -> Work[Passage]:
    """Unlike the request's language, `language` gives way in parts that are in another."""
    first = replace(request, language=language or request.language)
    hearing = yield from model.hear(order_for(window, first))
    return Passage(hearing, (yield from _whole(model, window, request, hearing)))


def _whole(
    model: Recognizer,
    window: Window,
    request: TranscriptionRequest,
    hearing: Hearing,
    depth: int = 0,
) -> Work[list[tuple[Window, Hearing]]]:
    """Whisper can leap over whole sentences, but seldom over those that start a window."""
    if is_invented(hearing):
        return []
    leaps = _cuts(hearing, window, request)
    if depth == MAX_DEPTH or not (cuts := leaps or _turn(hearing, window, request)):
        return [(window, hearing)]
    parts = []
    for part in (window[start:stop] for start, stop in pairwise([0, *cuts, len(window)])):
        if not part.is_voiced.any():
            continue
        heard = yield from _hear_part(model, part, request, hearing.language)
        if heard.no_speech <= MAX_NO_SPEECH:  # It may have passed over this with good reason.
            parts += yield from _whole(model, part, request, heard, depth + 1)
    has_gained = sum(len(heard.tokens) for _, heard in parts) > len(hearing.tokens)
    is_mixed = any(heard.language != hearing.language for _, heard in parts)
    return parts if hearing.is_cut or is_mixed or (leaps and has_gained) else [(window, hearing)]


def _hear_part(
    model: Recognizer, part: Window, request: TranscriptionRequest, language: str
) -> Work[Hearing]:
    """In the `language` of its window, unless it has one of its own."""
    usual = replace(request, language=language)
    is_short = part.is_voiced.sum() * FRAME_SECONDS < SHORTEST_TURN
    own = yield from model.hear(order_for(part, usual if is_short else request))
    if own.language == language:
        return own
    other = yield from model.hear(order_for(part, usual))
    return own if keeps_language(own, other) else other


def _turn(hearing: Hearing, window: Window, request: TranscriptionRequest) -> list[int]:
    """The longest pause, if there is a sign of a second language."""
    if request.language or len(hearing.languages) == 1 or not (request.vad and hearing.tokens):
        return []
    worst = np.convolve(hearing.logprobs, np.ones(RUN) / RUN).min()
    if sorted(hearing.languages.values())[-2] < RIVAL and worst > GARBLED:
        return []
    said = window.is_voiced.cumsum() * FRAME_SECONDS
    pauses = [
        (window.places[stop] - window.places[start], (start + stop) // 2)
        for start, stop in runs(~window.is_voiced)
        if SHORTEST_TURN <= said[start] <= said[-1] - SHORTEST_TURN
    ]
    return [max(pauses)[1]] if pauses else []


def _cuts(hearing: Hearing, window: Window, request: TranscriptionRequest) -> list[int]:
    """A pause at the start of each stretch of speech that no token attended to."""
    second, length = round(1 / FRAME_SECONDS), len(window)
    if hearing.is_cut and length > 8 * second:
        return [window.best_cut(length // 3, 2 * length // 3)]
    if not (request.vad and hearing.tokens):
        return []
    peaks = np.sort(hearing.peaks) * STEP / FRAME_SECONDS
    places = np.array([0, *peaks, length], int)
    unheard = np.diff(np.append(0, window.is_voiced.cumsum())[places]) * FRAME_SECONDS
    cuts = set()
    for gap in np.flatnonzero(unheard > MAX_UNHEARD * (2 if request.translate else 1)):
        near = int(places[gap] if places[gap] > second else places[gap + 1])
        near = near if near < length - second else length // 2
        cuts.add(window.best_cut(max(near - second, second // 2), near + second * 2 // 3))
    return sorted(cuts)


def _segments(window: Window, hearing: Hearing, tokenizer: Tokenizer) -> Iterator[Segment]:
    """One for each sentence, or for each part of one that has a long pause in it."""
    words = timed_words(hearing, window, tokenizer)
    timed = [Word(*window.span(w.start, w.end), w.text.strip(), w.confidence) for w in words]
    draft, first = hearing.draft, 0
    figures = draft.temperature, draft.logprob, draft.compression, hearing.no_speech
    for stop, word in enumerate(timed, 1):
        is_last = stop == len(timed) or timed[stop].start - word.end > LONG_GAP
        if is_last or (ends_sentence(word.text) and not timed[stop].text[0].islower()):
            text = "".join(word.text for word in words[first:stop]).strip()
            own = tuple(timed[first:stop])
            yield WhisperSegment(own[0].start, word.end, text, own, hearing.language, *figures)
            first = stop
