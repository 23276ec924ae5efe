"""Turning the bytes of a text file into text."""

import re
import sys
from typing import BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.notices import tell
from tonearm.text.pieces import MAX_CHARACTERS

MAX_BYTES = 4 * MAX_CHARACTERS
_SAMPLE = 100_000  # bytes, which are enough to tell what kind of file it is
# A terminal's colours, cursor moves and links, and the mark with which DOS ends a file.
# Each branch starts with a fixed character, which makes the search many times faster.
_CODES = r"\x1b(?:\(B\x1b)?\[[0-?]* ?[@-~]|\x1b[78=>]|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|\x1a\Z"
_MPEG_FRAME = re.compile(rb"\xff[\xe0-\xfd]")  # An MP3 or AAC file without tags begins with one.
_KINDS = {
    "audio/": "audio",
    "video/": "audio or video",
    "image/": "a picture",
    "application/pdf": "a PDF",
}


def read_file(path: PathLike, encoding: str | None = None) -> str:
    """`-` is standard input."""
    if path == "-":
        return read_text(sys.stdin.buffer, "standard input", encoding)
    try:
        with user_path(path).open("rb") as file:
            return read_text(file, str(path), encoding)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}.") from error


def read_text(file: BinaryIO, name: str, encoding: str | None = None, wanted: str = "text") -> str:
    """Detects the encoding unless it is given. `wanted` is what an error says the file is not."""
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        _detect(data[:_SAMPLE], name, wanted)  # A recording is not a text that is too long.
        raise Error(f"{name} is longer than the limit of {MAX_CHARACTERS:,} characters.")
    if not encoding:
        encoding = _detect(data, name, wanted)
        if not data.isascii() and not encoding.lower().startswith("utf"):
            tell(f"Reading {name} as {encoding}; if that is wrong, save it as UTF-8.")
    try:
        return re.sub(_CODES, "", data.decode(encoding).removeprefix("\ufeff"))
    except LookupError as error:
        raise Error(f"There is no encoding called {encoding!r}; try utf-8 or cp1252.") from error
    except UnicodeError as error:
        raise Error(f"Cannot read {name} as {encoding}; it was saved in another way.") from error


def _detect(data: bytes, name: str, wanted: str) -> str:
    import chardet

    data = re.sub(_CODES.encode(), b"", data)  # With them, a short text passes for binary.
    era = chardet.EncodingEra.MODERN_WEB
    guess = chardet.detect(data, encoding_era=era, max_bytes=MAX_BYTES, prefer_superset=True)
    if guess["encoding"]:
        return guess["encoding"]
    media_type = "audio/mpeg" if _MPEG_FRAME.match(data) else guess["mime_type"] or ""
    for prefix, kind in _KINDS.items():
        if media_type.startswith(prefix):
            raise Error(f"{name} is {kind}, not {wanted}.")
    raise Error(f"{name} is not text in a known encoding; if it is text, save it as UTF-8.")
