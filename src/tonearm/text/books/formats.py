"""Telling HTML, Markdown and plain text apart. One line never decides, though a file's name may."""

import re
from itertools import islice

import turbohtml
from turbohtml import TokenType

from tonearm.text.books.markdown import FRONT_MATTER

OPENING = 50_000  # characters in which HTML shows itself
PARAGRAPHS_A_SIGN = 30  # Text with fewer signs of Markdown has them by chance.
_MARKDOWN_SUFFIXES = ".md", ".markdown", ".mdown", ".mkd"
_HTML_SUFFIXES = ".html", ".htm", ".xhtml"
_FORM = re.compile(
    "html|head|meta|title|link|style|body|main|article|section|header|nav|div|center|p|h[1-3]|[uo]l"
    "|li|br|table|blockquote"
)
# Not a heading, which "# " marks in plain text too.
_MARKDOWN_SIGN = re.compile(
    r"""
      ^\ {0,3}(?:```|\[[^\]\n]{1,99}\]:\ |\|?\ ?:?---+:?\ ?\|)  # code, a definition, a table
    | \]\([^()\s]{1,999}(?:\ "[^"\n]{0,200}")?\) | \w\[\^\w{1,30}\]   # a link, a note's mark
    | (?<![\w*])\*\*\w[^*\n]{0,200}(?<!\s)\*\*(?![\w*])         # bold
    | (?<=\S)\\$ | (?<=\S\n)(?:={3,}+|-{3,}+)$                  # a line break, an underline
    """,
    re.MULTILINE | re.VERBOSE,
)


def is_html(text: str, suffix: str) -> bool:
    tokens = turbohtml.tokenize(text[:OPENING], capture_attributes=False)
    shown = (t for t in tokens if t.tag or t.name or (t.type == TokenType.TEXT and _has_text(t)))
    if (first := next(shown, None)) is None:  # Only comments, so far.
        return suffix not in _MARKDOWN_SUFFIXES and bool(text[:OPENING].strip())
    # Angle brackets may hold any words, so only tags that give a page its form are counted.
    tags = [
        t
        for t in (first, *islice(shown, 200))
        if t.type == TokenType.END_TAG or _FORM.fullmatch(t.tag or "")
    ]
    if first.name == "html" or (first.tag == "html" and len(tags) > 1):
        return True
    if suffix in _HTML_SUFFIXES:
        return bool(tags)
    if len(tags) < 2 or tags[0] is not first or is_markdown(text, suffix):
        return False
    return tags[-1].line > first.line or text.strip().count("\n") < 2


def _has_text(token: turbohtml.Token) -> bool:
    return bool((token.data or "").strip())


def is_markdown(text: str, suffix: str) -> bool:
    if suffix in _MARKDOWN_SUFFIXES or FRONT_MATTER.match(text.lstrip("\n")):
        return True
    lines, end = 0, -1
    for sign in _MARKDOWN_SIGN.finditer(text):
        if sign.start() > end:
            lines, end = lines + 1, text.find("\n", sign.end()) % (len(text) + 1)
    return lines >= max(2, text.count("\n\n") / PARAGRAPHS_A_SIGN)
