"""Word times for a known text, from Whisper's attention.

A first pass transcribes the recording, which tells roughly where each word is, and which are not
said at all. A second reads each stretch of the text against its own sound.
"""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import accumulate, groupby, islice, pairwise
from tempfile import TemporaryFile
from typing import NamedTuple, TypeVar

import numpy as np
from rapidfuzz.distance import Levenshtein

from tonearm.contracts.transcription import TranscriptionRequest
from tonearm.errors import Error
from tonearm.files import write_errors
from tonearm.models.whisper.engine import MAX_KNOWN_TOKENS, Order
from tonearm.models.whisper.recognizer import Recognizer
from tonearm.models.whisper.retries import hear, order_for
from tonearm.models.whisper.word_times import timed_words
from tonearm.text.words import letters
from tonearm.transcripts.known_text import judged, sentences_of, timed_segments
from tonearm.transcripts.recording import Sound
from tonearm.transcripts.transcript import Transcript, Word
from tonearm.transcripts.word_edges import BLOCK_SECONDS
from tonearm.vad.windows import FRAME_SECONDS, Window, pack, scored

T = TypeVar("T")
WINDOW_SECONDS = 20  # Some scripts take too many tokens for the whole 30.
MAX_LETTERS = 40  # in a second, which is over twice the pace of brisk speech
SLACK = 4  # words that mishearing can add or lose in one place
MARGIN = 0.5  # seconds of sound on each side of a stretch
FIRST_PASS = 0.7  # Its share of the work.


class _Heard(NamedTuple):
    word: Word
    window: int
    language: str


class _Stretch(NamedTuple):
    words: slice
    window: Window
    order: Order


def align(
    model: Recognizer,
    sound: Sound,
    text: str,
    request: TranscriptionRequest,
    progress: Callable[[float], None],
) -> Transcript:
    size, heard, count = len(letters(text)), list[_Heard](), 0
    with TemporaryFile() as kept:  # A pipe cannot be read twice, and memory must not grow.
        for batch in _batches(pack(scored(sound.samples(), request.vad), WINDOW_SECONDS), model):
            if size > MAX_LETTERS * (max(sound.length, sound.duration) + 1):
                raise Error(f"{sound.name} is too short for its text of {size:,} letters.")
            works = [hear(model, window, request) for window in batch]
            passages = model.jobs.run(works, size=max(sound.length, sound.duration))
            for window, passage in zip(batch, passages, strict=True):
                with write_errors("a temporary file"):
                    pickle.dump(window, kept)
                said = (word for part in passage.segments(model.tokenizer) for word in part.words)
                heard += [_Heard(word, count, passage.first.language) for word in said]
                count += 1
            progress(FIRST_PASS * batch[-1].time(0) / max(sound.length, sound.duration))
        if not heard:
            raise Error(f"{sound.name} holds no speech to align the text with.")

        language = Counter(word.language for word in heard).most_common(1)[0][0]
        sentences = list(sentences_of(text, language))
        words = [word for sentence in sentences for word in [f" {sentence[0]}", *sentence[1:]]]
        spans, confidences = np.full((len(words), 2), np.nan), np.zeros(len(words))
        languages = np.full(len(words), language, object)
        kept.seek(0)
        windows = (pickle.load(kept) for _ in range(count))
        for stretches in _batches(_stretches(model, words, heard, windows, request), model):
            readings = [model.hear(stretch.order) for stretch in stretches]
            hearings = model.jobs.run(readings, size=sound.duration)
            for (which, window, _), hearing in zip(stretches, hearings, strict=True):
                if timed := timed_words(hearing, window, model.tokenizer):
                    # Marks between two words may have gone to the other, so go by their middles.
                    sizes = np.array([len(word) for word in words[which]])
                    ends = np.cumsum([len(word.text) for word in timed[:-1]])
                    own = [timed[at] for at in ends.searchsorted(sizes.cumsum() - sizes / 2)]
                    spans[which] = [window.span(word.start, word.end) for word in own]
                    confidences[which] = [word.confidence for word in own]
                    languages[which] = hearing.language
            progress(FIRST_PASS + (1 - FIRST_PASS) * which.stop / len(words))
    progress(1)
    length, is_placed = int(sound.duration / BLOCK_SECONDS), np.isfinite(spans)
    spans[is_placed] = np.maximum.accumulate(spans[is_placed] / BLOCK_SECONDS).clip(max=length)
    segments = timed_segments(sentences, spans, confidences, length)
    firsts = accumulate(map(len, sentences), initial=0)
    labelled = [replace(s, language=languages[at]) for s, at in zip(segments, firsts, strict=False)]
    return judged(labelled, language, sound)


def _batches(items: Iterator[T], model: Recognizer) -> Iterator[list[T]]:
    return iter(lambda: list(islice(items, model.max_batch)), [])


def _stretches(
    model: Recognizer,
    words: list[str],
    heard: list[_Heard],
    windows: Iterable[Window],
    request: TranscriptionRequest,
) -> Iterator[_Stretch]:
    """Runs of words that are said one after another, each with its part of a window."""
    matches = _match(words, [each.word.text for each in heard])
    owned = {key: list(own) for key, own in groupby(matches, lambda m: heard[m.first].window)}
    for index, window in enumerate(windows):
        for run in _runs(owned.get(index, [])):
            first, last, times = (
                heard[run[0].first],
                heard[run[-1].last],
                window.places * FRAME_SECONDS,
            )
            part = window[(first.word.start - MARGIN <= times) & (times <= last.word.end + MARGIN)]
            which = slice(run[0].word, run[-1].word + 1)
            tokens = model.tokenizer.encode("".join(words[which]).replace("\ufffd", "?"))
            if len(tokens) <= MAX_KNOWN_TOKENS:
                spoken = replace(request, language=first.language)
                yield _Stretch(which, part, order_for(part, spoken, said=tokens, is_known=True))


class _Match(NamedTuple):
    word: int  # of the text
    first: int  # of the words that it was heard as
    last: int


def _match(written: list[str], heard: list[str]) -> Iterator[_Match]:
    """The words that are said. Between anchors lie misheard ones, unless one side has far more."""
    i = j = 0
    for a, b in [*_anchors(written, heard), (len(written), len(heard))]:
        if a < i or b < j:
            continue
        if a > i and max(a - i, b - j) <= 2 * min(a - i, b - j) + SLACK:
            edges = np.linspace(j, b, a - i + 1).clip(max=len(heard) - 1)
            for word, (start, end) in enumerate(pairwise(edges), i):
                yield _Match(word, int(start), int(end))
        if a < len(written):
            yield _Match(a, b, b)
        i, j = a + 1, b + 1


def _anchors(written: list[str], heard: list[str]) -> Iterator[tuple[int, int]]:
    """The places of words that both have. They go by pairs, since single words would stray."""
    pairs = [list(pairwise(map(letters, words))) for words in (written, heard)]
    # With the others left in, swapping two long passages would cost less than skipping both.
    shared = set(pairs[0]).intersection(pairs[1])
    left, right = ([at for at, pair in enumerate(own) if pair in shared] for own in pairs)
    changes = Levenshtein.opcodes([pairs[0][at] for at in left], [pairs[1][at] for at in right])
    for block in changes.as_matching_blocks():
        for n in range(block.size):
            a, b = left[block.a + n], right[block.b + n]
            yield from ((a, b), (a + 1, b + 1))


def _runs(matches: list[_Match]) -> Iterator[list[_Match]]:
    start = 0
    for stop, (before, after) in enumerate(pairwise(matches), 1):
        if after.word > before.word + 1 or after.first > before.last + 1 + SLACK:
            yield matches[start:stop]
            start = stop
    if matches:
        yield matches[start:]
