"""The job that narrates a book of the shelf, and keeps its report up to date."""

import time
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from prometheus_client import Counter

from tonearm import notices
from tonearm.errors import Error
from tonearm.server import shelf
from tonearm.server.bodies import parse
from tonearm.server.casting import Delivery, cast
from tonearm.server.directory import Model
from tonearm.server.errors import Refusal, explain
from tonearm.server.jobs import Output
from tonearm.server.replies import Json
from tonearm.server.service import Service
from tonearm.server.shelf import BookFormat, Volume
from tonearm.server.threads import Brake, in_thread
from tonearm.tasks.narration.narrator import ALWAYS_THE_SAME, Narration
from tonearm.tasks.narration.pace import Progress
from tonearm.tasks.speech import Speaker
from tonearm.text.books.outline import Book

KIND = "narration"
REHEARSED = 9  # chapters
REPORT_SECONDS, REPORT_SHARE = 1, 0.02  # A long book's report is written less often.


class Reading(Delivery):
    check: bool = True
    check_model: str | None = None
    takes: int | None = None
    response_format: BookFormat = "m4b"


class DryRun(Reading):
    phonemes: bool = False


async def rehearse(service: Service, volume: Volume, reading: Reading) -> None:
    """Refuse bad settings now, with no weights loaded. Planning a whole novel takes seconds."""
    model, options = await _cast(service, volume, reading)
    for needed in filter(None, (model, _checker(service, reading))):
        await service.models.check_download(needed)
    speaker = await service.models.blank(model)
    book = await in_thread(volume.book)
    opening = replace(book, chapters=book.chapters[:REHEARSED])
    await in_thread(partial(_narration, volume, opening, reading, speaker, options))


async def script(service: Service, volume: Volume, reading: DryRun, number: int) -> Json:
    """A chapter's pieces, without their numbers, which would take planning all before it."""
    model, options = await _cast(service, volume, reading)
    speaker = await service.models.blank(model)

    def plan() -> Json:
        with notices.collected():  # The book's record has those of its source.
            book = replace(volume.book(), cover=None)
        if not 1 <= number <= len(book.chapters):
            raise Refusal(f"The book has no chapter {number}.", 404, "number")
        alone = replace(book, chapters=[book.chapters[number - 1]])
        narration = _narration(volume, alone, reading, speaker, options)
        (chapter,) = narration.report().chapters
        names = ("text", "written", "speaker", "pause")
        pieces = [{name: getattr(piece, name) for name in names} for piece in chapter.pieces]
        if reading.phonemes:
            for piece, phonemes in zip(pieces, narration.phonemes(), strict=True):
                piece["phonemes"] = phonemes
        return {"title": chapter.title, "pieces": pieces}

    async with service.turns["book"]:
        return await in_thread(plan)


async def make(service: Service, order: Any, folder: Path, brake: Brake) -> list[Output]:
    """What it makes stays with the book, so the job has no outputs of its own."""
    id, run, settings, rejected = order
    volume, reading = shelf.find(id), parse(Reading, settings)
    brake("loading", 0)
    async with volume.turn(), AsyncExitStack() as held:
        told = held.enter_context(notices.copied())
        try:
            model, options = await _cast(service, volume, reading)
            hold = partial(service.models.hold, is_patient=True)
            speaker = await held.enter_async_context(hold(model))
            checker = _checker(service, reading)
            # Only the speaker waits for room: two jobs that each held one could wait for ever.
            check = checker and await held.enter_async_context(service.models.hold(checker))
            book = await in_thread(volume.book)
            narration = await in_thread(
                partial(_narration, volume, book, reading, speaker, options, check)
            )
            spoken = service.metrics.spoken.labels(model.name)
            reporter = _Reporter(volume, run, narration, spoken, told)
            await in_thread(partial(reporter.run, settings, rejected, brake), brake.stop)
        except Exception as error:
            refusal = explain(error, id)
            ending = {"run": run, "status": "failed", "error": refusal.describe()}
            with suppress(Error):  # On a full disk, only the job can say why it failed.
                await in_thread(lambda: volume.write("report", volume.read("report") | ending))
            raise refusal from None
    return []


class _Reporter:
    def __init__(
        self, volume: Volume, run: str, narration: Narration, spoken: Counter, told: list[str]
    ) -> None:
        self._volume, self._run, self._narration = volume, run, narration
        self._spoken, self._told = spoken, told
        self._seconds: float | None = None
        self._due = 0.0

    def run(self, settings: Json, rejected: list[Json], brake: Brake) -> None:
        def tell(progress: Progress) -> None:
            brake("narrating" if progress.done < progress.total else "encoding", progress.share)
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


async def _cast(service: Service, volume: Volume, reading: Reading) -> tuple[Model, Json]:
    for name in reading.pick(["ref_audio", "speaker_embedding"]):
        raise Refusal("For a book, save the voice first and give its name.", param=name)
    chapters = (await in_thread(partial(volume.read, "book")))["chapters"]
    return await cast(service, reading, " ".join(chapter["opening"] for chapter in chapters[:20]))


def _checker(service: Service, reading: Reading) -> Model | None:
    if not reading.check and reading.check_model:
        raise Refusal("A check_model is given, but the check is off.", param="check_model")
    model = service.directory.find(reading.check_model, "transcription") if reading.check else None
    if model and model.checkpoint.family != "whisper":
        raise Refusal(f"The check needs a Whisper model, not {model.name}.", param="check_model")
    return model


def _narration(
    volume: Volume,
    book: Book,
    reading: Reading,
    speaker: Speaker,
    options: Json,
    checker: Any = None,
) -> Narration:
    options = options | reading.pick(["takes"]) | {"check": checker}
    return Narration(book, volume.output(reading.response_format), speaker, **options)
