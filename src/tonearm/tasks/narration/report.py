"""What can be known of a narration before, while and after it runs."""

from dataclasses import dataclass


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

    @property
    def pieces(self) -> list[PieceReport]:
        return [piece for chapter in self.chapters for piece in chapter.pieces]

    @property
    def doubts(self) -> list[PieceReport]:
        return [piece for piece in self.pieces if piece.fault]

    @property
    def duration(self) -> float | None:
        return self.chapters[-1].end
