"""Whether what was heard has another negation or number than its text.

Words come without case, accents or apostrophes. One that is heard as a word that sounds like it,
as "know" for "no" or "to" for "two", is the recogniser's slip and not the speaker's.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import SequenceMatcher
from functools import cache
from itertools import pairwise

from tonearm.text.normalize import numbers

Words = Sequence[str]
_AUXILIARIES = "do does did is are was were has have had could would should must need might"
# Each negation, with what is left of it when it is lost.
_NEGATIONS = {
    "en": {
        **dict.fromkeys(["no", "not", "none", "neither", "nothing", "nobody", "nowhere"], ""),
        **{f"{verb}nt": verb for verb in _AUXILIARIES.split()},
        **{"cannot": "can", "cant": "can", "wont": "will", "shant": "shall"},
        **{"never": "ever", "without": "with"},
    },
    "de": dict.fromkeys(["nicht", "nichts", "nie", "niemals", "kein", "keine", "keinen"], ""),
    "es": dict.fromkeys(["no", "nunca", "jamas", "sin"], ""),
    "fr": dict.fromkeys(["pas", "jamais", "sans"], ""),
    "it": dict.fromkeys(["non", "mai", "senza"], ""),
    "pt": dict.fromkeys(["nao", "nunca", "sem"], ""),
    "ru": dict.fromkeys(["не", "нет", "никогда", "без"], ""),
    "zh": dict.fromkeys(["不", "没", "沒"], ""),
}
_SOUND_ALIKES = {"won": "one", "to": "two", "too": "two", "for": "four", "ate": "eight"}
_SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9}


def changes_negation(expected: Words, heard: Words, language: str | None) -> bool:
    negations = _NEGATIONS.get(language or "en", {})
    faint = _faint(expected) | _faint(heard)
    return any(
        _loses_negation(wanted, got, negations) or _loses_negation(got, wanted, negations)
        for wanted, got in _stretches(expected, heard)
        if faint.isdisjoint([*wanted, *got])
    )


def changes_number(expected: Words, heard: Words) -> bool:
    """By their digits, so "nineteen oh five" is "one thousand nine hundred and five"."""
    for wanted, got in _stretches(_in_digits(expected), _in_digits(heard)):
        if not _digits(wanted):
            continue
        if not got and wanted != ["1"]:  # "One half" is as good as "half".
            return True
        if _digits(got) and not _readings(wanted) & _readings(got):
            return True
    return False


def _faint(words: Words) -> set[str]:
    """A "t" or "d" swallows the "n't" before it, as in "weren't to". "Don't" has its own vowel."""
    swallowed = {word for word, following in pairwise(words) if re.match("t(?!h)|d", following)}
    return {word for word in swallowed & _NEGATIONS["en"].keys() if word.endswith("nt")} - {"dont"}


def _stretches(expected: Words, heard: Words) -> Iterator[tuple[Words, Words]]:
    """Those that differ."""
    for kind, a, b, c, d in SequenceMatcher(None, expected, heard, autojunk=False).get_opcodes():
        if kind != "equal":
            yield expected[a:b], heard[c:d]


def _loses_negation(words: Words, other: Words, negations: Mapping[str, str]) -> bool:
    """Whether `other` has fewer, and is more like the words without one than with it."""
    from rapidfuzz.distance import Indel

    if sum(word in negations for word in words) <= sum(word in negations for word in other):
        return False
    positives = (
        "".join([*words[:place], rest, *words[place + 1 :]])
        for place, word in enumerate(words)
        if word in negations
        for rest in ("", negations[word])
    )
    letters = "".join(other)
    nearest = min(Indel.distance(positive, letters) for positive in positives)
    return nearest < Indel.distance("".join(words), letters)


@cache
def _values() -> dict[str, int]:
    """Of the English words that numbers are made of."""
    small = [*range(20), *range(20, 100, 10)]
    cardinals = {numbers.cardinal(value): value for value in small} | _SCALES
    ordinals = {numbers.ordinal(value).split()[-1]: value for value in cardinals.values()}
    return cardinals | ordinals


def _in_digits(words: Words) -> list[str]:
    """With each number as one word of digits."""
    values, result = _values(), list[str]()
    total = room = (
        0  # A smaller value than `room` adds to the last number. 0 means that none is open.
    )
    for word, following in zip(words, [*words[1:], ""], strict=False):
        value = 0 if word in ("oh", "o") and room and following in values else values.get(word)
        if word == "and" and room >= 100 and following in values:
            continue
        if value is None:
            result.append(word)
            room = 0
            continue
        if room and value >= 100:  # It multiplies all of the number that is smaller than itself.
            total += total % value * (value - 1)
        elif 0 < value < room:
            total += value
        else:
            total = value
            result.append("")
        result[-1] = str(total)
        room = value if value >= 100 else 10 if value >= 20 else 1
    return result


def _digits(words: Words) -> str:
    return "".join(letter for word in words for letter in word if letter.isdigit())


def _readings(words: Words) -> set[str]:
    """Their digits, without and with those of words that sound like numbers."""
    alike = _in_digits([_SOUND_ALIKES.get(word, word) for word in words])
    return {_digits(words), _digits(alike)}
