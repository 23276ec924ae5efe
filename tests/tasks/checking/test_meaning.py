"""Negations and numbers in the check of a take."""

import pytest
from support.books import StandIn

from tonearm.tasks.checking.checker import Checker
from tonearm.tasks.checking.meaning import changes_number

NEGATION, NUMBER = "loses or adds a negation", "changes a number"


@pytest.mark.parametrize(
    ("text", "heard", "fault"),
    [
        ("You must never touch the red wire.", "You must touch the red wire.", NEGATION),
        ("You must never touch the wire.", "You must ever touch the wire.", NEGATION),
        ("Do not open the door.", "Do open the door.", NEGATION),
        ("I can't come, and she won't.", "I can come, and she won't.", NEGATION),
        ("She won’t come today.", "She will come today.", NEGATION),
        ("You can go in now.", "You can not go in now.", NEGATION),
        ("Go on without me.", "Go on with me.", NEGATION),
        ("No dogs may come in.", "Dogs may come in.", NEGATION),
        ("Do not open the door.", "Don't open the door.", None),
        ("I cannot come today.", "I can not come today.", None),
        ("I will not come today.", "I won't come today.", None),
        ("There is no one here.", "There is know one here.", None),
        ("Tie the knot well.", "Tie the not well.", None),
        ("They won't come.", "They want come.", None),
        ("You weren't to talk.", "You were to talk.", None),
        ("Don't touch the wire.", "Do touch the wire.", NEGATION),
        ("We need fifteen chairs.", "We need fifty chairs.", NUMBER),
        ("We need 15 chairs.", "We need 50 chairs.", NUMBER),
        ("It ended in 1918 at last.", "It ended in 1980 at last.", NUMBER),
        ("Take 200 grams of it.", "Take 2,000 grams of it.", NUMBER),
        ("Take 2.5 grams of it.", "Take 2.9 grams of it.", NUMBER),
        ("It was the third door.", "It was the 4th door.", NUMBER),
        ("Take two more pills.", "Take more pills.", NUMBER),
        ("We need twenty-six chairs.", "We need twenty chairs.", NUMBER),
        ("There are a hundred and five steps.", "There are 105 steps.", None),
        ("Come at 9:30 or at 6:05.", "Come at 9.30 or at 6.05.", None),
        ("I saw two men for an hour.", "I saw to men 4 an hour.", None),
        ("It costs $2.4 million.", "It costs 2.4 million dollars.", None),
        ("Chapter 3.", "Chapter III.", None),
    ],
)
def test_a_change_of_meaning_is_a_fault_and_a_recognisers_slip_is_not(text, heard, fault):
    voice = StandIn(mishear=lambda _: heard)
    take = voice.speaker.preview(text)[0], voice.speaker.speak(text, check=False)
    assert Checker(voice, "en").check([take], lambda _: None)[0].fault == fault


@pytest.mark.parametrize(
    ("said", "heard"),
    [
        ("nineteen oh five", "one thousand nine hundred and five"),
        ("nine thirty", "nine hundred thirty"),
        ("four to five", "four hundred twenty five"),
        ("two hundred thousand and one", "200001"),
    ],
)
def test_the_same_digits_in_other_words_are_the_same_number(said, heard):
    assert not changes_number(said.split(), heard.split())
