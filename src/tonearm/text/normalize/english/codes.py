"""Numbers that name something and count nothing: codes, telephones, rooms and houses."""

import re

from tonearm.text.normalize.english.common import counts_things
from tonearm.text.normalize.numbers import digits, in_pairs
from tonearm.text.normalize.rules import (
    Match,
    Rules,
    after,
    before,
    is_followed_by,
    sentence_before,
)

_SECRET = r"(?:pass|post|zip|bar)?codes?|pin|otp|password|cvv|cvc|id|isbn"
_RECORD = (
    "account|order|tracking|reference|ref|confirmation|booking|reservation|ticket|invoice|serial"
    "|case|claim|policy|card|member(?:ship)?|customer|routing|passport|licen[cs]e|phone|telephone"
    "|mobile|fax|model|part"
)
_NUMBERED = rf"(?:{_RECORD})\.? (?:number|no\.|#)"
_IS = r"(?: is| was|:| is:)"
# What leads up to a code: a word that names one, or the start of a sentence about one.
_CODE = re.compile(
    rf"(?i)\b(?:{_SECRET}|{_NUMBERED}|zip|extension|ext\.|(?:{_SECRET}|{_NUMBERED}) .*{_IS}"
    rf"|(?:{_RECORD}|number|visa) end(?:s|ing)(?: in| with)?){_IS}? ?[\"'“‘(#]?$"
)
_LONG_CODE = re.compile(
    rf"(?i)\b(?:{_RECORD}|(?:my|your|his|her|our|their) number|enter|type|text \w+ to)"
    rf"{_IS}? #?$"
)
_DIALLED = re.compile(
    r"(?i)\b(?:call(?:s|ed|ing)?|dial(?:s|l?ed|l?ing)?|r[ia]ng|phoned?|text|tel\.?)"
    r"(?: \w+ (?:on|at))?:? $"
)
_USE = r" (?:(?:is|as) your|to (?:verify|confirm|log|sign))\b"  # what follows a code
_VERBS = re.compile("(?:expire|ship|arrive|leave|depart|work|need|remain|contain|include|open)s")
_PLACE = re.compile(
    r"\b(?i:room|flight|suite|apartment|apt\.|highway|route|interstate)(?: number| [A-Z]{2})? $"
)
_STREET = (
    r"(?: [NSEW]\.?)?(?: (?:[A-Z][\w'’]*|\d+[a-z]{2})){1,2} (?:Street|St|Road|Rd|Avenue|Ave|Lane"
    r"|Drive|Boulevard|Blvd|Terrace|Place|Court|Way|Square|Parkway|Crescent)\b"
)
_BILLIONS = r"[ -](?:model|param|token|dollar|euro|pound|people|user|view|in revenue)"
rule = Rules()


def spelt(code: str) -> str:
    """A character at a time, with a comma between groups."""
    groups = []
    for group in re.findall(r"[^\W_]+", code):
        runs = re.findall(r"\d+|\D+", group)
        # Without pauses, a lone A would be said as the article, or be heard as "eight".
        between = ", " if "A" in map(str.upper, runs) else " "
        groups.append(between.join(digits(run) or ".".join(run.upper()) for run in runs))
    return ", ".join(groups)


def _is_quantity(number: Match) -> bool:
    word = after(number)
    return word in ("of", "percent") or (counts_things(number) and not _VERBS.fullmatch(word))


@rule(r"(?:\+?\d{1,3}[ -])?(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4}")
@rule(r"\d+(?:-\d+){2,}|(?:\+\d{1,3}(?: \d{1,4})?|0\d{2,4})(?: \d{3,6}){1,3}")
@rule(r"\d{4}(?: \d{4}){3}(?<!0 \d{4})(?<! 19\d\d)(?<! 20\d\d)")  # a card, and not years
def _telephone(match: Match) -> str:
    return spelt(match[0])


@rule(r"(?!9\d\d-10)\d{3}-(?!\d\d00)\d{4}")  # but not the years of a life, or a round range
def _local_telephone(match: Match) -> str | None:
    return None if _is_quantity(match) else spelt(match[0])


@rule(r"(#?)((?=[A-Z-]*\d)[A-Z\d]++(?:-[A-Z\d]++| \d{3,4}\b)*)(?![.,:/]\d)")
def _code(match: Match) -> str | None:
    code, lead = match[2], sentence_before(match) + match[1]
    if len(code) < 3 or _is_quantity(match):
        return None
    is_year = re.fullmatch(r"(?:1\d|20)\d\d(?:-\d+)?", code)
    if is_year and before(match) == "Code":  # of laws
        return None
    is_long = re.fullmatch(r"(?=.{5})(?:\D*\d){2}.*(?<!000)", code) and not is_year
    is_named = _CODE.search(lead) or (is_long and _LONG_CODE.search(lead))
    is_dialled = not is_year and not re.search("[A-Z]|[1-7]00$", code) and _DIALLED.search(lead)
    is_announced = not is_year and len(code) > 3 and is_followed_by(match, _USE)
    is_postal = re.fullmatch(r"\d{5}(?:-\d{4})?", code) and re.fullmatch("[A-Z]{2}", before(match))
    is_house = len(code) == 5 and is_followed_by(match, _STREET)
    if not (is_named or is_dialled or is_announced or is_postal or is_house):
        return None
    return "number " * (match[1] == "#" and before(match) != "number") + spelt(code)


@rule("911|999|112")
def _emergency(match: Match) -> str | None:
    is_service = is_followed_by(match, r" (?:call|operator|dispatch|emergenc)|, what")
    return digits(match[0]) if is_service or _DIALLED.search(sentence_before(match)) else None


@rule(r"([A-Z]{2})?([1-9]\d{2,3})([A-Fa-f]?)(?![.,:]\d)")
def _house_or_room(match: Match) -> str | None:
    airline, number, letter = match.groups("")
    is_flat = (
        letter in ("A", "B") and before(match) != "U+" and not is_followed_by(match, _BILLIONS)
    )
    is_house = is_flat or is_followed_by(match, rf"{_STREET}(?! (?!was|has)[a-z]+[^isu ]s\b)")
    is_place = _PLACE.search(sentence_before(match)) and not _is_quantity(match)
    if not (is_place or (is_house and not airline)):
        return None
    return f"{'.'.join(airline)} {in_pairs(number)} {letter.upper()}".strip()
