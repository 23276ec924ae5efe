"""Word times for speech, in the spelling that was written: a model's own, or an aligner's."""

from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.words import Word, retimed
from tonearm.contracts.speech import Take
from tonearm.errors import Error, ModelError
from tonearm.tasks.speech.relay import Relay
from tonearm.text.ipa import FENCE
from tonearm.text.pieces import PARAGRAPH_PAUSE, Piece
from tonearm.text.spans import Span
from tonearm.transcripts.cues import ends_sentence, join
from tonearm.transcripts.transcript import Segment, Transcript


class Respeller:
    """Turns the said words of one text's chunks into written ones: "five dollars" into "$5".

    A written word comes with the chunk that holds the last of its said ones.
    """

    def __init__(self) -> None:
        self._piece: Piece | None = None
        self._spans: deque[Span] = deque()
        self._said: list[Word] = []  # timed from the next chunk's start

    def respelt(self, piece: Piece, chunk: Audio) -> Audio:
        if piece is not self._piece:
            self._piece, self._spans, self._said = piece, deque(piece.spans), []
        said, words = [*self._said, *chunk.words], []
        while self._spans and (count := len(self._spans[0].said)) <= len(said):
            words += _written(self._spans.popleft().written, said[:count])
            del said[:count]
        self._said = list(retimed(said, -chunk.duration))
        return replace(chunk, words=tuple(words))


def aligned(
    aligner: Any, languages: Mapping[str, str], relay: Relay
) -> Iterator[tuple[Take, Audio | BaseException]]:
    """Each take whole, with its written words. `languages` are the speakers'."""
    relay.draft({take: (take.piece, take.seed) for take in relay.takes})
    for take in relay.takes:
        result = relay.result(take)
        if isinstance(result, Audio):
            words = _align(aligner, languages[take.piece.speaker], take.piece, result, relay.go_on)
            result = replace(result, words=words)
        yield take, result


def transcript_of(words: Sequence[Word], duration: float) -> Transcript:
    """With a segment for each sentence, and for a heading or a line that a pause ends."""
    sentences: list[list[Word]] = []
    for word in words:
        last = sentences[-1][-1] if sentences else None
        if not last or ends_sentence(last.text) or word.start - last.end >= PARAGRAPH_PAUSE:
            sentences.append([])
        sentences[-1].append(word)
    segments = [
        Segment(s[0].start, s[-1].end, join(w.text for w in s), tuple(s)) for s in sentences
    ]
    return Transcript(segments, duration=duration)


def _align(
    aligner: Any, language: str, piece: Piece, audio: Audio, go_on: Callable[[float], None]
) -> tuple[Word, ...]:
    spans = piece.spans
    readings = [s.written if FENCE in "".join(s.said) else " ".join(s.said) for s in spans]
    text, guess = " ".join(readings), f"The times of the words in {piece.excerpt} are only a guess."
    try:
        with notices.collected() as misgivings:  # They are worded for someone's own recording.
            heard = aligner.align(audio, text, language=language, progress=go_on).words
    except ModelError:
        raise
    except Error:  # The speech is too short for its text, or the aligner lacks its letters.
        go_on(0)
        notices.tell(guess)
        whole = [Word(0, audio.duration, text, confidence=0)]
        return tuple(_written(" ".join(span.written for span in spans), whole))
    if misgivings:
        notices.tell(guess)

    groups, ends = [list[Word]() for _ in spans], list(accumulate(len(r) + 1 for r in readings))
    place = 0
    for word in heard:
        # An aligner's word can hold the symbols on either side, which are spans of their own.
        core = next((part for part in word.text.split() if any(map(str.isalnum, part))), word.text)
        place = max(place, text.find(core, place))
        groups[min(bisect_right(ends, place), len(spans) - 1)].append(replace(word, text=core))
        place += len(core)
    words: list[Word] = []
    for span, group in zip(spans, groups, strict=True):
        # It parts a script that has no spaces more finely than a span does.
        if "".join(word.text for word in group) == span.written:
            words += group
        else:
            end = words[-1].end if words else 0
            words += _written(span.written, group or [Word(end, end, "")])
    return tuple(words)


def _written(text: str, said: Sequence[Word]) -> list[Word]:
    """Several written words share the time of what is said for them, by their lengths."""
    texts, start, end = text.split(), said[0].start, said[-1].end
    confidence = min(word.confidence for word in said)
    pace, words = (end - start) / (sum(map(len, texts)) or 1), []
    for spelling in texts:
        stop = min(end, start + pace * len(spelling))
        words.append(Word(start, stop, spelling, confidence))
        start = stop
    return words
