"""A book's subtitles: its text as it was written, at the times of its pieces."""

from collections.abc import Sequence
from pathlib import Path

from tonearm.errors import Error
from tonearm.files import PathLike, write_errors
from tonearm.outputs import Outputs
from tonearm.tasks.narration.output import SUBTITLE_FORMATS, Output
from tonearm.tasks.narration.report import ChapterReport, Report
from tonearm.transcripts.transcript import Segment, Transcript


class Subtitles:
    """A path is one file for the whole book. A format alone is one beside each audio file."""

    def __init__(self, wish: PathLike, output: Output) -> None:
        self._output, self._wish = output, str(wish)
        self._is_beside = self._wish.lower() in SUBTITLE_FORMATS
        self._format = (self._wish if self._is_beside else Path(self._wish).suffix[1:]).lower()
        if self._format not in SUBTITLE_FORMATS:
            raise Error(
                f"Subtitles are srt or vtt, or a file name that ends in .srt or .vtt, not {wish}."
            )

    def claim(self, outputs: Outputs, report: Report) -> None:
        if not self._is_beside:
            outputs.typed(self._wish)
            return
        for path, chapters in self._files(report):
            # One that has no receipt loses nothing if it says just what this book's would.
            if report.duration and path.is_file() and not outputs.is_own(path):
                with write_errors(path):
                    if path.read_bytes() == self._render(chapters):
                        self._output.adopt(path)
            outputs.chosen(path)

    def write(self, outputs: Outputs, report: Report) -> None:
        for path, chapters in self._files(report):
            with outputs.write(path) as file:
                file.write(self._render(chapters))

    def _files(self, report: Report) -> list[tuple[Path, list[ChapterReport]]]:
        if not self._is_beside:
            return [(Path(self._wish), report.chapters)]
        groups = [[c] for c in report.chapters] if self._output.is_folder else [report.chapters]
        paths = (path.with_suffix(f".{self._format}") for path in self._output.files(len(groups)))
        return list(zip(paths, groups, strict=True))

    def _render(self, chapters: Sequence[ChapterReport]) -> bytes:
        origin = chapters[0].start or 0
        segments = [
            Segment((piece.start or 0) - origin, (piece.end or 0) - origin, piece.written)
            for chapter in chapters
            for piece in chapter.pieces
        ]
        transcript = Transcript(segments, duration=(chapters[-1].end or 0) - origin)
        return transcript.render(self._format).encode(errors="backslashreplace")
