"""Telling the marks that point to notes from exponents, and from numbers that are to be read."""

import re
from collections.abc import Iterator

from tonearm.text.books.draft import Passage, Reason
from tonearm.text.normalize.signs import QUANTITY

LOOKBACK = 30  # characters before a mark that bear on it
_PLAIN, _RAISED = "0123456789+-−–=()ni", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻⁻⁼⁽⁾ⁿⁱ"
_RAISE = str.maketrans(_PLAIN, _RAISED)
_LOWER = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹⁻˒", "0123456789-,")
_NUMBERS = r"\d{1,4}(?: ?[,–-] ?\d{1,4}){0,20}"
_LETTERS = r"[A-Za-z]|[ivxl]{2,7}"
_SIGNS = r"[*†‡§‖¶]{1,4}"
_NOTE_LABEL = re.compile(rf"[\[(]?(?:{_NUMBERS}|{_LETTERS}|{_SIGNS})[\])]?[.,]?")
_AFTER_PUNCTUATION = re.compile(r"(?:[.,;:!?…”’»。，、%]|[^\s(]['\"]|(?:[^\W\d]{3}|\b\d{4})\))\Z")
_AFTER_ABBREVIATION = re.compile(r"(?:\d|\b[^\W\d])\.\Z")  # as in the Spanish 1.ª and n.º
_AFTER_REFERENCE = re.compile(r"(?i)\b(?:pp?|figs?|eqs?|ch|chap|sec|vol|art|ex)\.\Z")
_AFTER_YEAR = re.compile(r"(?<![\d.,])(?!1024|2048|\d000)(?:1\d|20)\d\d\Z")
_AFTER_WORD = re.compile(
    rf"(?:[^\W\d{_RAISED[:10]}]{{3}}|\b(?i:be|by|do|go|he|if|is|it|me|my|no|of|on|or|so|to|up|us|we))\Z"
)
_AFTER_QUANTITY = re.compile(rf"\b(?:{QUANTITY}|(?:ft|in|sq)\.)\Z")
_TYPED = re.compile(
    rf"(?P<raised>[⁰¹²³⁴-⁹]{{1,4}}+(?:[⁻˒][⁰¹²³⁴-⁹]{{1,4}}){{0,20}})(?![⁰¹²³⁴-⁹⁺⁻⁄/])"
    rf"|\[(?:{_NUMBERS}|[A-Za-z]|{_SIGNS})\]|(?P<dagger>[†‡]+)"
)
_MAY_HAVE_NOTE = re.compile(r"(?:\w\S|[.,;!?”’] )\Z")  # Unlike a[1], or "Press [1]".
_NOTE = re.compile(  # at the start of a line, but not one that only wraps a sentence
    r"(?:\A|(?<![a-z,\d\]])\n|\u2028|(?=\[Footnote))"
    r"\[(?:Footnote\s)?(\d{1,4}|[A-Za-z]|[*†‡]{1,3})(?:\](?!\w)|:)"
)


def is_raised_mark(before: str, label: str, has_marks: bool) -> bool:
    """Whether a superscript points to a note. `has_marks` says that earlier ones did."""
    if re.fullmatch(rf"{_SIGNS}|\[(?:{_NUMBERS}|{_LETTERS})\]", label):
        return True
    if re.fullmatch(_LETTERS, label):
        if _AFTER_WORD.search(before):  # Most letters end an abbreviation, as in "Genˡ".
            return has_marks or label in ("a", "b", "c") or len(label) > 1
        return bool(_AFTER_PUNCTUATION.search(before) and not _AFTER_ABBREVIATION.search(before))
    if not re.fullmatch(rf"\(?{_NUMBERS}\)?", label):
        return False
    may_be_power = label in ("2", "3")
    if may_be_power and _AFTER_QUANTITY.search(before):
        return False
    if _AFTER_PUNCTUATION.search(before):
        return True
    is_after_word = _AFTER_WORD.search(before) or (len(label) < 4 and _AFTER_YEAR.search(before))
    return bool(is_after_word) and (has_marks or not may_be_power)


def is_linked_mark(before: str, label: str) -> bool:
    """Of a link on the line. A mark clings to what it follows, unlike the number in "page 12"."""
    if not _NOTE_LABEL.fullmatch(label):
        return False
    if _AFTER_REFERENCE.search(before) or (before[-1:].isdigit() and label.strip("()").isalpha()):
        return False  # Fig.2 or Figure 2b
    clings = re.search(r"[\w.,;:!?…”’)]\Z", before)
    return bool(clings) or not (label[0].isalnum() or label[0] == "(")


def superscript(before: str, text: str, after: str) -> str:
    """Raised text that is no note mark, in a form that keeps its meaning."""
    if not before[-1:].strip():  # a verse's or a note's label, or an isotope's number
        return f"{text} " if text.isdigit() or after[:1].isupper() else text
    if text in ("o", "0") and before[-1].isdigit() and after[:1] in ("C", "F"):
        return "°"
    is_variable = re.fullmatch("[b-df-kmnpqw-zA-Zα-ω]", text) and re.search(
        r"(?:[\d)]|\b[a-zα-ω])\Z", before
    )
    if not is_variable and not re.search(r"[\d+−=]|^[-–]", text):
        return text  # an ending, as in 1st or Mme
    if all(character in _PLAIN for character in text):
        return text.translate(_RAISE)
    return power(text)


def power(exponent: str) -> str:
    return f"^{exponent}" if re.fullmatch(r"[-−]?(?:[\d.]+|\w)", exponent) else f"^({exponent})"


def note_labels(passages: list[Passage]) -> set[str]:
    """Of the notes that begin as "[1]" or "[Footnote 1:"."""
    return {label for passage in passages for label in _NOTE.findall(passage.text)}


def leave_out_typed_marks(passages: list[Passage], notes: set[str]) -> None:
    """Those that are characters of the text, such as ¹ and [1], and not markup."""
    marked: set[str] = set()
    for passage in passages:
        passage.cut(_typed_marks(passage.untidied, notes, marked))


def _typed_marks(text: str, notes: set[str], marked: set[str]) -> Iterator[tuple[int, int, Reason]]:
    """Adds each one's label to `marked`."""
    last_end = -1
    for found in _TYPED.finditer(text):
        before = text[max(found.start() - LOOKBACK, 0) : found.start()]
        label = found[0].strip("[]").translate(_LOWER)
        if found["raised"]:
            is_mark = is_raised_mark(before, label, has_marks="1" in marked)
        elif found["dagger"]:  # Before a year, it says that someone died.
            is_mark = bool(_AFTER_PUNCTUATION.search(before) or _AFTER_WORD.search(before))
        elif text[found.end() : found.end() + 1].isalnum():  # a letter supplied, as in "[T]he"
            is_mark = False
        elif not before.strip():
            is_mark = label in marked  # It numbers the note itself.
        else:
            ends_clause = bool(_AFTER_PUNCTUATION.search(before)) or found.start() == last_end
            has_note = label in notes and bool(_MAY_HAVE_NOTE.search(before))
            is_mark = ends_clause or has_note
        if is_mark:
            marked.add(label)
            last_end = found.end()
            yield found.start(), found.end(), Reason.NOTE_MARK
