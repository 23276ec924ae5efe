"""Words at their places in a recording, and places where speech may not say its words."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import TypeVar


@dataclass(frozen=True)
class Word:
    start: float  # seconds
    end: float
    text: str  # with its punctuation, and no space around it
    confidence: float = 1.0  # from 0 to 1

    def shifted(self, seconds: float) -> "Word":
        return Word(self.start + seconds, self.end + seconds, self.text, self.confidence)


@dataclass(frozen=True)
class Doubt:
    """A piece whose best take still failed the check."""

    start: float  # seconds
    end: float
    text: str
    fault: str  # such as "skips words"
    heard: str


Timed = TypeVar("Timed", Word, Doubt)


def retimed(marks: Iterable[Timed], origin: float, speed: float = 1) -> tuple[Timed, ...]:
    """For when their sound is played at `speed`, from `origin` seconds on."""
    return tuple(
        replace(mark, start=origin + mark.start / speed, end=origin + mark.end / speed)
        for mark in marks
    )
