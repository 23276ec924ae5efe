"""The job that narrates a book of the shelf, and keeps its report up to date."""

import time
from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Literal

from prometheus_client import Counter

from tonearm.server import shelf
from tonearm.server.bodies import parse
from tonearm.server.casting import Delivery, cast
from tonearm.server.directory import Model
from tonearm.server.errors import Refusal, explain
from tonearm.server.jobs import Output
from tonearm.server.replies import Json
from tonearm.server.service import Service
from tonearm.server.shelf import Volume
from tonearm.server.threads import Brake, in_thread
from tonearm.tasks.narration.narrator import Narration
from tonearm.tasks.narration.pace import Progress
from tonearm.tasks.speech import Speaker
from tonearm.text.books import read_book

KIND = "narration"
REHEARSED = 9  # chapters
REPORT_SECONDS, REPORT_SHARE = 1, 0.02  # A long book's report is written less often.


class Reading(Delivery):
    check: bool = True
    check_model: str | None = None
    takes: int | None = None
    response_format: Literal["m4b", "mp3", "opus", "flac", "wav"] = "m4b"


async def rehearse(service: Service, volume: Volume, reading: Reading) -> None:
    """Refuse bad settings now, with no weights loaded. Planning a whole novel takes seconds."""
    model, options = await _cast(service, volume, reading)
    _checker(service, reading)
    speaker = await service.models.blank(model)
    await in_thread(partial(_narration, volume, reading, speaker, options, None, REHEARSED))


async def make(service: Service, order: Any, folder: Path, brake: Brake) -> list[Output]:
    """What it makes stays with the book, so the job has no outputs of its own."""
    id, run, fields, redo = order
    volume, reading = shelf.find(id), parse(Reading, fields)
    brake("loading", 0)
    async with volume.turn(), AsyncExitStack() as held:
        try:
            model, options = await _cast(service, volume, reading)
            hold = partial(service.models.hold, is_patient=True)
            speaker = await held.enter_async_context(hold(model))
            checker = _checker(service, reading)
            # Only the speaker waits for room: two jobs that each held one could wait for ever.
            check = checker and await held.enter_async_context(service.models.hold(checker))
            narration = await in_thread(
                partial(_narration, volume, reading, speaker, options, check)
            )
            reporter = _Reporter(volume, run, narration, service.metrics.spoken.labels(model.name))
            await in_thread(partial(reporter.run, redo, brake), brake.stop)
        except Exception as error:
            refusal = explain(error, id)
            ending = {"run": run, "status": "failed", "error": refusal.describe()}
            await in_thread(lambda: volume.write("report", volume.read("report") | ending))
            raise refusal from None
    return []


class _Reporter:
    def __init__(self, volume: Volume, run: str, narration: Narration, spoken: Counter) -> None:
        self._volume, self._run, self._narration, self._spoken = volume, run, narration, spoken
        self._seconds: float | None = None
        self._due = 0.0

    def run(self, redo: list[int], brake: Brake) -> None:
        def tell(progress: Progress) -> None:
            brake("narrating" if progress.done < progress.total else "encoding", progress.share)
            if time.monotonic() > self._due:
                self._write(seconds_left=progress.seconds_left)

        self._write()
        try:
            self._narration.run(redo=redo, progress=tell)
        except BaseException:
            self._write()
            raise
        self._write(status="completed")

    def _write(self, **facts: object) -> None:
        started, report = time.monotonic(), self._narration.report()
        chapters = [vars(c) | {"pieces": list(map(vars, c.pieces))} for c in report.chapters]
        place = {"folder": self._narration.folder.name, "duration": report.duration}
        self._volume.write("report", {"run": self._run, **facts, **place, "chapters": chapters})
        seconds = sum(piece.seconds or 0 for piece in report.pieces)
        if self._seconds is not None:
            self._spoken.inc(max(seconds - self._seconds, 0))
        self._seconds = seconds
        self._due = started + max(REPORT_SECONDS, (time.monotonic() - started) / REPORT_SHARE)


async def _cast(service: Service, volume: Volume, reading: Reading) -> tuple[Model, Json]:
    chapters = (await in_thread(partial(volume.read, "book")))["chapters"]
    return await cast(service, reading, " ".join(chapter["opening"] for chapter in chapters[:20]))


def _checker(service: Service, reading: Reading) -> Model | None:
    if not reading.check and reading.check_model:
        raise Refusal("A check_model applies only with the check on.", param="check_model")
    model = service.directory.find(reading.check_model, "transcription") if reading.check else None
    if model and model.checkpoint.family != "whisper":
        raise Refusal(f"The check needs Whisper, which {model.name} is not.", param="check_model")
    return model


def _narration(
    volume: Volume,
    reading: Reading,
    speaker: Speaker,
    options: Json,
    check: Any,
    chapters: int | None = None,
) -> Narration:
    facts = volume.read("book")
    book = read_book(volume.source.read_bytes(), facts["encoding"], facts["filename"])
    book = replace(
        book, title=facts["title"], author=facts["author"], chapters=book.chapters[:chapters]
    )
    output = volume.output(reading.response_format)
    return Narration(book, output, speaker, check=check, **options, **reading.pick(["takes"]))
