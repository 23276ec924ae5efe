"""English as it is read aloud: numbers, money, dates, times, signs and abbreviations."""

import re

from tonearm.text.normalize.english import (
    abbreviations,
    amounts,
    capitals,
    codes,
    dates,
    maths,
    numerals,
)
from tonearm.text.normalize.english.common import VULGAR
from tonearm.text.normalize.english.dates import MONTH
from tonearm.text.normalize.numbers import ROMAN_SIGNS
from tonearm.text.normalize.rules import Reading, Rules
from tonearm.text.normalize.signs import MINUS, RAISED

_RULES = Rules(
    amounts.rule,
    dates.rule,
    codes.rule,
    numerals.rule,
    maths.rule,
    abbreviations.rule,
    capitals.rule,
)
# A word in which a rule may begin. Others are passed on at once, which keeps live text live.
_SIGN = re.compile(
    rf"[\d&#№<>^*{RAISED}]|!=|{VULGAR}|{ROMAN_SIGNS}"
    rf"|\b(?:{MONTH}|{abbreviations.OPENING}|{numerals.OPENING}|{capitals.OPENING})"
)
_ADDRESS = re.compile(r"(?:\w+://|www\.|[\w.+-]+@)\S*\w")
_PLAIN_WORD = re.compile(r"(?![ivx]+\b|vs|etc)[a-z]+(?:[ ,;]|$)")
_MINUS = re.compile(MINUS)
_DASH = re.compile(rf"(?:[-–]|(?<=\b\d{{4}})/|(?<=:\d\d|.[ap]m) [-–] )(?=[\d$€£−]|{MONTH})")


def may_begin(word: str, previous: str) -> bool:
    if _PLAIN_WORD.fullmatch(word):  # Most words, for which the other pattern is slow.
        return False
    return bool(_SIGN.search(word) or (word[0] in "Iivx" and numerals.is_numbered(previous)))


def reading_at(text: str, place: int) -> Reading | None:
    """Where the expression that begins at `place` ends, and its words.

    The words of a sign have a space on each side, since it may stand within a written word.
    """
    if _PLAIN_WORD.match(text, place):
        return None
    if not text[place].isalnum() and (sign := maths.sign.reading_at(text, place)):
        return sign
    if text[place - 1 : place].isalnum():
        return None
    if address := _ADDRESS.match(text, place):
        return address.end(), address[0]
    return _range_at(text, place)


def _range_at(text: str, place: int) -> Reading | None:
    """One expression, or two with a dash between them."""
    first = _signed_at(text, place)
    dash = first and _DASH.match(text, first[0])
    if not (first and dash and (last := _signed_at(text, dash.end()))):
        return first
    if text.startswith(("=", " ="), last[0]) and text[place : first[0]].isdecimal():
        return last[0], f"{first[1]} minus {last[1]}"
    is_pair = first[1] == last[1] or text[place : last[0]] == "24-7"  # 50-50
    if is_pair or not re.search(r"\d", text[place : first[0]]):
        return first
    return last[0], f"{first[1]} to {re.sub('^zero (?!point)', 'oh ', last[1])}"


def _signed_at(text: str, place: int) -> Reading | None:
    if not _MINUS.match(text, place):
        return _RULES.reading_at(text, place)
    reading = _RULES.reading_at(text, place + 1)
    return (reading[0], f"minus {reading[1]}") if reading else (place + 1, "minus ")
