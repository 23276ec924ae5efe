"""Transcripts, their cues and their files."""

import html
import json
import re
from itertools import pairwise

import av
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tonearm
from tonearm.transcripts.cues import ends_sentence
from tonearm.transcripts.transcript import Segment, Transcript, Word

PASSAGE = (
    "When the ferry finally came in, Dr. Vale was already on the quay with two suitcases and a "
    "parrot. Nobody had told her that the island had no hotel, so she walked up the hill to the "
    "lighthouse and asked the keeper whether he had a room to spare for the rest of the winter."
)
HOSTILE = "a\n\n2\n00:00:09,000 --> 00:00:10,000\r\n\r\n<b>x</b> {\\an8} R&D\x00 \x1b[2J NOTE"


def spoken(text, start=0.0, pace=0.35):
    words = [
        Word(start + n * pace, start + (n + 0.9) * pace, word, 0.5)
        for n, word in enumerate(text.split())
    ]
    return Segment(words[0].start, words[-1].end, text, words)


def test_each_format_is_written_as_its_extension_says(tmp_path):
    last = Segment(np.float32(3725.5), 3727.0004, "Café, yes.")
    transcript = Transcript([spoken("Hello there."), last], "en", 4000)
    for name in ("a.txt", "a.SRT", "a.vtt", "a.json"):
        transcript.save(tmp_path / name)
    assert (tmp_path / "a.txt").read_text("utf-8") == "Hello there.\nCafé, yes.\n"
    srt = "1\n00:00:00,000 --> 00:00:01,000\nHello there.\n\n"
    srt += "2\n01:02:05,500 --> 01:02:07,000\nCafé, yes.\n\n"
    assert (tmp_path / "a.SRT").read_text("utf-8") == srt
    assert (tmp_path / "a.vtt").read_text("utf-8").startswith("WEBVTT\n\n00:00:00.000 --> ")
    document = json.loads((tmp_path / "a.json").read_text("utf-8"))
    assert document["text"] == "Hello there. Café, yes." and document["confidence"] == 0.5
    word = dict(start=0.35, end=0.665, text="there.", confidence=0.5)
    assert document["segments"][0]["words"][1] == word


def test_bad_formats_and_limits_are_refused(tmp_path):
    transcript = Transcript([spoken("Hello.")])
    with pytest.raises(tonearm.Error, match=r"format of .*a\.doc"):
        transcript.save(tmp_path / "a.doc")
    with pytest.raises(tonearm.Error, match="for srt and vtt"):
        transcript.render("txt", width=30)
    with pytest.raises(tonearm.Error, match="width"):
        transcript.render("srt", width=0)
    assert not list(tmp_path.iterdir())


def test_an_empty_transcript_gives_valid_files():
    empty = Transcript([Segment(0, 1, " \n")])
    assert [empty.render(format) for format in ("txt", "srt", "vtt")] == ["", "", "WEBVTT\n\n"]


@pytest.mark.parametrize("segment", [spoken(PASSAGE), Segment(0, 19, PASSAGE)])
def test_cues_break_at_phrases(segment):
    cues = Transcript([segment]).cues()
    assert " ".join(cue.text.replace("\n", " ") for cue in cues) == PASSAGE
    assert any(cue.text.endswith("parrot.") for cue in cues) and len(cues) <= 6
    for line in "\n".join(cue.text for cue in cues).split("\n"):
        assert line.split()[-1] not in ("the", "a", "and", "to", "Dr.")


def test_no_cue_spans_a_long_gap():
    words = [*spoken("I said").words, *spoken("never mind", 3).words]
    cues = Transcript([Segment(0, 4, "I said never mind", words)], duration=3.7).cues()
    assert cues == [(0, 1, "I said"), (3, 3.7, "never mind")]


def test_unspaced_scripts_stay_unspaced_and_take_double_width():
    text = "雨停了，我们沿着河边慢慢地走回家，遇到了放学的孩子。他们都在笑，手里拿着WiFi和风筝。"
    words = [Word(n / 5, (n + 1) / 5, w) for n, w in enumerate(re.findall(r"WiFi|\w\W?", text))]
    for segment in (Segment(0, 9, text), Segment(0, 9, text, words)):
        lines = [line for cue in Transcript([segment]).cues() for line in cue.text.split("\n")]
        assert "".join(lines) == text and max(map(len, lines)) <= 21
        assert not any(line[0] in "，。" for line in lines)
    assert Transcript([Segment(0, 1, "雨停了。"), Segment(1, 2, "走吧")]).text == "雨停了。走吧"


@pytest.mark.parametrize("format", ["srt", "vtt"])
def test_text_cannot_break_a_subtitle_file(format, tmp_path):
    path = tmp_path / f"a.{format}"
    Transcript([Segment(0, 5, HOSTILE), Segment(6, 7, "End.")]).save(path, width=200)
    with av.open(path) as container:
        packets = [bytes(packet).decode() for packet in container.demux() if packet.size]
    shown = [html.unescape(packet).replace("\u2060", "") for packet in packets]
    assert shown == ["a 2 00:00:09,000 --> 00:00:10,000 <b>x</b> {\\an8} R&D [2J NOTE", "End."]
    assert "<b" not in packets[0] and "-->" not in packets[0]


times = st.floats(0, 100)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.tuples(times, times, st.text("ab .,\n雨。「", max_size=200)), max_size=4))
def test_cues_keep_their_limits_and_their_text_whatever_the_input(segments):
    cues = Transcript([Segment(*segment) for segment in segments]).cues()
    for start, end, text in cues:
        lines = text.split("\n")
        assert 0 < end - start <= 7.001 and len(lines) <= 2
        assert all(0 < len(line) <= 42 for line in lines)
    assert all(a.end <= b.start for a, b in pairwise(cues))
    written = "".join(text for *_, text in segments)
    assert "".join("".join(cue.text for cue in cues).split()) == "".join(written.split())


def test_a_title_or_an_initial_ends_no_sentence():
    words = ["Prof.", "“Mr.", "J.", "U.S.", "I?", "go.”", "走。", "go,"]
    assert list(filter(ends_sentence, words)) == ["I?", "go.”", "走。"]
