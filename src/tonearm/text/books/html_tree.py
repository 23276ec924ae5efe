"""Parsing HTML and XHTML as a browser does, with a bound on the work."""

import re
import time
from collections import Counter

from turbohtml import Document, Element, IncrementalParser, Tokenizer, TokenType

from tonearm.errors import Error

MAX_TAGS = 2_000_000  # in a page
# Under 512 elements that are left open, the parser's time can grow with the square of a page's
# size. Any other page takes about a fiftieth of this allowance of processor time.
SPARE_SECONDS, SECONDS_A_CHARACTER = 1.0, 2e-6
STEP = 4096  # characters that are parsed between looks at the time
MOST_OPEN = 80  # elements of one name, each within the last
LONGEST_UNCLOSED = 100  # characters of a tag or comment that the page's end may cut off
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source"}
VOID |= {"track", "wbr"}


def parse(html: str) -> Document:
    html, parser = _with_end_tags(html), IncrementalParser(positions=False)
    deadline = time.thread_time() + SPARE_SECONDS + SECONDS_A_CHARACTER * len(html)
    for start in range(0, len(html), STEP):
        parser.feed(html[start : start + STEP])
        if time.thread_time() > deadline:
            raise Error("The book's HTML is too broken to read: hundreds of its tags never end.")
    document = parser.close()
    is_cut_short = "<" in html[-LONGEST_UNCLOSED:].rpartition(">")[2]
    if not is_cut_short and any(error.code == "eof-in-tag" for error in document.errors):
        raise Error("The book's HTML has a tag that never ends; look for a missing quotation mark.")
    return document


def name_of(element: Element) -> str:
    """Without the prefix that XHTML may give it, as in m:math."""
    return element.tag.rpartition(":")[2]


def _with_end_tags(html: str) -> str:
    """To HTML, XHTML's <title/> or <a/> never ends, and would swallow the text after it.

    Tags that are never closed are ended too, before they pile up to the parser's depth of 512.
    """
    tokenizer = Tokenizer(capture_source=True, capture_attributes=False)
    depths, count = Counter[str](), 0
    opened = ""  # the last tag's name, if it began an element
    # The tokenizer is stopped wherever a tag may end, and says whether one has.
    parts = re.split(r"(?<=>)", html)
    for index, part in enumerate(parts):
        for token in list(tokenizer.feed(part)):
            name, source, count = token.tag, token.source or "", count + bool(token.tag)
            if not name or name in VOID:
                continue
            opened = ""
            if token.type == TokenType.END_TAG:
                depths[name] = max(depths[name] - 1, 0)
            elif token.self_closing and part.endswith("/>"):
                parts[index] = f"{part[:-2]}></{name}>"
                list(tokenizer.feed(f"</{name}>"))
            elif depths[opened := name] < MOST_OPEN:
                depths[name] += 1
            elif part.endswith(source):
                parts[index] = f"{part.removesuffix(source)}</{name}>{source}"
        if count > MAX_TAGS:
            raise Error(f"A page of the book has more than the limit of {MAX_TAGS:,} tags.")
    for token in tokenizer.close():
        is_comment, rest = token.type == TokenType.COMMENT, token.data or ""
        if (is_comment or opened in ("script", "style", "title")) and len(rest) > LONGEST_UNCLOSED:
            opening = "<!--" if is_comment else f"<{opened}>"
            raise Error(f"The book's HTML never closes {opening + rest[:30]!r}.")
    return "".join(parts)
