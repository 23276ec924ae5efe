"""Random books in each format. No word occurs twice, so each one can be followed to its place."""

import random
import string
import textwrap
from dataclasses import dataclass, field

from support.books import CONTAINER, zipped

# A form's {w} is a new word and its {n} a new number. {W} and {N} are ones that must be left out.
PHRASES = [
    "{w}",
    "{w} {w}, {w}",
    "{n}",
    "{w} {n}.{n}",
    "{n}*{n}*{n}",
    "{w} [{n}] {w}",
    "{w}[{n}]",
    "({w} {n})",
    "-{n}-",
    "# {w}",
    "{n}² {w}",
    "{n}–{n}",
]
ANGLES = ["{w}<{w} {w} {w}>{w}", "{w} <{w} {w}> {w}", "{w}<{w}>"]
TAGS = [
    "<em>{w} {n}</em>",
    "{n}<sup>{n}</sup>",
    "{n}<sup><i>{n}</i></sup>",
    "{n}<sub>{n}</sub>",
    '{w}.<sup><a href="#x">{N}</a></sup>',
    "{w},<sup>{N}–{N}</sup>",
    '{n}<span class="pagenum">{N}</span>{n}',
    '{w} <a href="other.html">{w} {w}</a>',
    "{w} <del>{W}</del>",
    '{w} <img src="a.png" alt="{W} {W}"/>',
    "{w}<br/>{w}",
    '<a id="x"/>{w}',
]
HTML_BLOCKS = [
    "<p>{s}</p>",
    "<p>{s}",
    "<div>{s}<div>{s}</div>{s}</div>",
    "<h3>{w} {w}</h3>",
    '<ol start="{n}"><li>{s}</li></ol>',
    '<ol><li value="{n}">{s}</li><li value="{n}">{s}</li></ol>',
    '<ul><li><a href="a.html">{w} {w}</a> {w} {w}</li></ul>',
    "<table><tr><td>{n}</td><td>{n}</td></tr><tr><td>{s}</td></tr></table>",
    "<!-- <main> --><pre>{s}\n\n{s}</pre><hr/>",
    '<aside role="doc-footnote"><p>{W} {N}</p><p>{W}</p></aside>',
    '<nav><a href="#x">{W}</a></nav>',
    "<figure><figcaption>{W}</figcaption></figure>",
    "<div hidden=''><p>{W}</p></div>",
    '<p class="pagebreak">{s}</p>',
]
MARKDOWN_PHRASES = ["**{w}** *{w}*", "[{w} {w}](a.md)", "`{w}<{w}>`", "![{W}](a.png)", "{w}\\\n{w}"]
MARKDOWN_BLOCKS = [
    "{s}",
    "{s}\n{s}",
    "### {w} {w}",
    "{n}. {s}\n{n}. {s}",
    "{n}.",
    "- [{w} {w}](a.md)\n- {s}",
    "> {s}",
    "```\n{n}*{n} <{w}>\n```",
    "| {w} | {w} |\n|---|---|\n| {n} | {n} | {w} |",
    "[{w}]: {w}",
    "[^{W}]: {W} {W}",
    "<!-- {W} -->",
    "<{w} {w}>",
    "<div>{w} {n}</div>",
]
TEXT_BLOCKS = [
    "{s}",
    "{s} {s} {s} {s}",
    "{n}. {s}",
    "{n}",
    "# {w} {w}",
    "{w}.[{N}] {s}",
    "{s} [Footnote {N}: {W}.]",
    "[Illustration: {W}\n\n{W}]",
    "[Illustration: {w}\n\n[Illustration: {W}]",
    "* * *",
]


@dataclass
class Author:
    """Writes forms out, and remembers each word and number with whether it is to be spoken."""

    draw: random.Random
    phrases: list
    written: list = field(default_factory=list)

    def fill(self, form):
        parts = []
        for literal, kind, _, _ in string.Formatter().parse(form):
            parts += [literal, self._sentence() if kind == "s" else self._new(kind) if kind else ""]
        return "".join(parts)

    def blocks(self, forms):
        return [self.fill(self.draw.choice(forms)) for _ in range(self.draw.randint(1, 8))]

    def chapters(self, heading, forms):
        return [
            [self.fill(heading), self._sentence(), *self.blocks(forms)]
            for _ in range(self.draw.randint(2, 4))
        ]

    def _sentence(self):
        forms = self.draw.choices(self.phrases, k=self.draw.randint(1, 4))
        return self.fill(" ".join(["{w}", *forms, "{w}."]))

    def _new(self, kind):
        count = len(self.written)
        if kind in "nN":
            token = str(11 + 7 * count + self.draw.randrange(7))
        else:
            token = "Zu" + "".join(chr(ord("a") + int(digit)) for digit in str(count))
        self.written.append((token, kind.islower()))
        return token


def text_book(draw):
    author, width = Author(draw, PHRASES + ANGLES), draw.choice([40, 72, 9999])
    blocks = [block for chapter in author.chapters("# {w}", TEXT_BLOCKS) for block in chapter]
    paragraphs = "\n\n".join(blocks).split("\n\n")
    wrapped = (textwrap.fill(paragraph, width, break_on_hyphens=False) for paragraph in paragraphs)
    return "\n\n".join(wrapped).encode(), author.written


def markdown_book(draw):
    author = Author(draw, PHRASES + ANGLES + MARKDOWN_PHRASES + TAGS)
    chapters = author.chapters("## {w}", MARKDOWN_BLOCKS)
    return "\n\n".join(block for blocks in chapters for block in blocks).encode(), author.written


def _pages(draw):
    author = Author(draw, PHRASES + TAGS + ["{w}&lt;{w}&gt;"])
    return ["\n".join(c) for c in author.chapters("<h2>{w}</h2>", HTML_BLOCKS)], author.written


def html_book(draw):
    pages, written = _pages(draw)
    return f"<!DOCTYPE html><title>A book</title>{''.join(pages)}".encode(), written


def epub_book(draw):
    pages, written = _pages(draw)
    return epub(pages, [(f"Day {n}", n) for n in range(len(pages))]), written


def epub(pages, contents=(), metadata="", package="", files=None):
    """An entry of `contents` is a title, a page's index or a link or None, and any under it."""

    def items(entries):
        return "<ol>" + "".join(item(*entry) for entry in entries) + "</ol>" if entries else ""

    def item(title, page, *under):
        link = f"{page}.xhtml" if isinstance(page, int) else page
        label = f'<a href="{link}">{title}</a>' if link else f"<span>{title}</span>"
        return f"<li>{label}{items(under)}</li>"

    numbers, kind = range(len(pages)), 'media-type="application/xhtml+xml"'
    manifest = "".join(f'<item id="p{n}" href="{n}.xhtml" {kind}/>' for n in numbers)
    spine = "".join(f'<itemref idref="p{n}"/>' for n in numbers)
    members = {
        "META-INF/container.xml": CONTAINER,
        "OPS/book.opf": f"""<package xmlns:dc="dc" xmlns:opf="opf"><metadata>{metadata}</metadata>
            <manifest><item id="nav" href="nav" properties="nav"/>{manifest}</manifest>
            <spine>{spine}</spine>{package}</package>""",
        "OPS/nav": f'<nav epub:type="toc">{items(contents)}</nav>',
    }
    for number, page in enumerate(pages):
        members[f"OPS/{number}.xhtml"] = f"<html><head><title/></head><body>{page}</body></html>"
    return zipped(members | (files or {}))
