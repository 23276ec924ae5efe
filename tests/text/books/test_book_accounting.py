"""What is spoken and what is left out together make up a book, and its numbers keep their value."""

import random
import re
import unicodedata

import pytest
from support import generated_books
from support.books import epub_members, zipped

from tonearm import Error, read_book

WRITERS = {
    "a.txt": generated_books.text_book,
    "a.md": generated_books.markdown_book,
    "a.html": generated_books.html_book,
    "a.epub": generated_books.epub_book,
}


def tokens(text):
    """The generated words and the numbers. Two that ran together would be neither."""
    found = re.findall(r"Zu\w+?(?![a-zA-Z0-9])|[0-9]+|[⁰¹²³⁴-⁹]{2,}|[₀-₉]+", text)
    return [unicodedata.normalize("NFKC", token) for token in found]


@pytest.mark.parametrize("name", WRITERS)
def test_each_word_and_number_is_spoken_or_left_out_in_its_place(name):
    for seed in range(150):
        data, written = WRITERS[name](random.Random(seed))
        book = read_book(data, name=name)
        spoken = [
            (token, number)
            for number, chapter in enumerate(book.chapters)
            for block in chapter.blocks
            for token in tokens(block.text)
        ]
        left_out = [(token, item) for item in book.left_out for token in tokens(item.text)]
        assert [token for token, _ in spoken] == [t for t, is_said in written if is_said], seed
        assert [token for token, _ in left_out] == [t for t, is_said in written if not is_said], (
            seed
        )

        chapters, items, last = dict(spoken), dict(left_out), None
        for token, is_said in written:
            if is_said:
                last = token
            else:
                assert last in tokens(items[token].after)[-1:], (seed, token)
                assert items[token].chapter == chapters[last], (seed, token)


SCRAPS = re.findall(
    r"<[^<>]+>|\S+",
    r"""<p> </p> <div> </div> <main> </main> <nav> </nav> <sup> </sup> <del> <li> <ol> <br> <table>
    <td> <h2> </h2> <svg> <math> <rt> <b> </b> <a href="#x"> </a> <pre> <hr> <template> <img alt=T>
    <span class=pagenum> <p class=footnote> <div class=stanza>
    [ ] * ** _ ` ```text # > | - --- \ † ² . : “ CONTENTS [Footnote: [Illustration]""",
)
SCRAPS += ["\n", "\n", "\n\n", "\n\n", "\n\n", "\f", "    ", "Chapter I"]


@pytest.mark.parametrize("name", ["a.txt", "a.md", "a.html"])
def test_no_jumble_of_markup_loses_a_word(name):
    for seed in range(400):
        draw = random.Random(seed)
        author = generated_books.Author(draw, [])
        text = author.fill(
            " ".join(["<h1>{w}</h1>", *draw.choices([*SCRAPS, *["{w}"] * 25], k=60)])
        )
        book = read_book(text.encode(), name=name)
        parts = [block for chapter in book.chapters for block in chapter.blocks] + [*book.left_out]
        found = re.findall(r"Zu[a-j]+", " ".join(part.text for part in parts))
        assert sorted(found) == sorted(word for word, _ in author.written), seed


def test_an_epub_lists_what_it_leaves_out_with_the_words_before():
    found = read_book(zipped(epub_members())).left_out
    assert [(item.reason, item.text, item.chapter, item.after) for item in found] == [
        ("note mark", "a", 0, "One The boats"),
        ("page number", "2", 0, "One The boats lay still"),
        ("note", "A note.", 0, "boats lay still in the harbour."),
        (
            "outside the reading order",
            "Notes that nobody reads.",
            0,
            "the harbour. The tide was out.",
        ),
    ]


@pytest.mark.parametrize("page", [None, bytes(range(256))], ids=["missing", "binary"])
def test_a_bad_page_outside_the_reading_order_costs_only_a_notice(page, caplog):
    book = read_book(zipped(epub_members() | {"OPS/text/notes.xhtml": page}))
    assert len(book.chapters) == 3 and "missing or cannot be read" in caplog.text


def test_a_licence_of_many_paragraphs_is_listed_once():
    mark = "*** {} OF THE PROJECT GUTENBERG EBOOK ROPE ***"
    text = f"{mark.format('START')}\n\nIt began.\n\n{mark.format('END')}\n\nOne.\n\nTwo."
    assert [(item.reason, item.text) for item in read_book(text.encode()).left_out] == [
        ("licence", mark.format("START")),
        ("licence", f"{mark.format('END')}\nOne.\nTwo."),
    ]


def test_a_book_that_is_all_left_out_says_why():
    with pytest.raises(Error, match="all of it is left out, mostly as 'note'"):
        read_book(b"<html><div class=footnote>It began.")
