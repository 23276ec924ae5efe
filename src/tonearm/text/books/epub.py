"""EPUB 2 and 3, zipped or as the folder that some readers keep.

A name inside a book is only ever looked up among the book's own members.
"""

import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Callable, Mapping
from functools import partial
from html.entities import html5
from pathlib import Path
from typing import IO, BinaryIO
from urllib.parse import unquote
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from tonearm.errors import Error
from tonearm.notices import tell
from tonearm.text.books import html_tree
from tonearm.text.books.contents import Entry, nav_entries, ncx_entries, open_chapters
from tonearm.text.books.draft import Draft, Opening, Passage, Reason, Run
from tonearm.text.books.page import Page, Section
from tonearm.text.decode import MAX_BYTES, read_text

MAX_EXPANDED, MAX_MEMBERS = 100_000_000, 50_000  # Bytes count only in the members that are read.
CONTAINER = "meta-inf/container.xml"
_PICTURES = "image/jpeg", "image/png", "image/gif", "image/webp"
_COVER = re.compile(r"(?i)(?:front[-_]?)?cover(?:[-_]?(?:image|img|page))?(?:\.\w+)?")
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
        raise Error(
            f"{name} is a broken or unfinished archive; download or copy it again."
        ) from error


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
            if "word/document.xml" in members or "content.xml" in members:
                raise Error(f"{name} is a word processor's file; save it as EPUB, HTML or text.")
            raise Error(f"{name} is an archive, but not an EPUB.")
        root = min(containers, key=len).removesuffix(CONTAINER)  # Zipping a folder adds its name.
        self._members = {path.removeprefix(root): opener for path, opener in members.items()}

    def read(self) -> Draft:
        rootfile = self._xml(CONTAINER).find(".//{*}rootfile")
        path, _ = _locate("", "" if rootfile is None else rootfile.get("full-path", ""))
        manifest = _Manifest(self._xml(path), path)
        self._refuse_drm([member for member, is_read in manifest.pages().items() if is_read])
        draft = Draft(facts=_facts(manifest.package), cover=self._cover(manifest))
        anchors, sections = self._read_pages(manifest, draft)
        entries = next(filter(None, map(self._contents, manifest.tables_of_contents())), [])
        for entry in entries:
            places = anchors.get(entry.member, {})
            entry.place = places.get(entry.anchor, places.get(""))
        open_chapters(draft.passages, entries, sections)
        is_listed = sum(bool(passage.opens) for passage in draft.passages) > 1
        if not is_listed and sum(passage.level > 0 for passage in draft.passages) < 2:
            for places in anchors.values():  # Only its files divide it.
                if places[""] < len(draft.passages):
                    draft.passages[places[""]].opens = Opening("")
        return draft

    def _read_pages(
        self, manifest: "_Manifest", draft: Draft
    ) -> tuple[dict[str, dict[str, int]], list[Section]]:
        """Adds them to the draft. Returns where each one's anchors lead, and their sections."""
        anchors, sections, listings = {}, [], manifest.contents_pages()
        for member, is_read in manifest.pages().items():
            try:
                page = Page(self._decode(member), is_in_epub=True)
            except Error:
                if is_read or self._expanded > MAX_EXPANDED:
                    raise
                tell("A page outside the book's reading order is missing or cannot be read.")
                continue
            passages, start = page.draft.passages, len(draft.passages)
            # The file that lists the contents may hold a preface too, or the whole book.
            if member in listings and not any(passage.is_prose for passage in passages):
                draft.add(_whole(passages, Reason.NAVIGATION))
            elif not is_read:
                draft.add(_whole(passages, Reason.OUTSIDE_ORDER))
            else:
                for passage in passages:
                    draft.add(passage)
                anchors[member] = {name: start + at for name, at in page.anchors.items()}
                sections += [
                    Section(range(start + within.start, start + within.stop), types)
                    for within, types in page.sections
                ]
        return anchors, sections

    def _cover(self, manifest: "_Manifest") -> bytes | None:
        """A book may name the picture, or only the page that shows it."""
        pages = manifest.having("media-type", "application/xhtml+xml", "image/svg+xml")
        for member in manifest.covers():
            if member in pages and member in self._members:
                shown = html_tree.parse(self._decode(member)).find(["img", "image"])
                links = (shown.attr(name) for name in ("src", "xlink:href", "href") if shown)
                member, _ = _locate(member, next(filter(None, links), "."))
            if member in self._members:
                return self._bytes(member)
        return None

    def _refuse_drm(self, spine: list[str]) -> None:
        """Fonts may be encrypted in a book that is not locked."""
        locked = set()
        if (listing := "meta-inf/encryption.xml") in self._members:
            references = self._xml(listing).iterfind(".//{*}CipherReference")
            locked = {_locate("", reference.get("URI", ""))[0] for reference in references}
        if locked.intersection(spine):
            raise Error(f"{self._name} is locked with DRM, so its text cannot be read.")

    def _contents(self, table: tuple[str, bool]) -> list[Entry]:
        member, is_ncx = table
        try:
            if is_ncx:
                entries = ncx_entries(self._xml(member))
            else:
                entries = nav_entries(html_tree.parse(self._decode(member)))
        except Error:
            tell("The book's table of contents is broken, so its chapters are found without it.")
            return []
        for entry in entries:
            if entry.link:
                entry.member, entry.anchor = _locate(member, entry.link)
        return entries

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


class _Manifest:
    """What the package document says of the book's members."""

    def __init__(self, package: Element, path: str) -> None:
        self.package, self._path = package, path
        self._items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
        self._paths = {key: _locate(path, i.get("href", ""))[0] for key, i in self._items.items()}

    def having(self, attribute: str, *values: str) -> list[str]:
        listed = {key: set(item.get(attribute, "").split()) for key, item in self._items.items()}
        return [self._paths[key] for key in self._items if listed[key].intersection(values)]

    def pages(self) -> dict[str, bool]:
        """In order, each with whether it is in the reading order."""
        pages: dict[str, bool] = {}
        for entry in self.package.iterfind(".//{*}itemref"):
            member = self._paths.get(key := entry.get("idref"), str(key))
            pages[member] = pages.get(member) or entry.get("linear") != "no"
        navigation = set(self.having("properties", "nav"))
        for member in self.having("media-type", "application/xhtml+xml"):
            if member not in navigation:
                pages.setdefault(member, False)
        pictures = set(self.having("media-type", *_PICTURES))
        return {member: is_read for member, is_read in pages.items() if member not in pictures}

    def tables_of_contents(self) -> list[tuple[str, bool]]:
        """Each with whether it is EPUB 2's kind."""
        older = self.having("media-type", "application/x-dtbncx+xml")
        return [(member, member in older) for member in self.having("properties", "nav") + older]

    def contents_pages(self) -> set[str]:
        whole = (member for member, anchor in self._guide("toc") if not anchor)
        return {*self.having("properties", "nav"), *whole}

    def covers(self) -> list[str]:
        """Pictures or pages, the surest first."""
        names = [m.get("content", "") for m in self.package.iterfind(".//{*}meta[@name='cover']")]
        named = [self._paths.get(name) or _locate(self._path, name)[0] for name in names if name]
        guided = [member for member, _ in self._guide("cover", "other.ms-coverimage-standard")]
        shown = set(self.having("media-type", "application/xhtml+xml", *_PICTURES))
        called = [
            path
            for key, path in self._paths.items()
            if path in shown and any(map(_COVER.fullmatch, (str(key), posixpath.basename(path))))
        ]
        return (self.having("properties", "cover-image") + named + guided + called)[:10]

    def _guide(self, *kinds: str) -> list[tuple[str, str]]:
        return [
            _locate(self._path, reference.get("href", ""))
            for reference in self.package.iterfind(".//{*}reference")
            if reference.get("type", "").lower() in kinds
        ]


def _whole(passages: list[Passage], reason: Reason) -> Passage:
    texts = ("".join(run.text for run in passage.runs) for passage in passages)
    return Passage([Run("\n".join(texts), reason)])


def _facts(package: Element) -> dict[str, str]:
    facts = {fact: _text(package.find(f".//{{*}}{fact}")) for fact in ("title", "language")}
    names = dict.fromkeys(filter(None, map(_text, _authors(package))))
    return facts | {"author": ", ".join(names)}


def _authors(package: Element) -> list[Element]:
    """Not an illustrator or a translator. A book with no author is put down to its editor."""
    creators = package.findall(".//{*}creator")[:20]
    refinements = package.findall(".//{*}meta[@property='role']")

    def roles(creator: Element) -> set[str]:
        stated = [value for name, value in creator.items() if name.endswith("role")]
        refined = [_text(m) for m in refinements if m.get("refines") == f"#{creator.get('id')}"]
        return {role.lower() for role in stated + refined if role} or {"aut"}

    for wanted in {"aut", "author", "cre"}, {"edt", "com"}:
        if found := [creator for creator in creators if roles(creator) & wanted]:
            return found
    return []
