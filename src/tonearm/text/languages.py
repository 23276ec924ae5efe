"""Languages by ISO 639-1 code, whichever way a user names them."""

import re

LAST_LATIN = "\u024f"
NAMES = {
    "ar": "arabic",
    "da": "danish",
    "de": "german",
    "el": "greek",
    "en": "english",
    "es": "spanish",
    "fi": "finnish",
    "fr": "french",
    "he": "hebrew",
    "it": "italian",
    "ja": "japanese",
    "ko": "korean",
    "nl": "dutch",
    "pl": "polish",
    "pt": "portuguese",
    "ru": "russian",
    "sv": "swedish",
    "tr": "turkish",
    "zh": "chinese",
}
_CODES = {name: code for code, name in NAMES.items()}


def language_code(name: str) -> str:
    """ "English", "en" and "en-GB" all give "en". Any other name is left for a model to refuse."""
    name = name.lower()
    primary = name.replace("_", "-").partition("-")[0]
    return _CODES.get(name, primary if len(primary) == 2 else name)


def is_mostly_latin(text: str) -> bool:
    letters = re.findall(r"[^\W\d_]", text[:10_000])
    return 4 * sum(letter > LAST_LATIN for letter in letters) <= len(letters)
