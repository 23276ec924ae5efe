"""Encoding a book on every core while its later pieces are still being made.

A part is encoded in one go: a section of an m4b, whose packets are then only copied, or
else a whole file. Parts are kept by their contents, so after an edit most are not encoded again.
"""

import os
import shutil
import threading
from collections import deque
from collections.abc import Container
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tonearm.audio.encode import FORMATS, Encoder, Format, Tags, nearest_rate, splice
from tonearm.cores import usable_cores
from tonearm.errors import Error, unknown
from tonearm.files import PathLike, check_writable, user_path, write_atomically, write_errors
from tonearm.tasks.narration.plan import digest
from tonearm.tasks.narration.store import VERSION, Store
from tonearm.tasks.narration.timeline import Layout, Timeline
from tonearm.text.books.outline import Book
from tonearm.workers import Worker, spare_cores

# The fast coder is twice as quick as the default one, and this rate is generous for speech.
AAC = Format("mp4", "aac", 64_000, {"brand": "M4A ", "flush_packets": "0"}, {"aac_coder": "fast"})
BOOK_FORMATS = FORMATS | {"m4b": AAC, "m4a": AAC, "mp3": Format("mp3", "libmp3lame", 192_000)}
SHOP_MP3_RATE = 44_100
MAX_THREADS = 4  # More would only queue for the GIL, so processes take their place.


@dataclass(frozen=True)
class Output:
    path: Path
    extension: str
    is_folder: bool

    @staticmethod
    def parse(output: PathLike, format: str | None) -> "Output":
        path = Path(os.path.realpath(user_path(output)))
        suffix = Path(output).suffix[1:].lower()
        is_folder = (
            path.is_dir() or not suffix.isalnum() or os.fspath(output).endswith(("/", os.sep))
        )
        extension = str(format or ("mp3" if is_folder else suffix)).lower()
        if extension not in BOOK_FORMATS:
            raise unknown("format", extension, BOOK_FORMATS)
        if not is_folder and extension != suffix:
            raise Error(f"The format is for a folder of chapters; {output} names its own.")
        if not os.fspath(output) or not path.name or (is_folder and path.is_file()):
            raise Error(f"Cannot write a folder of chapters at {os.fspath(output)!r}.")
        return Output(path, extension, is_folder)

    @property
    def pieces(self) -> Path:
        """Shared by book.m4b, book.mp3 and book/, so that another format costs no speech."""
        return self.path.with_name(f"{self.path.name if self.is_folder else self.path.stem}.pieces")

    def files(self, chapters: int) -> list[Path]:
        """Chapters are named by number alone, since a title is not to be trusted with a path."""
        if not self.is_folder:
            return [self.path]
        width = max(2, len(str(chapters)))
        return [self.path / f"{n:0{width}}.{self.extension}" for n in range(1, chapters + 1)]

    def check(self) -> None:
        if not self.is_folder or self.path.is_dir():
            check_writable(self.path / "chapter" if self.is_folder else self.path)

    def rate_for(self, rate: int) -> int:
        format = BOOK_FORMATS[self.extension]
        return SHOP_MP3_RATE if self.extension == "mp3" else nearest_rate(format, rate)


class Binder:
    def __init__(self, book: Book, timeline: Timeline, output: Output, store: Store) -> None:
        self._book, self._timeline, self._output, self._store = book, timeline, output, store
        self._format = BOOK_FORMATS[output.extension]
        self._is_spliced = self._format is AAC and not output.is_folder
        every = [section for chapter in timeline.sections for section in chapter]
        whole = [[section] for section in every] if self._is_spliced else [every]
        self._parts = timeline.sections if output.is_folder else whole
        kind = "chapters" if output.is_folder else "book"
        self._folder = store.folder / f"{kind}-{output.extension}"
        self._futures: list[Future[Path]] = []
        self._unfinished: set[Future[Path]] = set()
        self._threads = ThreadPoolExecutor(min(usable_cores(), MAX_THREADS), "tonearm")
        count = min(spare_cores(), len(self._parts))
        self._most_workers, self._workers = count if count > MAX_THREADS else 0, deque[Worker]()
        self._ready = 0  # Sections of the next part whose lines are all made.
        self._stopped = threading.Event()

    @property
    def share(self) -> float:
        return (len(self._futures) - len(self._unfinished)) / len(self._parts)

    def advance(self, unmade: Container[str], patience: float = 0) -> None:
        """Start the parts that have no line with one of these keys, and raise any that failed."""
        while len(self._futures) < len(self._parts):
            part = self._parts[len(self._futures)]
            if any(line.key in unmade for line in part[self._ready].lines):
                break
            self._ready = (self._ready + 1) % len(part)
            if not self._ready:
                self._futures.append(self._start(len(self._futures)))
                self._unfinished.add(self._futures[-1])
        done, self._unfinished = wait(self._unfinished, patience)
        for future in done:
            future.result()

    def finish(self) -> None:
        """Put the output in place, once every part is encoded."""
        parts, path = [future.result() for future in self._futures], self._output.path
        with write_errors(path):
            if self._output.is_folder:
                self._place_chapters(parts)
            elif self._is_spliced:
                with write_atomically(path, self._store.folder) as file:
                    splice(parts, file, self._format, self._tags(0))
            else:
                _copy_whole(parts[0], path, self._store.folder)
            for outdated in set(self._folder.glob("*.encoded")).difference(parts):
                outdated.unlink()

    def close(self) -> None:
        self._stopped.set()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.shutdown()

    def _start(self, index: int) -> Future[Path]:
        layouts = [self._timeline.lay_out(section) for section in self._parts[index]]
        tags = Tags() if self._is_spliced else self._tags(index)
        path = self._folder / f"{digest(VERSION, self._format, tags, layouts)}.encoded"
        work = partial(_encode, path, layouts, self._format, tags, self._output)
        if path.exists() or not self._most_workers:
            return self._threads.submit(work, self._stopped)
        has_room = len(self._workers) < self._most_workers
        self._workers.append(Worker() if has_room else self._workers.popleft())
        return self._workers[-1].submit(work)

    def _tags(self, index: int) -> Tags:
        book, titles = self._book, self._timeline.titles
        names = {"title": book.title, "album": book.title, "genre": "Audiobook"}
        if book.author:
            names |= {"artist": book.author, "album_artist": book.author}
        if self._format is AAC:
            names["media_type"] = "2"  # Apple's number for an audiobook.
        if self._output.is_folder:
            track = {"title": titles[index], "track": f"{index + 1}/{len(titles)}"}
            return Tags(names | track, book.cover)
        times = (chapter[:2] for chapter in self._timeline.times())
        return Tags(names, book.cover, [(t, *span) for t, span in zip(titles, times, strict=True)])

    def _place_chapters(self, parts: list[Path]) -> None:
        """In a folder that exists, only ours are replaced."""
        path, staging = self._output.path, self._folder / "staging"
        shutil.rmtree(staging, ignore_errors=True)
        staging.mkdir()
        names = [file.name for file in self._output.files(len(parts))]
        for part, name in zip(parts, names, strict=True):
            _copy_whole(part, staging / name)
        listing = self._folder / "placed"  # Its files' names are those of the last run's chapters.
        listing.mkdir(exist_ok=True)
        for name in names:
            (listing / name).touch()
        if not path.exists():
            staging.rename(path)
        for file_path in sorted(staging.glob("*")):
            # A move is a copy onto another disk, and on Windows onto an older file.
            shutil.move(file_path, path / file_path.name, _copy_whole)
        for name in {entry.name for entry in listing.iterdir()}.difference(names):
            (path / name).unlink(missing_ok=True)
            (listing / name).unlink()


def _encode(
    path: Path,
    layouts: list[Layout],
    format: Format,
    tags: Tags,
    output: Output,
    stopped: threading.Event | None = None,
) -> Path:
    if path.exists():
        return path
    store = Store(output.pieces)
    with write_errors(path.parent):
        path.parent.mkdir(exist_ok=True)
    with (
        write_atomically(path, store.folder) as file,
        Encoder(file, format, output.path, tags) as encoder,
    ):
        for layout in layouts:
            for samples in layout.samples(store):
                if stopped and stopped.is_set():
                    raise CancelledError
                encoder.write(samples, layout.rate)
    return path


def _copy_whole(source: PathLike, target: PathLike, scratch: Path | None = None) -> None:
    with write_atomically(target, scratch) as file, Path(source).open("rb") as whole:
        shutil.copyfileobj(whole, file)
