"""The server's books, each a folder in the data folder, so that they outlast jobs and restarts.

Beside its source and its audio, a book has three notes, each with one writer: `book` from its
upload, `order` from the last request to narrate it, and `report` from the job that does so.
"""

import asyncio
import json
import re
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from filelock import FileLock, Timeout

from tonearm.errors import Error
from tonearm.files import data_folder, write_atomically, write_errors
from tonearm.server.errors import Refusal, too_large
from tonearm.server.replies import Json, new_id

VERSION, MAX_BOOKS = 1, 200
_ID = re.compile(r"book_[0-9a-f]{24}")


@dataclass(frozen=True)
class Volume:
    folder: Path

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def source(self) -> Path:
        return self.folder / "source"

    def output(self, format: str) -> Path:
        return self.folder / f"audio.{format}"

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


def add(source: bytes, facts: Json) -> Volume:
    if len(volumes()) >= MAX_BOOKS:
        raise too_large("number of books", f"{MAX_BOOKS}; delete one")
    volume = Volume(_root() / new_id("book"))
    with write_errors("the book"):
        _root().mkdir(mode=0o700, parents=True, exist_ok=True)
        volume.folder.mkdir()
        try:
            volume.source.write_bytes(source)
            volume.write("book", facts)
        except BaseException:
            volume.remove()
            raise
    return volume


def find(id: str) -> Volume:
    if not (_ID.fullmatch(id) and (_root() / id / "book.json").exists()):
        raise Refusal(f"There is no book {id!r}.", 404, "id")
    return Volume(_root() / id)


def volumes() -> list[Volume]:
    return [Volume(note.parent) for note in _root().glob("book_*/book.json")]


@lru_cache(maxsize=8)  # A long book's report is megabytes, and clients poll it.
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
