"""Reading a transcript's JSON back, with word times that follow corrections to its text."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

from rapidfuzz.distance import Levenshtein

from tonearm.errors import Error
from tonearm.options import Limits, number, string
from tonearm.text.words import letters
from tonearm.transcripts.cues import WORD, one_line
from tonearm.transcripts.transcript import JSON_VERSION, Segment, Transcript, Word

MAX_SEGMENT = 10_000  # characters, or words; comparing two texts takes the product of their sizes
_SECONDS: Limits = (float, 0, 10**6)


def read_transcript(values: dict[str, Any]) -> Transcript:
    """From the parsed JSON of `Transcript.render`, in which any segment's text may be edited."""
    if values.get("version", JSON_VERSION) != JSON_VERSION:
        raise Error(f"The transcript has format version {values['version']!r}; upgrade tonearm.")
    try:
        segments = [_segment(segment) for segment in values["segments"]]
    except (AttributeError, KeyError, TypeError):
        raise Error("A transcript needs segments, each with a start, an end and a text.") from None
    if any(later.start < earlier.start for earlier, later in pairwise(segments)):
        raise Error("The transcript's segments are out of order.")
    duration = values.get("duration") and number("duration", values["duration"], _SECONDS)
    return Transcript(segments, _language(values), duration or None)


def correct(segment: Segment, text: str) -> Segment:
    """Words that stay keep their times. New ones share the time of those that they replace."""
    text, old = one_line(text), segment.words
    if max(len(text), len(old)) > MAX_SEGMENT:
        raise Error(f"A segment is over the limit of {MAX_SEGMENT:,} characters.")
    has_no_times = not old and segment.text  # A line that was cleared has only lost its words.
    if has_no_times or _is_spelled_by(text, old):
        return replace(segment, text=text)
    new = [word.strip() for word in WORD.findall(f" {text}")]
    words: list[Word] = []
    changes = Levenshtein.opcodes([letters(word.text) for word in old], list(map(letters, new)))
    taken = 0  # of the old words
    for at, new_at, size in changes.as_matching_blocks():  # The last is empty, at both ends.
        before = words[-1].end if words else segment.start
        after = old[at].start if size else segment.end
        span = (old[taken].start, old[at - 1].end) if at > taken else (min(before, after), after)
        words += _spread(new[len(words) : new_at], *span)
        words += [replace(old[at + n], text=new[new_at + n]) for n in range(size)]
        taken = at + size
    return replace(segment, text=text, words=words)


def _spread(texts: list[str], start: float, end: float) -> list[Word]:
    edges = [0, *accumulate(map(len, texts))]
    times = [start + (end - start) * edge / (edges[-1] or 1) for edge in edges]
    return list(map(Word, times, times[1:], texts))


def _is_spelled_by(text: str, words: Sequence[Word]) -> bool:
    """Whether the text is these words, with none of them split or joined to the next."""
    place, edges = 0, {match.end() for match in WORD.finditer(text)}
    for word in words:
        spelling = one_line(word.text)
        place += text.startswith(" ", place)
        if not text.startswith(spelling, place):
            return False
        place += len(spelling)
        if place not in edges and not text.startswith(" ", place):
            return False
    return place == len(text)


def _segment(values: dict[str, Any]) -> Segment:
    words = [
        Word(*_timed(word), number("confidence", word.get("confidence", 1), (float, 0, 1)))
        for word in values.get("words") or ()
    ]
    track = values.get("track") and number("track", values["track"], (int, 1, 10**5))
    segment = Segment(*_timed(values), words, _language(values), track=track or None)
    return correct(segment, segment.text)


def _timed(values: dict[str, Any]) -> tuple[float, float, str]:
    start, end = (number(edge, values[edge], _SECONDS) for edge in ("start", "end"))
    if end < start:
        raise Error(f"The text that starts at {start:g} seconds ends before that.")
    return start, end, string("text", values["text"]).encode(errors="ignore").decode()


def _language(values: dict[str, Any]) -> str | None:
    return string("language", values.get("language") or "") or None
