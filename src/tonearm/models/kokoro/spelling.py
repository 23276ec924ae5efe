"""From espeak-ng's phonemes to those that Kokoro was trained on, which give a sound one symbol."""

import re


def _table(entries: str) -> dict[str, str]:
    return {old: new for old, _, new in (entry.partition("=") for entry in entries.split())}


_COMMON = _table("aɪ=I aʊ=W eɪ=A ɔɪ=Y oʊ=O əʊ=Q dʒ=ʤ tʃ=ʧ")
_ENGLISH = _COMMON | _table("r=ɹ x=k c\u0327=k ɬ=l ɚ=əɹ ɾ=T ʔ=t ʲə=jə ʲ= \u0303=")
# A consonant that is a syllable by itself, unlike an l that begins a stressed one.
_ENGLISH |= _table("ʔˌn\u0329=tᵊn n\u0329=ᵊn l\u0329=ᵊl əl=ᵊl əlˈ=əlˈ əlˌ=əlˌ")
SPELLINGS = {
    "en-us": _ENGLISH | _table("ɜːɹ=ɜɹ ɜː=ɜɹ ɪə=iə ː= o=ɔ"),
    "en": _ENGLISH | _table("eə=ɛː iə=ɪə"),
}
_OTHER = _COMMON | _table("c\u0327=ç dz=ʣ ts=ʦ ss=S")


def respell(phonemes: str, accent: str) -> str:
    table = SPELLINGS.get(accent, _OTHER)
    longest_first = "|".join(sorted(table, key=len, reverse=True))
    return re.sub(longest_first, lambda match: table[match[0]], phonemes)
