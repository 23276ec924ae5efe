"""From espeak-ng's phonemes to those that Kokoro was trained on, which give a sound one symbol."""

import re
from functools import cache


def _table(entries: str) -> dict[str, str]:
    return {old: new for old, _, new in (entry.partition("=") for entry in entries.split())}


_COMMON = _table("aɪ=I aʊ=W eɪ=A ɔɪ=Y oʊ=O əʊ=Q dʒ=ʤ tʃ=ʧ c\u0327=ç")
_ENGLISH = _COMMON | _table(
    "r=ɹ x=k ɬ=l ɚ=əɹ ʲ= ʔn\u0329=tᵊn ʔˌn\u0329=tᵊn n\u0329=ᵊn l\u0329=ᵊl ʔ=t"
)
SPELLINGS = {
    "en-us": _ENGLISH | _table("ɜːɹ=ɜɹ ɜː=ɜɹ ɪə=iə ː= ɾ=T o=ɔ"),
    "en": _ENGLISH | _table("eə=ɛː iə=ɪə"),
}
_OTHER = _COMMON | _table("dz=ʣ ts=ʦ")


def respell(phonemes: str, accent: str) -> str:
    table = SPELLINGS.get(accent, _OTHER)
    return _pattern(*table).sub(lambda match: table[match[0]], phonemes)


@cache
def _pattern(*olds: str) -> re.Pattern[str]:
    return re.compile("|".join(sorted(olds, key=len, reverse=True)))
