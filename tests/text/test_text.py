import io
import logging

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tonearm import Error
from tonearm.text.decode import read_text
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import MAX_CHARACTERS, MAX_SIZE, SENTENCE_SIZE, Splitter, split


def pieces(text, size=SENTENCE_SIZE):
    return [piece.text for piece in split(text, size, "auto", Diction(normalize=False))]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("**Done** ✅", ["Done"]),
        ("# Title\nSome *very* `odd` ~~old~~ <b>text</b>", ["Title", "Some very odd old text"]),
        ("- one\n- two\n\n* * *\n\n> a\n> quote", ["one", "two", "a quote"]),
        ("See [the docs](https://example.org/a_b).", ["See [the docs]."]),
        ("这是**重点**内容👨‍👩‍👧", ["这是重点内容"]),
        ("2*3 * 4 is 2**3 - x_y > #1 at 5°", ["2*3 * 4 is 2**3 - x_y > #1 at 5°"]),
        ("7.", ["7."]),
        ("Steps:\n1. Open the door\n2. Walk in", ["Steps:", "1. Open the door", "2. Walk in"]),
        (
            "## Head ##\none<br>two good👍thanks R&amp;D \x1b[1mbold\x1b[0m",
            ["Head", "one two good thanks R&D bold"],
        ),
        ("\ufeff  wrapped\r\nline\t\r\n \r\nnext\rone", ["wrapped line", "next one"]),
        ("cafe\u0301 soft\xadly\x00", ["café softly"]),
        ("🙂 * * * …", []),
    ],
)
def test_markup_is_not_read_out_but_the_words_are(text, expected):
    assert pieces(text) == expected


def test_pieces_end_at_sentences_and_not_at_abbreviations():
    text = "Later that day Dr. Vale paid 3.50 for it. Was it worth it? No. 雨停了，走吧！好吗？"
    assert pieces(text)[:3] == [
        "Later that day Dr. Vale paid 3.50 for it.",
        "Was it worth it?",
        "No. 雨停了，走吧！",
    ]
    assert pieces(text, size=250) == [text]


@pytest.mark.parametrize(
    ("unit", "ending"),
    [
        ("A sentence of some words. ", "."),
        ("a clause of words, ", ","),
        ("word ", "d"),
        ("字", "字"),
    ],
)
def test_a_long_line_is_cut_at_the_best_place_there_is(unit, ending):
    text = unit * (6000 // len(unit))
    found = pieces(text, size=250)
    assert all(len(piece.encode()) <= MAX_SIZE and piece.endswith(ending) for piece in found)
    assert all(len(piece.encode()) >= 250 for piece in found[:-1])
    assert "".join(found).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize("unit", ["1,", "A.", "www.1", "𠮷"])
def test_no_piece_is_too_long_though_the_text_has_no_spaces(unit):
    assert max(len(p.text.encode()) for p in split(unit * 2000, 250, "en")) <= MAX_SIZE


def test_dialogue_is_cut_before_a_quotation_or_a_number_but_not_before_its_tag():
    text = 'The canal froze. “Will you come with me?” she said. "Not before dark." 20 men left.'
    assert [piece.text for piece in split(text, SENTENCE_SIZE, "en")] == [
        "The canal froze.",
        "“Will you come with me?” she said.",
        '"Not before dark."',
        "Twenty men left.",
    ]


def test_pauses_follow_the_kind_of_break():
    found = split("The first one. The second.\n\n***\n\n" + "on " * 200, SENTENCE_SIZE, "en")
    assert [(piece.index, piece.pause) for piece in found] == [(0, 0), (1, 0.2), (2, 0.6), (3, 0)]


PARTS = [
    "The end.",
    "Dr.",
    "and",
    " ",
    " ",
    "\n",
    "\r",
    "**",
    "# ",
    "- ",
    "好",
    "。",
    "”",
    "é",
    ",",
]


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=60), st.integers(1, 9))
def test_fragments_give_the_same_pieces_as_the_whole(parts, step):
    text, splitter = "".join([*parts, "x"]), Splitter(SENTENCE_SIZE, "en")
    for start in range(0, len(text), step):
        splitter.add(text[start : start + step])
    splitter.add("", is_last=True)
    whole = split(text, SENTENCE_SIZE, "en")
    assert [(p.text, p.pause) for p in splitter.pieces] == [(p.text, p.pause) for p in whole]
    assert all(piece.is_complete for piece in splitter.pieces)


@pytest.mark.parametrize(
    ("text", "message"),
    [("\ufeff\r\n", "no text"), ("caf\udce9", "not valid Unicode"), (None, "limit of 5,000,000")],
)
def test_text_that_cannot_be_spoken_is_refused(text, message):
    with pytest.raises(Error, match=message):
        pieces(text or "a" * (MAX_CHARACTERS + 1))


RUSSIAN = "Когда дождь закончился, мы пошли домой через старый парк и долго молчали."


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "cp1251"])
def test_files_are_read_however_they_were_saved(encoding, caplog):
    with caplog.at_level(logging.WARNING):
        text = read_text(io.BytesIO(RUSSIAN.encode(encoding)), "book.txt")
    assert pieces(text) == [RUSSIAN]
    assert ("Reading book.txt as Windows-1251" in caplog.text) == (encoding == "cp1251")


@pytest.mark.parametrize(
    "text", ["It’s 20°C.", "£5", "— Да.", "**Done** ✅", "x" * 300_000 + "é"], ids=len
)
def test_utf8_is_never_taken_for_anything_else(text):
    assert read_text(io.BytesIO(text.encode()), "a.txt") == text


@pytest.mark.parametrize("text", ["Café à la crème, déjà vu", "I don’t know why\nyou say goodbye"])
def test_a_few_lines_in_an_old_encoding_are_read_and_the_guess_is_named(text, caplog):
    lyrics = f"[Verse]\n{text}\n"
    assert read_text(io.BytesIO(lyrics.encode("cp1252")), "a.txt") == lyrics
    assert "Reading a.txt as Windows-1252; if that is wrong, save it as UTF-8." in caplog.text


def test_a_terminals_colours_are_no_part_of_a_file():
    rest = " = engine x\n" + "San José = san ho-zay\n" * 20
    assert read_text(io.BytesIO(f"\x1b[32mnginx\x1b[0m{rest}".encode()), "a.txt") == f"nginx{rest}"


def test_a_named_encoding_is_obeyed_and_other_bytes_are_refused():
    assert read_text(io.BytesIO(b"cr\xe8me"), "a.txt", "cp1252") == "crème"
    with pytest.raises(Error, match=r"Cannot read a\.txt as utf-8"):
        read_text(io.BytesIO(b"cr\xe8me"), "a.txt", "utf-8")
    with pytest.raises(Error, match="is not text"):
        read_text(io.BytesIO(bytes(range(256)) * 9), "a.png")
