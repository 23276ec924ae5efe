"""Turning the bytes of a text file into text."""

import logging
import re
import sys
from typing import BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.text.pieces import MAX_CHARACTERS

log = logging.getLogger(__name__)
MAX_BYTES = 4 * MAX_CHARACTERS
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")  # left by a terminal


def read_file(path: PathLike, encoding: str | None = None) -> str:
    """`-` is standard input."""
    if path == "-":
        return read_text(sys.stdin.buffer, "standard input", encoding)
    try:
        with user_path(path).open("rb") as file:
            return read_text(file, str(path), encoding)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error


def read_text(file: BinaryIO, name: str, encoding: str | None = None) -> str:
    """Detects the encoding unless it is given, and logs one that is not Unicode."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise Error(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    encoding = encoding or _detect(data, name)
    try:
        return _COLOUR.sub("", data.decode(encoding).removeprefix("\ufeff"))
    except (LookupError, UnicodeError) as error:
        raise Error(f"Cannot read {name} as {encoding}: {error}.") from error


def _detect(data: bytes, name: str) -> str:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(data, encoding_era=era, max_bytes=MAX_BYTES, prefer_superset=True)
    if not guess["encoding"]:
        raise Error(f"{name} is not text in a known encoding; save it as UTF-8.")
    if not data.isascii() and not guess["encoding"].lower().startswith("utf"):
        log.warning(
            "Reading %s as %s; if that is wrong, save it as UTF-8.", name, guess["encoding"]
        )
    return guess["encoding"]
