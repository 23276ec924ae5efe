"""What every format is read into. Words are never deleted from it, only given a reason."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from tonearm.errors import Error
from tonearm.text.pieces import MAX_CHARACTERS, SENTENCE_END
from tonearm.text.words import VERSE_END

MAX_PASSAGES = 300_000
_LINE_END = re.compile(rf"([\n{VERSE_END}])")


class Reason(StrEnum):
    """Why a text is not spoken, as the user is told."""

    NOTE = "note"
    NOTE_MARK = "note mark"
    PAGE_NUMBER = "page number"
    LINE_NUMBER = "line number"
    RUNNING_HEAD = "running head"
    NAVIGATION = "navigation"
    INDEX = "index"
    LICENCE = "licence"
    IMPRINT = "imprint"
    CAPTION = "caption"
    PICTURE = "picture description"
    RUBY = "ruby reading"
    HIDDEN = "hidden text"
    DELETED = "deleted text"
    CONTROL = "button or player"
    METADATA = "metadata"
    OUTSIDE_MAIN = "outside the main text"
    OUTSIDE_ORDER = "outside the reading order"


class Run(NamedTuple):
    text: str
    reason: Reason | None = None  # None if it is spoken


class Opening(NamedTuple):
    """The start of a chapter. With no title, it is named by its heading or its number."""

    title: str
    parents: tuple[str, ...] = ()  # the titles of its volume and part, outermost first
    is_part: bool = False


@dataclass(slots=True)
class Passage:
    """A paragraph or a heading. One that shows only symbols is a break between scenes."""

    runs: list[Run]
    level: int = 0  # a heading's, from 1
    is_link: bool = False  # Whether it is little but links to places in the book.
    opens: Opening | None = None
    text: str = field(init=False)  # what is spoken, with its spaces tidied

    def __post_init__(self) -> None:
        self.text = tidy(self.untidied)

    @property
    def untidied(self) -> str:
        """What is spoken, as `cut` counts its characters."""
        return "".join(run.text for run in self.runs if not run.reason)

    @property
    def is_prose(self) -> bool:
        return not self.level and bool(SENTENCE_END.search(self.text[-8:]))

    def leave_out(self, reason: Reason) -> None:
        self.runs, self.text = [Run("".join(run.text for run in self.runs), reason)], ""

    def cut(self, spans: Iterable[tuple[int, int, Reason | None]]) -> None:
        """Leave out these spans, which are in order. Hyphens and spaces need no reason."""
        waiting = list(spans)[::-1]
        if not waiting:
            return
        runs, offset = [], 0
        for run in self.runs:
            if run.reason:
                runs.append(run)
                continue
            place, end = 0, offset + len(run.text)
            while waiting and waiting[-1][0] < end:
                start, stop, reason = waiting.pop()
                runs.append(Run(run.text[place : start - offset]))
                place = stop - offset
                runs += [Run(run.text[start - offset : place], reason)] if reason else []
                if stop > end:
                    waiting.append((end, stop, reason))
            runs.append(Run(run.text[place:]))
            offset = end
        self.runs = [run for run in runs if run.text]
        self.text = tidy(self.untidied)


def tidy(text: str) -> str:
    """One space between words, and one line end between lines."""
    parts, ending = [], ""
    for index, part in enumerate(_LINE_END.split(text)):
        if index % 2:
            ending = max(ending, part)  # A verse's end outranks a wrapped line's.
        elif words := part.split():
            parts += [ending, " ".join(words)]
            ending = ""
    return "".join(parts[1:])


@dataclass
class Draft:
    passages: list[Passage] = field(default_factory=list)
    facts: dict[str, str] = field(default_factory=dict)  # title, author and language
    cover: bytes | None = None
    size: int = 0  # characters that are spoken

    def add(self, passage: Passage) -> None:
        self.passages.append(passage)
        self.size += len(passage.text)
        check_size(self.size, len(self.passages))


def check_size(characters: int, passages: int = 0) -> None:
    if characters > MAX_CHARACTERS:
        raise Error(f"The book is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if passages > MAX_PASSAGES:
        raise Error(f"The book has more than the limit of {MAX_PASSAGES:,} paragraphs.")
