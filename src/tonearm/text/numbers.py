"""Numbers in English words. The spellings are Unicode CLDR's, through unicode-rbnf."""

import re
from functools import cache
from typing import Any

MAX_DIGITS = 15  # A longer number is read digit by digit.
ROMAN = r"(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?!\w)"
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100}


@cache
def _engine() -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language("en")


def _spell(value: int, rules: str) -> str:
    return str(_engine().format_number(value, ruleset_names=[f"spellout-{rules}"]).text)


@cache
def _digit(digit: str) -> str:
    return _spell(int(digit), "numbering")


def digits(text: str) -> str:
    return " ".join(_digit(digit) for digit in text if digit.isdecimal())


def cardinal(number: str | int) -> str:
    """Of "12", "1,200.50" or ".5". A leading zero makes it a code, as in 007."""
    whole, _, decimals = re.sub("[, ]", "", str(number)).partition(".")
    is_code = len(whole) > MAX_DIGITS or whole[:1] in ("", "0")
    words = digits(whole) if is_code else _spell(int(whole), "numbering")
    return f"{words} point {digits(decimals)}".lstrip() if decimals else words


def ordinal(number: str | int) -> str:
    return _spell(int(str(number).replace(",", "")), "ordinal")


def year(number: str) -> str:
    return _spell(int(number), "numbering-year").replace("oh-", "oh ")


def pair(number: str) -> str:
    """Two digits that follow others, as a clock's minutes do."""
    return re.sub("^zero", "oh", cardinal(number))


def fraction(top: int, bottom: int) -> str:
    names = {2: ("half", "halves"), 4: ("quarter", "quarters")}
    one, many = names.get(bottom, (ordinal(bottom), f"{ordinal(bottom)}s"))
    return f"{cardinal(top)} {one if top == 1 else many}"


def roman_value(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in numeral]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
