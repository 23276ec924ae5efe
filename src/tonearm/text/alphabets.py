"""Words in other scripts, for a voice that reads only the Latin alphabet."""

import re

from tonearm import notices
from tonearm.text.languages import is_mostly_latin

LATIN_LANGUAGES = frozenset(
    "af ca cs cy da de en es et eu fi fr hr hu id is it lb lt lv nb nl no pl pt ro sk sl sq sv sw "  # noqa: SIM905
    "tr vi".split()
)
NAME_BYTES = 50  # in UTF-8: about 25 Cyrillic letters, or 16 Chinese characters
# The letters and vowel signs of the other scripts, from Greek on.
_OTHER = (
    "\u0370-\u167f\u1681-\u1cff\u1f00-\u1fff\u2c80-\u2dff\u3005\u3041-\ud7ff\uf900-\ufaff\ufb1d-\ufdff"
    "\ufe70-\ufefc\uff66-\uffdc\U00020000-\U0003ffff"
)
_PHRASE = re.compile(f"[{_OTHER}]+(?: [{_OTHER}]+)*")
_LATIN_WORD = re.compile(rf"\A\W*[A-Z]|(?<![^\W{_OTHER}])[a-z]")  # Names prove nothing.
_GREEK_LETTER = re.compile("[Α-ω]")


def is_latin_script(text: str) -> bool:
    """Whether any words in other scripts are only names or quotations within a Latin text."""
    if is_mostly_latin(text := text[:10_000]):
        return True
    names = sum(1 + len(phrase.encode()) // NAME_BYTES for phrase in _PHRASE.findall(text))
    return len(_LATIN_WORD.findall(text)) >= max(names, 1)


def without_foreign_names(text: str) -> str:
    """The start of a text, to tell its language by. Names in other scripts say nothing of that."""
    text = text[:10_000]
    return _PHRASE.sub(" ", text) if not text.isascii() and is_latin_script(text) else text


def romanised(text: str) -> str:
    """espeak-ng would name each letter, or say "Chinese letter" for it."""
    return text if text.isascii() else _PHRASE.sub(_romanised, text)


def _romanised(match: re.Match[str]) -> str:
    from anyascii import anyascii

    phrase = match[0]
    if _GREEK_LETTER.fullmatch(phrase):  # It is a symbol, and its name is what is wanted.
        return phrase
    # Each word stays one, though some letters have no sound and some signs stand for a phrase.
    words = (re.sub("[`']", "", anyascii(word)) for word in phrase.split())
    latin = " ".join("-".join(word.split()) or "'" for word in words)
    notices.tell(
        f"This voice reads only Latin letters, so {phrase[:40]!r} is said as {latin[:80]!r}."
    )
    return latin
