"""Where a draft's chapters begin, and what they are called."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise

from tonearm.errors import Error
from tonearm.text.books.draft import Opening, Passage
from tonearm.text.books.outline import CHAPTER, LABEL, MAX_TITLE, PART
from tonearm.text.words import has_words

MAX_CHAPTERS = 5000
MAX_PARENTS = 3  # titles that can go before a chapter's own
MOST_OF_BOOK = 0.9  # A chapter with this share of the text does not divide it.
LONGEST_PART_PAGE = 500  # characters. With more, a part's own text is a chapter.
_LABEL = re.compile(LABEL)


@dataclass
class _Division:
    opening: Opening
    passages: list[Passage] = field(default_factory=list)
    size: int = 0  # characters that are spoken, other than headings


def divide(passages: list[Passage], title: str) -> list[tuple[str, list[Passage]]]:
    """Each chapter's title and passages. Headings with no text begin the chapter that follows."""
    if sum(passage.opens is not None for passage in passages) < 2:
        _open_at_headings([passage for passage in passages if passage.text])
    else:
        _open_unlisted_chapters(passages)
    divisions = [_Division(Opening(title))]
    part: tuple[str, ...] = ()
    for passage in passages:
        last = divisions[-1]
        if opening := passage.opens:
            if opening.is_part or re.match(PART, opening.title):
                part = () if opening.is_part else (opening.title,)  # The contents may be flat.
            else:
                opening = opening._replace(parents=opening.parents or part)
            if last.size > (LONGEST_PART_PAGE if last.opening.is_part else 0):
                divisions.append(last := _Division(opening))
            last.opening, last.size = opening, 0
        last.passages.append(passage)
        if has_words(passage.text):
            last.size += 0 if passage.level else len(passage.text)
            if not last.opening.title and not last.size:
                last.opening = last.opening._replace(title=passage.text)
    if not any(has_words(passage.text) for passage in divisions[-1].passages):
        unspoken = divisions.pop()
        divisions[-1].passages += unspoken.passages
    if len(divisions) > MAX_CHAPTERS:
        raise Error(f"The book has more than the limit of {MAX_CHAPTERS:,} chapters.")
    titles = _titles([division.opening for division in divisions])
    return [(name, division.passages) for name, division in zip(titles, divisions, strict=True)]


def one_line(text: str) -> str:
    """Joiners stay, because Persian, Indian scripts and emoji are spelt with them."""
    letters = re.sub("[\xad\u2060\ufeff]", "", text[:MAX_TITLE])  # These stand inside a word.
    kept = (c if c.isprintable() or c in "\u200c\u200d" else " " for c in letters)
    return " ".join("".join(kept).split())


def _titles(openings: list[Opening]) -> list[str]:
    """Where titles repeat from part to part, as bare numbers do, the part's goes before them."""
    titles = [one_line(o.title) or str(number) for number, o in enumerate(openings, 1)]
    for depth in range(1, MAX_PARENTS + 1):
        places: dict[str, set[tuple[str, ...]]] = {}
        for title, opening in zip(titles, openings, strict=True):
            places.setdefault(title, set()).add(opening.parents)
        repeats = [len(places[title]) > 1 for title in titles]
        balance = Counter[tuple[str, ...]]()  # A part's chapters are named alike.
        for opening, is_repeated in zip(openings, repeats, strict=True):
            balance[opening.parents] += 1 if is_repeated else -1
        for index, (_, parents, _) in enumerate(openings):
            if len(parents) >= depth and (repeats[index] or balance[parents] >= 0):
                titles[index] = one_line(f"{one_line(parents[-depth])[:80]}, {titles[index]}")
    return titles


def _open_at_headings(passages: list[Passage]) -> None:
    depth = _chapter_level(passages)
    above: dict[int, str] = {}  # the heading in force at each level
    for passage, following in pairwise([*passages, Passage([])]):
        passage.opens = None
        if 0 < passage.level <= depth:
            title = _with_subtitle(passage, following, depth)
            above = {level: name for level, name in above.items() if level < passage.level}
            passage.opens = Opening(title, tuple(above.values()))
            above[passage.level] = title


def _chapter_level(passages: list[Passage]) -> int:
    """The highest level of heading that really divides the book, other than into parts."""
    total, depth = sum(len(passage.text) for passage in passages), 0
    for level in sorted({passage.level for passage in passages} - {0}):
        sizes, depth = [0], level
        for passage in passages:
            sizes += [0] if 0 < passage.level <= level else []
            sizes[-1] += len(passage.text)
        names = [passage.text for passage in passages if passage.level == level]
        divides = max(sizes) < MOST_OF_BOOK * total or any(
            re.match(CHAPTER, name) for name in names
        )
        if len(sizes) > 2 and divides and not any(re.match(PART, name) for name in names):
            break
    return depth


def _with_subtitle(heading: Passage, following: Passage, depth: int) -> str:
    is_subtitle = following.level > depth and not _LABEL.match(following.text)
    if is_subtitle and _LABEL.fullmatch(heading.text):
        return f"{heading.text.rstrip('.:')}: {following.text}"
    return heading.text


def _open_unlisted_chapters(passages: list[Passage]) -> None:
    """A table of contents may list only the parts, or only where to start reading."""
    starts = [index for index, passage in enumerate(passages) if passage.opens]
    total = sum(len(passage.text) for passage in passages)
    for start, stop in pairwise([*starts, len(passages)]):
        opening, within = passages[start].opens, [p for p in passages[start:stop] if p.text]
        if not opening or re.match(CHAPTER, opening.title):
            continue
        is_most = sum(len(passage.text) for passage in within) > MOST_OF_BOOK * total
        if is_most and sum(passage.level > 0 for passage in within) > 2:
            _open_at_headings(within)
            passages[start].opens = passages[start].opens or opening
        else:
            _open_within(within, opening)


def _open_within(passages: Sequence[Passage], outer: Opening) -> None:
    headings = [
        (passage, following)
        for passage, following in pairwise([*passages, Passage([])])
        if passage.level and re.match(CHAPTER, passage.text)
    ]
    for heading, following in headings if len(headings) > 1 else ():
        title = _with_subtitle(heading, following, heading.level)
        heading.opens = Opening(title, (*outer.parents, outer.title))
