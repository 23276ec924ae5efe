"""The job that narrates a stored book, and keeps its report up to date."""

import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client import Counter

from tonearm import notices
from tonearm.errors import Error
from tonearm.server.errors import Refusal, explain
from tonearm.server.http.bodies import parse
from tonearm.server.ids import Json
from tonearm.server.services.jobs import JobFile
from tonearm.server.services.speech import SpeechFields, choose
from tonearm.server.state import book_store
from tonearm.server.state.book_store import BookFormat, StoredBook
from tonearm.server.state.model_names import Model
from tonearm.server.state.replica import Replica
from tonearm.server.threads import CancellableProgress, in_thread
from tonearm.tasks.narration.narrator import ALWAYS_THE_SAME, Narration
from tonearm.tasks.narration.progress import Progress
from tonearm.tasks.speech.speaker import Speaker
from tonearm.text.books.outline import Book

KIND = "narration"
VALIDATED = 9  # chapters
REPORT_SECONDS, REPORT_SHARE = 1, 0.02  # A long book's report is written less often.


class NarrationFields(SpeechFields):
    check: bool = True
    check_model: str | None = None
    takes: int | None = None
    response_format: BookFormat = "m4b"


class DryRun(NarrationFields):
    phonemes: bool = False


async def validate(replica: Replica, stored: StoredBook, reading: NarrationFields) -> None:
    """Refuse bad settings now, with no weights loaded. Planning a whole novel takes seconds."""
    model, options = await _cast(replica, stored, reading)
    for needed in filter(None, (model, _checker(replica, reading))):
        await replica.models.check_download(needed)
    speaker = await replica.models.blank(model)
    book = await in_thread(stored.book)
    opening = replace(book, chapters=book.chapters[:VALIDATED])
    await in_thread(partial(_narration, stored, opening, reading, speaker, options))


async def script(replica: Replica, stored: StoredBook, reading: DryRun, number: int) -> Json:
    """A chapter's pieces, without their numbers, which would take planning all before it."""
    model, options = await _cast(replica, stored, reading)
    speaker = await replica.models.blank(model)

    def plan() -> Json:
        with notices.collected():  # The book's record has those of its source.
            book = replace(stored.book(), cover=None)
        if not 1 <= number <= len(book.chapters):
            raise Refusal(f"The book has no chapter {number}.", 404, "number")
        alone = replace(book, chapters=[book.chapters[number - 1]])
        narration = _narration(stored, alone, reading, speaker, options)
        (chapter,) = narration.report().chapters
        names = ("text", "written", "speaker", "pause")
        pieces = [{name: getattr(piece, name) for name in names} for piece in chapter.pieces]
        if reading.phonemes:
            for piece, phonemes in zip(pieces, narration.phonemes(), strict=True):
                piece["phonemes"] = phonemes
        return {"title": chapter.title, "pieces": pieces}

    async with replica.turns["book"]:
        return await in_thread(plan)


async def make(
    replica: Replica, order: Any, folder: Path, on_progress: CancellableProgress
) -> list[JobFile]:
    """What it makes stays with the book, so the job has no outputs of its own."""
    id, run, settings, rejected = order
    stored, reading = book_store.find(id), parse(NarrationFields, settings)
    on_progress("loading", 0)
    async with stored.turn(), AsyncExitStack() as held:
        told = held.enter_context(notices.copied())
        try:
            model, options = await _cast(replica, stored, reading)
            hold = partial(replica.models.hold, is_patient=True)
            speaker = await held.enter_async_context(hold(model))
            checker = _checker(replica, reading)
            # Only the speaker waits for room: two jobs that each held one could wait for ever.
            check = checker and await held.enter_async_context(replica.models.hold(checker))
            book = await in_thread(stored.book)
            narration = await in_thread(
                partial(_narration, stored, book, reading, speaker, options, check)
            )
            spoken = replica.metrics.spoken.labels(model.name)
            reporter = _Reporter(stored, run, narration, spoken, told)
            await in_thread(
                partial(reporter.run, settings, rejected, on_progress), on_progress.stop
            )
        except Exception as error:
            refusal = explain(error, id)
            ending = {"run": run, "status": "failed", "error": refusal.describe()}
            with suppress(Error):  # On a full disk, only the job can say why it failed.
                await in_thread(lambda: stored.write("report", stored.read("report") | ending))
            raise refusal from None
    return []


class _Reporter:
    def __init__(
        self, stored: StoredBook, run: str, narration: Narration, spoken: Counter, told: list[str]
    ) -> None:
        self._volume, self._run, self._narration = stored, run, narration
        self._spoken, self._told = spoken, told
        self._seconds: float | None = None
        self._due = 0.0

    def run(self, settings: Json, rejected: list[Json], on_progress: CancellableProgress) -> None:
        def tell(progress: Progress) -> None:
            on_progress(
                "narrating" if progress.done < progress.total else "encoding", progress.share
            )
            if time.monotonic() > self._due:
                self._write(seconds_left=progress.seconds_left)

        self._write()
        try:
            report = self._narration.run(redo=_to_redo(self._narration, rejected), progress=tell)
        except BaseException:
            with suppress(Error):
                self._write()
            raise
        self._volume.label(settings, report.duration)
        self._write(status="completed", unused=vars(report.unused))

    def _write(self, **facts: object) -> None:
        started, report = time.monotonic(), self._narration.report()
        chapters = [vars(c) | {"pieces": list(map(vars, c.pieces))} for c in report.chapters]
        place = {"folder": self._narration.folder.name, "duration": report.duration}
        facts |= {"run": self._run, "notices": list(self._told)}
        self._volume.write("report", {**facts, **place, "chapters": chapters})
        seconds = sum(piece.seconds or 0 for piece in report.pieces)
        if self._seconds is not None:
            self._spoken.inc(max(seconds - self._seconds, 0))
        self._seconds = seconds
        self._due = started + max(REPORT_SECONDS, (time.monotonic() - started) / REPORT_SHARE)


def _to_redo(narration: Narration, rejected: list[Json]) -> list[int]:
    """The pieces that still have a take which the client has asked to replace."""
    pieces, numbers = narration.report().pieces if rejected else [], []
    for take in rejected:
        # Another version or other settings can move a piece.
        alike = (piece for piece in pieces if piece.text == take["text"])
        piece = min(alike, key=lambda piece: abs(piece.number - take["number"]), default=None)
        if piece is None or piece.file != take["file"]:
            continue
        if piece.can_redo:
            numbers.append(piece.number)
        else:
            notices.tell(f"Piece {piece.number} {ALWAYS_THE_SAME}")
    return numbers


async def _cast(
    replica: Replica, stored: StoredBook, reading: NarrationFields
) -> tuple[Model, Json]:
    for name in reading.pick(["ref_audio", "speaker_embedding"]):
        raise Refusal("For a book, save the voice first and give its name.", param=name)
    chapters = (await in_thread(partial(stored.read, "book")))["chapters"]
    return await choose(replica, reading, " ".join(chapter["opening"] for chapter in chapters[:20]))


def _checker(replica: Replica, reading: NarrationFields) -> Model | None:
    if not reading.check and reading.check_model:
        raise Refusal("A check_model is given, but the check is off.", param="check_model")
    model = (
        replica.model_names.find(reading.check_model, "transcription") if reading.check else None
    )
    if model and model.checkpoint.family != "whisper":
        raise Refusal(f"The check needs a Whisper model, not {model.name}.", param="check_model")
    return model


def _narration(
    stored: StoredBook,
    book: Book,
    reading: NarrationFields,
    speaker: Speaker,
    options: Json,
    checker: Any = None,
) -> Narration:
    options = options | reading.pick(["takes"]) | {"check": checker}
    return Narration(book, stored.output(reading.response_format), speaker, **options)
