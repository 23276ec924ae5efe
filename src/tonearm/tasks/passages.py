"""Hearing a window as segments, and hearing again any speech that the model passed over."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tonearm.models.transcription import TranscriptionRequest
from tonearm.models.whisper.engine import Engine, Hearing, Order
from tonearm.runtime.waits import Work
from tonearm.tasks.cues import LONG_GAP
from tonearm.tasks.transcript import Segment, Word
from tonearm.tasks.windows import Window
from tonearm.tasks.word_times import Spoken, timed_words

_SENTENCE_END = re.compile(r"(?<!\b[A-Z])(?<!\b[DM][rs])(?<!\bSt)(?<!\bMrs)[.!?…。！？؟।]\W*$")


@dataclass(frozen=True)
class WhisperSegment(Segment):
    """With the figures of the window that it came from, under OpenAI's names."""

    temperature: float = 0
    avg_logprob: float = 0
    compression_ratio: float = 0
    no_speech_prob: float = 0


@dataclass(frozen=True)
class Passage:
    segments: list[Segment]
    language: str
    languages: dict[str, float]
    logprob: float


def hear(engine: Engine, window: Window, request: TranscriptionRequest) -> Work[Passage]:
    hearing = yield from engine.hear(Order(window.samples, request))
    words = timed_words(hearing, window, engine.tokenizer)
    found = list(segments(words, window, hearing))
    return Passage(found, hearing.language, hearing.languages, hearing.draft.logprob)


def segments(words: Sequence[Spoken], window: Window, hearing: Hearing) -> Iterator[Segment]:
    """One for each sentence, or for each part of one that has a long pause in it."""
    starts = [round(window.time(word.start), 3) for word in words]
    timed = [
        Word(start, max(start, round(window.time(w.end, True), 3)), w.text.strip(), w.confidence)
        for start, w in zip(starts, words, strict=True)
    ]
    draft, first = hearing.draft, 0
    figures = draft.temperature, draft.logprob, draft.compression, hearing.no_speech
    for stop, word in enumerate(timed, 1):
        is_last = stop == len(timed) or timed[stop].start - word.end > LONG_GAP
        if is_last or _SENTENCE_END.search(word.text):
            text = "".join(word.text for word in words[first:stop]).strip()
            own = tuple(timed[first:stop])
            yield WhisperSegment(own[0].start, word.end, text, own, hearing.language, *figures)
            first = stop
