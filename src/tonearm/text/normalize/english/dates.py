"""Dates and times."""

import re

from tonearm.text.languages import is_common_english
from tonearm.text.normalize.english.amounts import count
from tonearm.text.normalize.english.common import likely_stop, plain, stop
from tonearm.text.normalize.numbers import cardinal, ordinal, pair, year
from tonearm.text.normalize.rules import Match, Rules, after, before

_MONTH_NAMES = (
    "January February March April May June July August September October November December"
)
MONTHS = _MONTH_NAMES.split()
MONTH_BY_STEM = {month[:3]: month for month in MONTHS}
MONTH = rf"(?:{'|'.join(MONTHS)}|Sept|{'|'.join(MONTH_BY_STEM)})\b"
_DAY = r"(3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
_WHEN = re.compile(rf"\w+day|{MONTH}|\w+ern|Central|Mountain|Pacific|[A-Z]+")  # after a time
rule = Rules()


@rule(r"(\d{4})[-/](0[1-9]|1[0-2])[-/]([0-3]\d)")
def _iso_date(match: Match) -> str:
    return f"{MONTHS[int(match[2]) - 1]} {ordinal(match[3])}, {year(match[1])}"


@rule(r"([0-3]?\d)([/.-])([0-3]?\d)\2(\d{4}|(?<=/)\d\d)")
def _numeric_date(match: Match) -> str:
    first, second = int(match[1]), int(match[3])
    month, day = sorted((first, second))
    when = year(match[4]) if len(match[4]) == 4 else pair(match[4])
    if 1 <= month <= 12 and (day > 12 or day == month):
        return f"{MONTHS[month - 1]} {ordinal(day)}, {when}"
    return f"{cardinal(first)}, {cardinal(second)}, {when}"  # Either may be the month.


@rule(rf"{_DAY}(?:[-–]{_DAY})? ({MONTH})(?:(?<=\b\w{{3}})(?<!May)\.)?")
def _day_and_month(match: Match) -> str:
    days = " to the ".join(ordinal(day) for day in match.group(1, 2) if day)
    article = "" if before(match).lower() == "the" else "the "
    return f"{article}{days} of {MONTH_BY_STEM[match[3][:3]]}{stop(match)}"


@rule(rf"({MONTH})(?:(?<!May)(?<!\w{{5}})\.)? (?:(\d{{4}})|{_DAY}(?:[-–]{_DAY})?)(?![:,.]\d)")
def _month_and_day(match: Match) -> str:
    days = " to ".join(ordinal(day) for day in match.group(3, 4) if day)
    return f"{MONTH_BY_STEM[match[1][:3]]} {days or year(match[2])}"


@rule(r"(1[0-2]|0?[1-9])(?:[:.]([0-5]\d))? ?(?i:([ap])(?:m|\. ?m\.?))")
def _twelve_hour_time(match: Match) -> str:
    minutes = "" if match[2] in (None, "00") else f" {pair(match[2])}"
    ending = stop(match) if _WHEN.fullmatch(after(match)) else likely_stop(match)
    return f"{cardinal(int(match[1]))}{minutes} {match[3].upper()}M{ending}"


@rule(r"(\d\d?):(\d\d)(?::(\d\d))?(?!,\d{3})")
def _time(match: Match) -> str:
    hours, minutes = int(match[1]), pair(match[2])
    if match[2] == "00":
        minutes = "o'clock" if 1 <= hours <= 12 else "hundred"
    seconds = f" and {count(str(int(match[3])), ['second'])}" if match.lastindex == 3 else ""
    return f"{cardinal(hours)} {minutes}{seconds}"


@rule(r"(1?\d|2[0-3])\.([0-5]\d)(?![.,]\d)")
def _dotted_time(match: Match) -> str | None:
    word = after(match)
    is_time = before(match).lower() == "at" and (is_common_english(word) or not word.isalnum())
    return _time(match) if is_time and int(match[1]) else None


@rule(r"(?:['’](?=\d\d\D))?([12]\d\d0|[1-9]0)['’]?s")
def _decade(match: Match) -> str:
    return re.sub("ys$", "ies", f"{plain(match[1])}s")


@rule(r"(?<!\S)['’](\d\d)(?!['’])")
def _short_year(match: Match) -> str | None:
    may_open_quotation = match[0][0] == "'" and match.string.startswith(" ", match.end())
    return None if may_open_quotation and before(match) not in ("of", "in") else pair(match[1])
