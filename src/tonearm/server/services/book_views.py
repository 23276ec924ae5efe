"""A stored book as a client sees it, put together from its notes and its job."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import get_args

import tonearm
from tonearm import notices
from tonearm.errors import Error
from tonearm.server.errors import Refusal
from tonearm.server.ids import Json
from tonearm.server.services.narration import KIND
from tonearm.server.state.book_store import BookFormat, StoredBook, format_of
from tonearm.server.state.job_queue import JobQueue
from tonearm.server.state.replica import Replica
from tonearm.server.threads import in_thread
from tonearm.tasks.narration.report import count_reasons
from tonearm.text.books.outline import Book, Chapter

OPENING, MAX_DOUBTS = 160, 200  # characters of a chapter, and pieces, in a book's record
MAX_NOTICES = 500
OPEN = ("queued", "in_progress")


async def view(replica: Replica, stored: StoredBook) -> Json:
    order = stored.read("order")
    # The job is read first, because its report is final before it ends.
    job = await replica.on_primary(partial(job_of, order))
    return await in_thread(partial(_view, stored, order, job, await contents(replica, stored)))


def summary(stored: StoredBook) -> Json:
    book = stored.read("book")
    facts = {name: book[name] for name in ("title", "author", "language", "filename", "created_at")}
    size = sum(chapter["characters"] for chapter in book["chapters"])
    return {"id": stored.id, "object": "book", **facts, "characters": size}


async def contents(replica: Replica, stored: StoredBook) -> Json:
    """Its chapters and what is left out of them, as this version of tonearm reads its source."""
    known = await in_thread(partial(stored.read, "contents"))
    if known.get("reader") == tonearm.__version__:
        return known
    async with replica.turns["book"]:
        return await in_thread(partial(_read_again, stored))


def contents_of(book: Book, told: Sequence[str]) -> Json:
    return {
        "reader": tonearm.__version__,
        "chapters": list(map(_outline, book.chapters)),
        "notices": list(told),
        "left_out_counts": count_reasons(book.left_out),
        "left_out": [vars(text) | {"chapter": text.chapter + 1} for text in book.left_out],
    }


def files(stored: StoredBook) -> list[Json]:
    """Its audio, newest first. A file's settings are None if it is not known how it was made."""
    labels = stored.read("files").get("files", [])
    order, report = stored.read("order"), stored.read("report")
    found = []
    for format in get_args(BookFormat):
        with suppress(FileNotFoundError):
            status = stored.output(format).stat()
            file: Json = {"format": format, "bytes": status.st_size}
            label = next((label for label in labels if file.items() <= label.items()), None)
            if is_completed(order, report) and format_of(order["settings"]) == format:
                label = {"settings": order["settings"], "duration": report["duration"]}
            unknown = {"settings": None, "duration": None}
            found.append((status.st_mtime_ns, file | (label or unknown)))
    return [file for _, file in sorted(found, key=lambda pair: -pair[0])]


def job_of(order: Json, job_queue: JobQueue) -> Json:
    with suppress(Refusal):
        return job_queue.view(KIND, order.get("job", ""))
    return {}


def of_this_run(order: Json, report: Json) -> Json:
    return report if order and report.get("run") == order["run"] else {}


def is_completed(order: Json, report: Json) -> bool:
    return of_this_run(order, report).get("status") == "completed"


def pieces_of(report: Json) -> list[Json]:
    return [piece for chapter in report.get("chapters", ()) for piece in chapter["pieces"]]


def shown(piece: Json) -> Json:
    facts = {name: value for name, value in piece.items() if name != "file"}
    return {"can_redo": bool(piece["takes"])} | facts


def _view(stored: StoredBook, order: Json, job: Json, contents: Json) -> Json:
    report, audio = stored.read("report"), files(stored)
    own = of_this_run(order, report)
    status = own.get("status") or ("stopped" if order else "new")
    status = job["status"] if job.get("status") in (*OPEN, "failed") else status
    stopped_by = "client" if job else order.get("stopped_by")
    pieces = pieces_of(report)
    doubts = [piece for piece in pieces if piece["fault"]]
    rejected = {(take["number"], take["file"]) for take in order.get("rejected", ())}
    redo = [p["number"] for p in pieces if (p["number"], p["file"]) in rejected]
    told = (notice for source in (contents, own, job) for notice in source.get("notices", ()))
    return summary(stored) | {
        "status": status,
        "stopped_by": stopped_by if status == "stopped" else None,
        "stage": job.get("stage"),
        "progress": 1.0 if status == "completed" else job.get("progress", 0.0),
        "seconds_left": own.get("seconds_left") if status == "in_progress" else None,
        "error": own.get("error") or job.get("error"),
        "notices": _first_notices(list(dict.fromkeys(told))),
        "settings": order.get("settings"),
        "duration": report.get("duration"),
        "format": audio[0]["format"] if audio else format_of(order.get("settings", {})),
        "has_content": bool(audio),
        "files": audio,
        "unused": own.get("unused"),
        "left_out": contents["left_out_counts"],
        **_counts(pieces),
        "chapters": list(map(_chapter, report.get("chapters", ()))) or contents["chapters"],
        "doubts": list(map(shown, doubts[:MAX_DOUBTS])),
        "redo": [] if status == "completed" else redo,
    }


def _first_notices(told: list[str]) -> list[str]:
    if (rest := len(told) - MAX_NOTICES) <= 1:
        return told
    return [
        *told[:MAX_NOTICES],
        f"There are {rest:,} more notices; a chapter's dry run has its own.",
    ]


def _read_again(stored: StoredBook) -> Json:
    facts = stored.read("book")
    with notices.collected() as told:
        try:
            contents = contents_of(stored.book(), told)
        except Error as error:  # Its audio must still be within reach.
            contents = contents_of(Book("", []), [str(error)]) | {"chapters": facts["chapters"]}
    with suppress(Error):  # A full disk only means reading it again next time.
        stored.write("contents", contents)
    return contents


def _outline(chapter: Chapter) -> Json:
    opening = next((block.text for block in chapter.blocks if block.text and not block.level), "")
    size = sum(len(block.text) for block in chapter.blocks)
    return {"title": chapter.title, "characters": size, "opening": opening[:OPENING]}


def _chapter(chapter: Json) -> Json:
    return {name: chapter[name] for name in ("title", "start", "end")} | _counts(chapter["pieces"])


def _counts(pieces: list[Json]) -> Json:
    made, doubtful = (sum(bool(piece[name]) for piece in pieces) for name in ("takes", "fault"))
    return {"pieces": len(pieces), "pieces_made": made, "pieces_doubtful": doubtful}
