"""Whatever the text, its words are said in order, and its numbers keep their values."""

import re
from decimal import Decimal

from hypothesis import given, settings
from hypothesis import strategies as st
from support.saying import said, streamed, timed

from tonearm.text.pieces import SENTENCE_SIZE, split

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)
_SMALL = """zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen
fifteen sixteen seventeen eighteen nineteen"""
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
VALUES = {word: value for value, word in enumerate(_SMALL.split())} | {"oh": 0}
VALUES |= {word: 10 * tens for tens, word in enumerate(_TENS.split(), 2)}
SCALES = {"thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}


def value_of(text):
    """Of the one number in it, whether said whole, in pairs like a year, or digit by digit."""
    whole, _, decimals = text.lower().partition("point")
    digits, total, group, room = "", 0, None, 0
    for word in re.findall("[a-z]+", whole):
        if word in SCALES:
            total, group, room = total + group * SCALES[word], 0, 100
        elif word == "hundred":
            group, room = group * 100, 100
        elif word in VALUES:
            value = VALUES[word]
            if group is not None and not 0 < value < room:  # Another group of digits begins.
                digits, total, group = f"{digits}{total + group}", 0, None
            group, room = (group or 0) + value, 10 if value >= 20 else 0
    fraction = "".join(str(VALUES[w]) for w in re.findall("[a-z]+", decimals) if w in VALUES)
    return Decimal(f"{'-' * ('minus' in whole)}{digits}{total + (group or 0)}.{fraction}")


COUNTED = ["It is {}.", "{} sheep", "({})", "{} km", "{}%", "a {} W lamp", "x<{}", "{} m²", "{}°C"]
NAMED = ["The code is {}.", "Room {}", "{} Elm Street", "Chapter {}", "{}. Then", "Call {}", "#{}"]
wholes = st.one_of(st.integers(1, 2200), st.integers(1, 10**5), st.integers(1, 10**14))


@seeded
@given(
    wholes,
    st.sampled_from(["{}", "{:,}"]),
    st.sampled_from(["", "", ".5", ".05", ".30", ".125"]),
    st.sampled_from(["", "", "-", "−", "–"]),
    st.sampled_from(COUNTED),
)
def test_a_quantity_keeps_its_value(whole, form, decimals, sign, setting):
    text = setting.format(sign + form.format(whole) + decimals)
    assert value_of(said(text)) == Decimal(f"{'-' * bool(sign)}{whole}{decimals}")


@seeded
@given(wholes, st.sampled_from(NAMED))
def test_a_number_that_names_something_keeps_its_digits(whole, setting):
    assert value_of(said(setting.format(whole))) == whole


_OTHERS = """< > <= * ** *** _ ` [ ] ( ) & ^ ² ⁻³ - − -5 1914. 3.5 $ % / : , . “ ” # | \\ W V A IV Ⅳ
I XIV IT US THE code is Call Room May St. Dr. km m 482913 01 <b> </b> [pause] <break/> 好，"""
OTHERS = [*_OTHERS.split(), *" " * 20, "\n", "\n\n", '<sub alias="x">y</sub>']
languages = st.sampled_from(["en", "en", "auto", "fr", "de"])


@st.composite
def texts(draw):
    """Distinct words, with all kinds of signs, numbers and markup between them."""
    gaps = draw(st.lists(st.lists(st.sampled_from(OTHERS), max_size=6), min_size=1, max_size=12))
    words = [f"zeb{letter}ra" for letter in "abcdefghijkl"[: len(gaps)]]
    return words, "".join(f"{w} {''.join(gap)} " for w, gap in zip(words, gaps, strict=True))


@seeded
@given(texts(), languages)
def test_no_word_vanishes_or_changes_its_place(sample, language):
    words, text = sample
    pieces = split(text, SENTENCE_SIZE, language)
    assert re.findall("zeb.ra", " ".join(piece.text for piece in pieces).lower()) == words
    for piece in pieces:
        assert [word for span in piece.spans for word in span.said] == piece.text.split()


@seeded
@given(texts(), languages, st.integers(1, 9))
def test_fragments_give_the_same_pieces(sample, language, step):
    _, text = sample
    assert timed(streamed(text, step, language)) == timed(split(text, SENTENCE_SIZE, language))
