"""The numbers of chapters, monarchs and sequels, most of them in Roman numerals."""

import re

from tonearm.text.languages import is_common_english
from tonearm.text.normalize.english.common import opens_sentence
from tonearm.text.normalize.numbers import ROMAN, ROMAN_SIGNS, cardinal, ordinal, roman_value, year
from tonearm.text.normalize.rules import Match, Rules, after, before, is_followed_by, text_before

_PARTS = (
    r"chapter|part|book|volume|vol\.|act|scene|canto|stave|section|adventure|letter|appendix|war"
    r"|phase|episode|article|stage|type|class|grade|level|title|table|figure|fig\.|plate|psalm"
    r"|bowl|sonnet|lesson|chap\.|ch\."
)
_PART = re.compile(f"(?i){_PARTS}")
_COUNTED = re.compile(rf"(?i){_PARTS}|track|step|day|week|season|disc|unit|page|session|module")
_ALWAYS_NUMBERED = re.compile("(?i)chapter|war|volume|act|type|stage|phase|episode|article")
_KEY = re.compile("Press|Ctrl|Control|Command|Shift|Voltage|Vitamin|Model|Compound")
_LABEL = re.compile(rf"{_COUNTED.pattern}|room|seat|gate|row|flat|apartment|exit|route|platform")
_NAMES = (
    "Alexander|Benedict|Catherine|Charles|Edward|Elizabeth|Ferdinand|Francis|Frederick|George"
    "|Gregory|Henry|James|John|Leo|Louis|Mary|Napoleon|Nicholas|Paul|Peter|Philip|Pius|Richard"
    "|Wilhelm|William|Alfonso|Boniface|Christian|Clement|Constantine|Darius|David|Felipe|Gustav"
    "|Henri|Innocent|Isabella|Ivan|Joseph|Julius|Leopold|Mehmed|Otto|Ptolemy|Ramesses|Ramses"
    "|Robert|Sixtus|Urban|Albert|Amenhotep|Antiochus|Baldwin|Carl|Carlos|Casimir|Conrad|Cyrus|Eric"
    "|Harald|Harold|Harry|Lewis|Ludwig|Manuel|Margaret|Maximilian|Michael|Murad|Olaf"
    "|Oscar|Pedro|Rudolf|Selim|Stephen|Suleiman|Sylvester|Thutmose|Xerxes"
)
_MONARCH = re.compile(f"{_NAMES}|{_NAMES.upper()}")
# A name that has a title, a first name or an initial before it.
_PERSON = re.compile(
    r"\b(?:King|Queen|Pope|Emperor|Empress|Tsar|Czar|Sultan|Pharaoh|Prince|Duke|Mr\.?|[A-Z]\."
    rf"|{_NAMES})(?: [A-Z][a-zà-ÿ]+){{1,2}} $"
)
_THE = re.compile(rf"\b(?:{_NAMES}) the $")
_YEAR = r"(?=\w{4})M{1,2}(?:CM|CD|D?C{0,3})(?:XC|XL|L?X{0,3})(?:IX|IV|V?I{0,3})\b"
_LOWER = r"(?=[ivx])x{0,3}(?:ix|iv|v?i{0,3})\b"
_DRIP = r" (?:drip|line|fluid|bag|drug|pole|tub|therap|antibiotic|inject|infusion|access|dose)"
OPENING = rf"(?!I\b){ROMAN}|{_YEAR}|(?=\w\w){_LOWER}"
rule = Rules()


def is_numbered(word: str) -> bool:
    """Whether a lone I after the word may be a number."""
    word = word.lstrip("\"'“‘(")
    return bool(_PART.fullmatch(word) or _MONARCH.fullmatch(word))


def is_label(word: str) -> bool:
    return bool(_LABEL.fullmatch(word))


@rule(r"0{1,2}([1-9]\d?)(?![.,:]\d)")
def _padded(match: Match) -> str | None:
    is_item = len(match[0]) == 2 and not before(match) and is_followed_by(match, r"[.:)] | [-–—] ")
    is_named = len(match[0]) == 2 and before(match).istitle() and not re.match(r"\d", after(match))
    return cardinal(match[1]) if is_item or is_named or _COUNTED.fullmatch(before(match)) else None


@rule(_YEAR)
def _year(match: Match) -> str:
    return year(str(roman_value(match[0])))


@rule(f"{ROMAN}|{ROMAN_SIGNS}")
def _roman(match: Match) -> str | None:
    numeral, value = match[0], roman_value(match[0])
    is_letter = len(numeral) == 1 and numeral.isascii()
    is_person = _MONARCH.fullmatch(before(match)) or (
        not is_letter and _PERSON.search(text_before(match)) and not _PART.fullmatch(before(match))
    )
    if is_person and value < 24 and not _may_be_pronoun(match):
        return None if is_letter and _is_initial(match) else f"the {ordinal(value).title()}"
    is_counted = is_followed_by(match, r" (?i:century|dynasty)") or _THE.search(text_before(match))
    if is_counted and before(match).lower() == "the" and not is_letter:
        return ordinal(value)
    if _is_part(match) if is_letter else _is_number(match):
        return cardinal(value)
    return "I.V" if numeral == "IV" else None  # A voice would say "Roman four".


def _may_be_pronoun(match: Match) -> bool:
    if match[0] != "I" or is_followed_by(match, r"(?:['’]s| is| has)\b"):
        return False
    is_titled = re.search(r"\b(?:King|Queen|Pope|Emperor|Tsar) \w+ $", text_before(match))
    return after(match) in ("'", "’") or (after(match).islower() and not is_titled)


def _is_part(letter: Match) -> bool:
    word = before(letter)
    if not (_PART.fullmatch(word) and word[0].isupper()):
        return letter[0] == "V" and _is_sequel(letter)
    if letter[0] in "CL":
        return word.lower() == "chapter"
    if letter[0] == "X" and word.lower() in ("type", "class", "grade", "level", "table"):
        return False
    return not _may_be_pronoun(letter) or bool(_ALWAYS_NUMBERED.fullmatch(word))


def _is_initial(letter: Match) -> bool:
    name = re.compile(r"\.? ([A-Z]\w*)").match(letter.string, letter.end())
    return bool(name and (len(name[1]) == 1 or not opens_sentence(name[1])))


def _is_sequel(letter: Match) -> bool:
    """As in "Rocky V", and unlike an initial or a key."""
    word = before(letter)
    is_name = re.fullmatch("[A-Z][a-z]{3,}", word) and not is_common_english(word)
    is_letter = _KEY.fullmatch(word) or is_followed_by(letter, r"[-.&/]\w| ?=")
    return bool(is_name) and not (is_letter or _is_initial(letter))


def _is_number(match: Match) -> bool:
    """Of two letters or more, a few of which are also sizes, kisses or abbreviations."""
    numeral, word = match[0], before(match)
    if not numeral.isascii() or _PART.fullmatch(word):
        return True
    follows_name = word[:1].isupper() and word.isalnum() and word not in ("An", "The", "Her", "His")
    if numeral == "IV":
        is_alone = not after(match).isalpha() and word.lower() not in ("an", "the", "by", "via")
        is_listed = word in ("and", "or", "to") or not word.isalpha()
        return (follows_name or (is_alone and is_listed)) and not is_followed_by(match, _DRIP)
    if "C" in numeral or numeral in ("XXX", "XL", "XXL", "LX", "LI", "LV"):
        return False
    return follows_name or not ("L" in numeral or numeral == "XX")


@rule(rf"(?<![-./\\_]){_LOWER}(?![-./_]\w)")
def _lower_case(match: Match) -> str | None:
    is_part = bool(_COUNTED.fullmatch(before(match))) or before(match) in ("p.", "pp.")
    if len(match[0]) == 1:
        is_number = is_part and match[0] != "x" and not after(match).isalpha()
    else:
        is_item = is_followed_by(match, r"\)") or (not before(match) and after(match) == ".")
        is_number = is_part or is_item or match[0] not in ("iv", "vi", "xi", "xx", "xxx")
    return cardinal(roman_value(match[0])) if is_number else None
