"""The words for a phrase that SSML has marked."""

import re

from tonearm import notices
from tonearm.errors import Error
from tonearm.text import ipa
from tonearm.text.normalize import foreign
from tonearm.text.normalize.english.codes import spelt
from tonearm.text.normalize.english.common import NUMBER
from tonearm.text.normalize.english.dates import MONTHS
from tonearm.text.normalize.english.maths import amount
from tonearm.text.normalize.numbers import ROMAN, cardinal, ordinal, pair, roman_value, year
from tonearm.text.normalize.pronunciations import MAX_LENGTH
from tonearm.text.normalize.rules import table
from tonearm.text.ssml import Marked

_CHARACTERS = ("characters", "spell-out", "verbatim", "letters")
_DIGITS = ("digits", "number_digit", "telephone")
_AS_USUAL = ("time", "currency", "unit", "fraction", "address", "name", "interjection")
_SYMBOLS = table(".=dot, -=dash, _=underscore, @=at, /=slash, +=plus, #=hash, *=star, &=and")


def words_for(marked: Marked, language: str) -> str | None:
    """None leaves the phrase to the usual rules."""
    if marked.tag == "sub":
        return marked.how
    if marked.tag == "phoneme":
        if not 0 < max(map(len, marked.how.replace("/", " ").split()), default=0) <= MAX_LENGTH:
            raise Error(f"Each word of a <phoneme> must have 1 to {MAX_LENGTH} characters.")
        return ipa.tokens(marked.how.strip("[]"))
    kind, text = marked.how.lower().removeprefix("vxml:"), marked.text
    if kind == "number" and marked.format in ("ordinal", "digits", "telephone"):
        kind = marked.format
    if kind in (*_CHARACTERS, *_DIGITS):
        return _characters(text, kind, language) or None
    if kind in ("cardinal", "number", "ordinal"):
        return _number(text, kind == "ordinal", language)
    if kind == "date":
        return _date(text, marked.format) if language == "en" else None
    if kind == "fraction" and language == "en" and (mixed := re.fullmatch(r"(\d+)\+(\d/\d)", text)):
        return amount(f"{mixed[1]} {mixed[2]}")
    if kind in ("expletive", "bleep"):
        return "bleep"
    if kind not in _AS_USUAL:
        notices.tell("A <say-as> of an unknown kind is not obeyed, so its text is said as usual.")
    return None


def _characters(text: str, kind: str, language: str) -> str:
    parts = re.findall(r"[^\W_]+|\S" if kind in _CHARACTERS else r"[^\W_]+|^\+", text)
    groups = []
    for part in parts:
        if kind in _DIGITS and part.isalpha():  # "1-800-FLOWERS"
            groups.append(part)
        elif language != "en":
            groups.append(" ".join(part.upper()))
        else:
            groups.append(spelt(part) or _SYMBOLS.get(part, part))
    return ", ".join(groups)


def _number(text: str, is_ordinal: bool, language: str) -> str | None:
    if re.fullmatch(ROMAN, text):
        text = str(roman_value(text))
    if is_ordinal and (whole := re.fullmatch(r"(\d{1,3}(?:,\d{3}){1,3}|\d{1,9})\.?", text)):
        value = int(whole[1].replace(",", ""))
        return ordinal(value) if language == "en" else foreign.ordinal(value, language)
    if language == "en" and (number := re.fullmatch(rf"([-−]?)({NUMBER})", text)):
        return "minus " * bool(number[1]) + cardinal(re.sub(r"^0+(?=\d)", "", number[2]))
    return text if text.isdecimal() else None


def _date(text: str, order: str) -> str | None:
    """In an order such as "mdy" or "dd/mm/yyyy"."""
    fields = dict.fromkeys(re.findall("[dmy]", order))
    if re.fullmatch(r"\d{8}", text) and "".join(fields) in ("", "ymd"):
        text, fields = f"{text[:4]}-{text[4:6]}-{text[6:]}", dict.fromkeys("ymd")
    numbers = re.split(r"[-/. ]+", text)
    if len(numbers) != len(fields) or not all(re.fullmatch(r"\d{1,4}", n) for n in numbers):
        return None
    date = dict(zip(fields, numbers, strict=True))
    if not (1 <= int(date.get("m", 1)) <= 12 and 1 <= int(date.get("d", 1)) <= 31):
        return None
    words = [MONTHS[int(date["m"]) - 1]] if "m" in date else []
    if "d" in date:
        words.append(ordinal(date["d"]) + "," * ("y" in date))
    if "y" in date:
        words.append(pair(date["y"]) if len(date["y"]) == 2 else year(date["y"]))
    return " ".join(words)
