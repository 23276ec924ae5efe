"""An EPUB's table of contents, at any depth, and which of its entries are chapters."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from itertools import accumulate
from xml.etree import ElementTree

from turbohtml import Document, Element

from tonearm.text.books.chapters import MAX_PARENTS
from tonearm.text.books.draft import Opening, Passage
from tonearm.text.books.html_roles import types_of
from tonearm.text.books.omissions import CONTENTS
from tonearm.text.books.outline import CHAPTER, PART
from tonearm.text.books.page import Section

LONGEST_CHAPTER = (
    150_000  # characters, or nearly three hours. A longer entry is divided if it can be.
)
_NUMERAL = re.compile(r"(?:[IVXLC]+|\d+)\.?")
_CHAPTER_TYPES = {"chapter", "short-story", "poem"}
_PART_TYPES = {"part", "volume", "division", "halftitlepage"}
_UNSPOKEN_TYPES = {"toc", "loi", "lot", "index", "imprint", "colophon", "copyright-page"}
_UNSPOKEN_TYPES |= {"endnotes", "footnotes", "rearnotes"}


@dataclass(eq=False)
class Entry:
    title: str
    link: str
    parent: "Entry | None" = field(repr=False)
    children: "list[Entry]" = field(default_factory=list, repr=False)
    member: str = ""  # the file that the link leads to
    anchor: str = ""
    place: int | None = None  # the index of the passage there
    types: set[str] = field(default_factory=set)  # of the sections that begin there

    def __post_init__(self) -> None:
        self.title = " ".join(self.title.split())
        if self.parent:
            self.parent.children.append(self)


def nav_entries(document: Document) -> list[Entry]:
    """EPUB 3's, with each one before those under it."""
    navs = document.find_all("nav")
    table = next((nav for nav in navs if "toc" in types_of(nav)), navs[0] if navs else document)
    entries: dict[Element | None, Entry] = {}
    for item in table.iter_elements("li"):
        own = [
            node for node in item if not (isinstance(node, Element) and node.tag in ("ol", "ul"))
        ]
        links = (a for n in own if isinstance(n, Element) for a in n.iter_elements("a", True))
        link = next((a.attr("href") or "" for a in links), "")
        outer = item.parent.closest("li") if isinstance(item.parent, Element) else None
        title = "".join(node.text for node in own)
        entries[item] = Entry(title, link, entries.get(outer))
    return list(entries.values())


def ncx_entries(root: ElementTree.Element) -> list[Entry]:
    """EPUB 2's, in the same order."""
    entries, parents = [], dict[ElementTree.Element, Entry]()
    for point in root.iterfind(".//{*}navPoint"):
        label, content = point.find("{*}navLabel"), point.find("{*}content")
        title = "" if label is None else "".join(label.itertext())
        entries.append(
            Entry(title, "" if content is None else content.get("src", ""), parents.get(point))
        )
        parents |= dict.fromkeys(point, entries[-1])
    return entries


def open_chapters(passages: list[Passage], entries: list[Entry], sections: list[Section]) -> None:
    """Mark where chapters begin, by the table of contents and by the types of sections."""
    types = defaultdict[int | None, set[str]](set)
    for section in sections:
        types[section.passages.start] |= section.types
    for entry in entries:
        entry.types = types[entry.place]
    offsets = list(accumulate((len(passage.text) for passage in passages), initial=0))
    sizes = _sizes(entries, offsets)
    parts = _parts(entries, sizes, offsets[-1])
    numbered = set(filter(_has_numbered_chapters, parts))
    parents: dict[Entry | None, tuple[str, ...]] = {None: ()}
    for entry in entries:
        if entry.parent not in parents:
            continue  # It is a section of a chapter.
        above = parents[entry.parent]
        if entry in parts and _is_whole_book(entry, sizes[entry], offsets[-1]):
            parents[entry] = above
        elif entry in parts:
            parents[entry] = (*above, entry.title)[-MAX_PARENTS:]
        if entry.place is not None and entry.place < len(passages):
            # Whatever is read after a page that is left out should not bear its name.
            is_unspoken = entry.types & _UNSPOKEN_TYPES or CONTENTS.fullmatch(entry.title)
            title = "" if is_unspoken else entry.title
            if above and title and entry.parent in numbered:
                title, above = f"{above[-1]}, {title}", above[:-1]
            passages[entry.place].opens = Opening(title, above, entry in parts)
    _open_unlisted(passages, sections)


def _has_numbered_chapters(part: Entry) -> bool:
    """Whether most have only a numeral, which says little without the part's title."""
    return 2 * sum(bool(_NUMERAL.fullmatch(c.title)) for c in part.children) > len(part.children)


def _parts(entries: list[Entry], sizes: dict[Entry, int], book_size: int) -> set[Entry]:
    """The entries that have chapters under them, and not only sections."""
    parts: set[Entry] = set()
    hold_chapters: set[Entry | None] = set()
    for entry in reversed(entries):  # children first
        is_chapter = "chapter" in entry.types or re.match(CHAPTER, entry.title)
        if entry in hold_chapters or is_chapter:
            hold_chapters.add(entry.parent)
        is_part = entry in hold_chapters or entry.place is None or entry.types & _PART_TYPES
        may_be_part = not is_chapter and _looks_like_part(entry, sizes[entry], book_size)
        if entry.children and (is_part or may_be_part):
            parts.add(entry)
    return parts


def _looks_like_part(entry: Entry, size: int, book_size: int) -> bool:
    if re.match(PART, entry.title) or size > LONGEST_CHAPTER:
        return True
    if entry.types & _CHAPTER_TYPES:
        return False
    if len(entry.children) < 2:
        is_deep = any(child.children for child in entry.children)
        return is_deep and _is_whole_book(entry, size, book_size)
    return _has_a_file_for_each(entry) or _is_whole_book(entry, size, book_size)


def _has_a_file_for_each(entry: Entry) -> bool:
    """One of those under it may share the entry's own file, if it is all of that file."""
    files = {c.member for c in entry.children if c.member != entry.member or not c.anchor}
    return len(files) == len(entry.children)


def _is_whole_book(entry: Entry, size: int, book_size: int) -> bool:
    """As a half title is, with only front and back matter beside it."""
    return 3 * size > 2 * book_size and not re.match(PART, entry.title)


def _sizes(entries: list[Entry], offsets: list[int]) -> dict[Entry, int]:
    """The characters that are spoken under each entry."""
    places = sorted({entry.place for entry in entries if entry.place is not None})
    ends = dict(zip(places, [*places[1:], len(offsets) - 1], strict=False))
    sizes = dict.fromkeys(entries, 0)
    for entry in reversed(entries):
        if entry.place in ends:
            sizes[entry] += offsets[ends.pop(entry.place)] - offsets[entry.place]
        if entry.parent:
            sizes[entry.parent] += sizes[entry]
    return sizes


def _open_unlisted(passages: list[Passage], sections: list[Section]) -> None:
    """A section that calls itself a chapter is one, although the table of contents lacks it."""
    listed = list(accumulate((bool(passage.opens) for passage in passages), initial=0))
    for within, types in sections:
        if "chapter" in types and within and listed[within.start] == listed[within.stop]:
            passages[within.start].opens = Opening("")
