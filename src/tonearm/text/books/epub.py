"""EPUB 2 and 3, zipped or as the folder that some readers keep.

A name inside a book is only ever looked up among the book's own members.
"""

import io
import logging
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from html.entities import html5
from pathlib import Path
from typing import IO, BinaryIO
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tonearm.errors import Error
from tonearm.text.books.markup import Page
from tonearm.text.books.outline import CHAPTER, PART, Draft, is_prose
from tonearm.text.reading import MAX_BYTES, read_text

log = logging.getLogger(__name__)
MAX_EXPANDED, MAX_MEMBERS = 100_000_000, 50_000  # Bytes count only in the members that are read.
CONTAINER = "meta-inf/container.xml"
MAX_DEPTH = 4  # of the entries in a table of contents that can be chapters
Opener = Callable[[], IO[bytes]]


def read_archive(file: BinaryIO, name: str, encoding: str | None) -> Draft:
    try:
        with zipfile.ZipFile(file) as archive:
            entries = archive.infolist()
            if any(entry.flag_bits & 1 for entry in entries):
                raise Error(f"{name} is locked with a password.")
            # EPUB allows no others, and only these are expanded a bounded step at a time.
            usable = (e for e in entries if e.compress_type in (0, zipfile.ZIP_DEFLATED))
            members = {entry.filename: partial(archive.open, entry) for entry in usable}
            return _Package(members, name, encoding).read()
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError) as error:
        raise Error(f"{name} is a broken or unfinished archive.") from error


def read_folder(folder: Path, name: str, encoding: str | None) -> Draft:
    if not (folder / "META-INF").is_dir():
        raise Error(f"{name} is a folder, and not an unpacked EPUB.")
    files = (path for path in folder.rglob("*") if path.is_file() and not path.is_symlink())
    members: dict[str, Opener] = {
        path.relative_to(folder).as_posix(): partial(io.FileIO, path) for path in files
    }
    return _Package(members, name, encoding).read()


def _locate(base: str, link: str) -> tuple[str, str]:
    """The member that a link in `base` leads to, and the anchor in it."""
    path, _, anchor = link.partition("#")
    member = posixpath.join(posixpath.dirname(base), unquote(path)) if path else base
    return posixpath.normpath(member).lstrip("/").lower(), unquote(anchor)


def _text(element: Element | None) -> str:
    return "" if element is None else " ".join("".join(element.itertext()).split())


class _Package:
    def __init__(self, members: Mapping[str, Opener], name: str, encoding: str | None) -> None:
        self._name, self._encoding, self._expanded = name, encoding, 0
        if len(members) > MAX_MEMBERS:
            raise Error(f"{name} holds more than the limit of {MAX_MEMBERS:,} files.")
        members = {path.replace("\\", "/").lower(): opener for path, opener in members.items()}
        containers = [path for path in members if path.endswith(CONTAINER)]
        if not containers:
            raise Error(f"{name} is an archive, but not an EPUB.")
        root = min(containers, key=len).removesuffix(CONTAINER)  # Zipping a folder adds its name.
        self._members = {path.removeprefix(root): opener for path, opener in members.items()}

    def read(self) -> Draft:
        rootfile = self._xml(CONTAINER).find(".//{*}rootfile")
        path, _ = _locate("", "" if rootfile is None else rootfile.get("full-path", ""))
        package = self._xml(path)
        items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
        paths = {key: _locate(path, item.get("href", ""))[0] for key, item in items.items()}

        def having(attribute: str, *values: str) -> list[str]:
            listed = {key: set(item.get(attribute, "").split()) for key, item in items.items()}
            return [paths[key] for key in items if listed[key].intersection(values)]

        guide = package.iterfind(".//{*}reference[@type='toc']")
        contents = [_locate(path, entry.get("href", "")) for entry in guide]
        listings = {*having("properties", "nav"), *(page for page, at in contents if not at)}
        pictures = set(having("media-type", "image/jpeg", "image/png", "image/gif"))
        spine = [
            paths.get(key := entry.get("idref"), str(key))
            for entry in package.iterfind(".//{*}itemref")
            if entry.get("linear") != "no"
        ]
        self._refuse_drm(spine)
        draft, anchors = Draft(facts=_facts(package)), {}
        for member in (member for member in dict.fromkeys(spine) if member not in pictures):
            page, start = Page(self._decode(member)), len(draft.blocks)
            # The file that lists the contents may hold a preface too, or the whole book.
            if member not in listings or any(map(is_prose, page.draft.blocks)):
                anchors[member] = {id: start + at for id, at in (page.anchors | {"": 0}).items()}
                for block in page.draft.blocks:
                    draft.add(block)

        tables = having("properties", "nav") + having("media-type", "application/x-dtbncx+xml")
        entries = next(filter(None, map(self._contents, tables)), [])
        if len(entries) < 2 and sum(block.level > 0 for block in draft.blocks) < 2:
            entries = [("", member, "") for member in anchors]
        for title, member, anchor in entries:
            place = anchors.get(member, {}).get(anchor, anchors.get(member, {}).get(""))
            if place is not None and place < len(draft.blocks):
                draft.blocks[place] = replace(draft.blocks[place], opens=title)

        named = [meta.get("content") for meta in package.iterfind(".//{*}meta[@name='cover']")]
        covers = having("properties", "cover-image") + [paths.get(key, "") for key in named]
        draft.cover = next((self._bytes(c) for c in covers if c in self._members), None)
        return draft

    def _refuse_drm(self, spine: list[str]) -> None:
        """Fonts may be encrypted in a book that is not locked."""
        locked = set()
        if (listing := "meta-inf/encryption.xml") in self._members:
            references = self._xml(listing).iterfind(".//{*}CipherReference")
            locked = {_locate("", reference.get("URI", ""))[0] for reference in references}
        if locked.intersection(spine):
            raise Error(f"{self._name} is locked with DRM, so its text cannot be read.")

    def _contents(self, member: str) -> list[tuple[str, str, str]]:
        try:
            root = self._xml(member)
        except Error:
            log.warning("The book's table of contents is broken, so it is left aside.")
            return []
        navs = root.findall(".//{*}nav")
        tables = [nav for nav in navs if "toc" in " ".join(nav.attrib.values())] or navs
        table = next(iter(tables or root.findall(".//{*}navMap")), root)
        return [
            (title, *_locate(member, link)) for title, link in _entries(table, MAX_DEPTH) if link
        ]

    def _bytes(self, member: str) -> bytes:
        if member not in self._members:
            raise Error(f"{self._name} is broken: it lacks its part {member[:80]!r}.")
        with self._members[member]() as file:
            data = file.read(MAX_BYTES + 1)
        self._expanded += len(data)
        if len(data) > MAX_BYTES or self._expanded > MAX_EXPANDED:
            raise Error(
                f"{self._name} expands past the limit of {MAX_BYTES // 10**6} MB for a part, "
                f"or {MAX_EXPANDED // 10**6} MB in all."
            )
        return data

    def _decode(self, member: str) -> str:
        name = f"{member[:80]!r} in {self._name}"
        return read_text(io.BytesIO(self._bytes(member)), name, self._encoding)

    def _xml(self, member: str) -> Element:
        # Books use HTML's entities and bare ampersands. Their own entities are never expanded.
        def escape(match: re.Match[str]) -> str:
            return "".join(f"&#{ord(c)};" for c in html5.get(match[1], match[0]))

        text = re.sub(r"&(?!#)(\w{1,32};|)", escape, self._decode(member)).lstrip()
        try:
            return ElementTree.fromstring(text)
        except ElementTree.ParseError as error:
            raise Error(f"{self._name} is broken: {member[:80]!r} is not XML.") from error


def _facts(package: Element) -> dict[str, str]:
    creators = package.findall(".//{*}creator")[:20]
    facts = {fact: _text(package.find(f".//{{*}}{fact}")) for fact in ("title", "language")}
    return facts | {"author": ", ".join(map(_text, creators))}


def _entries(parent: Element, depth: int) -> Iterator[tuple[str, str]]:
    """The titles and links of an EPUB 3 nav or an EPUB 2 navMap."""
    entries = parent.findall("{*}ol/{*}li") + parent.findall("{*}navPoint")
    for entry in entries:
        title = _text(next(iter(entry), None))
        links = entry.findall("{*}a") + entry.findall("{*}content")
        yield title, links[0].get("href", links[0].get("src", "")) if links else ""
        # What lies under a part are chapters, but under a chapter, only sections.
        inner = list(_entries(entry, depth - 1)) if depth > 1 else []
        has_chapters = any(re.match(CHAPTER, name) for name, _ in inner)
        if len(entries) < 3 or has_chapters or not links or re.match(PART, title):
            yield from inner
