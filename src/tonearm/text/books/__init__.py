"""Reading a book in any format. Its bytes tell the format, and its name only breaks a tie."""

import io
import re
import sys
from pathlib import Path
from typing import BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.text.books import epub, markup, plain
from tonearm.text.books.outline import Book, Draft, check_size, finish
from tonearm.text.reading import read_text

_OTHER_FORMATS = {
    "a PDF": rb"%PDF-",
    "an RTF file": rb"\{\\rtf",
    "a Kindle book": rb"(?s).{60}(?:BOOKMOBI|TEXtREAd)|\xeaDRMION|CONT\x02",
}
_HTML = re.compile(r"\s*<(?:[?!]|(?:html|head|meta|title|body|div|p|h1|h2|article)\b)", re.I)
_MARKDOWN = re.compile(r"\A---\s|^#{1,6} \S", re.MULTILINE)


def read_book(source: PathLike | bytes, encoding: str | None = None, name: str = "") -> Book:
    """From a path, `-` for standard input, or bytes, which may be given their file's `name`."""
    if not isinstance(source, bytes) and source != "-":
        name = str(source)
    label = name or "The book"
    try:
        if isinstance(source, bytes):
            draft = _read(io.BytesIO(source), label, encoding)
        elif source == "-":
            draft = _read(sys.stdin.buffer, label, encoding)
        elif user_path(source).is_dir():
            draft = epub.read_folder(user_path(source), label, encoding)
        else:
            with user_path(source).open("rb") as file:
                draft = _read(file, label, encoding)
    except OSError as error:
        raise Error(f"Cannot read {label}: {error.strerror}.") from error
    plain.find_headings(draft)
    return finish(draft, label, Path(name).stem.replace("_", " ") or "Untitled")


def _read(file: BinaryIO, name: str, encoding: str | None) -> Draft:
    file = file if file.seekable() else io.BytesIO(file.read(epub.MAX_EXPANDED + 1))
    opening = file.read(100)
    file.seek(0)
    if opening.startswith(b"PK\x03\x04"):
        return epub.read_archive(file, name, encoding)
    for kind, signature in _OTHER_FORMATS.items():
        if re.match(signature, opening):
            raise Error(f"{name} is {kind}; convert it to EPUB, HTML, Markdown or text.")
    text = re.sub(r"\r\n?|[\x85\u2028]", "\n", read_text(file, name, encoding))
    suffix = Path(name).suffix.lower()
    is_markdown = suffix in (".md", ".markdown") and "<html" not in text[:1000].lower()
    is_html = _HTML.match(text) or (suffix in (".html", ".htm", ".xhtml") and "</" in text)
    if is_html and not is_markdown:
        return markup.Page(text).draft
    check_size(len(text), sum(map(text.count, "\n\f\u2029")) // 3)
    is_markdown |= bool(_MARKDOWN.search(text))
    return markup.read_markdown(text) if is_markdown else plain.read_plain(text)
