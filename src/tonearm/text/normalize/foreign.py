"""What a voice loses or garbles in languages other than English: signs and Roman numerals.

The numbers themselves are left to it.
"""

import re
from dataclasses import dataclass
from functools import cache, partial

from tonearm.text.languages import UNSPACED, english_evidence
from tonearm.text.normalize.numbers import ROMAN, ROMAN_SIGNS, minus, roman_value, spell
from tonearm.text.normalize.rules import Match, Rules, after, before, is_followed_by, table
from tonearm.text.normalize.signs import (
    COMPARISON,
    DASHES,
    EXPONENT,
    MINUS,
    RAISED,
    exponent_of,
    is_comparison,
)


@dataclass(frozen=True)
class _Signs:
    squared: str
    cubed: str
    power: str
    less: str
    greater: str
    or_equal: str


_SIGNS = {
    language: _Signs(*words.split("/"))
    for language, words in table(
        """de=hoch 2/hoch 3/hoch/kleiner als/größer als/oder gleich,
        es=al cuadrado/al cubo/elevado a/menor que/mayor que/o igual a,
        fr=au carré/au cube/puissance/inférieur à/supérieur à/ou égal à,
        it=al quadrato/al cubo/elevato a/minore di/maggiore di/o uguale a,
        nl=kwadraat/tot de macht 3/tot de macht/kleiner dan/groter dan/of gelijk aan,
        pt=ao quadrado/ao cubo/elevado a/menor que/maior que/ou igual a,
        ru=в квадрате/в кубе/в степени/меньше/больше/или равно"""
    ).items()
}
# The highest number of a monarch that is said as an ordinal.
_LAST_ORDINAL = {"de": 39, "es": 10, "fr": 1, "it": 39, "pt": 10}
_READS_NUMERALS = ("es", "it", "pt")  # Their voices have most numerals right.
_PART = re.compile(
    "(?i)chapitre|cap[ií]t[ou]lo|kapitel|hoofdstuk|rozdział|глава|часть|том|tom[eo]|livr[eo]|libro"
    "|buch|band|partie|parte|teil|deel|acte?|acto|at{1,2}o|akt|scène|escena|s?cena|szene|siglo"
    "|século|secolo|volum(?:e|en)|canto|chant|article|artículo|artigo|articolo|[ée]pis[oó]di?[eo]"
)
_QUEEN = re.compile(
    "[EÉ]lisabeth|Elisabetta|Elizabeth|Isabel(?:l[ae])?|Cath[ae]rine|Katharina|Cat[ae][lr]ina"
    "|Mar[ií][ae]|Juana|Margarita|Margherita"
)
_KING = re.compile(
    "Charles|Carlos?|Karl|Louis|Lu[ií]s|Luigi|Ludwig|Henri(?:que)?|Enri(?:que|co)|Heinrich|Philippe"
    "|F[ei]lipp?[eo]|Philipp|Fran(?:çois|cisco|cesco|z)|Fe(?:rnando|rdinando?|derico)|Friedrich"
    "|Wilhelm|Guill(?:aume|ermo)|Al?fonso|Johann(?:es)?|Jean|Juan|João|Giovanni|Pedro|Pierre|Peter|Pa[bou]lo"
    "|Paul|P[ií][eo]|Pius|L[eé][oó]ne?|Napol[eé][oó]ne?|Georges?|Jorge|Otto|Umberto|Emanuele|Manuel"
    "|Ric+h?ardo?|[EÉ]do?uardo?|Jaime|Sancho|Nicol[aá]s|Al[ej][xa]\\w+"
)
_SIGN = re.compile(rf"[{DASHES}]\W?\d|[−<>^{RAISED}]|\b0\d|{ROMAN_SIGNS}|\b[IVXL]+(?:\b|[eèr])")


def may_begin(word: str, previous: str) -> bool:
    return bool(_SIGN.search(word))


@cache
def _minus(language: str) -> str:
    """With a space on each side, if the language has spaces."""
    word = minus(language)
    return word if re.match(f"[{UNSPACED}]", word) else f" {word} "


def ordinal(value: int, language: str, is_feminine: bool = False) -> str | None:
    """None in a language whose ordinals decline."""
    if language not in (*_LAST_ORDINAL, "nl"):
        return None
    gender = "" if language in ("de", "nl") else "-feminine" if is_feminine else "-masculine"
    return spell(value, f"ordinal{gender}", language)


@cache
def rules(language: str) -> Rules:
    rule = Rules(ending="")
    start, end = rf"(?<![^\W{UNSPACED}])", rf"(?![^\W{UNSPACED}])"
    rule(rf"{MINUS}|(?<=[$€£])[{DASHES}](?=\d)|−")(lambda _: _minus(language))
    rule(rf"{start}0{{1,2}}([1-9]\d?){end}(?![.,:]\d)")(_padded)
    if language == "fr":
        rule(rf"{start}(X{{0,3}}(?:IX|IV|V?I{{0,3}}))(er|i?ère|re|i?ème|e){end}")(_french_ordinal)
    rule(rf"({start}{ROMAN}|{ROMAN_SIGNS})(\.?)")(partial(_roman, language))
    if language in _SIGNS:
        rule(COMPARISON)(partial(_comparison, _SIGNS[language]))
        rule(rf"(\d+|\d*[^\W\d_{RAISED}]{{1,2}})({EXPONENT}){end}")(partial(_power, language))
    return rule


def _padded(match: Match) -> str | None:
    return match[1] if _PART.fullmatch(before(match)) else None


def _french_ordinal(match: Match) -> str | None:
    numeral, is_first = match[1], match[2] in ("er", "re", "ère", "ière")
    if not numeral or is_first != (numeral == "I"):
        return None
    return ordinal(roman_value(numeral), "fr", is_feminine=is_first and match[2] != "er")


def _roman(language: str, match: Match) -> str | None:
    numeral, ending, word = match[1], match[2], before(match)
    value, is_queen = roman_value(numeral), bool(_QUEEN.fullmatch(word.title()))
    is_monarch, is_part = is_queen or _KING.fullmatch(word.title()), _PART.fullmatch(word)
    is_ordinal = value <= _LAST_ORDINAL.get(language, 0)
    if numeral.isascii():
        is_name_next = after(match)[:1].isupper() and english_evidence(after(match)) >= 0
        is_initial = ending and is_name_next and language != "de"
        is_letter = len(numeral) == 1 and (is_initial or not is_monarch)
        is_word = re.search("[CL]|^XXX$", numeral) or (numeral == "VI" and not word.istitle())
        is_doubtful = (is_letter or is_word) and not (is_part and numeral not in "CL")
        is_misread = len(numeral) == 1 or numeral == "VI" or is_queen
        is_misread |= language == "es" and bool(is_monarch) and is_ordinal
        if is_doubtful or (language in _READS_NUMERALS and not is_misread):
            return None
    if language == "de" and is_monarch and is_ordinal:
        ends_sentence = not is_followed_by(match, r"[,;:)]| [a-zäöü]")
        title = f"{'die' if is_queen else 'der'} {str(ordinal(value, 'de')).title()}"
        return title + ending * ends_sentence
    if is_ordinal and (is_monarch or language == "it"):
        return f"{ordinal(value, language, is_queen or word.lower() in ('parte', 'scena'))}{ending}"
    has_words = language in ("es", "fr", "pt")  # Elsewhere a voice may inflect the digits.
    return f"{spell(value, 'numbering', language) if has_words else value}{ending}"


def _comparison(signs: _Signs, match: Match) -> str | None:
    words = signs.less if match[0][0] == "<" else signs.greater
    return f" {words} {signs.or_equal * match[0].endswith('=')} " if is_comparison(match) else None


def _power(language: str, match: Match) -> str | None:
    signs, exponent = _SIGNS[language], exponent_of(match[2])
    if match[1][-2:].isalpha() and len(match[1]) > 1 and not match[1].endswith(("m", "mc")):
        return None  # a short word, and the mark of a note
    words = {"2": signs.squared, "3": signs.cubed}.get(exponent, f"{signs.power} {exponent}")
    return f"{match[1]} {words.replace('-', _minus(language))}"
