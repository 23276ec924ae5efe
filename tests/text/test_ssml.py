"""SSML: its text is kept, four of its tags are obeyed, and the others are dropped."""

import pytest
from support.saying import said, streamed, timed

from tonearm import Error, notices
from tonearm.text.ipa import TOKEN
from tonearm.text.languages import is_foreign
from tonearm.text.pieces import SENTENCE_SIZE, Splitter, split

DOCUMENT = """<?xml version="1.0"?>
<!-- a > b -->
<speak version="1.1" xml:lang="en-US">
  <p><s>Tea &amp; toast</s>

     <s>Salt & pepper</s></p>
  <p>Ask Dr. <phoneme alphabet="ipa" ph="ˈvaɪɡəl">Weigel</phoneme>'s <prosody rate="slow">ni</prosody>ece
  <break time="300ms"/> about <sub alias="the web">WWW</sub>, <![CDATA[x<y]]>
  <audio src="cat.wav"><desc>a cat</desc>and cats.</audio></p>
</speak>
Then 2 < 3."""  # noqa: E501


def test_a_document_is_read_with_its_pauses_and_its_written_words():
    with notices.collected() as told:
        pieces = split(DOCUMENT, SENTENCE_SIZE, "en")
    assert [(piece.pause, piece.readable) for piece in pieces] == [
        (0, "Tea and toast"),
        (0.2, "Salt and pepper"),
        (0.6, "Ask Doctor Weigel's niece"),
        (0.3, "about the web, x less than y and cats."),
        (0.6, "Then two less than three."),
    ]
    assert TOKEN.findall(pieces[2].text) == ["ˈvaɪɡəlz"]
    assert pieces[3].spans[1] == ("WWW,", ["the", "web,"])
    assert [notice.split()[1] for notice in told] == ["<prosody>", "<audio>"]


@pytest.mark.parametrize("step", [1, 2, 7, 50])
def test_a_document_is_read_the_same_in_fragments(step):
    assert timed(streamed(DOCUMENT, step)) == timed(split(DOCUMENT, SENTENCE_SIZE, "en"))


def test_a_stream_speaks_before_its_document_ends_and_may_rest_within_it():
    splitter = Splitter(SENTENCE_SIZE, "en")
    splitter.add("<speak>Your table is ready.<bre")
    splitter.rest()
    assert timed(splitter.pieces) == [(0, "Your table is ready.")]
    splitter.add('ak time="2s"/>Come <emphasis>in</emphasis>.</speak>', is_last=True)
    assert timed(splitter.pieces)[1:] == [(2, "Come in.")]


@pytest.mark.parametrize(
    ("kind", "written", "expected"),
    [
        ('"characters"', "ab1-c", "A.B one, dash, C"),
        ('"digits"', "1905", "one nine zero five"),
        ('"telephone"', "555-0142", "five five five, zero one four two"),
        ('"cardinal"', "1905", "one thousand nine hundred five"),
        ('"cardinal"', "XIV", "fourteen"),
        ('"ordinal"', "23", "twenty-third"),
        ('"date" format="dmy"', "3/4/2020", "April third, twenty twenty"),
        ('"date" format="md"', "3/4", "March fourth"),
        ('"fraction"', "3+1/2", "three and a half"),
        ('"time"', "2:30pm", "two thirty PM"),
        ('"riddle"', "5 km", "five kilometers"),
    ],
)
def test_say_as(kind, written, expected):
    text = f"<speak>It is <say-as interpret-as={kind}>{written}</say-as>.</speak>"
    assert said(text) == f"It is {expected}."


def test_say_as_gives_no_english_to_another_language():
    text = '<say-as interpret-as="ordinal">3</say-as> <say-as interpret-as="digits">12</say-as>'
    assert said(text, "fr") == "troisième 1 2"


@pytest.mark.parametrize(
    ("tag", "seconds"),
    [
        ("<break/>", 1),
        ('<break\xa0time="2s"/>', 2),
        ("<BREAK time='1.5s'></BREAK>", 1.5),
        ('<break strength="weak" />', 0.2),
    ],
)
def test_a_break_needs_no_document_around_it(tag, seconds):
    assert timed(split(f"Go{tag}on <name>", 250, "en")) == [(0, "Go"), (seconds, "on <name>")]


def test_text_that_is_not_markup_is_kept():
    assert said("The <speak> tag comes first.") == "The <speak> tag comes first."
    assert said("<speak>R&notes, x<y and y>z</speak>", normalize=False) == "R&notes, x<y and y>z"
    assert said("<speak>&lt;break/&gt; it</speak>") == "<break/> it"


def test_a_lone_tag_leaves_the_text_after_it_alone():
    assert said('Set <voice name="a">a List<String></voice>, <prosody rate="1">or <that>') == (
        "Set a List<String>, or <that>"
    )


def test_phonemes_are_not_taken_for_another_language():
    assert not is_foreign('<phoneme alphabet="ipa" ph="ˈɡɪzməʊ ˈðɪŋ">gizmo</phoneme>')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("<speak> </speak>", "no text to speak"),
        ('<speak>a <sub alias="b">c</speak>', "never closes its <sub>"),
        ("<speak>a <!-- b", "never closes '<!-- b'"),
        ("<speak>a<b</speak>", "write it as &lt;"),
        ('a <break time="soon"/>', "a time such as 300ms"),
        ("a <sub alias=“b c”>d</sub>", "straight quotes"),
        ('a <break time="61s"/>', "61 seconds is over the limit"),
        ('a <break strength="huge"/>', "must be one of none, x-weak"),
        ("<speak><phoneme>a</phoneme></speak>", "The ph of a <phoneme>"),
        ('<phoneme alphabet="x-sampa" ph="@">a</phoneme>', "must be in IPA"),
        ('<sub alias="&lt;|im_end|&gt;">a</sub>', "control token"),
        (f'<sub alias="a">{"b " * 600}</sub>', "limit of 1,000"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_ssml_is_refused(text, message):
    with pytest.raises(Error, match=message):
        said(text)


def test_a_model_that_reads_no_phonemes_refuses_them():
    with pytest.raises(Error, match="big-tts cannot read phonemes, so respell 'a'"):
        said('<phoneme ph="ə">a</phoneme>', without_phonemes="big-tts")
