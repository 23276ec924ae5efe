"""Lists of pronunciations and scripts, as people type them."""

import pytest
from support.saying import said

from tonearm import Error, notices
from tonearm.text.normalize.pronunciations import Pronunciations, parse_pairs
from tonearm.text.pieces import split
from tonearm.text.script import Script


@pytest.mark.parametrize(
    "between", ["=", " => ", "=>", " == ", " -> ", " → ", " := ", "\t", "\t= ", " =\t", "\t=\t"]
)
def test_any_sign_parts_an_entry(between):
    assert parse_pairs(f"nginx{between}engine x #note", "x") == {"nginx": "engine x"}


def test_an_entry_may_have_a_bullet_or_quotation_marks():
    assert parse_pairs('- a = b\n"c" <=> "d",', "x") == {"a": "b", "c": "d"}


def test_an_entry_may_hold_a_hash_or_an_equals_sign():
    text = "#!list\n# a = b\n## c = d\n#MeToo = me too\nE=mc2 = E equals m c squared\n# = number"
    pairs = parse_pairs(text, "x")
    assert list(pairs) == ["#MeToo", "E=mc2", "#"]
    assert said("#MeToo, E=mc2", pronunciations=Pronunciations(pairs)) == (
        "me too, E equals m c squared"
    )


def test_a_header_and_further_columns_are_told_of_and_not_said():
    with notices.collected() as told:
        pairs = parse_pairs("Word\tSay as\tNote\nnginx\tengine x\ta = b\nSQL\tsequel\t\n", "x")
    assert pairs == {"nginx": "engine x", "SQL": "sequel"}
    assert ["header" in told[0], "two columns" in told[1]] == [True, True]


@pytest.mark.parametrize(
    "line",
    [
        "E=mc2=E equals",
        "a => b => c",
        "a = b | noun",
        "a = b // why",
        "a, b",
        "a =",
        "a = ˈæ",
        f"a = {'b' * 101}",
    ],
)
def test_a_bad_entry_is_named_by_its_line(line):
    with pytest.raises(Error, match="Line 2 of names"):
        parse_pairs(f"x = y\n{line}", "names")


def turns(line):
    pieces = split(f"Ann: Who is there?\n{line}", 250, "en", script=Script(["ann", "dan"]))
    return [(piece.speaker, piece.text) for piece in pieces]


@pytest.mark.parametrize(
    "label",
    [
        "Dan [softly]",
        "DAN (V.O.) [low] ",
        "Dan {aside}",
        "[Dan]",
        "(Dan)",
        "__Dan__",
        "— dan",
        "[01:30] Dan",
    ],
)
def test_a_direction_in_any_brackets_is_not_read(label):
    assert turns(f"{label}: Come in.")[1:] == [("dan", "Come in.")]


@pytest.mark.parametrize(
    "label",
    ["The Old Sea Captain", "bob", "Duke of York", "2nd Guard", "Ann & Dan", "Old man (low)"],
)
def test_a_speaker_who_is_not_cast_is_refused(label):
    with pytest.raises(Error, match="has no voice"):
        turns(f"{label}: Ahoy.")


def test_a_long_label_in_lower_case_is_told_of():
    with notices.collected() as told:
        turns("Old woman at the door: Ahoy.")
    assert "'Old woman at the door' is read as text" in told[0]


def test_other_lines_with_a_colon_are_text_and_a_doubtful_one_is_told_of():
    with notices.collected() as told:
        found = turns("It reads as\nfollows: Go.\nAt 6:05 we go.\nOld man: Ahoy.")
    assert [speaker for speaker, _ in found] == ["ann"]
    assert told == ["'Old man' is read as text; if it is a speaker, add it to the cast."]
