"""Books: upload one, see its chapters, narrate it, hear and redo its pieces, and download it."""

import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from tonearm import notices
from tonearm.audio.packing import MEDIA_TYPES
from tonearm.errors import Error
from tonearm.server.errors import Refusal, blaming
from tonearm.server.http.bodies import Body, Upload, context_of, documented, read, read_clip
from tonearm.server.http.replies import file_reply, json_reply
from tonearm.server.ids import Json
from tonearm.server.services import book_views, narration
from tonearm.server.services.book_orders import cancel, order, prune
from tonearm.server.services.book_views import pieces_of, shown, view
from tonearm.server.services.narration import DryRun, NarrationFields
from tonearm.server.state import book_store
from tonearm.server.state.book_store import StoredBook
from tonearm.server.threads import in_thread
from tonearm.tasks.narration.narrator import ALWAYS_THE_SAME
from tonearm.text.books import read_book
from tonearm.text.books.outline import MAX_TITLE

router = APIRouter(prefix="/v1/books", tags=["books"])
MAX_LEFT_OUT = 1000  # texts in one reply


class NewBook(Body):
    file: Upload
    filename: str | None = Field(default=None, max_length=255)  # by default, the upload's
    title: str | None = Field(default=None, max_length=MAX_TITLE)
    author: str | None = Field(default=None, max_length=MAX_TITLE)
    encoding: str | None = None


@router.post("", status_code=201, openapi_extra=documented(NewBook))
async def create_book(request: Request) -> Response:
    """Reads an EPUB, HTML, Markdown or text file into chapters, and keeps it."""
    replica, body = context_of(request).replica, await read(request, NewBook)
    upload = (await request.form()).get("file") if context_of(request).is_form else None
    name = body.filename or getattr(upload, "filename", None) or ""
    name = name.replace("\\", "/").rpartition("/")[2][-255:]

    def keep() -> StoredBook:
        source = read_clip(body.file, "file")
        with blaming("file"), notices.copied() as told:
            book = read_book(source, body.encoding, name)
        names = {"title": body.title or book.title, "author": body.author or book.author}
        facts = {"filename": name, "encoding": body.encoding, "language": book.language}
        contents = book_views.contents_of(book, told)
        outline = {"created_at": time.time(), "chapters": contents["chapters"]}
        return book_store.add(source, names | facts | outline, contents)

    async with replica.turns["book"]:
        stored = await in_thread(keep)
    return json_reply(await view(replica, stored), 201, {"location": f"/v1/books/{stored.id}"})


@router.get("")
async def list_books(request: Request) -> Response:
    """Newest first, without their state. A damaged one is left out."""

    def listed() -> list[Json]:
        books = []
        for stored in book_store.stored_books():
            with suppress(Error, KeyError):
                books.append(book_views.summary(stored))
        return sorted(books, key=lambda book: -book["created_at"])

    return json_reply({"object": "list", "data": await in_thread(listed)})


@router.get("/{id}")
async def get_book(request: Request, id: str) -> Response:
    """Its status and progress, its chapters, its doubtful pieces, and its audio files."""
    return json_reply(await view(context_of(request).replica, book_store.find(id)))


@router.get("/{id}/left-out")
async def list_left_out(
    request: Request,
    id: str,
    reason: str | None = None,
    offset: int = Query(0, ge=0),
    limit: int = Query(MAX_LEFT_OUT, ge=1, le=MAX_LEFT_OUT),
) -> Response:
    """The texts that are not read out, in the book's order. Chapters count from 1."""
    contents = await book_views.contents(context_of(request).replica, book_store.find(id))
    texts = [text for text in contents["left_out"] if reason in (None, text["reason"])]
    page = texts[offset : offset + limit]
    return json_reply({"object": "list", "data": page, "has_more": offset + limit < len(texts)})


@router.post("/{id}/narrate", status_code=202, openapi_extra=documented(NarrationFields))
async def narrate_book(request: Request, id: str) -> Response:
    """Makes whatever is missing for these settings, so it also resumes."""
    replica, stored = context_of(request).replica, book_store.find(id)
    reading = await read(request, NarrationFields)
    await narration.validate(replica, stored, reading)
    await order(replica, stored, reading.pick(NarrationFields.model_fields))
    return json_reply(await view(replica, stored), 202)


@router.post("/{id}/cancel")
async def cancel_book(request: Request, id: str) -> Response:
    """Finished pieces are kept."""
    replica, stored = context_of(request).replica, book_store.find(id)
    await replica.on_primary(partial(cancel, stored))
    return json_reply(await view(replica, stored))


@router.post("/{id}/prune")
async def prune_book(request: Request, id: str) -> Response:
    """Removes the kept pieces that none of its audio files uses."""
    replica, stored = context_of(request).replica, book_store.find(id)
    await prune(replica, stored)
    return json_reply(await view(replica, stored))


@router.delete("/{id}")
async def delete_book(request: Request, id: str) -> Response:
    """Stops it if need be, and removes it with its audio."""
    stored = book_store.find(id)
    await context_of(request).replica.on_primary(partial(cancel, stored))
    async with stored.turn():
        (stored.folder / "book.json").unlink()  # From here on, nothing finds it.
    await in_thread(stored.remove)
    return json_reply({"id": id, "object": "book.deleted", "deleted": True})


@router.get("/{id}/content")
async def fetch_book(request: Request, id: str, format: str | None = None) -> Response:
    """The audio as it was when a narration last finished, in any format or in this one."""
    stored = book_store.find(id)
    for file in await in_thread(partial(book_views.files, stored)):
        if format in (None, name := file["format"]):
            return _file(request, stored.output(name), MEDIA_TYPES.get(name, "audio/mp4"), "book")
    raise Refusal(f"The book has no {format or 'finished'} audio yet.", 404, "id")


@router.get("/{id}/chapters/{number}")
async def get_chapter(id: str, number: int) -> Response:
    """With all its pieces, once a narration has begun. Chapters and pieces count from 1."""
    chapters = (await in_thread(partial(book_store.find(id).read, "report"))).get("chapters", [])
    if not 1 <= number <= len(chapters):
        raise Refusal(f"The narration has no chapter {number}.", 404, "number")
    chapter = chapters[number - 1]
    return json_reply(chapter | {"pieces": list(map(shown, chapter["pieces"]))})


@router.post("/{id}/chapters/{number}/dry-run", openapi_extra=documented(DryRun))
async def dry_run_chapter(request: Request, id: str, number: int) -> Response:
    """What these settings would say, piece by piece. No weights are loaded."""
    replica, stored = context_of(request).replica, book_store.find(id)
    return json_reply(await narration.script(replica, stored, await read(request, DryRun), number))


@router.get("/{id}/pieces/{number}/content")
async def fetch_piece(request: Request, id: str, number: int) -> Response:
    """The take that is kept, as WAV, at the model's own speed."""
    stored = book_store.find(id)
    report = await in_thread(partial(stored.read, "report"))
    name = _piece(report, number)["file"] or "none"
    return _file(request, stored.folder / report["folder"] / name, "audio/wav", "piece")


@router.post("/{id}/pieces/{number}/redo", status_code=202)
async def redo_piece(request: Request, id: str, number: int) -> Response:
    """Makes it afresh with the last settings, and writes the book again."""
    replica, stored = context_of(request).replica, book_store.find(id)
    piece = _piece(await in_thread(partial(stored.read, "report")), number)
    if piece["file"] and not shown(piece)["can_redo"]:
        raise Refusal(f"Piece {number} {ALWAYS_THE_SAME}", param="number")
    if (settings := stored.read("order").get("settings")) is None:
        raise Refusal("The book's last settings are lost; narrate it again first.", 409)
    await order(replica, stored, settings, piece)
    return json_reply(await view(replica, stored), 202)


def _piece(report: Json, number: int) -> Json:
    if not 1 <= number <= len(pieces := pieces_of(report)):
        raise Refusal(f"The narration has no piece {number}.", 404, "number")
    return pieces[number - 1]


def _file(request: Request, path: Path, media_type: str, noun: str) -> Response:
    try:
        file: Any = context_of(request).held.enter_context(path.open("rb"))
    except FileNotFoundError:
        raise Refusal(f"The {noun} has no audio yet.", 404, "id") from None
    return file_reply(file, media_type)
