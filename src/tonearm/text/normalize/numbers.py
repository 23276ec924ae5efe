"""Numbers in words, in English unless another language is named.

The spellings are Unicode CLDR's, through unicode-rbnf.
"""

import re
import unicodedata
from functools import cache
from typing import Any

MAX_DIGITS = 15  # A longer number is read digit by digit.
ROMAN = r"(?=[IVXLC])C{0,3}(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})(?!\w)"
ROMAN_SIGNS = "[Ⅰ-ⅿ]+"  # Unicode's own, which are never letters
_MINUS_WORDS = {"bn": "ঋণাত্মক", "ml": "മൈനസ്", "te": "మైనస్", "ur": "منفی"}  # CLDR lacks these.
_ROMAN_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)


def spell(value: int, rules: str, language: str = "en") -> str:
    words = _engine(language).format_number(value, ruleset_names=[f"spellout-{rules}"]).text
    return re.sub("[\xad\u200b]", "", words)  # CLDR marks where a word may be broken.


def minus(language: str) -> str:
    from unicode_rbnf.engine import RbnfError

    try:
        negative, positive = (str(_engine(language).format_number(n).text) for n in (-5, 5))
    except (ValueError, RbnfError):
        return _MINUS_WORDS.get(language, "minus")
    return negative.removesuffix(positive).strip(" \u200b")


@cache
def _digit(digit: str) -> str:
    return spell(int(digit), "numbering")


def digits(text: str) -> str:
    return " ".join(_digit(digit) for digit in text if digit.isdecimal())


def cardinal(number: str | int) -> str:
    """Of "12", "1,200.50" or ".5". A leading zero makes it a code, as in 007."""
    whole, _, decimals = re.sub("[, ]", "", str(number)).partition(".")
    is_code = len(whole) > MAX_DIGITS or whole[:1] in ("", "0")
    words = digits(whole) if is_code else spell(int(whole), "numbering")
    return f"{words} point {digits(decimals)}".lstrip() if decimals else words


def ordinal(number: str | int) -> str:
    return spell(int(str(number).replace(",", "")), "ordinal")


def year(number: str) -> str:
    return spell(int(number), "numbering-year").replace("oh-", "oh ")


def pair(number: str) -> str:
    """Two digits that follow others, as a clock's minutes do."""
    return re.sub("^zero", "oh", cardinal(number))


def in_pairs(number: str) -> str:
    """Three or four digits that name a house, a room or a flight."""
    if number.endswith("00") or number[-3] == "0":
        return year(number)
    return f"{cardinal(number[:-2])} {pair(number[-2:])}"


def fraction(top: int, bottom: int) -> str:
    names = {2: ("half", "halves"), 4: ("quarter", "quarters")}
    one, many = names.get(bottom, (ordinal(bottom), f"{ordinal(bottom)}s"))
    return f"{cardinal(top)} {one if top == 1 else many}"


def roman_value(numeral: str) -> int:
    values = [_ROMAN_VALUES[letter] for letter in unicodedata.normalize("NFKC", numeral).upper()]
    return sum(-a if a < b else a for a, b in zip(values, [*values[1:], 0], strict=True))
