"""Books: upload one, see its chapters, narrate it, hear and redo its pieces, and download it."""

import threading
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Request, Response
from pydantic import Field

from tonearm.audio.packing import MEDIA_TYPES
from tonearm.errors import Error
from tonearm.server import narrations, shelf
from tonearm.server.board import Board
from tonearm.server.bodies import Body, Recording, documented, exchange_of, read, read_clip
from tonearm.server.errors import Refusal, blaming
from tonearm.server.narrations import KIND, Reading
from tonearm.server.replies import Json, file_reply, json_reply, new_id
from tonearm.server.service import Service
from tonearm.server.shelf import Volume
from tonearm.server.threads import in_thread
from tonearm.text.books import read_book
from tonearm.text.books.outline import MAX_TITLE, Chapter

router = APIRouter(prefix="/v1/books", tags=["books"])
OPENING, MAX_DOUBTS = 160, 200  # characters of a chapter, and pieces, in a book's record
_OPEN = ("queued", "in_progress")
_ordering = threading.Lock()


class NewBook(Body):
    file: Recording
    filename: str | None = Field(default=None, max_length=255)  # by default, the upload's
    title: str | None = Field(default=None, max_length=MAX_TITLE)
    author: str | None = Field(default=None, max_length=MAX_TITLE)
    encoding: str | None = None


@router.post("", status_code=201, openapi_extra=documented(NewBook))
async def create_book(request: Request) -> Response:
    """Reads an EPUB, HTML, Markdown or text file into chapters, and keeps it."""
    service, body = exchange_of(request).service, await read(request, NewBook)
    upload = (await request.form()).get("file") if exchange_of(request).is_form else None
    name = body.filename or getattr(upload, "filename", None) or ""
    name = name.replace("\\", "/").rpartition("/")[2][-255:]

    def keep() -> Volume:
        source = read_clip(body.file, "file")
        with blaming("file"):
            book = read_book(source, body.encoding, name)
        names = {"title": body.title or book.title, "author": body.author or book.author}
        facts = {"filename": name, "encoding": body.encoding, "language": book.language}
        outline = {"created_at": time.time(), "chapters": list(map(_outline, book.chapters))}
        return shelf.add(source, names | facts | outline)

    async with service.turns["book"]:
        volume = await in_thread(keep)
    return json_reply(await _view(service, volume), 201, {"location": f"/v1/books/{volume.id}"})


@router.get("")
async def list_books(request: Request) -> Response:
    """Newest first, without their state. A damaged one is left out."""

    def listed() -> list[Json]:
        books = []
        for volume in shelf.volumes():
            with suppress(Error, KeyError):
                books.append(_summary(volume, volume.read("book")))
        return sorted(books, key=lambda book: -book["created_at"])

    return json_reply({"object": "list", "data": await in_thread(listed)})


@router.get("/{id}")
async def get_book(request: Request, id: str) -> Response:
    """Its status and progress, its chapters, and its doubtful pieces."""
    return json_reply(await _view(exchange_of(request).service, shelf.find(id)))


@router.post("/{id}/narrate", status_code=202, openapi_extra=documented(Reading))
async def narrate_book(request: Request, id: str) -> Response:
    """Makes whatever is missing for these settings, so it also resumes."""
    service, volume = exchange_of(request).service, shelf.find(id)
    reading = await read(request, Reading)
    for name in reading.pick(["ref_audio", "speaker_embedding"]):
        raise Refusal("For a book, save the voice first and give its name.", param=name)
    await narrations.rehearse(service, volume, reading)
    return await _order(service, volume, reading.pick(Reading.model_fields), [])


@router.post("/{id}/cancel")
async def cancel_book(request: Request, id: str) -> Response:
    """Finished pieces are kept."""
    service, volume = exchange_of(request).service, shelf.find(id)
    await service.home(partial(_cancel, volume))
    return json_reply(await _view(service, volume))


@router.delete("/{id}")
async def delete_book(request: Request, id: str) -> Response:
    """Stops it if need be, and removes it with its audio."""
    volume = shelf.find(id)
    await exchange_of(request).service.home(partial(_cancel, volume))
    async with volume.turn():
        (volume.folder / "book.json").unlink()  # From here on, nothing finds it.
    await in_thread(volume.remove)
    return json_reply({"id": id, "object": "book.deleted", "deleted": True})


@router.get("/{id}/content")
async def fetch_book(request: Request, id: str) -> Response:
    """The audio, as it was when a narration last finished."""
    volume = shelf.find(id)
    format = _format(volume.read("order"))
    return _file(request, volume.output(format), MEDIA_TYPES.get(format, "audio/mp4"), "book")


@router.get("/{id}/chapters/{number}")
async def get_chapter(id: str, number: int) -> Response:
    """With all its pieces, once a narration has begun. Chapters and pieces count from 1."""
    chapters = (await in_thread(partial(shelf.find(id).read, "report"))).get("chapters", [])
    if not 1 <= number <= len(chapters):
        raise Refusal(f"The narration has no chapter {number}.", 404, "number")
    chapter = chapters[number - 1]
    return json_reply(chapter | {"pieces": list(map(_shown, chapter["pieces"]))})


@router.get("/{id}/pieces/{number}/content")
async def fetch_piece(request: Request, id: str, number: int) -> Response:
    """The take that is kept, as WAV, at the model's own speed."""
    volume = shelf.find(id)
    report = await in_thread(partial(volume.read, "report"))
    name = _piece(report, number)["file"] or "none"
    return _file(request, volume.folder / report["folder"] / name, "audio/wav", "piece")


@router.post("/{id}/pieces/{number}/redo", status_code=202)
async def redo_piece(request: Request, id: str, number: int) -> Response:
    """Makes it afresh with the last settings, and writes the book again."""
    volume = shelf.find(id)
    _piece(await in_thread(partial(volume.read, "report")), number)
    return await _order(
        exchange_of(request).service, volume, volume.read("order")["settings"], [number]
    )


async def _order(service: Service, volume: Volume, settings: Json, redo: list[int]) -> Response:
    await service.home(partial(_submit, volume, settings, redo))
    service.has_new_job.set()
    return json_reply(await _view(service, volume), 202)


def _submit(volume: Volume, settings: Json, redo: list[int], board: Board) -> None:
    with _ordering:
        if _job(volume.read("order"), board).get("status") in _OPEN:
            raise Refusal("The book is being narrated; wait for that, or stop it.", 409)
        run = new_id("run")  # It tells this job's report from an earlier one's.
        job = board.submit(KIND, (volume.id, run, settings, redo))
        volume.write("order", {"job": job["id"], "run": run, "settings": settings})


def _cancel(volume: Volume, board: Board) -> None:
    with _ordering, suppress(Error):  # The job may be long gone.
        board.cancel(KIND, volume.read("order").get("job", ""))


def _job(order: Json, board: Board) -> Json:
    with suppress(Refusal):
        return board.view(KIND, order.get("job", ""))
    return {}


async def _view(service: Service, volume: Volume) -> Json:
    order = volume.read("order")
    # The job is read first, because its report is final before it ends.
    job = await service.home(partial(_job, order))
    book, report = await in_thread(lambda: (volume.read("book"), volume.read("report")))
    own = report if order and report.get("run") == order["run"] else {}
    status = own.get("status") or ("stopped" if order else "new")
    status = job["status"] if job.get("status") in (*_OPEN, "failed") else status
    pieces = _pieces(report)
    doubts = [piece for piece in pieces if piece["fault"]]
    return _summary(volume, book) | {
        "status": status,
        "stage": job.get("stage"),
        "progress": 1.0 if status == "completed" else job.get("progress", 0.0),
        "seconds_left": own.get("seconds_left") if status == "in_progress" else None,
        "error": own.get("error") or job.get("error"),
        "settings": order.get("settings"),
        "duration": report.get("duration"),
        "format": _format(order),
        "has_content": volume.output(_format(order)).exists(),
        **_counts(pieces),
        "chapters": list(map(_chapter, report.get("chapters", ()))) or book["chapters"],
        "doubts": list(map(_shown, doubts[:MAX_DOUBTS])),
    }


def _summary(volume: Volume, book: Json) -> Json:
    facts = {name: book[name] for name in ("title", "author", "language", "filename", "created_at")}
    size = sum(chapter["characters"] for chapter in book["chapters"])
    return {"id": volume.id, "object": "book", **facts, "characters": size}


def _outline(chapter: Chapter) -> Json:
    opening = next((block.text for block in chapter.blocks if block.text and not block.level), "")
    size = sum(len(block.text) for block in chapter.blocks)
    return {"title": chapter.title, "characters": size, "opening": opening[:OPENING]}


def _chapter(chapter: Json) -> Json:
    return {name: chapter[name] for name in ("title", "start", "end")} | _counts(chapter["pieces"])


def _counts(pieces: list[Json]) -> Json:
    made, doubtful = (sum(bool(piece[name]) for piece in pieces) for name in ("takes", "fault"))
    return {"pieces": len(pieces), "pieces_made": made, "pieces_doubtful": doubtful}


def _pieces(report: Json) -> list[Json]:
    return [piece for chapter in report.get("chapters", ()) for piece in chapter["pieces"]]


def _piece(report: Json, number: int) -> Json:
    if not 1 <= number <= len(pieces := _pieces(report)):
        raise Refusal(f"The narration has no piece {number}.", 404, "number")
    return pieces[number - 1]


def _shown(piece: Json) -> Json:
    return {name: value for name, value in piece.items() if name != "file"}


def _format(order: Json) -> str:
    return str(order.get("settings", {}).get("response_format", "m4b"))


def _file(request: Request, path: Path, media_type: str, noun: str) -> Response:
    try:
        file: Any = exchange_of(request).held.enter_context(path.open("rb"))
    except FileNotFoundError:
        raise Refusal(f"The {noun} has no audio yet.", 404, "id") from None
    return file_reply(file, media_type)
