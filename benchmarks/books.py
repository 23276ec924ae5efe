"""How the time to read a book grows with its size, for ordinary books and for odd ones.

    python benchmarks/books.py [--size CHARACTERS] [NAME ...]

Each is read at a quarter of the size and at the whole. Linear time shows as a ratio near 4.
"""

import argparse
import time

import tonearm
from tonearm.notices import collected

PROSE = "The boats lay still in the harbour, and the tide was out. " * 5
WRAPPED = "The boats lay still in the har-\nbour, and the tide was out.\n" * 5
# What comes first, and what is then repeated. A {} counts the repeats.
BOOKS = {
    "prose.txt": ("", f"Chapter {{}}\n\n{(WRAPPED + chr(10)) * 20}"),
    "prose.md": ("", f"## Day {{}}\n\n{(PROSE + '*Yes.*' + chr(10) * 2) * 20}"),
    "prose.html": ("", f"<h2>Day {{}}</h2>{f'<p>{PROSE}<i>Yes.</i></p>' * 20}"),
    "cues.srt": ("", "{}\n00:00:01,000 --> 00:00:02,000\nThe tide was\n\n"),
    "one-word.txt": ("", "a"),
    "one-line.txt": ("", "word "),
    "spaces.txt": ("a", " "),
    "dots.txt": ("Contents\n\na", ". "),
    "short-lines.txt": ("", "Some words\n"),
    "marks.txt": ("", "word.[1]² "),
    "open-notes.txt": ("", "[Footnote 1: a "),
    "open-paragraphs.txt": ("", "[Footnote 1: and so on\n\n"),
    "pages.txt": ("", f"ROPE\n\n{PROSE}\n\n{{}}\n\f"),
    "headings.txt": ("Contents\n\n", "Chapter 1 and more\n\n"),
    "stars.md": ("", "2*3*4 *a "),
    "false-tags.md": ("", "a <b> c "),
    "open-comments.md": ("a", " <!-- b"),
    "open-links.md": ("", "[a](b c\n"),
    "numbers.md": ("", "{}. An item\n"),
    "definitions.md": ("", "[a{}]: Hello\n"),
    "nested.html": ("<p>", "<div>a"),
    "nested-marks.html": ("<p>", "<sup>1<a href=#a>"),
    "stray-ends.html": ("<p>a" + "<div>" * 2000, "</p>"),
    "notes.html": ("<p>", "word<a href=#n>1</a> "),
    "formula.html": ("<p>a<math>", "<msqrt><mi>x</mi>"),
    "pictures.html": ("<p>a<h1>", "<img alt=T>"),
    "empty-tags.html": ("<p>a", "<title/>"),
}


def seconds(name: str, size: int) -> tuple[float, str]:
    opening, part = BOOKS[name]
    data = opening + "".join(part.format(n + 1) for n in range(size // len(part.format(9999))))
    start = time.perf_counter()
    try:
        with collected():
            outcome = f"{len(tonearm.read_book(data.encode(), name=name).chapters)} chapters"
    except tonearm.Error as error:
        outcome = str(error)
    return time.perf_counter() - start, outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(BOOKS))
    parser.add_argument("--size", type=int, default=4_000_000)
    options = parser.parse_args()
    seconds("prose.txt", 10_000)  # Imports are not timed.
    for name in options.names:
        quarter, _ = seconds(name, options.size // 4)
        whole, outcome = seconds(name, options.size)
        print(f"{name:20} {whole:6.2f} s  x{whole / quarter:4.1f}  {outcome}", flush=True)


if __name__ == "__main__":
    main()
