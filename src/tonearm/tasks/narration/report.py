"""What can be known of a narration before, while and after it runs."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from tonearm.tasks.narration.unused import Amount
from tonearm.text.books.outline import LeftOut


@dataclass(frozen=True)
class PieceReport:
    number: int  # from 1, through the whole book
    text: str  # as it is said
    written: str
    speaker: str
    pause: float  # seconds before it
    takes: int = 0  # 0 until it is made
    heard: str | None = None  # None unless it was checked
    fault: str | None = None  # What is still doubtful about its best take.
    file: str | None = None  # That take's WAV file, in the narration's folder.
    seconds: float | None = None  # That take's length.
    start: float | None = None  # Seconds into the book, once all its pieces are made.
    end: float | None = None
    can_redo: bool = False  # Whether it is made, and another take of it would differ.


@dataclass(frozen=True)
class ChapterReport:
    title: str
    pieces: list[PieceReport]
    start: float | None = None
    end: float | None = None


@dataclass(frozen=True)
class Report:
    title: str
    author: str | None
    chapters: list[ChapterReport]
    made: int = 0  # pieces, by the last run
    remade: int = 0  # Those of them that took more than one take.
    left_out: Sequence[LeftOut] = field(default=(), repr=False)  # the book's unspoken text
    notices: Sequence[str] = ()  # about the book, the settings and the last run
    unused: Amount = field(default_factory=Amount)  # in the pieces' folder, after the last run
    pruned: Amount = field(default_factory=Amount)  # from that folder, by the last run

    @property
    def pieces(self) -> list[PieceReport]:
        return [piece for chapter in self.chapters for piece in chapter.pieces]

    @property
    def doubts(self) -> list[PieceReport]:
        return [piece for piece in self.pieces if piece.fault]

    @property
    def duration(self) -> float | None:
        return self.chapters[-1].end

    @property
    def left_out_counts(self) -> dict[str, int]:
        return count_reasons(self.left_out)


def count_reasons(left_out: Iterable[LeftOut]) -> dict[str, int]:
    """How many texts were left out for each reason, the commonest first."""
    return dict(Counter(entry.reason for entry in left_out).most_common())
