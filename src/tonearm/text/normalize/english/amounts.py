"""Sums of money, and measures."""

import re

from tonearm.text.normalize.english import maths, numerals
from tonearm.text.normalize.english.common import NUMBER, likely_stop, stop
from tonearm.text.normalize.english.units import LENGTH, PER, POWER, UNIT, inflect, name_of, per
from tonearm.text.normalize.numbers import cardinal
from tonearm.text.normalize.rules import (
    Match,
    Rules,
    after,
    any_of,
    before,
    is_followed_by,
    sentence_before,
    table,
)

CURRENCIES = table(
    """$=dollar/dollars/cent/cents, US$=US dollar/US dollars/cent/cents, €=euro/euros/cent/cents,
    £=pound/pounds/penny/pence, ¥=yen/yen, ₹=rupee/rupees, $US=US dollar/US dollars/cent/cents,
    HK$=Hong Kong dollar/Hong Kong dollars/cent/cents, R$=real/reais/centavo/centavos,
    NZ$=New Zealand dollar/New Zealand dollars/cent/cents,
    C$=Canadian dollar/Canadian dollars/cent/cents,
    A$=Australian dollar/Australian dollars/cent/cents,
    $A=Australian dollar/Australian dollars/cent/cents"""
)
SCALES = table("k=thousand, m=million, mn=million, b=billion, bn=billion, tn=trillion")
_SCALE = "thousand|million|billion|trillion"
_CONTINENTAL = r"(?:\d{1,3}(?:\.\d{3})+|\d+),\d\d(?![\d,])|\d{1,3}(?:\.\d{3}){2,}"  # 1.250,50
_SUM = rf"(?P<sum>(?>{_CONTINENTAL}|{NUMBER}))"
_DEVICE = r" (?:LED|USB|fuse|charger|breaker|circuit|socket|plug|supply|outlet|bulb|batter|motor)"
rule = Rules()


def count(number: str, names: list[str], is_adjective: bool = False) -> str:
    return f"{cardinal(number)} {inflect(names, number != '1' and not is_adjective)}"


@rule(
    rf"(?P<sign>{any_of(CURRENCIES)})(?: |(?P<minus>[-−–]))?"
    rf"(?:(?P<low>{NUMBER})[-–](?P=sign)?)?{_SUM}"
    rf"(?i:(?P<short>{any_of(SCALES)}| [mbt]n)| (?P<scale>{_SCALE}))?{PER}"
)
@rule(rf"{_SUM} ?(?P<sign>[€£$])(?! ?\d){PER}")
def _money(match: Match) -> str:
    rate = "/m" if match["per"] == "/m" else per(match["per"])  # It may be a month.
    return ("minus " if match.groupdict().get("minus") else "") + _sum(match) + rate


def _sum(match: Match) -> str:
    parts, names = match.groupdict(), CURRENCIES[match["sign"]].split("/")
    low = f"{cardinal(parts['low'])} to " if parts.get("low") else ""
    is_adjective = before(match).lower() in ("a", "an") and after(match).isalpha()  # "a $5 bill"
    if re.fullmatch(_CONTINENTAL, number := match["sum"]):
        number = number.replace(".", "").replace(",", ".")
    if scale := parts.get("scale") or SCALES.get((parts.get("short") or "").strip().lower()):
        return f"{low}{cardinal(number)} {scale} {names[not is_adjective]}"
    whole, _, cents = number.partition(".")
    if len(cents) != 2 or len(names) < 4:
        return low + count(number, names, is_adjective)
    amounts = [(whole.lstrip("0"), names), (cents.lstrip("0"), names[2:])]
    said = " and ".join(count(amount, name, is_adjective) for amount, name in amounts if amount)
    return low + (said or count("0", names))


@rule(r"(?:(\d{1,3}) ?h ?)?([0-5]?\d) ?m(?:in)?(?: ?([0-5]?\d) ?s)?")
def _duration(match: Match) -> str | None:
    parts = zip(match.groups(), ("hour", "minute", "second"), strict=True)
    words = [count(str(int(number)), [name]) for number, name in parts if number]
    return " ".join(words) if len(words) > 1 else None


@rule(r"(\d\d?)([sd])\.")
def _old_money(match: Match) -> str | None:
    is_sure = re.match("£|pounds", before(match)) or re.fullmatch(r"\d+d", after(match))
    if match[0].endswith("0s.") and not is_sure:  # a decade
        return None
    is_time = re.search(r"(?i)\b(?:wait|took|takes?|after|every|within|in)\b", before(match))
    if match[2] == "s" and is_time and not is_sure:
        return count(match[1], ["second"]) + likely_stop(match)
    return count(match[1], ["shilling"] if match[2] == "s" else ["penny", "pence"]) + stop(match)


@rule(
    rf"(?:(?P<low>{NUMBER})[-–])?(?P<amount>{maths.AMOUNT})(?P<scale> (?:{_SCALE}))?"
    rf"(?P<gap>[ -]?)(?P<square>sq\.? )?(?P<unit>{UNIT})"
    rf"(?:(?<=ft|lb|bs|oz|sp|mi|yd|in|ec|hr)\.)?{PER}"
)
def _measure(match: Match) -> str | None:
    if len(match["unit"]) == 1 and match["unit"].isascii() and not _is_unit(match):
        return None
    if (amount := maths.amount(match["amount"])) is None:
        return None
    low = f"{cardinal(match['low'])} to " if match["low"] else ""
    is_adjective = match["gap"] == "-" or before(match).lower() in ("a", "an")
    is_adjective |= match["unit"] in ("W", "V", "A") and is_followed_by(match, _DEVICE)
    is_one = re.fullmatch(r"1|\d\d?[/⁄]\d\d?|\D", match["amount"]) and not match["scale"]
    name = "square " * bool(match["square"]) + name_of(match["unit"], not (is_one or is_adjective))
    return f"{low}{amount}{match['scale'] or ''} {name}{per(match['per'])}{likely_stop(match)}"


def _is_unit(match: Match) -> bool:
    """One letter may as well be an initial, a compass point, a label or a plural's ending."""
    unit, is_joined = match["unit"], not match["gap"]
    if unit in "%g" or match["per"]:
        return True
    if unit == "m":  # Joined, it may be millions or minutes.
        return not is_joined
    if numerals.is_label(before(match)) or before(match).endswith(("°", "′", "'")):
        return False
    if unit in "WVA" and is_followed_by(match, f"{_DEVICE}| [AD]C"):
        return True
    if is_followed_by(match, r"\.? (?:\d+[a-z]{2} )?[A-Z]\w* (?:St|Ave|R|B)|\.\w|[-'’&/]\w"):
        return False
    if is_followed_by(match, " [A-Z]") and (unit not in "WV" or len(match["amount"]) == 4):
        return False
    if unit == "A":
        is_current = re.search(r"(?i)current|draw|rated|fuse|\d ?V\b", sentence_before(match))
        return (
            bool(is_current) or "." in match["amount"] or not (is_joined or after(match).isalpha())
        )
    if unit in "sJNl":
        return match["gap"] == " " or (unit in "sl" and "." in match["amount"])
    return not is_followed_by(match, r" \d+(?:st|nd|rd|th)")


@rule(rf"(?!in)(?P<unit>{LENGTH}{POWER}){PER}")
def _area_or_volume(match: Match) -> str | None:
    if match["unit"][:-1].rstrip("^") == "m" and re.search("[=+−×]", sentence_before(match)):
        return None
    is_one = before(match) in ("per", "a", "one") or before(match).endswith("/")
    return name_of(match["unit"], not is_one) + per(match["per"])


@rule(r"""([1-8])['’′] ?(1[01]|\d)(?:["”″]|'')""")
def _height(match: Match) -> str:
    return f"{cardinal(match[1])} foot {cardinal(match[2])}"
