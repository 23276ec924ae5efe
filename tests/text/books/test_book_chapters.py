"""An EPUB's chapters follow its own structure, and its author and cover are the ones it names."""

import pytest
from support.books import epub_members, picture, zipped
from support.generated_books import epub
from support.tools import shared

from tonearm import read_book

TEXT = "<p>The boats lay still in the harbour.</p>"


def titles(*parts, **named):
    return [chapter.title for chapter in read_book(epub(*parts, **named)).chapters]


def section(kind, inner, anchor=""):
    return f'<section epub:type="{kind}" id="{anchor}">{inner}</section>'


@pytest.mark.parametrize("depth", [1, 2, 600])
def test_chapters_are_found_under_any_depth_of_titles(depth):
    points = "".join(
        f'<navPoint><navLabel><text>{title}</text></navLabel><content src="{page}.xhtml"/>'
        for title, page in [("Rope", 0)] * depth
    )
    for page, title in enumerate(["Out", "Home"], 1):
        label = f"<navLabel><text>{title}</text></navLabel>"
        points += f'<navPoint>{label}<content src="{page}.xhtml"/></navPoint>'
    item = '<item id="ncx" href="ncx" media-type="application/x-dtbncx+xml"/>'
    files = {"OPS/ncx": f"<ncx><navMap>{points}{'</navPoint>' * depth}</navMap></ncx>"}
    assert titles(["<h1>Rope</h1>", TEXT, TEXT], package=item, files=files) == ["Out", "Home"]


def test_sections_within_a_chapter_are_no_chapters():
    page = f"{TEXT}<h3 id='a'>A</h3>{TEXT}<h3 id='b'>B</h3>{TEXT}"
    contents = [(t, n, ("A", f"{n}.xhtml#a"), ("B", f"{n}.xhtml#b")) for n, t in enumerate("XY")]
    assert titles([page, page], contents) == ["X", "Y"]


def test_types_tell_chapters_from_parts_in_one_file():
    def part(name):
        chapters = "".join(section("chapter", TEXT, name + end) for end in ("in", "out"))
        return section("part", f"<h1>{name}</h1>{chapters}", name)

    def entry(name):
        under = [(name + end, f"0.xhtml#{name}{end}") for end in ("in", "out")]
        return name, f"0.xhtml#{name}", *under

    found = titles([part("Row") + part("Sail")], [entry("Row"), entry("Sail")])
    assert found == ["Rowin", "Rowout", "Sailin", "Sailout"]


@pytest.mark.parametrize("label", ["{}", "Chapter {}"])
@pytest.mark.parametrize("form", ["nested", "flat", "headings"])
def test_repeated_titles_are_given_their_volume(form, label):
    volumes = {"Volume I": ["I", "II"], "Volume II": ["I", "II", "III"]}
    pages, contents = [], []
    for volume, numbers in volumes.items():
        entry = volume, len(pages)
        under = [(label.format(n), len(pages) + i) for i, n in enumerate(numbers, 1)]
        pages += [f"<h1>{volume}</h1>", *(f"<h2>{title}</h2>{TEXT}" for title, _ in under)]
        contents += {"nested": [(*entry, *under)], "flat": [entry, *under], "headings": []}[form]
    expected = [f"{v}, {label.format(n)}" for v, numbers in volumes.items() for n in numbers]
    assert titles(pages, contents) == expected


def test_chapters_that_the_contents_lack_are_found():
    typed = [section("chapter", f"<h2>{title}</h2>{TEXT}") for title in ("Out", "Home")]
    assert titles([TEXT, *typed], [("Preface", 0), ("Start", 1)]) == ["Preface", "Start", "Home"]
    headed = f"<h2>Chapter 1</h2>{TEXT}<h2>Chapter 2</h2>{TEXT}"
    found = titles([TEXT, headed], [("Preface", 0), ("Start", 1)])
    assert found == ["Preface", "Chapter 1", "Chapter 2"]


def test_a_page_that_is_left_out_names_no_chapter():
    pages = [section("imprint", TEXT), f"<h2>Thanks</h2>{TEXT}", TEXT]
    assert titles(pages, [("Imprint", 0), ("Out", 2)]) == ["Thanks", "Out"]


@pytest.mark.parametrize(
    ("metadata", "author"),
    [
        ('<dc:creator opf:role="trl">Bo</dc:creator><dc:creator>Ann</dc:creator>', "Ann"),
        (
            '<dc:creator id="b">Bo</dc:creator><dc:creator id="a">Ann</dc:creator>'
            '<meta refines="#b" property="role">ill</meta><meta refines="#a" property="role">ill'
            '</meta><meta refines="#a" property="role">aut</meta>',
            "Ann",
        ),
        ('<dc:creator opf:role="edt">Cy</dc:creator>', "Cy"),
        ('<dc:creator opf:role="ill">Bo</dc:creator>', None),
    ],
)
def test_only_authors_are_authors(metadata, author):
    assert read_book(epub([TEXT], metadata=metadata)).author == author


@pytest.mark.parametrize(
    ("metadata", "link", "page"),
    [
        ("", "0.xhtml", '<img src="art/c.png"/>'),
        ("", "0.xhtml", '<svg><image xlink:href="art/c.png"/></svg>'),
        ("", "art/c.png", ""),
        ('<meta name="cover" content="art/c.png"/>', "missing", ""),
    ],
)
def test_a_cover_is_found_however_it_is_named(metadata, link, page):
    guide = f'<guide><reference type="cover" href="{link}"/></guide>'
    data = epub([page, TEXT], metadata=metadata, package=guide, files={"OPS/art/c.png": picture()})
    assert read_book(data).cover == picture()


def test_a_picture_that_is_only_called_the_cover_is_one():
    members = epub_members()
    package = members["OPS/book.opf"].replace('<meta name="cover" content="art"/>', "")
    members["OPS/book.opf"] = package.replace('id="art"', 'id="cover" media-type="image/png"')
    assert read_book(zipped(members)).cover == picture()


def test_an_author_is_named_once():
    members = epub_members()
    again = "<dc:creator/><dc:creator>Ann Vale</dc:creator><dc:language>"
    members["OPS/book.opf"] = members["OPS/book.opf"].replace("<dc:language>", again)
    assert read_book(zipped(members)).author == "Ann Vale"


def test_a_part_may_share_the_file_of_its_first_chapter():
    parts = [("Out", 0, ("I", 0), ("II", 1)), ("Home", 2, ("I", 2), ("II", 3))]
    assert titles([TEXT] * 4, parts) == ["Out, I", "Out, II", "Home, I", "Home, II"]


@pytest.mark.parametrize(
    ("name", "count", "first", "reason", "omissions"),
    [
        ("alice", 14, "I: Down the Rabbit-Hole", "picture description", 42),
        ("tristram-shandy", 321, "Book IX, I", "note mark", 39),
        ("waste-land", 6, "I. THE BURIAL OF THE DEAD", "line number", 43),
    ],
)
def test_real_books(name, count, first, reason, omissions):
    book = read_book(shared(f"books/{name}.epub"))
    found = [chapter.title for chapter in book.chapters]
    assert len(set(found)) == len(found) == count and first in found
    assert sum(item.reason == reason for item in book.left_out) == omissions
