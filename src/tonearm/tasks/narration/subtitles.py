"""A book's subtitles: its text as it was written, at the times of its pieces."""

from collections.abc import Sequence
from pathlib import Path

from tonearm.errors import Error
from tonearm.files import PathLike, check_writable
from tonearm.tasks.narration.binding import Output
from tonearm.tasks.narration.report import ChapterReport, Report
from tonearm.tasks.transcript import Segment, Transcript

FORMATS = ("srt", "vtt")


class Subtitles:
    """A path is one file for the whole book. A format alone is one beside each audio file."""

    def __init__(self, wish: PathLike, output: Output) -> None:
        self._output, self._wish = output, str(wish)
        self._is_beside = self._wish.lower() in FORMATS
        if not self._is_beside and Path(self._wish).suffix[1:].lower() not in FORMATS:
            raise Error(f"Subtitles are srt or vtt, or a file that ends in one, not {wish}.")

    def check(self) -> None:
        if not self._is_beside:
            check_writable(self._wish)

    def write(self, report: Report) -> None:
        if not self._is_beside:
            _save(report.chapters, self._wish)
            return
        groups = [[c] for c in report.chapters] if self._output.is_folder else [report.chapters]
        for chapters, path in zip(groups, self._output.files(len(groups)), strict=True):
            _save(chapters, path.with_suffix(f".{self._wish.lower()}"))


def _save(chapters: Sequence[ChapterReport], path: PathLike) -> None:
    origin = chapters[0].start or 0
    segments = [
        Segment((piece.start or 0) - origin, (piece.end or 0) - origin, piece.written)
        for chapter in chapters
        for piece in chapter.pieces
    ]
    Transcript(segments, duration=(chapters[-1].end or 0) - origin).save(path)
