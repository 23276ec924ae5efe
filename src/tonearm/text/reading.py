"""Turning the bytes of a text file into text."""

import logging
from pathlib import Path
from typing import BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.text.pieces import MAX_CHARACTERS

log = logging.getLogger(__name__)
MAX_BYTES = 4 * MAX_CHARACTERS


def read_file(path: PathLike, encoding: str | None = None) -> str:
    try:
        with Path(path).expanduser().open("rb") as file:
            return read_text(file, str(path), encoding)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error


def read_text(file: BinaryIO, name: str, encoding: str | None = None) -> str:
    """Detects the encoding unless it is given, and logs a guess that is not Unicode."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Error(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if encoding:
        try:
            return data.decode(encoding)
        except (LookupError, UnicodeError) as error:
            raise Error(f"Cannot read {name} as {encoding}: {error}.") from error

    import charset_normalizer

    match = charset_normalizer.from_bytes(data).best()
    if match is None:
        raise Error(f"{name} is not text in any known encoding; if it is, name the encoding.")
    if not match.encoding.startswith(("ascii", "utf")):
        log.warning("Reading %s as %s; name its encoding if that is wrong.", name, match.encoding)
    return str(match)
