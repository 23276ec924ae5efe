"""How signs are written, in any language. A voice passes over most of them in silence."""

import re
import unicodedata

from tonearm.text.languages import UNSPACED
from tonearm.text.normalize.rules import Match, is_followed_by, text_before

DASHES = "-‐‑‒–−﹣－"
# A dash that clings to a number and to nothing before it. An en dash after another makes a range.
MINUS = (
    rf"""(?:(?<![^\s(\[{{=:;/~≈<>≤≥×*«“„‘¿¡{UNSPACED}])|(?<=\s["'])|(?=−)(?<![\w)]))"""
    rf"(?!(?<=\d )–)[{DASHES}](?!\d+[-–](?![\w$€£−-]))(?=[$€£¥₹]?[.,]?[\d¼-¾⅐-⅞])"
)
RAISED = "⁰¹²³⁴⁵⁶⁷⁸⁹ⁿⁱˣ⁺⁻"
EXPONENT = (
    rf"(?:[⁺⁻]?[{RAISED[:-2]}][{RAISED}]*+"
    r"|\^(?:[-−–+]?(?:\d+(?:\.\d+)?|[A-Za-z]\b)|[({][-−–+\w./ ]{1,20}[)}]))"
)
# Words after which a raised 2 or 3 is a power. After others it may be the mark of a note.
QUANTITY = (
    r"(?i:(?:mile|inch|inche|yard|yd|acre|sec|second|unit|pixel|\w*meter|\w*metre)s?|feet|foot|min"
    r"|mol|radius|diameter|length|width|height|distance|speed|velocity|sinh?|cosh?|tanh?|log|chi)"
)
COMPARISON = r"(?<![-=<>])[<>]=?(?![=<>])"
_OPERAND = r"(?:\d[\d.,]*%?|[^\W\d_])"


def exponent_of(written: str) -> str:
    """Of what `EXPONENT` matches, as it would be written on the line."""
    return re.sub("[−–]", "-", unicodedata.normalize("NFKC", written)).strip("^(){} ").lstrip("+")


def is_comparison(sign: Match) -> bool:
    """Unlike the brackets of "List<T>" and "<your name>", or the arrow of "File > Open"."""
    left = text_before(sign)
    is_spaced, is_less = left.endswith(" "), sign[0][0] == "<"
    if not is_followed_by(sign, rf" ?[{DASHES}(.$€£]?\w"):
        return False
    if sign[0].endswith("="):
        return True
    is_heart = is_followed_by(sign, r"3\b" if left.endswith(" I ") else r"3(?!\s?\w|[.,]\d|%)")
    if is_less and ((is_heart and is_spaced) or is_followed_by(sign, r"[\w@.:/-]+(?:, ?\w+)*>")):
        return False
    if not is_less and not is_spaced and re.search(r"<[^\s<>]*(?:, \w+)*$", left):
        return False
    if is_followed_by(sign, rf" ?[{DASHES}.$€£]?\d"):
        return True
    if is_spaced != is_followed_by(sign, " ") or not left.strip():
        return False
    has_operand = re.search(rf"(?<!\w){_OPERAND}[{RAISED}]*[)\]]? ?$", left)
    is_formula = bool(has_operand) or is_followed_by(sign, rf" ?{_OPERAND}(?![\w'’])")
    is_lower = bool(re.search(r"\b[a-z_]+ $", left)) and is_followed_by(sign, " [a-z]")
    return is_formula or (is_spaced and (is_less or is_lower))
