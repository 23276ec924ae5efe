"""What the rules of English share: how a number is written, and where a sentence ends."""

import re

from tonearm.text.languages import is_common_english
from tonearm.text.normalize.numbers import cardinal, year
from tonearm.text.normalize.rules import Match, after

_GROUPED = (  # Spaces may also part two numbers, so they count only in a round or a long one.
    r"(?:\d{1,3}(?:,\d{3})+|\d\d?(?:,\d\d)+,\d{3}"
    r"|[1-9]\d{0,2}(?: \d{3}){0,3} 000|(?<!\d )[1-9]\d?(?: \d{3}){2,3})(?!\d)"
)
NUMBER = rf"(?:(?:{_GROUPED}|\d+)(?:\.\d+)?|\.\d+)"
VULGAR = "[¼-¾⅐-⅞]"
_PLURAL = re.compile(r"[a-z]{2,}[^siu]s|people|men|women|feet")


def plain(number: str) -> str:
    """As a year, if it may be one."""
    return year(number) if re.fullmatch(r"(?:1\d|20)\d\d", number) else cardinal(number)


def counts_things(number: Match) -> bool:
    return bool(_PLURAL.fullmatch(after(number)))


def opens_sentence(word: str) -> bool:
    return not word or (word[0].isupper() and is_common_english(word))


def stop(match: Match) -> str:
    """An abbreviation's full stop, if it also seems to end the sentence."""
    return "." if match[0].endswith(".") and opens_sentence(after(match)) else ""


def likely_stop(match: Match) -> str:
    """That of an abbreviation which a name seldom follows."""
    return "." if match[0].endswith(".") and (after(match) or "A")[0].isupper() else ""
