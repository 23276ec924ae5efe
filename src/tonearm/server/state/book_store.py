"""The server's books, each a folder in the data folder, so that they outlast jobs and restarts.

Beside its source and its audio, a book has notes: `book` from its upload, `contents` from the last
reading of its source, `order` from the last request to narrate it, `report` from the job that does
so, and `files`, which says how each audio file was made. All but `book` can be missing.
"""

import asyncio
import json
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Literal

from filelock import FileLock, Timeout

from tonearm.errors import Error
from tonearm.files import data_folder, write_atomically, write_errors
from tonearm.server.errors import Refusal
from tonearm.server.ids import Json, new_id
from tonearm.text.books import read_book
from tonearm.text.books.outline import Book

VERSION, MAX_BOOKS = 1, 200
BookFormat = Literal["m4b", "mp3", "opus", "flac", "wav"]
_ID = re.compile(r"book_[0-9a-f]{24}")


@dataclass(frozen=True)
class StoredBook:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def source(self) -> Path:
        return self.folder / "source"

    def output(self, format: str) -> Path:
        return self.folder / f"audio.{format}"

    def book(self) -> Book:
        facts = self.read("book")
        try:
            source = self.source.read_bytes()
        except OSError:
            raise Error("The server has lost the book's file; upload it again.") from None
        book = read_book(source, facts["encoding"], facts["filename"])
        return replace(book, title=facts["title"], author=facts["author"])

    def read(self, note: str) -> Json:
        """Empty if there is no such note yet, or if it is damaged and can be made again."""
        path = self.folder / f"{note}.json"
        try:
            status = path.stat()
            return _read(path, (status.st_mtime_ns, status.st_size, status.st_ino))
        except FileNotFoundError:
            return {}

    def write(self, note: str, values: Json) -> None:
        self.read(note)  # It refuses another version's, which must not be overwritten.
        with write_atomically(self.folder / f"{note}.json") as file, write_errors("the book"):
            file.write(json.dumps({"version": VERSION, **values}).encode())

    def label(self, settings: Json, duration: float | None) -> None:
        """Note how the audio file of these settings' format was made."""
        format = format_of(settings)
        with write_errors("the book"):
            size = self.output(format).stat().st_size
        label = {"format": format, "bytes": size, "settings": settings, "duration": duration}
        others = [old for old in self.read("files").get("files", ()) if old["format"] != format]
        self.write("files", {"files": [label, *others]})

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Waits for any earlier job, which takes a moment to stop once it is cancelled."""
        lock = FileLock(self.folder / "lock")
        while True:
            find(self.id)  # Taking the lock would make a deleted book's folder again.
            try:
                lock.acquire(blocking=False)
                break
            except Timeout:
                await asyncio.sleep(0.1)
        try:
            yield
        finally:
            lock.release()

    def remove(self) -> None:
        with write_errors("the book"):
            shutil.rmtree(self.folder)


def format_of(settings: Json) -> str:
    return str(settings.get("response_format", "m4b"))


def add(source: bytes, facts: Json, contents: Json) -> StoredBook:
    if len(stored_books()) >= MAX_BOOKS:
        message = f"The server keeps at most {MAX_BOOKS} books; delete one to add another."
        raise Refusal(message, 413, code="too_large")
    stored = StoredBook(_root() / new_id("book"))
    with write_errors("the book"):
        _root().mkdir(mode=0o700, parents=True, exist_ok=True)
        stored.folder.mkdir()
        try:
            with write_atomically(stored.source) as file:
                file.write(source)
            stored.write("contents", contents)
            stored.write("book", facts)
        except BaseException:
            stored.remove()
            raise
    return stored


def find(id: str) -> StoredBook:
    if not (_ID.fullmatch(id) and (_root() / id / "book.json").exists()):
        raise Refusal("The server has no such book; it may have been deleted.", 404, "id")
    return StoredBook(_root() / id)


def stored_books() -> list[StoredBook]:
    return [StoredBook(note.parent) for note in _root().glob("book_*/book.json")]


@lru_cache(maxsize=12)  # A long book's report is megabytes, and clients poll it.
def _read(path: Path, state: object) -> Json:
    book = f"The book {path.parent.name}"
    try:
        values: Json = json.loads(path.read_bytes())
        version = values.pop("version")
    except (ValueError, AttributeError, KeyError, TypeError):
        if path.stem != "book":
            return {}  # The next narration writes it anew, and finds the pieces without it.
        raise Error(f"{book} has a damaged {path.name}; its folder still has its files.") from None
    if version != VERSION:
        raise Error(
            f"{book} has format version {version!r}, which this tonearm cannot read; "
            "upgrade tonearm."
        )
    return values


def _root() -> Path:
    return data_folder() / "books"
