"""English as it is read aloud: numbers, money, dates, times and abbreviations.

A rule is a pattern and a function that gives the words for a match, or None to pass. The first
rule that answers at a place wins. None looks further than one word back and `LOOKAHEAD` on.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from tonearm.text.languages import is_common_english
from tonearm.text.numbers import ROMAN, cardinal, digits, fraction, ordinal, pair, roman_value, year

Match = re.Match[str]
Rule = Callable[[Match], str | None]
LOOKAHEAD = 2  # words


def _table(entries: str) -> dict[str, str]:
    return dict(entry.strip().split("=") for entry in entries.split(","))


_MONTH_NAMES = (
    "January February March April May June July August September October November December"
)
MONTHS = _MONTH_NAMES.split()
MONTH_BY_STEM = {month[:3]: month for month in MONTHS}
TITLES = _table(
    """Mr=Mister, Mrs=Missus, Ms=Miz, Messrs=Messers, Mme=Madame, Mlle=Mademoiselle, Dr=Doctor,
    Prof=Professor, St=Saint, Mt=Mount, Capt=Captain, Col=Colonel, Gen=General, Lt=Lieutenant,
    Lieut=Lieutenant, Maj=Major, Sgt=Sergeant, Rev=Reverend, Hon=Honorable, Gov=Governor,
    Sen=Senator, Fr=Father, Pres=President, Ft=Fort, Cpl=Corporal, Adm=Admiral"""
)
STREETS = _table("St=Street, Dr=Drive")
ENDINGS = _table(  # Their full stop may also be the sentence's.
    """etc=et cetera, &c=et cetera, Jr=Junior, Sr=Senior, Esq=Esquire, Ave=Avenue, Rd=Road,
    Blvd=Boulevard, Co=Company, Corp=Corporation, Inc=Incorporated, Ltd=Limited, Bros=Brothers,
    Dept=Department"""
)
LINKS = _table(
    """e.g=for example, E.g=For example, i.e=that is, I.e=That is, vs=versus, cf=compare,
    viz=namely, sq=square, approx=approximately"""
)
COUNTED = _table(  # These stand before a number.
    """no=number, nos=numbers, p=page, pp=pages, vol=volume, ch=chapter, chap=chapter, fig=figure,
    c=circa, ca=circa, ext=extension"""
)
CURRENCIES = _table(
    """$=dollar/dollars/cent/cents, US$=US dollar/US dollars/cent/cents, €=euro/euros/cent/cents,
    £=pound/pounds/penny/pence, ¥=yen/yen, ₹=rupee/rupees,
    C$=Canadian dollar/Canadian dollars/cent/cents,
    A$=Australian dollar/Australian dollars/cent/cents"""
)
SCALES = _table("k=thousand, m=million, mn=million, b=billion, bn=billion, tn=trillion")
UNITS = _table(
    """%=percent/percent, ¢=cent, °=degree, °C=degree Celsius/degrees Celsius, km=kilometer,
    °F=degree Fahrenheit/degrees Fahrenheit, cm=centimeter, mm=millimeter, kg=kilogram,
    mg=milligram, ml=milliliter, lb=pound, lbs=pound, oz=ounce, ft=foot/feet, min=minute,
    hr=hour, hrs=hour, ms=millisecond, mph=mile per hour/miles per hour, kB=kilobyte,
    km/h=kilometer per hour/kilometers per hour, KB=kilobyte, MB=megabyte, GB=gigabyte,
    TB=terabyte, Hz=hertz/hertz, kHz=kilohertz/kilohertz, MHz=megahertz/megahertz,
    GHz=gigahertz/gigahertz, kW=kilowatt, kWh=kilowatt hour, MW=megawatt, mins=minute,
    sec=second, secs=second, mi=mile, yd=yard, m=meter, g=gram, tsp=teaspoon, tbsp=tablespoon,
    m²=square meter, km²=square kilometer, m/s=meter per second/meters per second, dB=decibel,
    ㎡=square meter, µm=micrometer"""
)
NUMBERED = re.compile(
    r"(?i:chapter|part|book|volume|vol\.|act|scene|canto|stave|section|adventure|letter|appendix"
    r"|war|phase)"
)
MONARCHS = re.compile(
    "Alexander|Benedict|Catherine|Charles|Edward|Elizabeth|Ferdinand|Francis|Frederick|George"
    "|Gregory|Henry|James|John|Leo|Louis|Mary|Napoleon|Nicholas|Paul|Peter|Philip|Pius|Richard"
    "|Wilhelm|William"
)


def _any(table: dict[str, str]) -> str:
    return "|".join(map(re.escape, sorted(table, key=len, reverse=True)))


GROUPED = r"(?:\d{1,3}(?:,\d{3})+|[1-9]\d{0,2}(?: \d{3}){0,3} 000)(?!\d)"
NUMBER = rf"(?:(?:{GROUPED}|\d+)(?:\.\d+)?|\.\d+)"
SUM = rf"(?P<sum>(?>\d+,\d\d(?![\d,])|{NUMBER}))"
MONTH = rf"(?:{'|'.join(MONTHS)}|Sept|{'|'.join(MONTH_BY_STEM)})\b"
DAY = r"(3[01]|[12]\d|0?[1-9])(?:st|nd|rd|th)?"
PER = r"(?:/(?P<per>second|minute|hour|day|night|week|month|year|person))?"
VULGAR = "[¼-¾⅐-⅞]"
_BARE = ("vs", "etc")  # These need no capital and no full stop.
# A word in which a rule may begin. Others are passed on at once, which keeps live text live.
_SIGN = re.compile(
    rf"[\d&№]|{VULGAR}|\b(?:{MONTH}|(?:{_any(TITLES)}|{'|'.join(_BARE)})\b|(?!I\b){ROMAN}"
    rf"|I\.[A-Z]|(?:{_any(ENDINGS | LINKS)}|(?i:{_any(COUNTED)})|[A-HJ-Z])\.)"
)
_DASH = re.compile(rf"(?:[-–]|(?<=\b\d{{4}})/|(?<=:\d\d|.[ap]m) [-–] )(?=[\d$€£]|{MONTH})")
_WHEN = re.compile(rf"\w+day|{MONTH}|\w+ern|Central|Mountain|Pacific|[A-Z]+")  # after a time
_RULES: list[tuple[str, Rule]] = []


def may_begin(word: str, previous: str) -> bool:
    if word.isalpha() and word.islower():  # Most words, for which the pattern is slow.
        return word in _BARE
    is_numbered = word[0] == "I" and (NUMBERED.fullmatch(previous) or MONARCHS.fullmatch(previous))
    return bool(is_numbered or _SIGN.search(word))


def reading_at(text: str, place: int) -> tuple[int, str] | None:
    """Where the expression that begins at `place` ends, and its words. Two may make a range."""
    first = _expression_at(text, place)
    dash = first and _DASH.match(text, first[0])
    if not (first and dash and (last := _expression_at(text, dash.end()))):
        return first
    is_pair = first[1] == last[1] or text[place : last[0]] == "24-7"  # 50-50
    if is_pair or not re.search(r"\d", text[place : first[0]]):
        return first
    return last[0], f"{first[1]} to {re.sub('^zero (?!point)', 'oh ', last[1])}"


def _expression_at(text: str, place: int) -> tuple[int, str] | None:
    for pattern, say in _compiled():
        if (match := pattern.match(text, place)) and (words := say(match)) is not None:
            return match.end(), words
    return None


@cache
def _compiled() -> list[tuple[re.Pattern[str], Rule]]:
    return [(re.compile(rf"(?:{pattern})(?!\w)"), say) for pattern, say in _RULES]


def rule(pattern: str) -> Callable[[Rule], Rule]:
    def register(say: Rule) -> Rule:
        _RULES.append((pattern, say))
        return say

    return register


def _before(match: Match) -> str:
    return match.string[: match.start()].rstrip().rpartition(" ")[2].lstrip("\"'“‘(")


def _after(match: Match) -> str:
    """The next word, or the punctuation that comes first."""
    found = re.match(r"""(?:["'”’)]* ["'“‘(]*|["'”’)]+$)?(\w+|.?)""", match.string[match.end() :])
    return found[1] if found else ""


def _opens_sentence(word: str) -> bool:
    return not word or (word[0].isupper() and is_common_english(word))


def _stop(match: Match) -> str:
    """An abbreviation's full stop, if it also seems to end the sentence."""
    return "." if match[0].endswith(".") and _opens_sentence(_after(match)) else ""


def _likely_stop(match: Match) -> str:
    """That of an abbreviation which a name seldom follows."""
    return "." if match[0].endswith(".") and (_after(match) or "A")[0].isupper() else ""


def _count(number: str, names: list[str], is_adjective: bool = False) -> str:
    many = names[1] if len(names) > 1 else f"{names[0]}s"
    return f"{cardinal(number)} {names[0] if number == '1' or is_adjective else many}"


def _per(match: Match) -> str:
    return f" per {match['per']}" if match["per"] else ""


def _plain(number: str) -> str:
    return year(number) if re.fullmatch(r"(?:1\d|20)\d\d", number) else cardinal(number)


@rule(r"(?:\w+://|www\.|[\w.+-]+@)\S*\w")
def _address(match: Match) -> str:
    return match[0]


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


@rule(rf"{DAY}(?:[-–]{DAY})? ({MONTH})(?:(?<=\b\w{{3}})(?<!May)\.)?")
def _day_and_month(match: Match) -> str:
    days = " to the ".join(ordinal(day) for day in match.group(1, 2) if day)
    article = "" if _before(match).lower() == "the" else "the "
    return f"{article}{days} of {MONTH_BY_STEM[match[3][:3]]}{_stop(match)}"


@rule(rf"({MONTH})(?:(?<!May)(?<!\w{{5}})\.)? (?:(\d{{4}})|{DAY}(?:[-–]{DAY})?(?![:,.]\d))")
def _month_and_day(match: Match) -> str:
    days = " to ".join(ordinal(day) for day in match.group(3, 4) if day)
    return f"{MONTH_BY_STEM[match[1][:3]]} {days or year(match[2])}"


@rule(r"(1[0-2]|0?[1-9])(?:[:.]([0-5]\d))? ?(?i:([ap])(?:m|\. ?m\.?))")
def _twelve_hour_time(match: Match) -> str:
    minutes = "" if match[2] in (None, "00") else f" {pair(match[2])}"
    stop = _stop(match) if _WHEN.fullmatch(_after(match)) else _likely_stop(match)
    return f"{cardinal(int(match[1]))}{minutes} {match[3].upper()}M{stop}"


@rule(r"(\d\d?):(\d\d)(?::(\d\d))?(?!,\d{3})")
def _time(match: Match) -> str:
    hours, minutes = int(match[1]), pair(match[2])
    if match[2] == "00":
        minutes = "o'clock" if 1 <= hours <= 12 else "hundred"
    seconds = f" and {_count(str(int(match[3])), ['second'])}" if match.lastindex == 3 else ""
    return f"{cardinal(hours)} {minutes}{seconds}"


@rule(
    rf"(?P<sign>{_any(CURRENCIES)}) ?(?:(?P<low>{NUMBER})[-–](?P=sign)?)?{SUM}"
    rf"(?i:(?P<short>{_any(SCALES)})| (?P<scale>thousand|million|billion|trillion))?{PER}"
)
@rule(rf"{SUM} ?(?P<sign>[€£$])(?! ?\d){PER}")
def _money(match: Match) -> str:
    return _sum(match) + _per(match)


def _sum(match: Match) -> str:
    parts, names = match.groupdict(), CURRENCIES[match["sign"]].split("/")
    low = f"{cardinal(parts['low'])} to " if parts.get("low") else ""
    following = _after(match)  # "a $5 bill"
    is_adjective = _before(match).lower() in ("a", "an") and following.isalpha()
    number = re.sub(r",(?=\d\d$)", ".", match["sum"])  # €3,50
    if scale := parts.get("scale") or SCALES.get((parts.get("short") or "").lower()):
        return f"{low}{cardinal(number)} {scale} {names[not is_adjective]}"
    whole, _, cents = number.partition(".")
    if len(cents) != 2 or len(names) < 4:
        return low + _count(number, names, is_adjective)
    amounts = [(whole.lstrip("0"), names), (cents.lstrip("0"), names[2:])]
    said = " and ".join(_count(amount, name, is_adjective) for amount, name in amounts if amount)
    return low + (said or _count("0", names))


@rule(r"(\d\d?)([sd])\.")
def _old_money(match: Match) -> str | None:
    is_decade = match[0].endswith("0s.") and not re.match("£|pounds", _before(match))
    if is_decade and not re.fullmatch(r"\d+d", _after(match)):
        return None
    return _count(match[1], ["shilling"] if match[2] == "s" else ["penny", "pence"]) + _stop(match)


@rule(
    rf"(?:({NUMBER})[-–])?({NUMBER})([ -]?)({_any(UNITS)})"
    rf"(?:(?<=ft|lb|bs|oz|sp|mi|yd|in|ec|hr)\.)?{PER}"
)
def _measure(match: Match) -> str | None:
    if match[0][-2:-1].isdigit() and match[4] == "m":  # It may be millions, or minutes.
        return None
    low = f"{cardinal(match[1])} to " if match[1] else ""
    is_adjective = match[3] == "-" or _before(match).lower() in ("a", "an")
    amount = _count(match[2], UNITS[match[4]].split("/"), is_adjective)
    return low + amount + _per(match) + _likely_stop(match)


@rule(r"""([1-8])['’′] ?(1[01]|\d)(?:["”″]|'')""")
def _height(match: Match) -> str:
    return f"{cardinal(match[1])} foot {cardinal(match[2])}"


@rule(rf"(?!0x)({NUMBER})(?:x|×)({NUMBER})?")
def _product(match: Match) -> str:
    return (
        f"{_plain(match[1])} by {_plain(match[2])}" if match[2] else f"{cardinal(match[1])} times"
    )


@rule(r"(\d{1,3}(?:,\d{3}){1,4}|\d{1,15})(?i:st|nd|rd|th)")
def _ordinal(match: Match) -> str:
    return ordinal(match[1])


@rule(r"(?:['’](?=\d\d\D))?([12]\d\d0|[1-9]0)['’]?s")
def _decade(match: Match) -> str:
    return re.sub("ys$", "ies", f"{_plain(match[1])}s")


@rule(r"(?<!\S)['’](\d\d)(?!['’])")
def _short_year(match: Match) -> str | None:
    may_open_quotation = match[0][0] == "'" and match.string.startswith(" ", match.end())
    return None if may_open_quotation and _before(match) not in ("of", "in") else pair(match[1])


@rule(rf"(?:(\d+)[ -]?)?({VULGAR})|(?:(\d+)[ -])?(\d\d?[/⁄]\d\d?)(?!/)")
def _fraction(match: Match) -> str:
    top, bottom = map(int, re.split("[/⁄]", unicodedata.normalize("NFKC", match[2] or match[4])))
    whole = match[1] or match[3]
    if not 0 < top < bottom or (bottom > 10 and bottom not in (16, 32, 64)):  # 24/7, 9/11
        return " ".join(map(cardinal, re.findall(r"\d+", match[0])))
    part = fraction(top, bottom)
    return f"{cardinal(whole)} and {re.sub('^one (?!e)', 'a ', part)}" if whole else part


@rule(r"(?:\+?\d{1,3}[ -])?(?:\(\d{3}\) ?|\d{3}[-.])\d{3}[-.]\d{4}")
@rule(r"(?!9\d\d-10)\d{3}-(?!\d\d00)\d{4}")  # but not the years of a life, or a round range
@rule(r"\d+(?:-\d+){2,}|(?:\+\d{1,3}(?: \d{1,4})?|0\d{2,4})(?: \d{3,6}){1,3}")
def _code(match: Match) -> str:
    return ", ".join(map(digits, re.findall(r"\d+", match[0])))


@rule(r"([12]?\d)\.([0-5]\d)(?![.,]\d)")
def _dotted_time(match: Match) -> str | None:
    after = _after(match)
    is_time = _before(match).lower() == "at" and (is_common_english(after) or not after.isalnum())
    return _time(match) if is_time else None


@rule(r"\d+(?:\.\d+){2,}")
def _version(match: Match) -> str:
    return " point ".join(map(cardinal, match[0].split(".")))


@rule(r"911|999|112|\d{5}")
def _dialled_or_postal(match: Match) -> str | None:
    cue = "[A-Z]{2}" if len(match[0]) == 5 else "(?i)call(?:s|ed|ing)?|dial(?:l?ed)?|rang"
    return digits(match[0]) if re.fullmatch(cue, _before(match)) else None


@rule(rf"({NUMBER}):({NUMBER})")
def _ratio(match: Match) -> str:
    return f"{cardinal(match[1])} to {cardinal(match[2])}"


@rule(rf"(?<![^\s(])[-−]([$€£]?{NUMBER}(?: ?(?:{_any(UNITS)}))?)")
def _negative(match: Match) -> str | None:
    reading = reading_at(match[1], 0)
    return reading and f"minus {reading[1]}"


@rule(rf"(?<![.…])(#|№ ?)?((?>{NUMBER}))")
def _number(match: Match) -> str:
    if match[1]:
        return f"number {cardinal(match[2])}"
    counts_things = re.fullmatch(r"[a-z]{2,}[^siu]s|people|men|women|feet", _after(match))
    is_year = not counts_things or _before(match).lower() in ("in", "since", "the")
    return _plain(match[2]) if is_year else cardinal(match[2])


@rule(r"([A-Z]{1,4})(\d{1,4})|(\d{1,4})([A-Z])")
def _label(match: Match) -> str:
    return f"{match[1]}-{_plain(match[2])}" if match[1] else f"{_plain(match[3])} {match[4]}"


@rule(ROMAN)
def _roman(match: Match) -> str | None:
    before, after = _before(match), _after(match)
    may_be_pronoun = match[0] == "I" and (after.islower() or after in ("'", "’"))
    if MONARCHS.fullmatch(before) and not may_be_pronoun and (value := roman_value(match[0])) < 24:
        is_initial = len(match[0]) == 1 and re.match(r"\. [A-Z]", match.string[match.end() :])
        return None if is_initial else f"the {ordinal(value).title()}"
    is_label = NUMBERED.fullmatch(before) and (before[0].isupper() or len(match[0]) > 1)
    is_sure = not may_be_pronoun or before.lower() in ("chapter", "war", "volume", "act")
    is_letter = match[0] in ("C", "L") and before.lower() != "chapter"
    return cardinal(roman_value(match[0])) if is_label and is_sure and not is_letter else None


@rule(rf"({_any(TITLES)})\.?")
def _title(match: Match) -> str | None:
    name, before, after = match[1], _before(match), _after(match)
    is_name = len(after) == 1 or after in ("Who", "Will", "No") or not _opens_sentence(after)
    is_before_name = after[:1].isupper() and is_name and not re.fullmatch(r"\d+[a-z]{2}", before)
    if name in STREETS and not is_before_name and re.fullmatch(r"[A-Z\d]\w*", before):
        return STREETS[name] + _likely_stop(match)
    is_sure = match[0].endswith(".") or name in ("Ms", "Dr", "St", "Mt", "Prof", "Sgt", "Capt")
    return TITLES[name] if name in ("Mr", "Mrs") or (is_sure and is_before_name) else None


@rule(rf"({_any(ENDINGS)})\.|(etc)")
def _ending(match: Match) -> str:
    return ENDINGS[match[1] or match[2]] + _stop(match)


@rule(rf"({_any(LINKS)})\.|(vs)")
def _link(match: Match) -> str:
    return LINKS[match[1] or match[2]]


@rule(rf"(?!no)((?i:{_any(COUNTED)}))\.(?= (?:\d|(?!I ){ROMAN}))")
def _counted(match: Match) -> str:
    return COUNTED[match[1].lower()]


@rule(r"(?<![&.])(?<!\w['’])(?:[A-Z]\. ?)*[A-Z]\.")
def _initials(match: Match) -> str | None:
    """Without the last full stop, at which a voice would pause."""
    letters, after = re.findall(r"\w", match[0]), _after(match)
    if len(letters) > 1:
        return ".".join(letters) + _stop(match)
    is_letter = letters == ["I"] or re.fullmatch("(?i)an?|vitamin|plan|grade", _before(match))
    return letters[0] if after[:1].isupper() and not _stop(match) and not is_letter else None


@rule(r"(?<!\S)&(?!\S)")
def _ampersand(match: Match) -> str:
    return "and"
