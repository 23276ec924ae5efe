"""`tonearm.narrate`, and the `Narration` under it that can be looked at, run and corrected."""

import json
import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from dataclasses import asdict, replace
from itertools import repeat
from typing import Any

from tonearm.audio.clip import Audio
from tonearm.audio.encode import open_picture
from tonearm.errors import Error
from tonearm.files import PathLike, write_atomically, write_errors
from tonearm.models.catalog import LoadOptions, resolve
from tonearm.models.options import number
from tonearm.models.speech import Reader, SpeechRequest
from tonearm.models.voice import Voice
from tonearm.tasks.loading import load
from tonearm.tasks.narration.binding import Binder, Output
from tonearm.tasks.narration.checking import Checker
from tonearm.tasks.narration.pace import Pace, Progress
from tonearm.tasks.narration.plan import Line, plan, sample_line, stamp
from tonearm.tasks.narration.recording import TICK_SECONDS, Recorder, Work
from tonearm.tasks.narration.report import ChapterReport, PieceReport, Report
from tonearm.tasks.narration.store import VERSION, Record, Store
from tonearm.tasks.narration.subtitles import Subtitles
from tonearm.tasks.narration.timeline import Timeline
from tonearm.tasks.roles import Role, ensemble
from tonearm.tasks.speech import Speaker
from tonearm.tasks.takes import ATTEMPTS
from tonearm.text.books import read_book
from tonearm.text.books.outline import Book
from tonearm.text.script import NARRATOR
from tonearm.text.words import check_text

log = logging.getLogger(__name__)
MAX_TAKES = 20
OnProgress = Callable[[Progress], None]


def narrate(
    book: Book | PathLike | bytes,
    output: PathLike,
    *,
    model: Speaker | PathLike | None = None,
    device: str | None = None,
    weights: str | None = None,
    redo: Iterable[int] = (),
    progress: OnProgress | None = None,
    **options: Any,
) -> Report:
    """Read a book into an .m4b or another audio file, or into a folder with a file a chapter.

    Run again, it makes only what is missing or changed. The options are those of `Narration`.
    """
    with ExitStack() as stack:
        if not isinstance(model, Speaker):
            model = stack.enter_context(Speaker(model, LoadOptions(device, weights)))
        elif device or weights:
            raise Error("A model that is loaded already has its device and weights.")
        return Narration(book, output, model, **options).run(redo=redo, progress=progress)


class Narration:
    """Making one reads no weights and writes nothing.

    `check` is False, True for the device's default Whisper, a Whisper's name, or a loaded one.
    A piece is made at most `takes` times. `format` is that of a folder's files. Other options are
    the fields of `SpeechRequest`.
    """

    def __init__(
        self,
        book: Book | PathLike | bytes,
        output: PathLike,
        tts: Speaker,
        *,
        check: Any = True,
        takes: int = ATTEMPTS,
        format: str | None = None,
        subtitles: PathLike | None = None,
        **options: Any,
    ) -> None:
        request = SpeechRequest.parse(options)
        request.refuse("A book", "max_frames")
        self._output, self._tts = Output.parse(output, format), tts
        self._check: Any = "whisper" if check is True else check
        self._subtitles = None if subtitles is None else Subtitles(subtitles, self._output)
        takes = number("takes", takes, (int, 1, MAX_TAKES))
        is_named = self._check and not hasattr(check, "transcribe_each")
        if is_named and resolve(self._check).family != "whisper":
            raise Error(f"The check needs a Whisper model, which {check} is not.")
        self.book = _with_usable_cover(book if isinstance(book, Book) else read_book(book))
        check_text(f"{self.book.title} {self.book.author}", "title or author", keeps_markers=True)
        self._roles = _roles(tts, request, self.book, has_language=bool(options.get("language")))
        self._narrator = self._roles[NARRATOR]
        if self._narrator.is_designed and tts.is_one_checkpoint:
            raise Error("This checkpoint designs each piece's voice anew; choose qwen3-tts.")
        self._varies = any(role.has_other_takes for role in self._roles.values())
        self._takes = takes if self._varies else 1
        self._chapters = plan(self.book, self._roles)
        self._lines = [line for _, lines in self._chapters for line in lines]
        stamps = {speaker: stamp(role) for speaker, role in self._roles.items()}
        self.folder = self._output.pieces
        self._store = Store(self.folder, {n.key: stamps[n.piece.speaker] for n in self._lines})
        self._store.refresh()
        self._counts = 0, 0

    def report(self) -> Report:
        """Every chapter and piece, as far as they are made. Any thread may ask during a run."""
        records = dict(self._store.records)
        is_whole = all(line.key in records for line in self._lines)
        times: Any = self._timeline().times() if is_whole else repeat((None, None, repeat(None)))
        chapters = []
        for (title, lines), (start, end, spans) in zip(self._chapters, times, strict=False):
            pieces = [
                _piece_report(line, records.get(line.key), span)
                for line, span in zip(lines, spans, strict=False)
            ]
            chapters.append(ChapterReport(title, pieces, start, end))
        return Report(self.book.title, self.book.author, chapters, *self._counts)

    def audio(self, piece: int) -> Audio:
        """The take that is kept for the piece of this number, at the model's own speed."""
        if not (record := self._store.records.get(self._line(piece).key)):
            raise Error(f"Piece {piece} has not been made yet.")
        return self._store.audio(record)

    def run(self, *, redo: Iterable[int] = (), progress: OnProgress | None = None) -> Report:
        """Make what is missing, and the pieces numbered in `redo` afresh, then write the book.

        `progress` is called several times a second, and can raise to stop the run.
        """
        redone, tell = {self._line(piece).key for piece in redo}, progress or (lambda _: None)
        if redone and not self._varies:
            raise Error("With this voice and temperature, a piece only comes out the same again.")
        self._output.check()
        if self._subtitles:
            self._subtitles.check()
        with self._store.locked(self._output.path), ExitStack() as stack:
            works, self._counts = self._works(redone), (0, 0)
            checker = self._checker(stack) if works and self._check else None
            reader = self._reader(works, checker) if works else None
            binder = Binder(self.book, self._timeline(reader), self._output, self._store)
            stack.enter_context(closing(binder))
            pace = Pace(self._lines, works)
            if reader:
                recorder = Recorder(
                    reader, self._narrator.request, self._store, checker, self._takes
                )
                for finished in stack.enter_context(closing(recorder.record(works.values()))):
                    self._counts = recorder.made, recorder.remade
                    pace.add(finished)
                    binder.advance(pace.unmade)
                    tell(pace.progress(binder.share))
            while binder.share < 1:
                binder.advance((), TICK_SECONDS)
                tell(pace.progress(binder.share))
            binder.finish()
            report = self.report()
            self._write_notes(report)
            if self._subtitles:
                self._subtitles.write(report)
        return report

    def _line(self, piece: int) -> Line:
        place: int = number("piece", piece, (int, 1, len(self._lines)))
        return self._lines[place - 1]

    def _works(self, redone: set[str]) -> dict[str, Work]:
        """By key, so that words which come twice are made once."""
        records, works = self._store.records, dict[str, Work]()
        has_new_voice = self._narrator.is_designed and self._sample().key not in records
        for line in self._lines:
            if has_new_voice and line.piece.speaker == NARRATOR:
                self._store.forget(line.key)
            record = records.get(line.key)
            if record is None or line.key in redone:
                works.setdefault(line.key, Work(line, record.takes if record else 0))
            elif self._check and record.heard is None:
                works.setdefault(line.key, Work(line, record.takes, stored=record))
        return works

    def _checker(self, stack: ExitStack) -> Checker:
        recogniser, narrator = self._check, self._narrator
        if not hasattr(recogniser, "transcribe_each"):
            recogniser = stack.enter_context(load(recogniser, device=narrator.options.device))
        is_mixed = {role.language for role in self._roles.values()} - {"auto", narrator.language}
        return Checker(recogniser, "auto" if is_mixed else narrator.language)

    def _reader(self, works: dict[str, Work], checker: Checker | None) -> Reader:
        readers = {}
        for speaker in dict.fromkeys(work.line.piece.speaker for work in works.values()):
            role = self._roles[speaker]
            if role.is_designed:
                clone = replace(role.request, voice=self._design(checker), style=None, cast=None)
                role = self._tts.roles(clone)[NARRATOR]
            readers[speaker] = role.synthesizer.prepare(role.request, is_live=False)
        return ensemble(readers)

    def _sample(self) -> Line:
        return sample_line(self._narrator, self._lines)

    def _design(self, checker: Checker | None) -> Voice:
        """A described voice says one sample, which is kept with the pieces and cloned for all."""
        role, sample = self._narrator, self._sample()
        if sample.key not in self._store.records:
            reader = role.synthesizer.prepare(role.request, is_live=False)
            recorder = Recorder(reader, role.request, self._store, checker, self._takes)
            list(recorder.record([Work(sample, 0)]))
        record = self._store.records[sample.key]
        if record.fault:
            log.warning("The designed voice's sample %s; another seed may do better.", record.fault)
        return Voice(audio=self._store.audio(record), text=record.text)

    def _timeline(self, reader: Reader | None = None) -> Timeline:
        records = self._store.records
        rates = [records[line.key].rate for line in self._lines if line.key in records]
        rate = self._output.rate_for(max([*rates, reader.rate if reader else 0]))
        return Timeline(self._chapters, self._store, rate, self._narrator.request.speed)

    def _write_notes(self, report: Report) -> None:
        notes = {
            "version": VERSION,
            "chapters": [{"title": c.title, "start": c.start} for c in report.chapters],
            "doubts": [asdict(piece) for piece in report.doubts],
        }
        with write_atomically(self.folder / "report.json") as file, write_errors(self.folder):
            file.write(json.dumps(notes, indent=2, ensure_ascii=False).encode())


def _roles(tts: Speaker, request: SpeechRequest, book: Book, has_language: bool) -> dict[str, Role]:
    """In the book's language, unless the request names one."""
    opening = " ".join(block.text for chapter in book.chapters[:9] for block in chapter.blocks[:99])
    if book.language and not has_language:
        try:
            return tts.roles(replace(request, language=book.language), opening)
        except Error as error:
            tts.roles(request, opening)  # It may have another cause.
            raise Error(f"The book's language is {book.language!r}. {error}") from error
    return tts.roles(request, opening)


def _with_usable_cover(book: Book) -> Book:
    if book.cover is None:
        return book
    if (picture := open_picture(book.cover)) is None:
        log.warning("The cover is left out, because it is not a JPEG or PNG image.")
        return replace(book, cover=None)
    picture.close()
    return book


def _piece_report(
    line: Line, record: Record | None, span: tuple[float, float] | None
) -> PieceReport:
    piece = line.piece
    planned = PieceReport(line.number, piece.text, piece.written, piece.speaker, piece.pause)
    if record is None:
        return planned
    start, end = span or (None, None)
    verdict = replace(planned, takes=record.takes, heard=record.heard, fault=record.fault)
    seconds = record.length / record.rate
    return replace(verdict, file=record.file, seconds=seconds, start=start, end=end)
