"""Text as a reader says it: English expressions, pronunciations, pauses and scripts."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.saying import said

import tonearm
from tonearm import Error
from tonearm.text.normalize.pronunciations import Pronunciations, parse_pairs
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import MAX_SIZE, SENTENCE_SIZE, Splitter, split
from tonearm.text.script import Script

ROW_8 = "It cost $2.4 million on 3 May at 6:05 pm."
ROW_8_SAID = "It cost two point four million dollars on the third of May at six oh five PM."
READINGS = """
7. | seven.
1,234 and 0.5 and .25 | one thousand two hundred thirty-four and zero point five and point two five
Agent 007 | Agent zero zero seven
in 1905, 2000 and 2024 | in nineteen oh five, two thousand and twenty twenty-four
some 1250 soldiers | some one thousand two hundred fifty soldiers
the 1980s, the '90s, '05. | the nineteen eighties, the nineties, oh five.
her 21st and 100th | her twenty-first and one hundredth
$1, $3.50, $0.01 | one dollar, three dollars and fifty cents, one cent
£2.05 or 7 € | two pounds and five pence or seven euros
a $5 bill for $3bn | a five dollar bill for three billion dollars
$5-10 or US$2k | five to ten dollars or two thousand US dollars
only 4s. 6d. a week | only four shillings six pence a week
May 3, 1999 | May third, nineteen ninety-nine
by the 2nd June 1815 | by the second of June eighteen fifteen
Jan. 5 or 9 Feb. We go | January fifth or the ninth of February. We go
on 2024-02-29 | on February twenty-ninth, twenty twenty-four
25/12/2020 | December twenty-fifth, twenty twenty
3/4/2020 | three, four, twenty twenty
at 7 a.m. sharp, 9:30 P.M. Then | at seven AM sharp, nine thirty PM. Then
6:00, 18:00, 23:09 | six o'clock, eighteen hundred, twenty-three oh nine
5% of 1 km at -3°C | five percent of one kilometer at minus three degrees Celsius
a 10 kg bag, 2-3 ft. high | a ten kilogram bag, two to three feet high
1/2, 2 3/4, 1½ and 24/7 | one half, two and three quarters, one and a half and twenty-four seven
pp. 10–12 of 1914-18 | pages ten to twelve of nineteen fourteen to eighteen
he lived 980-1037 | he lived nine hundred eighty to ten thirty-seven
call 555-0142 | call five five five, zero one four two
version 3.11.2, #1, 16:9 | version three point eleven point two, number one, sixteen to nine
221B Baker St. It was No. 5 | two twenty-one B Baker Street. It was number five
COVID-19 on MP3 | COVID-nineteen on MP-three
Mr. & Mrs Vale met Dr. Oak in St. Ives | Mister and Missus Vale met Doctor Oak in Saint Ives
figs, e.g. these, etc. The end | figs, for example these, et cetera. The end
the U.S. Army and J. Smith | the U.S Army and J Smith
Chapter IV and Henry VIII's World War I | Chapter four and Henry the Eighth's World War one
10am-2pm, 9:00 – 17:30 | ten AM to two PM, nine o'clock to seventeen thirty
$5k-$7k, 10%-15% | five thousand dollars to seven thousand dollars, ten percent to fifteen percent
May 3-June 5, 3rd-5th, 50-50 | May third to June fifth, third to fifth, fifty-fifty
$5/month, 2 kg/day, -$40 | five dollars per month, two kilograms per day, minus forty dollars
10 000 men paid €3,50 | ten thousand men paid three euros and fifty cents
200g, 1 tsp, 25 m, 5m | two hundred grams, one teaspoon, twenty-five meters, 5m
5'10", a 2x4 at 1.5x | five foot ten, a two by four at one point five times
call 911 in IL 62704 | call nine one one in IL six two seven zero four
+44 20 7946 0958 | four four, two zero, seven nine four six, zero nine five eight
at 6.30 in '99 or 2003/4 | at six thirty in ninety-nine or two thousand three to four
on 5th St. Ask Dr. Who | on fifth Street. Ask Doctor Who
№ 16 is ３５ ℃ and ﬁne | number sixteen is thirty-five degrees Celsius and fine
at 3 p.m. Sam came, at 7 a.m. Monday | at three PM. Sam came, at seven AM Monday
1/2/03 at 1:25,000 | one, two, oh three at one to twenty-five thousand
2 tsp. salt for 5 min. Serve 24-7 | two teaspoons salt for five minutes. Serve twenty-four-seven
6 ft. 2 and 3 lb., or more | six feet two and three pounds, or more
“Mr. Vale,” (1888)—no. | “Mister Vale,” (eighteen eighty-eight)—no.
"""
UNCHANGED = [
    "The book I read, I told Charles I would. It was I. Holmes saw Plan B. Then no. May we?",
    "See https://example.org/2024/a1 or write to a1@example.org about x86_64 and 3个.",
    "It is in R&D. Go on. I got an A. Sam did not.",
]


@pytest.mark.parametrize("row", READINGS.strip().splitlines())
def test_english_is_said_as_a_reader_would(row):
    written, expected = row.split(" | ")
    assert said(written) == expected


@pytest.mark.parametrize("text", UNCHANGED)
def test_what_only_looks_like_an_expression_is_left_alone(text):
    assert said(text) == text


def test_rewriting_needs_english_and_can_be_turned_off():
    assert said(ROW_8, "auto") == ROW_8_SAID
    assert said("1984 was a good year for them.", "auto").startswith("nineteen eighty-four")
    assert said(ROW_8, normalize=False) == said(ROW_8, "de") == ROW_8


@pytest.mark.parametrize(
    "text",
    [
        "Dr. Weber kam am 3. Mai um 18:05 Uhr an, was 20 € kostete.",
        "On a 3 chats et 2 chiens.",
        "Het is 5 uur, of was het 6?",
        "He comprado 12 huevos, no 10.",
        "The Wall erschien 1979 und ist lang.",
        "我有3个苹果，花了 $5。",
        "В 1812 году",
        "7.",
    ],
)
def test_other_languages_are_never_read_as_english(text):
    assert said(text, "auto") == text


def test_pauses_follow_a_heading_but_no_title_initial_or_decimal_point():
    text = "Chapter Two\n\nDr. A. B. Vale paid 3.50. Well… fine."
    assert [(p.pause, p.text, p.written) for p in split(text, SENTENCE_SIZE, "en")] == [
        (0, "Chapter Two", "Chapter Two"),
        (0.6, "Doctor A.B Vale paid three point five zero.", "Dr. A. B. Vale paid 3.50."),
        (0.2, "Well…", "Well…"),
        (0.2, "fine.", "fine."),
    ]
    assert [p.pause for p in split("雨停了。走吧！好吗？", SENTENCE_SIZE, "zh")] == [0, 0.2, 0.2]


def test_pronunciations_match_whole_words_and_phrases_before_any_rule():
    entries = {
        "nginx": "engine x",
        "US": "U S",
        "San José": "san ho-zay",
        "1812": "$1",
        "重庆": "虫庆",
    }
    text = "NGINX's nginxes tell us of the US in SAN JOSÉ, San Diego, 1812. 我去重庆了"
    assert said(text, pronunciations=Pronunciations(entries)) == (
        "engine x's nginxes tell us of the U S in san ho-zay, San Diego, $1. 我去虫庆了"
    )
    assert parse_pairs("# names\r\n\r\na = b c\r\nd e\tf\r\n", "x") == {"a": "b c", "d e": "f"}
    assert parse_pairs("a = b\0", "x") == {"a": "b"}
    with pytest.raises(Error, match="Line 2 of names"):
        parse_pairs("a=b\nc", "names")
    assert parse_pairs('C# = "see sharp"  # checked\nC#=see sharp', "x") == {"C#": "see sharp"}
    with pytest.raises(Error, match="Line 2 of names gives 'a' a second"):
        parse_pairs("a=b\na=c", "names")


@pytest.mark.parametrize(
    ("entry", "text", "expected"),
    [
        ("Don", "Don’t, Don's DON'T", "Don’t, X's DON'T"),
        ("re", "they're re", "they're X"),
        ("राम", "रामायण राम", "रामायण X"),
        ("ខ្មែរ", "ភាសាខ្មែរ", "ភាសាX"),
        ("ＡＩ", "ＡＩ or AI", "X or X"),
    ],
)
def test_a_pronunciation_matches_its_word_and_no_part_of_another(entry, text, expected):
    assert said(text, pronunciations=Pronunciations({entry: "X"})) == expected


def test_a_pause_that_the_text_asks_for_replaces_the_usual_one():
    text = (
        '[pause] Go.[PAUSE 250 ms]On <break time="2s"/>\n\n[pause: .5] and [pause it] up [pause 3]'
    )
    found = split(text, 250, "fr")
    assert [(p.pause, p.text) for p in found] == [
        (1, "Go."),
        (0.25, "On"),
        (2.5, "and [pause it] up"),
    ]
    assert [piece.rest for piece in found] == [0, 0, 3]
    for text in ("a [pause 61s]", "a [pause 60s] " * 61):
        with pytest.raises(Error, match="over the limit"):
            split(text, 250, "en")


def test_a_script_names_its_speakers():
    text = "A play.\nANN: Hello at 6:05.\nIt is this: late.\n**Old Bob:** Yes.\n\nNarrator: Exit."
    found = split(text, 250, "en", script=Script(["ann", "old bob"]))
    assert [(p.speaker, p.pause, p.text) for p in found] == [
        ("narrator", 0, "A play."),
        ("ann", 0.4, "Hello at six oh five. It is this: late."),
        ("old bob", 0.4, "Yes."),
        ("narrator", 0.4, "Exit."),
    ]
    with pytest.raises(Error, match="speaker 'Old Bob' has no voice"):
        split(text, 250, "en", script=Script(["ann"]))
    with pytest.raises(Error, match="limit of 5,000,000"):
        split("Ann: a\n" * 10**6, 250, "en", script=Script(["ann"]))


@pytest.mark.parametrize(
    "label",
    ["Zoë Lee: ", "Zoe\u0308 Lee: ", "ZOË\xa0LEE : ", "- Zoë Lee:", "**Zoë Lee** (*softly*): "],
)
def test_a_speaker_is_found_however_the_name_was_typed(label):
    found = split(f"See\nHTTP://a.org\n{label}Hello.", 250, "en", script=Script(["zoë lee"]))
    assert [(p.speaker, p.text) for p in found][1:] == [("zoë lee", "Hello.")]


_PARTS = "$ 1 20 0 9999999999 , . : / - ½ ² ٣ % s th pm May St. I IV Chapter the und"
PARTS = [*_PARTS.split(), *" " * 8, "\n\n", "[pause ", "]", "A.", "好，"]


@settings(derandomize=True, max_examples=500, deadline=None, database=None)
@given(st.lists(st.sampled_from(PARTS), max_size=30), st.sampled_from(["en", "auto"]))
def test_any_text_is_read_the_same_in_fragments_and_keeps_its_written_form(parts, language):
    text, splitter = "".join(["x ", *parts]), Splitter(SENTENCE_SIZE, language)
    try:
        whole = split(text, SENTENCE_SIZE, language)
    except Error as error:
        assert "for a pause" in str(error)
        return
    for character in text:
        splitter.add(character)
    splitter.add("", is_last=True)
    assert [(p.text, p.pause) for p in splitter.pieces] == [(p.text, p.pause) for p in whole]
    assert all(len(piece.text.encode()) <= MAX_SIZE for piece in whole)
    plain = split(text, SENTENCE_SIZE, language, Diction(normalize=False))
    written = [
        "".join(filter(str.isalnum, "".join(p.written for p in ps))) for ps in (whole, plain)
    ]
    assert written[0] == written[1]


def test_speak_says_what_it_previews_with_its_pauses_and_speakers(ending):
    with tonearm.load(ending, weights="fp32") as tts:
        assert [piece.text for piece in tts.preview(ROW_8)] == [ROW_8_SAID]
        rewritten, spelled = (
            tts.speak(t, seed=1, check=False, language="en") for t in ("5 km", "five kilometers")
        )
        np.testing.assert_array_equal(rewritten.codes, spelled.codes)

        plain, paused = (
            tts.speak(t, seed=1, check=False) for t in ("Hi.", "[pause 1] Hi. [pause 2]")
        )
        assert paused.duration == pytest.approx(plain.duration + 3.04, abs=0.001)
        fast = tts.speak("[pause 1] Hi. [pause 2]", seed=1, check=False, speed=2)
        assert fast.duration == pytest.approx(plain.duration / 2 + 3.02, abs=0.001)

        play = tts.speak(
            "Ann: Hi.\nBob: Yes.", seed=1, check=False, cast={"Ann": "vivian", "BOB": "eric"}
        )
        ann, bob = (
            tts.speak("Hi.\n\nYes.", seed=1, check=False, voice=v).codes for v in ("vivian", "eric")
        )
        first, other = (
            len(tts.speak("Hi.", seed=1, check=False, voice=v).codes) for v in ("vivian", "eric")
        )
        np.testing.assert_array_equal(play.codes, np.concatenate([ann[:first], bob[other:]]))
        with pytest.raises(Error, match="Unknown voice 'nobody'"):
            tts.speak("Ann: Hi.", cast={"Ann": "nobody"})
