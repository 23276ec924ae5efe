"""A page of HTML as passages, in the order that a browser shows them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from turbohtml import Comment, Document, Element, Namespace, Node, Text

from tonearm.text.books.draft import Draft, Reason
from tonearm.text.books.formulas import typed_formula
from tonearm.text.books.html_roles import (
    is_stanza,
    is_verse_line,
    pictured_text,
    reason_to_leave_out,
    short_text,
    tag_of,
    types_of,
)
from tonearm.text.books.html_tree import parse
from tonearm.text.books.marks import is_linked_mark, is_raised_mark, superscript
from tonearm.text.books.writer import Writer
from tonearm.text.words import VERSE_END, has_words, letters

LONGEST_MARK = 12  # characters in a raised link to a note
_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCK = re.compile(
    "h[1-6r]|p|div|li|[uod]l|d[dt]|tr|table|caption|blockquote|pre|section|article|header|footer"
    "|main|body|center|address|aside|nav|figure|figcaption|details|summary|hgroup|fieldset|legend"
    "|form|menu|option"
)
_NOT_TEXT = {"head", "script", "style", "title"}
_FACTS = {"author": "author", "dc.creator": "author", "dc.title": "title"}
_BACK_LINK = re.compile(r"[↩↑¶#]\ufe0e?")
_SUBSCRIPT = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


class Section(NamedTuple):
    """An element that has EPUB types or ARIA roles."""

    passages: range
    types: set[str]


class _Context(NamedTuple):
    """What an element passes on to those in it."""

    reason: Reason | None = None
    level: int = 0
    keeps_lines: bool = False
    is_stanza: bool = False
    is_outside_main: bool = False
    link: str | None = None
    numbers: Iterator[str] | None = None  # of a list's items


class Page:
    """`anchors` gives the index of the passage that each id leads to.

    In an EPUB, a link to another file leads to a place in the book too.
    """

    def __init__(self, html: str, is_markdown: bool = False, is_in_epub: bool = False) -> None:
        document = parse(html)
        self.draft, self.anchors = Draft(facts=_facts(document)), {"": 0}
        self.sections: list[Section] = []
        self._writer = Writer(self.draft, is_in_epub)
        self._is_markdown, self._has_marks = is_markdown, False
        self._is_drawn = _is_drawn(document)
        main = None if is_markdown else document.select_one("main:not([hidden])")
        has_main = main is not None and has_words(main.text)
        context = _Context(keeps_lines=is_markdown, is_outside_main=has_main)
        # Each generator reads one element, and yields those in it. Recursion would run too deep.
        stack = [self._children(document, context)]
        while stack:
            if (inner := next(stack[-1], None)) is None:
                stack.pop()
            else:
                stack.append(self._element(*inner))
        self._writer.end_page()

    def _children(self, parent: Node, context: _Context) -> Iterator[tuple[Element, _Context]]:
        for node in parent:
            if isinstance(node, Element):
                yield node, context
            elif isinstance(node, Text):
                self._write(node.data, context)
            elif not isinstance(node, Comment):
                yield from self._children(node, context)  # a template's content
            elif node.data.startswith("[CDATA["):  # text to XHTML, and a comment to HTML
                self._write(node.data.removeprefix("[CDATA[").removesuffix("]]"), context)
            elif self._is_markdown and context.reason:
                self._writer.add_left_out(node.data)
            elif self._is_markdown:  # Its author sees a comment as part of the text.
                self._writer.leave_out(node.data, Reason.HIDDEN)

    def _write(self, text: str, context: _Context) -> None:
        if context.reason:
            self._writer.add_left_out(text)
        elif context.is_outside_main and context.level != 1:
            self._writer.leave_out(text, Reason.OUTSIDE_MAIN)
        else:
            spaced = text if context.keeps_lines else re.sub(r"\s+", " ", text)
            self._writer.write(spaced, context.level, context.link)

    def _element(self, element: Element, outer: _Context) -> Iterator[tuple[Element, _Context]]:
        tag = tag_of(element)
        if tag in ("title", "desc") and element.namespace == Namespace.SVG and not outer.reason:
            self._writer.leave_out(element.text, Reason.PICTURE)
            return
        if tag in _NOT_TEXT and not (tag == "title" and outer.reason):
            if self._is_markdown and not outer.reason:
                self._writer.leave_out(element.text, Reason.HIDDEN)
            return
        if is_block := _BLOCK.fullmatch(tag):
            self._end_block(tag, outer)
        start = len(self.draft.passages)
        for anchor in filter(None, (element.attr("id"), element.attr("name"))):
            self.anchors.setdefault(anchor, start)
        context = self._context(element, tag, outer)
        if self._read_whole(element, tag, context):
            return
        yield from self._children(element, context)
        if is_block:
            self._end_block(tag, outer)
            if element.attrs and (types := types_of(element)):
                self.sections.append(Section(range(start, len(self.draft.passages)), types))

    def _end_block(self, tag: str, outer: _Context) -> None:
        if outer.reason:
            self._writer.add_left_out("\n")
        elif outer.is_stanza and tag in ("div", "p"):
            self._writer.write(VERSE_END)
        else:
            self._writer.end_passage()

    def _context(self, element: Element, tag: str, outer: _Context) -> _Context:
        reason = None if tag == "svg" and self._is_drawn else reason_to_leave_out(element)
        if outer.reason:  # A list of notes is counted note by note.
            if outer.reason == Reason.NOTE and (reason == Reason.NOTE or tag == "li"):
                self._writer.leave_out("", Reason.NOTE)
            return outer
        if reason := reason or self._mark(element, tag):
            self._writer.leave_out("", reason)
            return outer._replace(reason=reason)
        if tag in _HEADINGS:
            return outer._replace(level=_HEADINGS[tag])
        if tag in ("ol", "ul"):
            return outer._replace(numbers=_numbers(element) if tag == "ol" else None)
        if tag == "li" and outer.numbers and not outer.is_outside_main:
            self._writer.number_next(next(outer.numbers, ""), has_text=short_text(element) != "")
            return outer._replace(numbers=None)
        if tag == "a" and (target := element.attr("href")):
            return outer._replace(link=target)
        if tag in ("pre", "tr"):  # A row is one line, however its cells are laid out.
            return outer._replace(keeps_lines=tag == "pre")
        if tag == "main":
            return outer._replace(is_outside_main=False)
        return outer._replace(is_stanza=True) if is_stanza(element) else outer

    def _mark(self, element: Element, tag: str) -> Reason | None:
        """Whether a superscript or a link, which no class explains, points to a note."""
        if tag not in ("sup", "a") or not (label := short_text(element)):
            return None
        link = element if tag == "a" else element.find("a")
        target = link and link.attr("href")
        is_linked = bool(target and ":" not in target)
        before = self._writer.before
        if is_linked and _BACK_LINK.fullmatch(label):
            return Reason.NAVIGATION
        if is_linked and (tag == "sup" or element.find("sup")):
            is_mark = len(label) <= LONGEST_MARK
        elif is_linked:
            is_mark = is_linked_mark(before, label)
        else:
            is_mark = tag == "sup" and is_raised_mark(before, label, self._has_marks)
        self._has_marks |= is_mark
        return Reason.NOTE_MARK if is_mark else None

    def _read_whole(self, element: Element, tag: str, context: _Context) -> bool:
        """Write what an element adds to the text. True if that covers all that is in it."""
        writer = self._writer
        if tag == "math":
            self._write(f" {typed_formula(element)}", context)
            return True
        if context.reason or (context.is_outside_main and context.level != 1):
            spacing = "\n" if tag == "br" else " " * (tag in ("td", "th", "text"))
            self._write(f" {element.attr('alt', '')} " if tag == "img" else spacing, context)
        elif tag == "br":
            writer.break_line()
        elif tag == "hr":
            writer.break_scene()
        elif tag in ("td", "th"):
            writer.begin_cell()
        elif tag == "img":
            self._read_picture(element, context)
        elif tag in ("sup", "sub") and (text := _plain_text(element)):
            spaced = element.text.replace(element.text.strip(), self._shifted(element, tag, text))
            self._write(spaced, context)
            return True
        elif tag in ("sup", "sub") and writer.before[-1:].isdigit():
            self._write("^" if tag == "sup" else " ", context)  # Or its digits would run on.
        elif tag == "span" and is_verse_line(element):
            writer.write(VERSE_END)
        elif tag == "text" or (tag == "tspan" and _begins_line(element)):
            self._write(" ", context)
        return False

    def _shifted(self, element: Element, tag: str, text: str) -> str:
        """Raised or lowered text, which must not run into a number beside it."""
        before, following = self._writer.before, element.next_sibling
        after = following.data if isinstance(following, Text) else ""
        if tag == "sub":
            lowered = text.translate(_SUBSCRIPT) if before[-1:].isdigit() else text
            return lowered + " " * after[:1].isdigit()
        if after in ("/", "⁄"):  # the top of a fraction
            return f" {text}" if before[-1:].isdigit() else text
        return superscript(before, text, after)

    def _read_picture(self, picture: Element, context: _Context) -> None:
        """Its description is the text itself if it shows a letter, or is all of a heading."""
        description = " ".join((picture.attr("alt") or "").split())
        heading = picture.closest("h1, h2, h3, h4, h5, h6") if context.level else None
        if shown := pictured_text(description, self._writer.before):
            self._writer.write_pictured(shown, context.level)
        elif heading and short_text(heading) == "":
            self._write(f" {description} ", context)
        else:
            self._writer.leave_out(description, Reason.PICTURE)


def _plain_text(element: Element) -> str | None:
    """Its text, if that is short, and nothing in it is raised, pictured or left out."""
    text = short_text(element)
    inner = element.iter_elements() if text else ()
    is_plain = not any(e.tag in ("sup", "img", "br") or reason_to_leave_out(e) for e in inner)
    return text if is_plain else None


def _begins_line(span: Element) -> bool:
    """In a drawing, whose lines are told only by their heights."""
    before = span.previous_sibling
    return isinstance(before, Element) and span.attr("y") not in (None, before.attr("y"))


def _is_drawn(document: Document) -> bool:
    """Whether all of a page's words are in SVG drawings, as a picture book's can be."""
    if document.select_one("svg text") is None or not (body := document.find("body")):
        return False
    drawings = body.select("svg:not(svg svg)")
    return len(letters(body.text)) == sum(len(letters(drawing.text)) for drawing in drawings)


def _numbers(ordered_list: Element) -> Iterator[str]:
    """What a browser writes before each item."""
    items = [node for node in ordered_list if isinstance(node, Element) and node.tag == "li"]
    items = [item for item in items if reason_to_leave_out(item) is None]
    step = 1 if ordered_list.attr("reversed") is None else -1
    number = _integer(ordered_list.attr("start"), 1 if step > 0 else len(items))
    is_lettered = ordered_list.attr("type") in ("a", "A")
    for item in items:
        number = _integer(item.attr("value"), number)
        yield f"{chr(ord('A') + number - 1) if is_lettered and 0 < number <= 26 else number}."
        number += step


def _integer(value: str | None, default: int) -> int:
    return int(value) if value and re.fullmatch(r"\s*-?[0-9]{1,9}\s*", value) else default


def _facts(document: Document) -> dict[str, str]:
    facts = {}
    if title := document.select_one("title:not(svg title)"):
        facts["title"] = title.text.strip()
    if document.root and (language := document.root.attr("lang") or document.root.attr("xml:lang")):
        facts["language"] = language
    for meta in document.iter_elements("meta"):
        if fact := _FACTS.get((meta.attr("name") or "").lower()):
            facts[fact] = meta.attr("content") or ""
    return facts
