"""Subtitles as people save them give the words of their cues, and nothing else."""

import pytest

from tonearm.text.subtitles import cue_texts, without_cue_syntax

SRT = """1
00:00:01,000 --> 00:00:02,500
<i>The ferry leaves</i>

2
00:00:02,500 --> 00:00:04,000
{\\an8}at nine.
42

3
00:00:05,000 --> 00:00:06,000
- Salt &amp; rope?
- <font color="#ff0">If x<y.</font>
"""
VTT = """WEBVTT - Harbour
Kind: captions

STYLE
::cue { color: red }

opening
00:01.000 --> 00:02.500 line:0
<v.loud Ann>The <00:01.500><c>ferry</c> leaves

NOTE checked
twice

00:02.500 --> 00:04.000
at nine.
42

00:05.000 --> 00:06.000
- Salt &amp; rope?
- If x&lt;y.
"""
CUES = ["The ferry leaves", "at nine.\n42", "- Salt & rope?\n- If x<y."]


@pytest.mark.parametrize("text", [SRT, VTT], ids=["srt", "vtt"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n", "\n\n", " \n"])
def test_line_ends_do_not_matter(text, line_end):
    assert cue_texts("\ufeff" + text.replace("\n", line_end)) == CUES


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (",000", ",00"),
        (",000", ""),
        (",000", ".0"),
        ("00:00:", "0:0:"),
        (" --> ", "-->"),
        (" --> ", " -> "),
        ("\n\n", "\n"),
        ("\n\n", "\n\n\n\n"),
        ("2\n00", "2\n\n00"),
        ("3\n00", "3 00"),
        ("1\n00", "00"),
        ("500\n<", "500 X1:4 X2:9\n\n<"),
    ],
)
def test_a_careless_srt_gives_the_same_cues(old, new):
    assert cue_texts(SRT.replace(old, new)) == CUES


def test_a_title_above_the_cues_is_kept():
    assert cue_texts(f"Harbour\n\n{SRT}") == ["Harbour", *CUES]


@pytest.mark.parametrize(
    "text", ["", "WEBVTT is a format.", "1.5 -> 2.5", "Write:\n00:01 --> 00:02\n" + "So.\n" * 9]
)
def test_other_text_is_left_as_it_is(text):
    assert without_cue_syntax(text) == text


def test_a_sentence_runs_on_through_its_cues():
    assert without_cue_syntax(SRT.replace("42\n", "")).startswith("The ferry leaves\nat nine.\n\n-")
