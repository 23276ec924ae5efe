"""The folder of a book's finished pieces, which outlives any run.

A piece is a 16-bit WAV file, on disk before its line is added to the journal. A key's last line
counts, if its file is whole, so a kill at any moment loses only what was not finished.
"""

import json
import threading
import wave
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from tonearm.audio.clip import Audio, from_pcm, to_pcm
from tonearm.errors import Error
from tonearm.files import write_atomically, write_errors

VERSION = 1
WAV_HEADER = 44


@dataclass(frozen=True)
class Record:
    key: str
    text: str
    takes: int  # made so far, of which this is the best
    heard: str | None = None  # None if it has not been checked.
    fault: str | None = None
    length: int = 0  # samples
    rate: int = 0
    checksum: int = 0
    stamp: str | None = None  # of the files that made it, if that is known

    @property
    def file(self) -> str:
        return f"{self.key}-{self.checksum:08x}.wav"


class Store:
    def __init__(self, folder: Path, stamps: Mapping[str, str] | None = None) -> None:
        """A piece whose stamp is not the one given for its key counts as not made."""
        self._stamps = stamps or {}
        self.folder, self._journal = folder, folder / "journal.jsonl"
        self.records: dict[str, Record] = {}
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Read what is on disk, which another process may be adding to."""
        records = {}
        with self._lock:
            with suppress(FileNotFoundError, NotADirectoryError), self._journal.open("rb") as lines:
                for line in lines:
                    with suppress(ValueError, TypeError, KeyError, AttributeError):  # A torn line.
                        values = json.loads(line)
                        if (version := values.pop("version")) != VERSION:
                            raise Error(
                                f"{self.folder} has format version {version!r}, which this "
                                "tonearm cannot read; upgrade tonearm, or name another output."
                            )
                        records[values["key"]] = Record(**values)
            self.records = {
                key: record
                for key, record in records.items()
                if self._is_whole(record) and record.stamp in (None, self._stamps.get(key))
            }

    @contextmanager
    def locked(self, output: object) -> Iterator[None]:
        """The system lets go of the lock when a process dies."""
        from filelock import FileLock, Timeout

        lock = FileLock(self.folder / "lock")
        with write_errors(self.folder):
            self.folder.mkdir(exist_ok=True)
            try:
                lock.acquire(blocking=False)
            except Timeout as error:
                raise Error(f"Another run is already narrating {output}.") from error
        try:
            for unfinished in self.folder.glob(".tonearm-*.part"):
                unfinished.unlink()
            self.refresh()
            yield
        finally:
            lock.release()

    def keep(self, record: Record, audio: Audio) -> None:
        pcm = to_pcm(audio.samples)
        record = replace(record, length=len(pcm) // 2, rate=audio.rate, checksum=zlib.crc32(pcm))
        record = replace(record, stamp=self._stamps.get(record.key))
        with write_errors(self.folder):
            if not self._is_whole(record):
                with (
                    write_atomically(self.folder / record.file) as file,
                    wave.open(file, "wb") as wav,
                ):
                    wav.setparams((1, 2, record.rate, record.length, "NONE", ""))
                    wav.writeframes(pcm)
            with self._lock:
                with self._journal.open("a") as journal:  # The line end closes any torn line.
                    journal.write("\n" + json.dumps({"version": VERSION, **asdict(record)}))
                old, self.records[record.key] = self.records.get(record.key), record
            if old and old.file != record.file:
                (self.folder / old.file).unlink(missing_ok=True)

    def forget(self, key: str) -> None:
        if record := self.records.pop(key, None):
            (self.folder / record.file).unlink(missing_ok=True)

    def audio(self, record: Record) -> Audio:
        path, pcm = self.folder / record.file, b""
        with suppress(OSError):
            pcm = path.read_bytes()[WAV_HEADER:]
        if zlib.crc32(pcm) != record.checksum:
            path.unlink(missing_ok=True)
            raise Error(f"The piece {path} was damaged; run again to make it anew.")
        return Audio(from_pcm(pcm), record.rate)

    def _is_whole(self, record: Record) -> bool:
        with suppress(OSError):
            size = (self.folder / record.file).stat().st_size
            return record.key.isalnum() and size == WAV_HEADER + 2 * record.length
        return False
