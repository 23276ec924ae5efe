"""Plain numbers, fractions, powers, and the signs between them."""

import re
import unicodedata

from tonearm.text.languages import is_common_english
from tonearm.text.normalize.english.common import NUMBER, VULGAR, counts_things, plain
from tonearm.text.normalize.numbers import cardinal, fraction, ordinal
from tonearm.text.normalize.rules import Match, Rules, before, is_followed_by, table, text_before
from tonearm.text.normalize.signs import (
    COMPARISON,
    EXPONENT,
    QUANTITY,
    RAISED,
    exponent_of,
    is_comparison,
)

_FRACTION = rf"(?:(\d+)[ -]?)?({VULGAR})|(?:(\d+)[ -])?(\d\d?[/⁄]\d\d?)(?!/)"
_POWER = rf"(?:({NUMBER}) ?[×x*·] ?(?=10\D))?({NUMBER})({EXPONENT})"
_SCIENTIFIC = r"(\d(?:\.\d+)?)(?:e|E(?=[-+−])|(?<=\.\d)E|(?<=\.\d\d)E)([-+−]?\d{1,3})"
AMOUNT = f"{_POWER}|{_SCIENTIFIC}|{_FRACTION}|{NUMBER}"
_FORMULA = r"(?:[-–+*×/^() \d²³]|[.,]\d|[a-z](?![a-z]))*+"
_OPERATORS = table("-=minus, +=plus, /=over")
_COMPARISONS = {"<": "less than", ">": "greater than"}
_PROPORTION = re.compile(r"(?:An?|The|Ratio|Scale|Odds|Aspect|Mix|Dilute|Use|Won|Lost|Score)\W?")
rule = Rules()
sign = Rules(ending="")  # These may touch the words on either side.


def amount(written: str) -> str | None:
    """Of what `AMOUNT` matches. None if it only looks like a fraction."""
    for pattern, say in ((_POWER, _power), (_SCIENTIFIC, _scientific), (_FRACTION, _proper)):
        if match := re.fullmatch(pattern, written):
            return say(match)
    return cardinal(written)


def _raised(written: str) -> str:
    exponent = re.sub(r"^(-?)0+(?=\d)", r"\1", exponent_of(written))
    if exponent in ("2", "3"):
        return "squared" if exponent == "2" else "cubed"
    terms = re.findall(r"\d+(?:\.\d+)?|[^\W\d]+|[-+/]", exponent)
    words = " ".join(cardinal(t) if t[0].isdecimal() else _OPERATORS.get(t, t) for t in terms)
    return f"to the {words}" if exponent.startswith("-") else f"to the power of {words}"


@rule(_POWER)
def _power(match: Match) -> str:
    factor = f"{cardinal(match[1])} times " if match[1] else ""
    return f"{factor}{cardinal(match[2])} {_raised(match[3])}"


@rule(_SCIENTIFIC)
def _scientific(match: Match) -> str:
    return f"{cardinal(match[1])} times ten {_raised(match[2])}"


@rule(rf"({NUMBER})?([^\W\d_{RAISED}]+)({EXPONENT})")
def _term(match: Match) -> str | None:
    """After a word, a raised number is the mark of a note, and is said as it is."""
    name = match[2]
    is_word = len(name) > 2 or (len(name) == 2 and is_common_english(name))
    is_power = match[3][0] in "^⁻ⁿ" or re.fullmatch(f"{QUANTITY}[²³]", name + match[3])
    if (is_word and not is_power) or match[3][-1] in "⁺⁻":  # the charge of an ion
        return None
    return f"{cardinal(match[1] or '')} {name} {_raised(match[3])}".lstrip()


@rule(rf"({NUMBER})?((?:[a-z][²³⁴-⁹])+[a-z][²³⁴-⁹]?)")
def _powers_in_a_row(match: Match) -> str:
    factors = (c if c.isalpha() else _raised(c) for c in match[2])
    return f"{cardinal(match[1] or '')} {' '.join(factors)}".lstrip()


@rule(rf"(?!0x)({NUMBER})(?:x|×)({NUMBER})?")
def _product(match: Match) -> str:
    if not match[2]:
        return f"{cardinal(match[1])} times"
    return f"{plain(match[1])} {'times' if _is_sum(match) else 'by'} {plain(match[2])}"


def _is_sum(match: Match) -> bool:
    return is_followed_by(match, " ?=")


@rule(r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?i:st|nd|rd|th)")
def _ordinal(match: Match) -> str:
    return ordinal(match[1])


@rule(_FRACTION)
def _fraction(match: Match) -> str:
    between = " over " if _is_sum(match) and not match[3] else " "
    return _proper(match) or between.join(map(cardinal, re.findall(r"\d+", _slashed(match[0]))))


def _slashed(text: str) -> str:
    return re.sub(VULGAR, lambda sign: f" {unicodedata.normalize('NFKC', sign[0])}", text)


def _proper(match: Match) -> str | None:
    top, bottom = map(int, re.split("[/⁄]", _slashed(match[2] or match[4])))
    if not 0 < top < bottom or (bottom > 10 and bottom not in (16, 32, 64)):  # 24/7, 9/11
        return None
    whole, part = match[1] or match[3], fraction(top, bottom)
    return f"{cardinal(whole)} and {re.sub('^one (?!e)', 'a ', part)}" if whole else part


@rule(r"\d+(?:\.\d+){2,}")
def _version(match: Match) -> str:
    return " point ".join(map(cardinal, match[0].split(".")))


@rule(rf"({NUMBER}):({NUMBER})")
def _ratio(match: Match) -> str:
    is_verse = before(match).istitle() and not _PROPORTION.fullmatch(before(match))  # Mark 4:9
    return f"{cardinal(match[1])}{',' if is_verse else ' to'} {cardinal(match[2])}"


@rule(rf"(?<![.…])(#|№ ?)?((?>{NUMBER}))")
def _number(match: Match) -> str:
    if match[1]:
        return f"number {cardinal(match[2])}"
    is_year = not counts_things(match) or before(match).lower() in ("in", "since", "the")
    return plain(match[2]) if is_year else cardinal(match[2])


@rule(r"([A-Z]{1,4})(\d{1,4}(?:\.\d+(?!\.\d))?)|(\d{1,4})([A-Z])")
def _label(match: Match) -> str:
    return f"{match[1]}-{plain(match[2])}" if match[1] else f"{plain(match[3])} {match[4]}"


@sign(COMPARISON)
def _comparison(match: Match) -> str | None:
    words = _COMPARISONS[match[0][0]] + " or equal to" * match[0].endswith("=")
    return f" {words} " if is_comparison(match) else None


@sign(r"(?<=\w)!=(?=[-\w])|(?<= )!=(?= )")
def _unequal(match: Match) -> str:
    return " not equal to "


@sign(rf"(\))({EXPONENT})(?!\w)")
def _bracket_raised(match: Match) -> str | None:
    is_formula = re.search(r"(?:\d|\b[^\W\d])$", before(match)) and not before(match)[-4:].isdigit()
    return f") {_raised(match[2])}" if is_formula else None


@sign(r"(?<=\d)\*\*(?=-?\d)|(?<=\d )(?:\*\*|\^)(?= -?\d)")
def _typed_power(match: Match) -> str:
    return " to the power of "


@sign(r"(?<=[\d)])\*(?=[\w(])|(?<=\w)\*(?=[\d(])|(?:(?<=[\d)] )|(?<=\b\w ))\*(?= [-(]?(?:\d|\w\b))")
@sign(r"(?<=\b[a-z])\*(?=[a-z]\b)")
def _times(match: Match) -> str:
    return " times "


@sign(r"(?:(?<=[\d)²³] )|(?<=\b[a-z] ))[-–](?= \(?(?:\d|[a-z]\b))")
def _subtracted(match: Match) -> str | None:
    """Only within an equation, since a dash between numbers may also make a range."""
    is_right_side = re.search(f"={_FORMULA}$", text_before(match))
    return " minus " if is_right_side or is_followed_by(match, f"{_FORMULA}=") else None


@sign(r"(?<!\S)#(?= of\b)")
def _number_of(match: Match) -> str:
    return "number"


@sign(r"(?<![^\s(])~(?=[-−$€£]?\d)")
def _about(match: Match) -> str:
    return " about "
