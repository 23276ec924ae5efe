"""Starting and stopping the work on a book of the shelf, which has one job at a time."""

import threading
from contextlib import suppress
from functools import partial

from tonearm import notices
from tonearm.errors import Error
from tonearm.server.board import Board
from tonearm.server.book_views import OPEN, is_completed, job_of, of_this_run, pieces_of, summary
from tonearm.server.errors import Refusal
from tonearm.server.narrations import KIND
from tonearm.server.replies import Json, new_id
from tonearm.server.service import Service
from tonearm.server.shelf import Volume, format_of
from tonearm.server.threads import in_thread
from tonearm.tasks.narration.store import Store
from tonearm.tasks.narration.unused import Amount, Unused

PACE = 15  # characters of text in a second of speech
_ordering = threading.Lock()


async def order(service: Service, volume: Volume, settings: Json, redo: Json | None = None) -> None:
    """`redo` is a piece of the book's report."""
    await service.home(partial(_submit, volume, settings, redo, notices.take()))
    service.has_new_job.set()


def cancel(volume: Volume, board: Board) -> None:
    with _ordering, suppress(Error):  # The job may be long gone.
        last = volume.read("order")
        if board.cancel(KIND, last.get("job", ""))["status"] == "cancelled":
            volume.write("order", last | {"stopped_by": "client"})


async def prune(service: Service, volume: Volume) -> None:
    def finished_report() -> Json:
        if not is_completed(volume.read("order"), report := volume.read("report")):
            raise Refusal("Finish the narration first, since it may need these pieces.", 409)
        return report

    def remove() -> None:
        report = finished_report()
        store = Store(volume.folder / report["folder"])
        with store.locked("the book"):
            Unused(store).remove()
        volume.write("report", report | {"unused": vars(Amount())})

    await in_thread(finished_report)  # Before the turn too, which a job holds for hours.
    async with volume.turn():
        await in_thread(remove)


def _submit(
    volume: Volume, settings: Json, redo: Json | None, told: list[str], board: Board
) -> None:
    with _ordering:
        last, report = volume.read("order"), volume.read("report")
        if job_of(last, board).get("status") in OPEN:
            raise Refusal("The book is already being narrated; wait for that, or stop it.", 409)
        # The takes to replace stay with the order until a run completes, so that a stop loses none.
        rejected = [] if is_completed(last, report) else last.get("rejected", [])
        if redo and redo["file"]:
            rejected = [*rejected, {name: redo[name] for name in ("number", "text", "file")}]
        if is_completed(last, report) and volume.output(format_of(last["settings"])).exists():
            volume.label(last["settings"], report["duration"])  # Version 0.1.0 wrote no labels.
        run = new_id("run")  # It tells this job's report from an earlier one's.
        size = _seconds_to_make(volume, settings, rejected)
        job = board.submit(KIND, (volume.id, run, settings, rejected), told, size)["id"]
        facts = dict(job=job, run=run, settings=settings, rejected=rejected)
        try:
            # A server that dies cannot say so, so it is to blame unless a client cancels.
            volume.write("order", facts | {"stopped_by": "server"})
        except Error:  # Nothing could follow or stop the job.
            board.cancel(KIND, job)
            raise


def _seconds_to_make(volume: Volume, settings: Json, rejected: list[Json]) -> float:
    """Roughly, so that a redo or a short book need not wait for long ones."""
    last, report = volume.read("order"), volume.read("report")
    if last.get("settings") != settings or not pieces_of(of_this_run(last, report)):
        return float(summary(volume)["characters"] / PACE)
    unmade = [piece for piece in pieces_of(report) if not piece["takes"]]
    return sum(len(piece["text"]) for piece in unmade + rejected) / PACE
