"""Corrected text, and the word times that follow it."""

import json
import random
from itertools import pairwise

import pytest

from tonearm import Error, Segment, Transcript, Word
from tonearm.tasks.correction import correct, read_transcript

TEXT = "The tide was out, all day."
SEGMENT = Segment(0, 6, TEXT, [Word(n, n + 0.75, w, 0.25) for n, w in enumerate(TEXT.split())])


def times(segment):
    return [(word.text, word.start, word.end) for word in segment.words]


def test_words_that_stay_keep_their_times_and_new_ones_take_the_rest():
    assert correct(SEGMENT, f" {TEXT}\n") == SEGMENT
    assert times(correct(SEGMENT, "the TIDE was far out all-day")) == [
        ("the", 0, 0.75),
        ("TIDE", 1, 1.75),
        ("was", 2, 2.75),
        ("far", 2.75, 3),
        ("out", 3, 3.75),
        ("all-day", 4, 5.75),
    ]
    assert times(correct(SEGMENT, "The ri de was out."))[1:3] == [
        ("ri", 1, 1.375),
        ("de", 1.375, 1.75),
    ]
    assert correct(SEGMENT, "").words == []


@pytest.mark.parametrize("text", ["The ti de was out, all day.", "The tidewas out, allday."])
def test_a_correction_of_spaces_alone_reaches_the_words_and_the_subtitles(text):
    fixed = correct(SEGMENT, text)
    assert [word.text for word in fixed.words] == text.split()
    assert (fixed.words[1].start, fixed.words[-1].end) == (1, 5.75)
    assert f"\n{text}\n" in Transcript([fixed]).render("srt")


def test_a_cleared_line_that_is_typed_again_has_word_times():
    assert times(correct(correct(SEGMENT, ""), "Low tea")) == [("Low", 0, 3), ("tea", 3, 6)]


def test_a_script_with_no_spaces_is_corrected_by_the_character():
    segment = Segment(
        0, 4, "今天很好。", list(map(Word, range(4), range(1, 5), [*"今天很", "好。"]))
    )
    fixed = correct(segment, "明天很好。")
    assert times(fixed) == [("明", 0, 1), *times(segment)[1:]]
    assert Transcript([fixed]).cues()[0].text == "明天很好。"


def test_any_edit_keeps_every_word_in_order_and_within_its_segment():
    draw = random.Random(0)
    for _ in range(300):
        texts = draw.choices([*TEXT.split(), "boats", "<b>", "—", "?!"], k=draw.randrange(9))
        fixed = correct(SEGMENT, " ".join(texts))
        edges = [0, *(time for word in fixed.words for time in (word.start, word.end)), 6]
        assert all(a <= b + 1e-9 for a, b in pairwise(edges))
        shown = " ".join(cue.text for cue in Transcript([fixed]).cues())
        assert shown.split() == texts


def test_json_is_read_back_with_its_edits():
    transcript = Transcript([SEGMENT, Segment(7, 8, "No word times.", [], track=2)], "en", 9)
    values = json.loads(transcript.render("json"))
    assert read_transcript(values) == transcript
    values["segments"][0]["text"] = "The tide was in."
    assert "\nThe tide was in.\n" in read_transcript(values).render("srt")


@pytest.mark.parametrize(
    "values, cause",
    [
        ({}, "needs segments"),
        ({"segments": ["text"]}, "needs segments"),
        ({"segments": [], "version": 2}, "version 2"),
        ({"segments": [{"start": "0", "end": 1, "text": "a"}]}, "start must be a number"),
        ({"segments": [{"start": 2, "end": 1, "text": "a"}]}, "ends before"),
        ({"segments": [{"start": n, "end": 3, "text": "a"} for n in (2, 1)]}, "out of order"),
        ({"segments": [{"start": 0, "end": 1, "text": "a" * 10_001}]}, "limit"),
    ],
)
def test_a_broken_transcript_is_refused(values, cause):
    with pytest.raises(Error, match=cause):
        read_transcript(values)
