"""Parsing HTML and XHTML as a browser does, with a bound on the work."""

import re
from collections import Counter

import turbohtml
from turbohtml import Document, Element, Token, Tokenizer, TokenType

from tonearm.errors import Error

MAX_TAGS = 2_000_000  # in a page
MAX_SEARCH = 2_000_000_000  # For each tag, the parser may search all the elements that are open.
LONGEST_UNCLOSED = 100  # characters of a tag or comment that the page's end may cut off
VOID = {"area", "base", "br", "col", "embed", "hr", "img", "input", "link", "meta", "source"}
VOID |= {"track", "wbr"}
OPTIONAL_END = {"html", "head", "body", "p", "li", "dt", "dd", "tr", "td", "th", "thead", "tbody"}
OPTIONAL_END |= {"tfoot", "option", "rt", "rp"}


def parse(html: str) -> Document:
    document = turbohtml.parse(_with_end_tags(html), positions=False)
    is_cut_short = "<" in html[-LONGEST_UNCLOSED:].rpartition(">")[2]
    if not is_cut_short and any(error.code == "eof-in-tag" for error in document.errors):
        raise Error("The book's HTML has a tag that never ends; look for a missing quotation mark.")
    return document


def name_of(element: Element) -> str:
    """Without the prefix that XHTML may give it, as in m:math."""
    return element.tag.rpartition(":")[2]


def _with_end_tags(html: str) -> str:
    """To HTML, XHTML's <title/> or <a/> never ends, and would swallow the text after it."""
    tokenizer, tags = Tokenizer(capture_attributes=False), _Tags()
    # The tokenizer is stopped wherever such a tag may end, and says whether one has.
    parts = re.split(r"(?<=/>)", html)
    for index, part in enumerate(parts):
        for token in list(tokenizer.feed(part)):
            tags.count(token)
            if token.self_closing and token.tag not in VOID:
                parts[index] = f"{part[:-2]}></{token.tag}>"
                tags.count(*tokenizer.feed(f"</{token.tag}>"))
    for token in tokenizer.close():
        is_swallowed = token.type == TokenType.COMMENT or tags.last in ("script", "style", "title")
        if is_swallowed and len(rest := token.data or "") > LONGEST_UNCLOSED:
            opening = "<!--" if token.type == TokenType.COMMENT else f"<{tags.last}>"
            raise Error(f"The book's HTML never closes {opening + rest[:30]!r}.")
    return "".join(parts)


class _Tags:
    """Refuses a page that would take the parser too long."""

    def __init__(self) -> None:
        self.last = ""  # the name of the last tag, if it was a start tag
        self._open = Counter[str]()
        self._count = self._depth = self._search = 0

    def count(self, *tokens: Token) -> None:
        for token in tokens:
            if not (name := token.tag):
                continue
            self.last = "" if token.type == TokenType.END_TAG else name
            if name not in VOID and name not in OPTIONAL_END:
                step = 1 if self.last else -min(self._open[name], 1)
                self._open[name] += step
                self._depth += step
            self._count += 1
            self._search += self._depth
        if self._count > MAX_TAGS:
            raise Error(f"A page of the book has more than the limit of {MAX_TAGS:,} tags.")
        if self._search > MAX_SEARCH:
            raise Error(f"The book's HTML is too broken to read: {self._depth:,} tags never end.")
