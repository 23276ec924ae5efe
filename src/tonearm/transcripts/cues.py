"""Cutting timed words into subtitles that can be read at a glance."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple

from tonearm.text.languages import UNSPACED
from tonearm.text.pieces import CLAUSE_END, SENTENCE_END

LONG_GAP = 1.0  # seconds of silence, which no cue spans
SHORTEST = 1.0  # A cue stays this long, if the next one leaves it the time.
TICK = 0.001

_JOINT = re.compile(f"[{UNSPACED}]{{2}}")
_UNIT = re.compile(rf" ?(?:[（「『“]*[{UNSPACED}](?:[^\w\s（「『“]|ー)*|[^ {UNSPACED}]+)")
_BLANK = re.compile(r"[\s\x00-\x1f\x7f-\x9f]+")
_TITLE = re.compile(r"\b(?:[A-Z]|Mr|Mrs|Ms|Dr|St|Prof)\.$")
# English phrases begin with these words, so a break suits the place before one and not after it.
_OPENER = re.compile(
    " ?(?:a|an|the|and|but|or|so|because|that|which|who|when|while|if|as|than"
    "|to|of|in|on|at|by|for|from|with|into|my|your|his|our|their)",
    re.IGNORECASE,
)
_OPENING_MARKS = "(\\[¿¡“«„（「『《"
_MARKS = rf"(?:[^\w\s{_OPENING_MARKS}]|ー)*"
# A word with its punctuation and the space before it. Unspaced scripts part at each character.
WORD = re.compile(
    rf"(?:[^\w]|_)*(?:[{UNSPACED}]{_MARKS}|[^\s{UNSPACED}]+(?:(?=[{UNSPACED}]){_MARKS})?)"
    rf"(?:\s+[^\w\s{_OPENING_MARKS}]+(?!\S))*"
)


class Timed(NamedTuple):
    start: float
    end: float
    text: str  # It begins with the space that parts it from the text before, if there is one.


class Cue(NamedTuple):
    start: float
    end: float
    text: str  # one line, or two


class Limits(NamedTuple):
    width: int
    lines: int
    seconds: float


def one_line(text: str) -> str:
    return _BLANK.sub(" ", text).strip()


def ends_sentence(word: str) -> bool:
    return bool(SENTENCE_END.search(word)) and not _TITLE.search(word)


def join(texts: Iterable[str]) -> str:
    """With spaces, except within a script that uses none."""
    parts = ["", *filter(None, map(str.strip, texts))]
    spaced = (b if _JOINT.match(a[-1:] + b[0]) else f" {b}" for a, b in pairwise(parts))
    return "".join(spaced).lstrip()


def readable_cues(
    passages: Iterable[Iterable[Timed]], limits: Limits, duration: float | None
) -> list[Cue]:
    """No cue holds text of two passages."""
    drafts = [
        cue
        for passage in passages
        for cue in _cut([unit for timed in passage for unit in _units(timed, limits)], limits)
    ]
    cues, free = [], 0.0
    for index, (start, end, text) in enumerate(drafts, 1):
        start = round(max(start, free), 3)
        room = drafts[index].start if index < len(drafts) else max(duration or math.inf, end)
        end = min(max(end, start + SHORTEST), start + limits.seconds, room)
        free = round(max(end, start + TICK), 3)
        cues.append(Cue(start, free, text))
    return cues


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    return len(text) + sum(unicodedata.east_asian_width(c) in "WF" for c in text)


def _units(timed: Timed, limits: Limits) -> Iterator[Timed]:
    """The parts that a break may come between, which share the time by their length."""
    texts = []
    for text in _UNIT.findall(timed.text):
        step = len(text) if _width(text.lstrip()) <= limits.width else limits.width // 2
        texts += [text[n : n + step] for n in range(0, len(text), step)]
    edges = [0, *accumulate(map(len, texts))]
    pace = max(timed.end - timed.start, 0) / max(edges[-1], 1)
    for text, (start, end) in zip(texts, pairwise(edges), strict=True):
        yield Timed(timed.start + start * pace, timed.start + end * pace, text)


def _awkwardness(before: Timed, after: Timed) -> float:
    """Of a break between two units, where a cue more costs 1."""
    if _TITLE.search(before.text):
        return 3
    if SENTENCE_END.search(before.text):
        return -0.6
    if CLAUSE_END.search(before.text) or after.start - before.end > 0.3:
        return 0.1
    if _OPENER.fullmatch(before.text):
        return 2.5
    return 0.8 if _OPENER.fullmatch(after.text) else 1.5


def _cut(units: Sequence[Timed], limits: Limits) -> list[Cue]:
    """The cues that cost least in all: few, of like length, and broken where speech is."""
    breaks = [0, *(_awkwardness(*pair) for pair in pairwise(units)), 0]
    edges = [0, *accumulate(_width(unit.text) for unit in units)]
    starts = [edge + unit.text.startswith(" ") for edge, unit in zip(edges, units, strict=False)]

    def wrap(first: int, last: int) -> tuple[float, int]:
        """The cost of the best place to begin a second line, which is `last` if none is needed."""
        if edges[last] - starts[first] <= limits.width:
            return 0, last
        best = math.inf, last
        for middle in range(first + 1, last if limits.lines > 1 else 0):
            upper, lower = edges[middle] - starts[first], edges[last] - starts[middle]
            if upper <= limits.width >= lower:
                best = min(best, (breaks[middle] / 3 + abs(upper - lower) / limits.width, middle))
        return best

    # For each count of units: their least cost, and where their last cue and last line begin.
    best = [(0.0, 0, 0)]
    for last in range(1, len(units) + 1):
        choices: list[tuple[float, int, int]] = []
        for first in range(last - 1, -1, -1):
            cost, middle = wrap(first, last)
            if choices and (
                cost == math.inf
                or units[last - 1].end - units[first].start > limits.seconds
                or units[first + 1].start - units[first].end > LONG_GAP
            ):
                break
            emptiness = max(1 - (edges[last] - starts[first]) / limits.width, 0) ** 2
            choices.append((best[first][0] + 1 + cost + emptiness + breaks[last], first, middle))
        best.append(min(choices))

    cues, last = [], len(units)
    while last:
        _, first, middle = best[last]
        lines = (
            "".join(u.text for u in line) for line in (units[first:middle], units[middle:last])
        )
        text = "\n".join(filter(None, map(str.strip, lines)))
        cues.append(Cue(units[first].start, units[last - 1].end, text))
        last = first
    return cues[::-1]
