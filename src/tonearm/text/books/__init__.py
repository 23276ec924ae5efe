"""Reading a book in any format. Its bytes tell the format, and its name only breaks a tie."""

import io
import re
import sys
from pathlib import Path
from typing import BinaryIO

from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.text.books import epub, formats, plain
from tonearm.text.books.draft import Draft, Passage, Run, check_size
from tonearm.text.books.finishing import finish
from tonearm.text.books.lines import mend_broken_words
from tonearm.text.books.markdown import read_markdown
from tonearm.text.books.omissions import leave_out_furniture
from tonearm.text.books.outline import Book
from tonearm.text.books.page import Page
from tonearm.text.decode import read_text
from tonearm.text.subtitles import cue_texts, running_text

_OTHER_FORMATS = {
    "a PDF": rb"%PDF-",
    "an RTF file": rb"\{\\rtf",
    "an old Word document": rb"\xd0\xcf\x11\xe0",
    "a Kindle book": rb"(?s).{60}(?:BOOKMOBI|TEXtREAd)|\xeaDRMION|CONT\x02",
}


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
    leave_out_furniture(draft)
    mend_broken_words(draft.passages)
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
    return _read_text(read_text(file, name, encoding, "a book"), Path(name).suffix.lower())


def _read_text(text: str, suffix: str) -> Draft:
    text = re.sub(r"\r{0,3}\n|[\r\v\x85\u2028]", "\n", text)
    if formats.is_html(text, suffix):
        return Page(text).draft
    check_size(len(text), sum(map(text.count, "\n\f\u2029")) // 3)
    if (cues := cue_texts(text)) is not None:
        # Only a dash, which is a new speaker's, needs the start of a line.
        paragraphs = (re.sub(r"\n(?!- )", " ", p) for p in running_text(cues).split("\n\n"))
        return Draft([Passage([Run(paragraph)]) for paragraph in paragraphs])
    return read_markdown(text) if formats.is_markdown(text, suffix) else plain.read_plain(text)
