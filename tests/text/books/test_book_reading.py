"""What a book's markup and typography mean when it is read aloud."""

import io

import pytest
from support.books import zipped

from tonearm import Audio, Error, read_book
from tonearm.text.books import html_tree
from tonearm.text.decode import MAX_BYTES, read_text
from tonearm.text.words import VERSE_END


def read(source, name):
    """The paragraphs, with | where a line of verse ends, and the texts that are left out."""
    book = read_book(source.encode(), name=name)
    blocks = [block.text for chapter in book.chapters for block in chapter.blocks]
    spoken = [text.replace("\n", " ").replace(VERSE_END, "|") for text in blocks]
    return spoken, [item.text for item in book.left_out]


@pytest.mark.parametrize(
    ("html", "spoken", "left_out"),
    [
        ("10<sup>−6</sup> and 2000<sup>3</sup>", "10⁻⁶ and 2000³", []),
        ("5 miles<sup>2</sup>, 2<sup><i>n</i></sup>", "5 miles², 2ⁿ", []),
        ("e<sup>x</sup> 2<sup>k+1</sup> 2<sup>2<sup>3</sup></sup>", "e^x 2^(k+1) 2^2³", []),
        (
            "the 1<sup>st</sup> M<sup>me</sup> n.<sup>o</sup> H<sub>2</sub>O",
            "the 1st Mme n.o H2O",
            [],
        ),
        ("101<sub>2</sub> or 3<sup>1</sup>/<sub>2</sub>", "101₂ or 3 1/2", []),
        ("<sup>12</sup>And he went", "12 And he went", []),
        ("speed<sup>2</sup> grows", "speed² grows", []),
        ("Boats<sup>1</sup> and nets<sup>2</sup>", "Boats and nets", ["1", "2"]),
        ("So.<sup>4, 7–9</sup> No.<sup>b</sup>", "So. No.", ["4, 7–9", "b"]),
        ("In 1918<sup><a href=#n>note 2</a></sup>.", "In 1918.", ["note 2"]),
        ("See <a href=#e>(3)</a>, <a href=#a>4</a>–<a href=#b>6</a>", "See (3), 4–6", []),
        ("In 1905<sup>1</sup> he said<sup>a</sup>", "In 1905 he said", ["1", "a"]),
        ("Gen<sup>l</sup> Lee went<sup>iv</sup>", "Genl Lee went", ["iv"]),
        ("In 1905<a href=#n>2</a> he said<a href=#m>a</a>", "In 1905 he said", ["2", "a"]),
        ("Fig.<a href=#f>1</a>, Table 2<a href=#t>b</a>", "Fig.1, Table 2b", []),
        ("So.<sup>1</sup> x<sup>2</sup>y<sup>3</sup>", "So. x²y³", ["1"]),
        ("10<span class=sup>3</span> 9<span style='vertical-align: super'>4</span>", "10³ 9⁴", []),
        ("log<sub>2</sub>8 at 20<sup>o</sup>C", "log2 8 at 20°C", []),
        ("<img alt='Drop cap T'>wo <img alt=≤> an <img alt=ae>on", "Two ≤ an aeon", []),
        ("Up 45%<sup>6</sup> (Lee 1905)<sup>7</sup>", "Up 45% (Lee 1905)", ["6", "7"]),
        ("<sup>a</sup>The voy-<br>age", "a The voyage", []),
        ("Dust<span class=lnum>10</span>", "Dust", ["10"]),
        ("<a class=noteref>1<span> is not closed, and runs on", "1 is not closed, and runs on", []),
        ("If<math><msup><mi>x</mi><mn>2</mn></msup></math>", "If x^2", []),
        ("Add<math><mfrac><mn>1</mn><mn>2</mn></mfrac></math>", "Add 1/2", []),
        ("‘<img alt=H>ere <img alt=æ>on", "‘Here æon", []),
        ("<img alt='“I'> went <img alt='A map'>", "“I went", ["A map"]),
        ("<img alt=O>nce</p><img alt='A map'>", "Once", ["A map"]),
        ("<h1><img alt='The Sea'></h1>", "The Sea", []),
        ("<a id='x'/>One<span class='pagenum'/> <![CDATA[two]]>", "One two", []),
        (
            "One<p><a href=b.html>Next chapter</a> | <a href=/>Home</a>",
            "One",
            ["Next chapter | Home"],
        ),
        ("<svg><title>A gull</title><text>One</text><text>two</text></svg>", "One two", ["A gull"]),
        ("One<svg><text>1900</text></svg>", "One", ["1900"]),
        ("One<p><img alt=Q>", "One", ["Q"]),
        ("One<main></main>", "One", []),
    ],
)
def test_html_within_a_paragraph(html, spoken, left_out):
    assert read(f"<p>{html}", "a.html") == ([spoken], left_out)


@pytest.mark.parametrize(
    ("text", "spoken", "left_out"),
    [
        ("Dial [9] for a[0] († 1902), 3 feet².", "Dial [9] for a[0] († 1902), 3 feet².", []),
        (
            "It sank.[3][4] Boats¹ and nets² too.†",
            "It sank. Boats and nets too.",
            ["[3]", "[4]", "¹", "²", "†"],
        ),
        ("He wrote: “[T]he end.”", "He wrote: “[T]he end.”", []),
        ("[Illustrations are by Ann.]", "[Illustrations are by Ann.]", []),
        ("Go. [Footnote 1: See [2].\n\nAnd more.]", "Go.", ["[Footnote 1: See [2].", "And more.]"]),
        ('He wrote: "[I] went."', 'He wrote: "[I] went."', []),
        ("The doct-\nor read 10-\n12", "The doctor read 10-12", []),
        ("Contents", "Contents", []),
        ("End of Project Gutenberg? No.", "End of Project Gutenberg? No.", []),
        ("A fisher-\nman and a sea-\ncaptain", "A fisherman and a sea-captain", []),
        ("My mother-in-\nlaw is Anglo-\nIrish", "My mother-in-law is Anglo-Irish", []),
        ("Go to-day, or to-\nday", "Go to-day, or to-day", []),
        ("Both pre-\nand post-war", "Both pre- and post-war", []),
        ("Die Schiff-\nfahrt und Ha\xad\nfen", "Die Schifffahrt und Hafen", []),
    ],
)
def test_plain_text_within_a_paragraph(text, spoken, left_out):
    assert read(text, "a.txt") == ([spoken], left_out)


@pytest.mark.parametrize(
    ("source", "name", "numbers"),
    [
        ("5. a\n4. b\n9. c", "a.md", ["5.", "4.", "9."]),
        ("1. a\n1. b\n1. c", "a.md", ["1.", "2.", "3."]),
        ("1066. a\n\n1066. b", "a.md", ["1066.", "1066."]),
        ("<ol reversed><li>a<li>b</ol>", "a.html", ["2.", "1."]),
        ("<ol start=-1><li>a<li value=7>b<li>c</ol>", "a.html", ["-1.", "7.", "8."]),
        ("<ol type=a><li>a<li>b</ol>", "a.html", ["A.", "B."]),
    ],
)
def test_a_list_has_the_numbers_that_it_shows(source, name, numbers):
    assert [text.split()[0] for text in read(source, name)[0]] == numbers


VERSE = ["The wind has dropped", "The ropes are slack", "And no one knows", "When they come back"]
PROSE = [
    "They asked at the harbour office for the captain, whose name was Black",
    "Dog, and were told that he had gone up the hill to drink at the Admiral",
    "Benbow with the mate, the cook, and a man whom all of them called Long",
    "John, and that he would not be back.",
]


@pytest.mark.parametrize(
    ("source", "name"),
    [
        ("\n".join(VERSE), "a.txt"),
        ("\n".join(VERSE), "a.md"),
        ("  \n".join(VERSE), "a.md"),
        ("<p>" + "<br>\n".join(VERSE), "a.html"),
        ("<pre>" + "\n".join(VERSE) + "</pre>", "a.html"),
        ("<div class=stanza>" + "".join(f"<p>{line}</p>" for line in VERSE), "a.html"),
    ],
)
def test_a_line_of_verse_ends_with_a_pause(source, name):
    assert read(source, name)[0] == ["|".join(VERSE)]


def test_lines_that_only_a_style_sheet_parts_are_verse():
    html = "<p>" + "".join(f"<span class=line>{line}</span>" for line in VERSE)
    assert read(html, "a.html")[0] == ["|".join(VERSE)]


def test_a_long_couplet_is_verse():
    lines = ["All through the night the boats lay still upon the sand,", "And no one came."]
    assert read("\n".join(lines), "a.txt")[0] == ["|".join(lines)]


def test_numbers_in_the_margin_of_plain_verse_are_left_out_and_a_tables_are_not():
    verse = "\n".join("The tide went out" + f"    {n}" * (n % 5 == 0) for n in range(1, 12))
    assert read(verse, "a.txt") == (["|".join(["The tide went out"] * 11)], ["5", "10"])
    assert read("Rope    5\nNets    10\nOars    15", "a.txt")[1] == []


def test_wrapped_prose_has_no_pauses():
    assert read("\n".join(PROSE), "a.txt")[0] == [" ".join(PROSE)]
    mail = [line.lower() for line in PROSE]
    assert read("<p>" + "<br>".join(mail), "a.html")[0] == [" ".join(mail)]


@pytest.mark.parametrize("name", ["a.txt", ""])
@pytest.mark.parametrize(
    "line",
    [
        "# of nets: two",
        "<p> opens a paragraph",
        "A [link](a.md) and **bold**",
        "<div><b>Go</b></div>",
    ],
)
def test_one_line_does_not_decide_the_format(line, name):
    rest = ["Chapter 1", "It was 5*6*7 <more or less>.", "Chapter 2", "*Go.*"]
    source = "\n\n".join([line, *rest])
    assert read(source, name) == ([line, *rest], [])
    titles = [chapter.title for chapter in read_book(source.encode(), name=name).chapters]
    assert titles[-2:] == ["Chapter 1", "Chapter 2"]


@pytest.mark.parametrize("name", ["a.md", "a.txt", "a.html", ""])
def test_markdown_is_known_under_any_name(name):
    source = "# Rope\n\nA **long** one.\n\nSee [this](a.md): 2*3*4."
    assert read(source, name)[0] == ["Rope", "A long one.", "See this: 2*3*4."]


def test_hashes_mark_the_chapters_of_plain_text_in_place_of_guesses():
    book = read_book(b"# Out\nGo.\n\nChapter 9\n\nGo.\n# home #\nStop.", name="a.txt")
    assert [chapter.title for chapter in book.chapters] == ["Out", "home"]


def test_hashes_within_chapters_do_not_replace_them():
    book = read_book(b"Chapter 1\n\nGo.\n\n# To do\n# Done\n\nChapter 2\n\nStop.", name="a.txt")
    assert [chapter.title for chapter in book.chapters] == ["Chapter 1", "Chapter 2"]


def test_markdown_keeps_what_only_looks_like_markup():
    lines = [
        "Put <main> or <script> in Map<K> if a<b and b>c.",
        "[Ann]: Hello",
        'Wait <break time="1s"/>',
    ]
    assert read("\n\n".join([*lines, "<b>Go</b>"]), "a.md")[0] == [lines[0], *lines[1:], "Go"]


def test_prose_between_rules_is_no_front_matter():
    spoken, left_out = read("---\nAnn: Go.\n\nShe went.\n\n---\n\nThe end.", "a.md")
    assert spoken == ["Ann: Go.", "She went.", "", "The end."] and not left_out


def test_a_row_of_a_table_is_one_line():
    table = "| Sea | Land | Air | Fire |\n|---|---|---|---|\n| 1 | 2 | 3 | 4 | 5 |"
    assert read(table, "a.md")[0] == ["Sea, Land, Air, Fire", "1, 2, 3, 4, 5"]


def test_links_are_left_out_only_as_a_table_of_contents():
    def linked(target):
        return "It begins.\n\n" + "".join(f"- [Go {way}]({target})\n" for way in ("in", "on", "by"))

    assert read(linked("#a"), "a.md") == (["It begins."], ["Go in\nGo on\nGo by"])
    assert read(linked("a.md"), "a.md") == (["It begins.", "Go in", "Go on", "Go by"], [])


def test_a_paragraph_that_lists_headings_is_no_table_of_contents():
    names = ["Hull", "Leith", "Cork"]
    chapters = "".join(f"<h2>{name}</h2><p>A port." for name in names)
    assert read("<p>Say which is safe<br>" + "<br>".join(names) + chapters, "a.html")[1] == []


def test_a_number_among_page_numbers_is_read():
    page = "It was a long page, and it went on and on. " * 8
    spoken, left_out = read("".join(f"{page}\n\n{n}\n\n" for n in (7, 8, 9, 451, 10, 11)), "a.txt")
    assert "451" in spoken and left_out == ["7", "8", "9", "10", "11"]


@pytest.mark.parametrize("name", ["a.srt", "a.txt"])
@pytest.mark.parametrize("opening", ["", "WEBVTT\n\n"])
def test_only_the_cues_of_subtitles_are_read(opening, name):
    cues = "1\n0:00:01.0 --> 0:00:02.0\n<i>The tide</i>\n\n2\n0:00:02.0 --> 0:00:03.0\nWas out.\n"
    assert read(opening + cues, name) == (["The tide Was out."], [])


@pytest.mark.parametrize("timing", ["00:00:01,000 --> 00:00:02,000", "0:00:01.000,0:00:02.000"])
def test_a_comparison_in_a_cue_is_no_tag(timing):
    assert read(f"{timing}\n<b>If</b> a<b and c>d.", "a.txt") == (["If a<b and c>d."], [])


@pytest.mark.parametrize(
    "data",
    [
        b"\x1b7\x1b[38:5:2mStop.\x1b[201~",
        b"\x1b[1;31mStop\x1b(B\x1b[m.\x1b[K",
        b"Stop.\x1a",
        b"\x1b]8;;a\x07Stop\x1b]8;;\x07.",
    ],
)
def test_a_short_text_from_a_terminal_is_text(data):
    assert read_text(io.BytesIO(data), "a.txt") == "Stop."


@pytest.mark.parametrize("suffix", ["mp3", "wav", "flac", "opus", "m4a"])
def test_a_recording_is_called_one(suffix, tmp_path):
    Audio([0.1, -0.1] * 8000, 16_000).save(path := tmp_path / f"a.{suffix}")
    for data in path.read_bytes(), path.read_bytes() + bytes(MAX_BYTES):
        with pytest.raises(Error, match=r"a\.txt is audio( or video)?, not a book"):
            read_book(data, name="a.txt")


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"\xff\xfb\x90\x64" + bytes(400), "is audio, not a book"),
        (zipped({"word/document.xml": ""}), "a word processor's file"),
        (b"<html><p>Go.<script>" + b"lost " * 99, "never closes '<script>lost"),
        (b'<html><p>Go.<p class="a>Lost.</p>', "a tag that never ends"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_the_cause_of_a_refusal_is_named(data, message):
    with pytest.raises(Error, match=message):
        read_book(data)


def test_no_depth_of_html_loses_text():
    assert read("<div>" * 20_000 + "<p>One</p>" + "<b>" * 2000 + "two", "a.html")[0] == [
        "One",
        "two",
    ]


@pytest.mark.parametrize(
    ("limit", "value", "message"),
    [("MAX_TAGS", 2, "limit of 2 tags"), ("SPARE_SECONDS", -1, "too broken")],
)
def test_a_page_past_the_parsers_limits_is_refused(limit, value, message, monkeypatch):
    monkeypatch.setattr(html_tree, limit, value)
    with pytest.raises(Error, match=message):
        read("<p>One<p>two<p>three", "a.html")
