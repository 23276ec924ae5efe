"""What a piece knows of its words: their phonemes, and how each was written."""

import pytest

from tonearm import Error
from tonearm.text.ipa import FENCE, TOKEN
from tonearm.text.normalize.pronunciations import Pronunciations
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import MAX_SIZE, SENTENCE_SIZE, Piece, split
from tonearm.text.words import VERSE_END

ENTRIES = {"gizmo": "/ˈɡɪzmoʊ/", "Des Moines": "/də ˈmɔɪn/", "Keats": "John /kiːts/"}


def pieces(text, entries=ENTRIES, **diction):
    return split(
        text, SENTENCE_SIZE, "en", Diction(pronunciations=Pronunciations(entries), **diction)
    )


def test_phonemes_are_a_token_for_each_word_and_leave_the_text_readable():
    first, second = pieces("We paid $5 for a “gizmo”. Des Moines has Keats's gizmo's box.")
    assert first.text.replace(FENCE, "") == "We paid five dollars for a “/ˈɡɪzmoʊ/”."
    assert first.readable == "We paid five dollars for a “gizmo”."
    assert TOKEN.findall(second.text) == ["də", "ˈmɔɪn", "kiːtsɪz", "ˈɡɪzmoʊz"]
    assert second.readable == second.written == "Des Moines has Keats's gizmo's box."


@pytest.mark.parametrize("fence", [FENCE, "&#x2063;", "&ic;"])
def test_no_text_or_respelling_can_pass_for_phonemes(fence):
    (piece,) = pieces(f"Say {fence}/hə/{fence} or x", {"x": f"a{FENCE}/hə/b{FENCE}"})
    assert FENCE not in piece.text


def test_phonemes_are_never_cut():
    found = pieces("-".join(["gizmo"] * 26), {"gizmo": f"/{'ɡɪ' * 49}/"})
    assert all(len(piece.text.encode()) <= MAX_SIZE for piece in found)
    assert [word for piece in found for word in TOKEN.findall(piece.text)] == ["ɡɪ" * 49] * 26


def test_phonemes_are_refused_by_a_model_that_reads_none_or_without_slashes():
    with pytest.raises(Error, match="big-tts cannot read phonemes, so respell 'gizmo'"):
        pieces("Hello.", without_phonemes="big-tts")
    with pytest.raises(Error, match="looks like IPA; put it between slashes"):
        Pronunciations({"gizmo": "[ˈɡɪzmoʊ]"})


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Pay **$5** now.", "Pay | five dollars | now."),
        ("$2.4 million on 3 May", "two point four | million dollars | on | the third of | May"),
        ("at 6:05 pm, May 21", "at | six oh five | PM, | May | twenty-first"),
        ("125 km/h or 3 lb", "one hundred twenty-five | kilometers per hour | or | three | pounds"),
        ("好，走吧 ok", "好，走吧 | ok"),
    ],
)
def test_each_written_word_has_its_said_words(text, expected):
    (piece,) = pieces(text)
    assert [span.written for span in piece.spans] == text.replace("*", "").split()
    assert " | ".join(" ".join(span.said) for span in piece.spans) == expected


def test_words_that_are_said_as_one_share_a_span():
    assert pieces("By J. R. Vale")[0].spans[1] == ("J. R.", ["J.R"])
    assert Piece(0, 0, "as given").spans == [("as", ["as"]), ("given", ["given"])]


def test_a_line_of_verse_ends_with_a_pause_and_a_wrapped_line_does_not():
    found = pieces(f"The tide{VERSE_END}comes in\nat 5{VERSE_END}{VERSE_END}May it stay")
    assert [(piece.pause, piece.text) for piece in found] == [
        (0, "The tide"),
        (0.2, "comes in at five"),
        (0.6, "May it stay"),
    ]
