"""What the end of a line means: nothing, a broken word, or a pause in verse."""

import re
from functools import cache, cached_property
from itertools import pairwise

from tonearm.text.books.draft import Passage
from tonearm.text.languages import is_common_english
from tonearm.text.pieces import SENTENCE_END
from tonearm.text.words import VERSE_END

NARROWEST_PROSE = 55  # characters in the lines of wrapped prose, as a rule
_LINE_END = re.compile(f"[\n{VERSE_END}]")
_BROKEN_WORD = re.compile(
    r"(?<!\w)(\w{1,30}+)([-‐\xad])( {0,9}[\n\u2028]\s{0,99})(?=(\w{1,30}+)(-?))"
)


def mend_broken_words(passages: list[Passage]) -> None:
    """Join each word that a line's end has broken, with its hyphen if it is spelt with one."""
    spelling = _Spelling(passages)
    for passage in passages:
        text = passage.untidied
        passage.cut(
            (found.start(3 if spelling.keeps_hyphen(found) else 2), found.end(), None)
            for found in (_BROKEN_WORD.finditer(text) if _LINE_END.search(text) else ())
            if spelling.is_one_word(found)
        )


class _Spelling:
    """How the book spells a word elsewhere, and failing that, how English does."""

    def __init__(self, passages: list[Passage]) -> None:
        self._passages = passages

    def is_one_word(self, broken: re.Match[str]) -> bool:
        """Unlike "pre- and post-war"."""
        return broken[4] not in ("and", "or") or self._is_word(broken[1].lower() + broken[4])

    def keeps_hyphen(self, broken: re.Match[str]) -> bool:
        if broken[2] == "\xad":
            return False
        head, tail = broken[1].lower().lstrip("_"), broken[4].lower().rstrip("_")
        if head[-1:].isdigit() or tail[:1].isdigit():
            return True
        is_name = broken[4][0].isupper() and not broken[1].isupper()  # Anglo-Saxon
        if is_name or f"{head}-{tail}" in self._words:
            return True
        if head + tail in self._words:
            return False
        is_chain = broken[5] or broken.string[broken.start() - 1 : broken.start()] == "-"
        is_whole = head + tail in _english_words()
        return self._is_word(head) and self._is_word(tail) and bool(is_chain or not is_whole)

    def _is_word(self, word: str) -> bool:
        return word in self._words or word in _english_words()

    @cached_property
    def _words(self) -> set[str]:
        """The words that are not broken, and each pair that a hyphen joins."""
        text = " ".join(passage.text for passage in self._passages).lower()
        text = re.sub(r"(?<=\w)[-‐\xad][\n\u2028]", "_", text).replace("‐", "-")
        return {*re.findall(r"\w+", text), *re.findall(r"\b(?=(\w++-\w+))", text)}


@cache
def _english_words() -> frozenset[str]:
    from spellchecker import SpellChecker

    return frozenset(SpellChecker(language="en"))


def with_verse_ends(text: str) -> str:
    """A line end that markup forces is heard unless it wraps prose; any other, only in verse."""
    lines = text.splitlines()
    if VERSE_END in text:
        return "\n".join(lines) if _is_wrapped(lines) else text
    return VERSE_END.join(lines) if len(lines) > 1 and _is_verse(lines) else text


def _is_wrapped(lines: list[str]) -> bool:
    width = max(map(len, lines))
    is_full = width >= NARROWEST_PROSE and not _ends_with_room(lines, 0.8 * width)
    return len(lines) > 2 and is_full and 2 * _capitals(lines) < len(lines) - 1


def _is_verse(lines: list[str]) -> bool:
    ends = len(lines) - 1
    if all(SENTENCE_END.search(line[-8:]) for line in lines[:-1]):
        return False  # Each has its pause already.
    width = max(map(len, lines))
    if _capitals(lines) >= 0.85 * ends and not "".join(lines).isupper():
        # Lines of prose may well begin with names, but then they are full.
        roomy = _ends_with_room(lines, max(width, NARROWEST_PROSE))
        if all(map(_has_needless_capital, pairwise(lines))):
            return True
        return roomy == ends or (ends >= 3 and (roomy > 0 or width < NARROWEST_PROSE))
    is_ragged = 2 * _ends_with_room(lines, 0.9 * width) >= ends
    return ends >= 2 and width < NARROWEST_PROSE and is_ragged


def _has_needless_capital(pair: tuple[str, str]) -> bool:
    """Only verse begins a line with "The" or "And" after a comma."""
    line, word = pair[0], pair[1].partition(" ")[0]
    return line[-1] in ",;" and len(word) > 1 and word.istitle() and is_common_english(word)


def _capitals(lines: list[str]) -> int:
    """How many lines after the first begin with one."""
    return sum(line.lstrip("\"'“‘’«(_*—")[:1].isupper() for line in lines[1:])


def _ends_with_room(lines: list[str], width: float) -> int:
    """How many lines end although the next word would have fitted."""
    return sum(len(f"{line} {after.partition(' ')[0]}") <= width for line, after in pairwise(lines))
