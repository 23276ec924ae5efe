"""Starting and stopping the work on a stored book, which has one job at a time."""

import threading
from contextlib import suppress
from functools import partial

from tonearm import notices
from tonearm.errors import Error
from tonearm.server.errors import Refusal
from tonearm.server.ids import Json, new_id
from tonearm.server.services.book_views import (
    OPEN,
    is_completed,
    job_of,
    of_this_run,
    pieces_of,
    summary,
)
from tonearm.server.services.narration import KIND
from tonearm.server.state.book_store import StoredBook, format_of
from tonearm.server.state.job_queue import JobQueue
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks.narration.store import Store
from tonearm.tasks.narration.unused import Amount, Unused

PACE = 15  # characters of text in a second of speech
_ordering = threading.Lock()


async def order(
    replica: Replica, stored: StoredBook, settings: Json, redo: Json | None = None
) -> None:
    """`redo` is a piece of the book's report."""
    await replica.on_primary(partial(_submit, stored, settings, redo, notices.take()))
    replica.has_new_job.set()


def cancel(stored: StoredBook, job_queue: JobQueue) -> None:
    with _ordering, suppress(Error):  # The job may be long gone.
        last = stored.read("order")
        if job_queue.cancel(KIND, last.get("job", ""))["status"] == "cancelled":
            stored.write("order", last | {"stopped_by": "client"})


async def prune(replica: Replica, stored: StoredBook) -> None:
    def finished_report() -> Json:
        if not is_completed(stored.read("order"), report := stored.read("report")):
            raise Refusal("Finish the narration first, since it may need these pieces.", 409)
        return report

    def remove() -> None:
        report = finished_report()
        store = Store(stored.folder / report["folder"])
        with store.locked("the book"):
            Unused(store).remove()
        stored.write("report", report | {"unused": vars(Amount())})

    await in_thread(finished_report)  # Before the turn too, which a job holds for hours.
    async with stored.turn():
        await in_thread(remove)


def _submit(
    stored: StoredBook, settings: Json, redo: Json | None, told: list[str], job_queue: JobQueue
) -> None:
    with _ordering:
        last, report = stored.read("order"), stored.read("report")
        if job_of(last, job_queue).get("status") in OPEN:
            raise Refusal("The book is already being narrated; wait for that, or stop it.", 409)
        # The takes to replace stay with the order until a run completes, so that a stop loses none.
        rejected = [] if is_completed(last, report) else last.get("rejected", [])
        if redo and redo["file"]:
            rejected = [*rejected, {name: redo[name] for name in ("number", "text", "file")}]
        if is_completed(last, report) and stored.output(format_of(last["settings"])).exists():
            stored.label(last["settings"], report["duration"])  # Version 0.1.0 wrote no labels.
        run = new_id("run")  # It tells this job's report from an earlier one's.
        size = _seconds_to_make(stored, settings, rejected)
        job = job_queue.submit(KIND, (stored.id, run, settings, rejected), told, size)["id"]
        facts = dict(job=job, run=run, settings=settings, rejected=rejected)
        try:
            # A server that dies cannot say so, so it is to blame unless a client cancels.
            stored.write("order", facts | {"stopped_by": "server"})
        except Error:  # Nothing could follow or stop the job.
            job_queue.cancel(KIND, job)
            raise


def _seconds_to_make(stored: StoredBook, settings: Json, rejected: list[Json]) -> float:
    """Roughly, so that a redo or a short book need not wait for long ones."""
    last, report = stored.read("order"), stored.read("report")
    if last.get("settings") != settings or not pieces_of(of_this_run(last, report)):
        return float(summary(stored)["characters"] / PACE)
    unmade = [piece for piece in pieces_of(report) if not piece["takes"]]
    return sum(len(piece["text"]) for piece in unmade + rejected) / PACE
