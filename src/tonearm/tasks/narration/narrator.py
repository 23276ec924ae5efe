"""`tonearm.narrate`, and the `Narration` under it that can be looked at, run and corrected."""

import json
from collections import Counter
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, field, replace
from itertools import repeat
from typing import Any

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.encode import open_picture
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import PreparedModel, SpeechRequest
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error
from tonearm.files import PathLike, write_atomically, write_errors
from tonearm.options import number
from tonearm.outputs import Outputs
from tonearm.runtime.job import in_background
from tonearm.tasks.checking.checker import Checker
from tonearm.tasks.loading import load
from tonearm.tasks.narration.encoding import BookEncoder
from tonearm.tasks.narration.output import Output
from tonearm.tasks.narration.plan import BookPiece, Chapters, lines_of, plan, sample_line, stamp
from tonearm.tasks.narration.progress import Pace, Progress
from tonearm.tasks.narration.recorder import TICK_SECONDS, Recorder, Work
from tonearm.tasks.narration.report import ChapterReport, PieceReport, Report
from tonearm.tasks.narration.store import VERSION, DamagedError, Record, Store
from tonearm.tasks.narration.subtitles import Subtitles
from tonearm.tasks.narration.timeline import Timeline
from tonearm.tasks.narration.unused import Amount, Unused, note_keys
from tonearm.tasks.speech.batching import ATTEMPTS
from tonearm.tasks.speech.roles import Role, ensemble, shared_language
from tonearm.tasks.speech.speaker import Speaker
from tonearm.text.books import read_book
from tonearm.text.books.outline import Book
from tonearm.text.script import NARRATOR
from tonearm.text.words import check_text

MAX_TAKES = 20
ALWAYS_THE_SAME = (
    "would only come out the same again with this voice and temperature; change its words, or give "
    "a pronunciation."
)
OnProgress = Callable[[Progress], None]


@dataclass
class _Run:
    """What a run has done so far, for its report."""

    notices: list[str]  # with those of reading and planning the book
    made: int = 0
    remade: int = 0
    unused: Amount = field(default_factory=Amount)
    pruned: Amount = field(default_factory=Amount)


def narrate(
    book: Book | PathLike | bytes,
    output: PathLike,
    *,
    model: Speaker | PathLike | None = None,
    device: str | None = None,
    weights: str | None = None,
    redo: Iterable[int] = (),
    prune: bool = False,
    progress: OnProgress | None = None,
    **options: Any,
) -> Report:
    """Read a book into an .m4b or another audio file, or into a folder with a file a chapter.

    Run again, it makes only what is missing or changed. The options are those of `Narration`
    and its `run`.
    """
    with ExitStack() as stack:
        if not isinstance(model, Speaker):
            model = stack.enter_context(Speaker(model, LoadOptions(device, weights)))
        elif device or weights:
            raise Error("A model that is loaded already has its device and weights.")
        narration = Narration(book, output, model, **options)
        return narration.run(redo=redo, prune=prune, progress=progress)


class Narration:
    """Making one reads no weights and writes nothing.

    `check` is False, True for the device's default Whisper, a Whisper's name, or a loaded one.
    A piece is made at most `takes` times. `format` is that of a folder's files. `overwrite` lets a
    chapter or its subtitles replace a file that this book did not write. `inputs` are more files
    that no output may replace. Other options are the fields of `SpeechRequest`.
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
        overwrite: bool = False,
        inputs: Iterable[PathLike | None] = (),
        **options: Any,
    ) -> None:
        request = SpeechRequest.parse(options)
        request.refuse("A book", "max_frames")
        if request.words:
            raise Error("A book has no word times; ask for subtitles instead.", option="words")
        self._output, self._tts = Output.parse(output, format), tts
        self._check: Any = "whisper" if check is True else check
        self._subtitles = None if subtitles is None else Subtitles(subtitles, self._output)
        self._takes = number("takes", takes, (int, 1, MAX_TAKES))
        is_named = self._check and not hasattr(check, "transcribe_each")
        if is_named and resolve(self._check).family != "whisper":
            raise Error(f"The check needs a Whisper model, which {check} is not.")
        self._inputs, self._overwrite = [book, *request.recordings, *inputs], overwrite
        with notices.copied() as self._notices:
            self.book = _with_usable_cover(book if isinstance(book, Book) else read_book(book))
            names = f"{self.book.title} {self.book.author}"
            check_text(names, "title or author", keeps_markers=True)
            self._roles = _roles(tts, request, self.book, bool(options.get("language")))
            self._plan = plan(self.book, self._roles)
        self._narrator = self._roles[NARRATOR]
        if self._narrator.is_designed and tts.is_one_checkpoint:
            raise Error("This model would give every piece another voice; choose qwen3-tts.")
        stamps = {speaker: stamp(role) for speaker, role in self._roles.items()}
        self.folder = self._output.pieces
        self._store = Store(
            self.folder,
            {k: stamps[n.piece.speaker] for n in lines_of(self._plan) for k in (n.key, n.own_key)},
        )
        self._store.refresh()
        self._last_run = _Run(self._notices)

    def report(self) -> Report:
        """Every chapter and piece, as far as they are made. Any thread may ask during a run."""
        planned, records, run = self._chapters(), dict(self._store.records), self._last_run
        is_whole = all(line.key in records for line in lines_of(planned))
        times: Any = repeat((None, None, repeat(None)))
        if is_whole:
            times = self._timeline(planned, records).times()
        chapters = []
        for (title, lines), (start, end, spans) in zip(planned, times, strict=False):
            pieces = [
                _piece_report(line, self._roles, records.get(line.key), span)
                for line, span in zip(lines, spans, strict=False)
            ]
            chapters.append(ChapterReport(title, pieces, start, end))
        book = self.book
        facts = run.made, run.remade, book.left_out, tuple(run.notices), run.unused, run.pruned
        return Report(book.title, book.author, chapters, *facts)

    def phonemes(self) -> list[str]:
        """What Piper or Kokoro is really given for each piece of the report."""
        pieces = (line.piece for line in lines_of(self._plan))
        return [self._roles[piece.speaker].phonemes(piece) for piece in pieces]

    def audio(self, piece: int) -> Audio:
        """The take that is kept for the piece of this number, at the model's own speed."""
        if not (record := self._store.records.get(self._lines([piece])[0].key)):
            raise Error(f"Piece {piece} has not been made yet.")
        return self._store.audio(record)

    def run(
        self, *, redo: Iterable[int] = (), prune: bool = False, progress: OnProgress | None = None
    ) -> Report:
        """Make what is missing, and the pieces numbered in `redo` afresh, then write the book.

        `prune` then removes the kept pieces that no output uses. `progress` is called several
        times a second, and can raise to stop the run.
        """
        redo, tell = list(redo), progress or (lambda _: None)
        for line in self._lines(redo):
            if not self._roles[line.piece.speaker].has_other_takes:
                raise Error(f"Piece {line.number} {ALWAYS_THE_SAME}")
        outputs = Outputs(self._inputs, overwrite=self._overwrite, receipts=self._output.receipts)
        self._output.claim(outputs, len(self._plan))
        if self._subtitles:
            self._subtitles.claim(outputs, self.report())
        with self._store.locked(self._output.path), in_background(), notices.copied() as told:
            told += self._notices  # So that the command does not print them again.
            run = self._last_run = _Run(told)
            chapters, rejected = self._set_apart(redo)
            try:
                self._make(chapters, rejected, outputs, tell)
            except DamagedError:
                # Reading every piece before each run would slow the many that find none damaged.
                self._store.forget_damaged()
                notices.tell("Some of the kept pieces were damaged, so they were made again.")
                self._make(chapters, rejected, outputs, tell)
            sample = [self._sample().key] if self._narrator.is_designed else []
            note_keys(self._output, {*sample, *(line.key for line in lines_of(chapters))})
            report = self.report()
            self._write_notes(report)
            if self._subtitles:
                self._subtitles.write(outputs, report)
            unused = Unused(self._store)
            if prune:
                unused.remove()
                run.pruned = unused.amount
            else:
                run.unused = unused.amount
        return self.report()

    def _chapters(self, apart: Container[int] = ()) -> Chapters:
        """As planned, but with its own key for each line that has a take of its own or is to."""

        def keyed(line: BookPiece) -> BookPiece:
            is_apart = line.own_key in self._store.journal or line.number in apart
            return replace(line, key=line.own_key) if is_apart else line

        return [(title, list(map(keyed, lines))) for title, lines in self._plan]

    def _lines(self, pieces: Iterable[int]) -> list[BookPiece]:
        lines = lines_of(self._chapters())
        return [lines[number("piece", piece, (int, 1, len(lines))) - 1] for piece in pieces]

    def _set_apart(self, redo: list[int]) -> tuple[Chapters, dict[str, Record]]:
        """Chapters in which no redone line shares its key, and the takes to replace, by key."""
        records = self._store.records
        uses = Counter(line.key for line in lines_of(self._chapters()))
        old = {line.number: line.key for line in self._lines(redo) if line.key in records}
        chapters = self._chapters({place for place, key in old.items() if uses[key] > 1})
        redone = (line for line in lines_of(chapters) if line.number in old)
        return chapters, {line.key: records[old[line.number]] for line in redone}

    def _make(
        self, chapters: Chapters, rejected: dict[str, Record], outputs: Outputs, tell: OnProgress
    ) -> None:
        lines, run = lines_of(chapters), self._last_run
        works, made, remade = self._works(lines, rejected), run.made, run.remade
        with ExitStack() as stack:
            checker = self._checker(stack) if works and self._check else None
            reader = self._reader(works, checker) if works else None
            timeline = self._timeline(chapters, self._store.records, reader)
            encoder = BookEncoder(self.book, timeline, self._output, self._store)
            stack.enter_context(closing(encoder))
            pace = Pace(lines, works)
            if reader:
                recorder = self._recorder(reader, checker)
                for finished in stack.enter_context(closing(recorder.record(works.values()))):
                    run.made, run.remade = made + recorder.made, remade + recorder.remade
                    pace.add(finished)
                    encoder.advance(pace.unmade)
                    tell(pace.progress(encoder.share))
            while encoder.share < 1:
                encoder.advance((), TICK_SECONDS)
                tell(pace.progress(encoder.share))
            encoder.finish(outputs)

    def _works(self, lines: list[BookPiece], rejected: dict[str, Record]) -> dict[str, Work]:
        """By key, so that words which come twice are made once."""
        records, works = self._store.records, dict[str, Work]()
        if self._narrator.is_designed and self._sample().key not in records:  # A new voice.
            for line in (*lines_of(self._plan), *lines):
                if line.piece.speaker == NARRATOR:
                    self._store.forget(line.key)
        for line in lines:
            record, unwanted = records.get(line.key), rejected.get(line.key)
            if record is None or record == unwanted:
                works.setdefault(line.key, Work(line, unwanted.takes if unwanted else 0))
            elif self._check and record.heard is None:
                works.setdefault(line.key, Work(line, record.takes, stored=record))
        return works

    def _checker(self, stack: ExitStack) -> Checker:
        recogniser, device = self._check, self._narrator.options.device
        if not hasattr(recogniser, "transcribe_each"):
            recogniser = stack.enter_context(load(recogniser, device=device))
        return Checker(recogniser, shared_language(self._roles))

    def _recorder(self, reader: PreparedModel, checker: Checker | None) -> Recorder:
        takes_differ = any(role.has_other_takes for role in self._roles.values())
        request = self._narrator.request
        return Recorder(reader, request, self._store, checker, self._takes, takes_differ)

    def _reader(self, works: dict[str, Work], checker: Checker | None) -> PreparedModel:
        readers = {}
        for speaker in dict.fromkeys(work.line.piece.speaker for work in works.values()):
            role = self._roles[speaker]
            if role.is_designed:
                clone = replace(role.request, voice=self._design(checker), style=None, cast=None)
                role = self._tts.roles(clone)[NARRATOR]
            readers[speaker] = role.synthesizer.prepare(role.request, is_live=False)
        return ensemble(readers)

    def _sample(self) -> BookPiece:
        return sample_line(self._narrator, lines_of(self._plan))

    def _design(self, checker: Checker | None) -> VoiceData:
        """A described voice says one sample, which is kept with the pieces and cloned for all."""
        role, sample = self._narrator, self._sample()
        if sample.key not in self._store.records:
            reader = role.synthesizer.prepare(role.request, is_live=False)
            list(self._recorder(reader, checker).record([Work(sample, 0)]))
        record = self._store.records[sample.key]
        if record.fault:
            notices.tell(f"The designed voice's sample {record.fault}; another seed may do better.")
        return VoiceData(audio=self._store.audio(record), text=record.text)

    def _timeline(
        self, chapters: Chapters, records: Mapping[str, Record], reader: PreparedModel | None = None
    ) -> Timeline:
        rates = [records[line.key].rate for line in lines_of(chapters) if line.key in records]
        rate = self._output.rate_for(max([*rates, reader.rate if reader else 0]))
        return Timeline(chapters, records, rate, self._narrator.request.speed)

    def _write_notes(self, report: Report) -> None:
        notes = {
            "version": VERSION,
            "chapters": [{"title": c.title, "start": c.start} for c in report.chapters],
            "doubts": [asdict(piece) for piece in report.doubts],
            "notices": report.notices,
            "left_out_counts": report.left_out_counts,
            "left_out": list(map(vars, report.left_out)),
        }
        with write_atomically(self.folder / "report.json") as file, write_errors(self.folder):
            file.write(json.dumps(notes, indent=2, ensure_ascii=False).encode(errors="replace"))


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
        notices.tell("The cover is left out, because it is not a JPEG or PNG image.")
        return replace(book, cover=None)
    picture.close()
    return book


def _piece_report(
    line: BookPiece,
    roles: Mapping[str, Role],
    record: Record | None,
    span: tuple[float, float] | None,
) -> PieceReport:
    piece = line.piece
    planned = PieceReport(line.number, piece.text, piece.written, piece.speaker, piece.pause)
    if record is None:
        return planned
    start, end = span or (None, None)
    verdict = replace(planned, takes=record.takes, heard=record.heard, fault=record.fault)
    seconds, can_redo = record.length / record.rate, roles[piece.speaker].has_other_takes
    return replace(
        verdict, file=record.file, seconds=seconds, start=start, end=end, can_redo=can_redo
    )
