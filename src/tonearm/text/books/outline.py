"""A book as it is narrated: its chapters, their text, and what is left out."""

from collections.abc import Sequence
from dataclasses import dataclass, field

MAX_TITLE = 200  # characters
NUMBER_WORDS = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|first|second|third|last"
    r"|(?:four|fif|six|seven|eigh|nin|ten|eleven|twelf)th|\w{3,5}teen(?:th)?|\w{3,5}t(?:y|ieth)"
    "|premier|première"
)
_COUNT = rf"(?:\d{{1,4}}|[IVXLC]{{1,8}}|[Ⅰ-Ⅽ]{{1,8}}|(?i:(?:the )?(?:{NUMBER_WORDS})(?:-\w+)?))\b"
PART = rf"(?i:part|book|volume|vol\.|teil|partie|livre|tome|parte|libro|часть|книга)\s{_COUNT}"
CHAPTER = (
    rf"(?i:chapter|act|stave|canto|letter|adventure|kapitel|chapitre|cap[ií]tulo|capitolo"
    rf"|hoofdstuk|rozdział|глава)\s{_COUNT}|\d+\. Kapitel"
    r"|第[\d零〇一二三四五六七八九十百千两]+[章回]"
)
LABEL = rf"(?:{PART}|{CHAPTER}|[IVXLC]+\b|\d+\b)\W*"  # what numbers a heading


@dataclass(frozen=True)
class Block:
    """A paragraph, a heading, or with no text, a break between scenes."""

    text: str  # `VERSE_END` ends a line of verse in it, where "\n" only wraps prose.
    level: int = 0  # a heading's, from 1


@dataclass(frozen=True)
class Chapter:
    title: str
    blocks: Sequence[Block]


@dataclass(frozen=True)
class LeftOut:
    """Text of the book that is not spoken."""

    reason: str  # such as "note", "page number" or "navigation"
    text: str
    chapter: int = 0  # the index of the one in or before which it stands
    after: str = ""  # the last few words that are spoken before it


@dataclass(frozen=True)
class Book:
    title: str
    chapters: Sequence[Chapter]
    author: str | None = None
    language: str | None = None
    cover: bytes | None = field(default=None, repr=False)
    left_out: Sequence[LeftOut] = field(default=(), repr=False)  # in the book's order
