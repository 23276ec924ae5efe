"""Encoding a book on every core while its later pieces are still being made.

A part is encoded in one go: a section of an m4b, whose packets are then only copied, or
else a whole file. Parts are kept by their contents, so after an edit most are not encoded again.
A part's name is the digest of what went into it, and then the checksum of what came out.
"""

import os
import threading
from collections import deque
from collections.abc import Container
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from functools import partial
from pathlib import Path

from tonearm.audio.encode import Encoder, Format, Tags, splice
from tonearm.cores import usable_cores
from tonearm.files import checksum, write_atomically, write_errors
from tonearm.outputs import Outputs
from tonearm.tasks.narration.output import AAC, BOOK_FORMATS, Output, copy_whole
from tonearm.tasks.narration.plan import digest
from tonearm.tasks.narration.store import VERSION, Store
from tonearm.tasks.narration.timeline import Layout, Timeline
from tonearm.text.books.outline import Book
from tonearm.workers import Worker, spare_cores

MAX_THREADS = 4  # More would only queue for the GIL, so processes take their place.


class BookEncoder:
    def __init__(self, book: Book, timeline: Timeline, output: Output, store: Store) -> None:
        self._book, self._timeline, self._output, self._store = book, timeline, output, store
        self._format = BOOK_FORMATS[output.extension]
        self._is_spliced = self._format is AAC and not output.is_folder
        every = [section for chapter in timeline.sections for section in chapter]
        whole = [[section] for section in every] if self._is_spliced else [every]
        self._parts = timeline.sections if output.is_folder else whole
        self._kept = {path.stem.partition("-")[0]: path for path in output.parts.glob("*.encoded")}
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

    def finish(self, outputs: Outputs) -> None:
        """Put the output in place, once every part is encoded."""
        parts, path = [future.result() for future in self._futures], self._output.path
        with write_errors(path):
            if self._output.is_folder:
                self._output.place_chapters(outputs, parts)
            elif self._is_spliced:
                with write_atomically(path, self._store.folder) as file:
                    splice(parts, file, self._format, self._tags(0))
            else:
                copy_whole(parts[0], path, self._store.folder)
            for outdated in set(self._output.parts.glob("*.encoded")).difference(parts):
                outdated.unlink()

    def close(self) -> None:
        self._stopped.set()
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.shutdown()

    def _start(self, index: int) -> Future[Path]:
        layouts = [self._timeline.lay_out(section) for section in self._parts[index]]
        tags = Tags() if self._is_spliced else self._tags(index)
        name = digest(VERSION, self._format, tags, layouts)
        kept = self._kept.get(name)
        work = partial(_encode, name, kept, layouts, self._format, tags, self._output)
        if (kept and kept.stem != name) or not self._most_workers:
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


def _encode(
    name: str,
    kept: Path | None,
    layouts: list[Layout],
    format: Format,
    tags: Tags,
    output: Output,
    stopped: threading.Event | None = None,
) -> Path:
    with suppress(OSError):
        if kept and kept.stem == f"{name}-{checksum(kept)}":
            return kept
    # Two chapters can be alike, and so be encoded at once under one name.
    store, path = Store(output.pieces), output.parts / f"{name}-{os.urandom(4).hex()}.encoded"
    with write_errors(output.pieces):
        output.parts.mkdir(exist_ok=True)
        with (
            write_atomically(path, store.folder) as file,
            Encoder(file, format, output.path, tags) as encoder,
        ):
            for layout in layouts:
                for samples in layout.samples(store):
                    if stopped and stopped.is_set():
                        raise CancelledError
                    encoder.write(samples, layout.rate)
        return path.replace(path.with_stem(f"{name}-{checksum(path)}"))
