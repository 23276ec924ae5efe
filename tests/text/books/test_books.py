"""Books as people save them: their chapters and facts, and none of their furniture."""

import pytest
from support.books import epub_members, picture, zipped

from tonearm import Error, read_book
from tonearm.text.books import epub


def outline(book):
    return [
        (chapter.title, [" ".join(block.text.split()) for block in chapter.blocks])
        for chapter in book.chapters
    ]


EPUB = [
    ("../../The Harbour", ["One", "The boats lay still in the harbour.", "The tide was out."]),
    ("The Sea", ["They sailed at dawn."]),
    ("Home", ["And they came home."]),
]
ENCRYPTION = """<encryption xmlns:e="http://www.w3.org/2001/04/xmlenc#"><e:EncryptedData>
<e:CipherData><e:CipherReference URI="{}"/></e:CipherData></e:EncryptedData></encryption>"""


@pytest.mark.parametrize("form", ["epub 2", "epub 3", "zipped folder", "folder", "locked font"])
def test_an_epub_keeps_its_chapters_and_facts(form, tmp_path):
    members, path = epub_members(2 if form == "epub 2" else 3), tmp_path / "book.txt"
    if form == "zipped folder":
        members = {f"Book.epub/{name}": data for name, data in members.items()}
    if form == "locked font":
        members["META-INF/encryption.xml"] = ENCRYPTION.format("OPS/font.otf")
    if form == "folder":
        for name, data in members.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    else:
        path.write_bytes(zipped(members))
    book = read_book(path)
    assert outline(book) == EPUB
    assert (book.title, book.author, book.language) == ("Salt & Rope", "Ann Vale", "en")
    assert book.cover == picture()


def test_an_epub_with_broken_contents_has_a_chapter_for_each_file():
    book = read_book(zipped(epub_members() | {"OPS/toc": "<ol><li>"}))
    assert [len(chapter.blocks) for chapter in book.chapters] == [3, 2]


FACTS = b"---\ntitle: Rope\n---\n"  # which make a text Markdown
LAUGHS = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"META-INF/encryption.xml": ENCRYPTION.format("OPS/text/one.xhtml")}, "locked with DRM"),
        ({"META-INF/container.xml": None}, "an archive, but not an EPUB"),
        ({"OPS/text/one.xhtml": None}, "lacks its part 'ops/text/one.xhtml'"),
        ({"OPS/book.opf": "<package>"}, "is not XML"),
        ({"OPS/book.opf": f'<!DOCTYPE p [<!ENTITY e0 "a">{LAUGHS}]><p>&e12;</p>'}, "no text"),
        ({"OPS/text/one.xhtml": b" " * 20_000_001}, "expands past the limit of 20 MB"),
        ({"OPS/text/one.xhtml": "<img/>", "OPS/text/second part.xhtml": "* * *"}, "no text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_epub_is_refused(change, message):
    with pytest.raises(Error, match=message):
        read_book(zipped(epub_members() | change))


def test_the_parts_of_an_epub_count_together(monkeypatch):
    monkeypatch.setattr(epub, "MAX_EXPANDED", 1200)
    with pytest.raises(Error, match="expands past the limit"):
        read_book(zipped(epub_members()))


def test_a_name_in_a_book_is_never_a_path(tmp_path):
    (tmp_path / "secret.txt").write_text("A secret.")
    members = epub_members()
    package = members["OPS/book.opf"].replace("text/one.xhtml", str(tmp_path / "secret.txt"))
    with pytest.raises(Error, match="lacks its part"):
        read_book(zipped(members | {"OPS/book.opf": package}))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "no text to read"),
        (b" \r\n* * *\n", "no text to read"),
        (zipped(epub_members())[:-40], "broken or unfinished archive"),
        (b"<html><p>Text<!--" + b" lost" * 99, "never closes '<!-- lost"),
        (FACTS + b"[^" * 9999, "limit of 1,000 brackets"),
        (FACTS + b"- " * 21 + b"deep\n\nThe rest.", "limit of 40 levels"),
        (FACTS + b"|a" * 600 + b"\n" + b"|-" * 600 + b"\nb" * 600, "300,000 cells"),
        (b"a\f" * 10**6, "300,000 paragraphs"),
        (b"%PDF-1.7", "is a PDF"),
        (bytes(60) + b"BOOKMOBI", "is a Kindle book"),
        (bytes(range(256)) * 9, "is not text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_book_is_refused(data, message):
    with pytest.raises(Error, match=message):
        read_book(data)


HTML = """<!DOCTYPE html><HTML lang=fr-CA><head><title>Le Port</title><style>p {}</style>
<meta name=author content="A. Vale"></head><body><nav><a href="/">Home</a></nav>
<h1>Le Port</h1><h2>Contents</h2><p><a href="#a">Un</a><br><a href="#b">Deux</a>
<h2 id=a>Un</h2><p><b>L</b>es bateaux<sup><a href="#n">12</a></sup> de 5 m<sup>2</sup>.<sup>3</sup>
<p class="footnote">Une note.<p hidden>Caché.</p>
<p>Voir la page <a href="#b">9</a> du livre.<span class=pageno>2<hr>
<script>document.write("<p>x</p>")</script><table><tr><td>Sel</td> <td>Corde</td></table>
<h2 id=b>Deux</h2><h3>Suite</h3><div class=pagenum><div>[p. 3]</div></div>Fin &amp; retour."""


def test_html_is_read_as_a_browser_shows_it():
    book = read_book(HTML.encode(), name="page.txt")
    first = ["Les bateaux de 5 m².", "Voir la page 9 du livre.", "", "Sel, Corde"]
    assert outline(book) == [
        ("Un", ["Le Port", "Un", *first]),
        ("Deux", ["Deux", "Suite", "Fin & retour."]),
    ]
    assert (book.title, book.author, book.language) == ("Le Port", "A. Vale", "fr")
    deep = read_book(b"<div>" * 20_000 + b"<p>Menu</p><main>Deep.</main><p>Footer</p>")
    assert outline(deep) == [("Untitled", ["Deep."])]


def test_an_invisible_mark_does_not_split_a_titles_word():
    persian = "می\u200cروم"
    book = read_book(f"<title>Har&shy;bour\x07{persian}</title><p>Text.</p>".encode())
    assert book.title == f"Harbour {persian}"


MARKDOWN = """---
title: "Rope"
author: [Ann Vale, Bo Oak]
cover: /etc/passwd
---
# Part One

Chapter 1
---------

Text with **bold**, a [link](https://example.org) and ![an image](a.png) a note.[^n]

<!-- a comment -->

[^n]: The note.

    And more of it.

## Chapter 2 {#second}
### The End
- one
- two

1984. It rained.

1.
"""


def test_markdown_gives_up_its_marks():
    book = read_book(MARKDOWN.encode())
    assert outline(book) == [
        ("Chapter 1", ["Part One", "Chapter 1", "Text with bold, a link and a note."]),
        ("Chapter 2: The End", ["Chapter 2", "The End", "one", "two", "1984. It rained.", "1."]),
    ]
    assert (book.title, book.author, book.cover) == ("Rope", "Ann Vale, Bo Oak", None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("---\n\nIt began.\n\n---\n\nIt ended.", ["It began.", "", "It ended."]),
        ("\n---\nlang: en\n---\nIt began.", ["It began."]),
        (
            "[The report on the flood](a.md) says more.\n\n[Next](b.md)",
            ["The report on the flood says more."],
        ),
        ("Dear <your name>,<br>be <b>bold</b>.", ["Dear <your name>, be bold."]),
        ("<p><img alt=T>he end.<p><img alt=T>Twice.", ["The end.", "Twice."]),
        ("- " * 20 + "Deep.\n\nThe rest.", ["Deep.", "The rest."]),
    ],
    ids=["rules", "front matter", "links", "angle brackets", "initials", "nesting"],
)
def test_markdown_loses_no_prose(text, expected):
    assert outline(read_book(text.encode(), name="a.md")) == [("a", expected)]


PLAIN = """The Project Gutenberg eBook of Rope

Title: Rope

Author: Ann Vale

*** START OF THE PROJECT GUTENBERG EBOOK ROPE ***

CONTENTS

CHAPTER I. The Harbour . . . . 1

CHAPTER II. The Sea . . . . 9


CHAPTER I.
The Harbour

The boats[1] lay still in the har-
bour, and the well-
known men of the town waited there for the

Page 2

tide.² Chapter 2 tells why.

[Footnote 1: Small ones.]

        *       *       *

Part of them slept.

- 8 -

CHAPTER II. The Sea

They sailed.

*** END OF THE PROJECT GUTENBERG EBOOK ROPE ***

The licence.
"""


@pytest.mark.parametrize(
    ("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]
)
def test_plain_text_is_told_by_its_looks(encoding, line_end):
    book = read_book(PLAIN.replace("\n", line_end).encode(encoding))
    sentence = "The boats lay still in the harbour, and the well-known men of the town waited there"
    first = [f"{sentence} for the tide. Chapter 2 tells why.", "", "Part of them slept."]
    assert outline(book) == [
        ("CHAPTER I. The Harbour", ["CHAPTER I. The Harbour", *first]),
        ("CHAPTER II. The Sea", ["CHAPTER II. The Sea", "They sailed."]),
    ]
    assert (book.title, book.author, book.language) == ("Rope", "Ann Vale", "en")


LONG = "It was a long line that nobody had ever wrapped, as word processors save them. " * 2
SECTIONS = "".join(f"{n}\n\n{LONG * 2}\n\n" for n in (1, 2, 3))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            f"Chapter One\n{LONG}\nYes.\nChapter Two\n{LONG}",
            [("Chapter One", 3), ("Chapter Two", 2)],
        ),
        ("1\n\nIt began.\n\n2\n\nIt ended.", [("1", 2), ("2", 2)]),
        ("ROPE 1\nIt began.\n\fROPE 2\nIt went on.\n\fROPE 3\nIt ended.", [("Untitled", 3)]),
        ("第一章 雨\n\n雨停了。\n\n第二章 家\n\n走吧！", [("第一章 雨", 2), ("第二章 家", 2)]),
        (f"Chapter 1\n\n{SECTIONS}Chapter 2\n\n{SECTIONS}", [("Chapter 1", 7), ("Chapter 2", 7)]),
        (f"Chapter 1\n\n{SECTIONS}", [("Chapter 1", 4)]),
        ("She counted:\n\n1\n\n2\n\nand gave up.", [("Untitled", 1), ("2", 3)]),
        ("Just a line.", [("Untitled", 1)]),
    ],
    ids=[
        "unwrapped",
        "numbers",
        "pages",
        "chinese",
        "sections",
        "page numbers",
        "a count",
        "one line",
    ],
)
def test_plain_text_of_other_shapes(text, expected):
    chapters = read_book(text.encode()).chapters
    assert [(chapter.title, len(chapter.blocks)) for chapter in chapters] == expected


@pytest.mark.parametrize(
    ("form", "name", "titles"),
    [
        ("<p><b>{}</b><p>It was late.", "a.html", ["Chapter One", "Chapter Two"]),
        ("{}\n\nIt was late.\n\n", "a.md", ["Chapter 1", "Chapter 2"]),
        ("{}\n\nIt was late.\n\n", "a.txt", ["ONE", "Twenty-two"]),
        ("{}\n\nTake these:\n\n1. Boots\n2. Oil\n\n", "a.txt", ["1. Arrival", "2. The Dark"]),
    ],
)
def test_chapters_are_found_where_nothing_marks_them(form, name, titles):
    book = read_book("".join(map(form.format, titles)).encode(), name=name)
    assert [chapter.title for chapter in book.chapters] == titles


def test_a_count_aloud_is_no_table_of_contents():
    text = "One\n\n“Two.”\n\n“Three.”\n\n“Four.”\n\nThey ran."
    text += "\n\nTwo\n\nGo.\n\nThree\n\nGo.\n\nFour\n\nGo."
    assert [len(chapter.blocks) for chapter in read_book(text.encode()).chapters] == [5, 2, 2, 2]


def test_a_stated_english_is_believed_only_if_the_text_agrees():
    assert read_book(b"<html lang=en><p>Das ist nicht die Sprache, 3 mal.").language is None


def prose(source, name):
    return [text for _, texts in outline(read_book(source.encode(), name=name)) for text in texts]


@pytest.mark.parametrize(
    "lines",
    [
        ["Chapter 1 tells of the sea.", "Chapter 2 turns to land.", "Chapter 3 ends in the air."],
        ["1. Boil the water", "2. Add the tea", "3. Wait"],
        ["There are three:", "Sea", "Land", "Air"],
    ],
)
@pytest.mark.parametrize("opening", ["", "Contents\n\n- Sea\n- Land\n- Air\n\nIt begins.\n\n"])
def test_prose_that_resembles_the_headings_is_no_table_of_contents(opening, lines):
    label = "Chapter " if "Chapter" in lines[0] else ""
    headings = [f"{label}{n}. {name}" for n, name in enumerate(["Sea", "Land", "Air"], 1)]
    text = opening + "\n\n".join(lines) + "".join(f"\n\n# {name}\n\nGo." for name in headings)
    found = prose(text, "a.md")
    assert found[:-6] == ["It begins."] * bool(opening) + lines


def test_a_titled_table_of_contents_needs_only_its_headings_numbers():
    chapters = "".join(f"\n\nChapter {n}\n\nGo." for n in "123")
    found = prose("Contents\n\nChapter 1. Sea\n\nChapter 2. Land" + chapters, "a.txt")
    assert found == chapters.split("\n\n")[1:]


@pytest.mark.parametrize(
    "html",
    [
        "<p>One<del>no</p><p>two",
        "<figure>One<figcaption>no</figure>two",
        "<table><tr><td class=linenum>no<td>One<td hidden>no<tr><td>two</table>",
        "<dl><dt hidden>no<dd>One</dl>two",
        "<ul><li hidden>no<ul><li>no</ul>no<li>One</ul>two",
        "<main>One<div hidden><p>no<div>no</div>no</div>two<nav>no</main>no",
        "<aside class=sidebar>One</aside><p class=banner>two<div role=banner>no</div>",
        "<math><mi>One</mi><mn>two</mn><annotation>no</annotation></math>",
    ],
)
def test_only_what_is_not_read_out_is_left_out_of_html(html, caplog):
    assert " ".join(prose(f"<body>{html}</body>", "a.html")) == "One two" and not caplog.text


def test_the_loss_of_the_rest_of_a_page_is_told(caplog):
    assert prose(f"<body>One<div hidden><p>{'two ' * 999}</body>", "a.html") == ["One"]
    assert "More of the book is left out as 'hidden text' than is read." in caplog.text


def test_every_volume_from_project_gutenberg_is_read_to_its_edges():
    mark = "*** {} OF THE PROJECT GUTENBERG EBOOK\nROPE ***"
    volume = f"Title: Rope\n{mark.format('START')}\nIt began.\n\nIt ended.\n{mark.format('END')}"
    assert prose(f"{volume}\n\nThe licence.\n\n" * 2, "a.txt") == ["It began.", "It ended."] * 2


@pytest.mark.parametrize(("page", "first"), [("One", 1), ("The boats lay still.", 0)])
def test_an_epubs_page_of_contents_is_left_out_unless_it_has_prose(page, first):
    guide = '<guide><reference type="toc" href="text/one.xhtml"/></guide></package>'
    members = epub_members() | {"OPS/text/one.xhtml": f"<p>{page}</p>"}
    members["OPS/book.opf"] = members["OPS/book.opf"].replace("</package>", guide)
    titles = [chapter.title for chapter in read_book(zipped(members)).chapters]
    assert titles == [title for title, _ in EPUB[first:]]


@pytest.mark.parametrize(("first", "size"), [(1914, 2), (2, 50)], ids=["years", "chapters"])
def test_other_lone_numbers_are_no_pages(first, size):
    numbers = [str(first + n) for n in range(3)]
    assert prose("".join(f"{n}\n\n{LONG * size}\n\n" for n in numbers), "a.txt")[::2] == numbers


def test_a_speakers_name_on_its_own_line_is_no_heading():
    assert len(read_book(b"ANN:\n\nWho is it?\n\nBOB:\n\nMe.").chapters) == 1


def test_a_line_that_only_happens_to_top_several_pages_is_no_running_head():
    tops = ["Yes." if index % 4 == 0 else f"{letter}!" for index, letter in enumerate("abcdefghij")]
    text = "\f".join(f"{top}\n\nROPE {number}\n" for number, top in enumerate(tops))
    assert prose(text, "a.txt") == tops
