"""Where encoded audio comes from: a path, bytes or an open file, and which of its sound tracks."""

import io
import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, user_path

MAX_PIPED_BYTES = 4 * 10**9
UNNAMED, PIPED = "The recording", "Standard input"


@dataclass(frozen=True)
class Track:
    """A source from a caller that lets its user choose among the sound tracks."""

    source: PathLike | bytes | BinaryIO
    number: int | None  # From 1, among the sound tracks alone. None is the one that a player takes.
    name: str | None = None  # for messages, if not the source's own


Encoded = PathLike | bytes | BinaryIO | Track


def name_of(source: object) -> str:
    if isinstance(source, Track):
        return source.name or name_of(source.source)
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if name == "<stdin>":
        return PIPED
    return str(name) if isinstance(name, str | os.PathLike) else UNNAMED


def path_of(source: object) -> Path | None:
    """Of a path or an open file, so that it is found again from any folder."""
    source = source.source if isinstance(source, Track) else source
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    return user_path(name).absolute() if isinstance(name, str | os.PathLike) else None


def within_sentence(name: str) -> str:
    return name.lower() if name in (UNNAMED, PIPED) else name


@contextmanager
def opened(source: Any) -> Iterator[BinaryIO]:
    source = source.source if isinstance(source, Track) else source
    with ExitStack() as stack:
        try:
            if isinstance(source, bytes | bytearray | memoryview):
                yield io.BytesIO(source)
            elif isinstance(source, str | os.PathLike):
                yield stack.enter_context(user_path(source).open("rb"))
            elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
                yield source
            else:
                kinds = "a path, bytes, a binary file or a tonearm.Audio"
                raise Error(f"Audio must be {kinds}, not {type(source).__name__}.")
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise Error(f"Cannot read {within_sentence(name_of(source))}: {reason}.") from error


@contextmanager
def seekable(source: Encoded) -> Iterator[BinaryIO]:
    """A pipe is copied to disk, because an MP4's index is often at its end.

    So is the rest of a file that is partly read, because FFmpeg seeks from the very start.
    """
    with opened(source) as file:
        if hasattr(file, "seekable") and file.seekable() and not file.tell():
            yield file
            return
        with tempfile.TemporaryFile() as copy:
            while block := file.read(1 << 20):
                if copy.tell() + copy.write(block) > MAX_PIPED_BYTES:
                    limit = "the limit of 4 GB for a pipe"
                    raise Error(f"{name_of(source)} is over {limit}; save it to a file.")
            copy.seek(0)
            yield copy
