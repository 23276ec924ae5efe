"""From IPA as dictionaries write it to IPA as espeak-ng does, which is what voices have learnt."""

import re
import unicodedata
from collections.abc import Callable
from functools import lru_cache

from tonearm.text.normalize.pronunciations import MAX_ENTRIES

# The capitals are Kokoro's diphthongs, which its users also write.
VOWELS = "aeiouyæøœɐɑɒɔɘəɚɛɜɝɞɤɨɪɯɵɶʉʊʌʏᵻᵿAIOQWY"
Rule = Callable[[str], str]


def rule(entries: str) -> Rule:
    """Makes replacements written as `old=new`, in one pass. The longest match wins."""
    table = {old: new for old, _, new in (entry.partition("=") for entry in entries.split())}
    pattern = re.compile("|".join(map(re.escape, sorted(table, key=len, reverse=True))))
    return lambda phonemes: pattern.sub(lambda match: table[match[0]], phonemes)


# What keyboards offer for IPA's symbols, and marks of syllables and ties, which have no sound.
_TYPED = rule(
    "g=ɡ ε=ɛ ǝ=ə '=ˈ ’=ˈ ,=ˌ :=ː ʧ=tʃ ʤ=dʒ ʦ=ts ʣ=dz "
    ".= ·= -= (= )= ‿= ˑ= \u0361= \u035c= \u032f= \u200d="
)
_ENGLISH = rule("r=ɹ ɫ=l ʍ=w t\u032c=ɾ e=ɛ eɪ=eɪ eə=eə ᵊ=ə ʳ=ɹ l\u0329=əl m\u0329=əm n\u0329=ən")
_AMERICAN = rule("əʊ=oʊ ɒ=ɑː ɝ=ɜː ɝː=ɜː ɜɹ=ɜː ɜːɹ=ɜː eə=ɛɹ eəɹ=ɛɹ")
_BRITISH = rule("oʊ=əʊ æ=a ɝ=ɜː ɝː=ɜː ɚ=ə")
_EARLY_STRESS = re.compile(f"([ˈˌ])([^{VOWELS}ˈˌ]+)(?=[{VOWELS}])")
_SYLLABLE = re.compile(f"[{VOWELS}]+")
_LONG_VOWEL = re.compile(f"(?<=[ˈˌ])[iuɑɔ](?![ː{VOWELS}])")


@lru_cache(maxsize=2 * MAX_ENTRIES)  # A whole list is checked with each request.
def as_espeak(word: str, accent: str) -> str:
    """`accent` is the name of an espeak-ng voice. Symbols that no rule knows are kept."""
    word = _TYPED(unicodedata.normalize("NFD", word))
    if is_english := accent.startswith("en"):
        word = (_AMERICAN if accent == "en-us" else _BRITISH)(_ENGLISH(word))
    if not re.search("[ˈˌ]", word) and len(_SYLLABLE.findall(word)) == 1:
        word = f"ˈ{word}"
    word = _EARLY_STRESS.sub(r"\2\1", word)  # It marks the vowel, not the syllable's start.
    return _LONG_VOWEL.sub(r"\g<0>ː", word) if is_english else word
