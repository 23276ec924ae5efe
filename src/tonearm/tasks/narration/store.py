"""The folder of a book's finished pieces, which outlives any run.

A piece is a 16-bit WAV file, on disk before its line is added to the journal. A key's last line
counts, if its file is whole, so a kill at any moment loses only what was not finished.
A file's checksum is compared whenever its audio is read.
"""

import json
import threading
import wave
import zlib
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import get_type_hints

from tonearm.audio.clip import Audio, from_pcm, to_pcm
from tonearm.errors import Error
from tonearm.files import write_atomically, write_errors

VERSION = 1
WAV_HEADER, WAV_RATE = 44, slice(24, 28)  # bytes
RATES = range(1000, 384_001)


class DamagedError(Error):
    """A piece's file does not hold what was written to it, and has been removed."""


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


_TYPES = get_type_hints(Record)


class Store:
    def __init__(self, folder: Path, stamps: Mapping[str, str] | None = None) -> None:
        """A piece whose stamp is not the one given for its key counts as not made."""
        self._stamps = stamps or {}
        self.folder, self._path = folder, folder / "journal.jsonl"
        self.journal: dict[str, Record] = {}  # each key's last line
        self.records: dict[str, Record] = {}  # Those of them that count as made.
        self._lock = threading.Lock()

    def refresh(self) -> None:
        """Read what is on disk, which another process may be adding to."""
        with self._lock:
            try:
                with self._path.open("rb") as lines:
                    self.journal = {r.key: r for r in map(self._parse, lines) if r}
            except (FileNotFoundError, NotADirectoryError):
                self.journal = {}
            except OSError as error:
                raise Error(f"Cannot read {self._path}: {error.strerror}.") from error
            self.records = {
                key: record
                for key, record in self.journal.items()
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
                raise Error(
                    f"Another run is already narrating {output}; wait for it to end."
                ) from error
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
                with self._path.open("a") as journal:
                    journal.write(_line(record))
                old = self.journal.get(record.key)
                self.journal[record.key] = self.records[record.key] = record
            if old and old.file != record.file:
                (self.folder / old.file).unlink(missing_ok=True)

    def forget(self, key: str) -> None:
        if record := self.records.pop(key, None):
            (self.folder / record.file).unlink(missing_ok=True)

    def keep_only(self, keys: Container[str]) -> None:
        """Write the journal again, without the words of any other piece."""
        with self._lock, write_atomically(self._path) as file, write_errors(self.folder):
            file.writelines(_line(r).encode() for key, r in self.journal.items() if key in keys)
        self.refresh()

    def audio(self, record: Record) -> Audio:
        return Audio(from_pcm(self._pcm(record)), record.rate)

    def forget_damaged(self) -> None:
        for record in self.records.values():
            with suppress(DamagedError):
                self._pcm(record)
        self.refresh()

    def _pcm(self, record: Record) -> bytes:
        path, data = self.folder / record.file, b""
        with suppress(OSError):
            data = path.read_bytes()
        pcm, rate = data[WAV_HEADER:], int.from_bytes(data[WAV_RATE], "little")
        if (zlib.crc32(pcm), rate) != (record.checksum, record.rate):
            with write_errors(self.folder):
                path.unlink(missing_ok=True)
            raise DamagedError(
                f"The piece {path} was damaged; narrate the book again to replace it."
            )
        return pcm

    def _parse(self, line: bytes) -> Record | None:
        """None for a line that is torn or damaged."""
        with suppress(ValueError, TypeError, KeyError, AttributeError, RecursionError):
            values = json.loads(line)
            version = values.pop("version")
            if version > VERSION:
                raise Error(
                    f"{self.folder} has format version {version}, which this "
                    "tonearm cannot read; upgrade tonearm, or name another output."
                )
            record = Record(**values)
            is_typed = all(isinstance(value, _TYPES[name]) for name, value in values.items())
            is_sound = record.takes > 0 and record.length > 0 and record.rate in RATES
            if is_typed and is_sound and record.key.isascii() and record.key.isalnum():
                return record
        return None

    def _is_whole(self, record: Record) -> bool:
        with suppress(OSError):
            return (self.folder / record.file).stat().st_size == WAV_HEADER + 2 * record.length
        return False


def _line(record: Record) -> str:
    """The line end comes first, to close any torn line."""
    return "\n" + json.dumps({"version": VERSION, **asdict(record)})
