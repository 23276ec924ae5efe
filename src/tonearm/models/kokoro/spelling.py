"""From text to Kokoro's token ids, with the tokens of each word. Nothing here imports torch."""

import math
import re
from collections.abc import Mapping
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from tonearm.models.espeak_ipa import VOWELS, as_espeak, rule
from tonearm.models.kokoro.voices import ACCENTS, MAX_PHONEMES
from tonearm.models.phonemiser import (
    KNOWN_WORDS,
    PAUSES,
    Phonemiser,
    refuse_lacking,
    tell_lacking,
)
from tonearm.text import ipa

MIN_PHONEMES = 50  # in a part of a long sentence. The voices say shorter ones less well.

# Kokoro was trained on misaki's spelling, which gives a diphthong or an affricate one symbol.
_COMMON = "aɪ=I aʊ=W eɪ=A ɔɪ=Y oʊ=O əʊ=Q dʒ=ʤ tʃ=ʧ -= \u032a="
_ENGLISH = (
    f"{_COMMON} r=ɹ ɹɹ=ɹ x=k c\u0327=k ɬ=l ɐ=ə e=A eː=A ɚ=əɹ ɚɹ=əɹ ɾ=T ʔ=t ɪʲ=i ʲ= \u0303= "
    "ʔˌn\u0329=tᵊn n\u0329=ᵊn l\u0329=ᵊl"
)
_SPELLINGS = {
    "en-us": rule(f"{_ENGLISH} ɜːɹ=ɜɹ ɜː=ɜɹ ɪə=iə ː= o=ɔ"),
    "en": rule(f"{_ENGLISH} eə=ɛː iə=ɪə iʲə=ɪə ɪʲ=ɪ ʃən=ʃᵊn ʒən=ʒᵊn mənt=mᵊnt"),
}
_OTHER = rule(f"{_COMMON} c\u0327=ç dz=ʣ ts=ʦ ss=S \u0329=")
_SYLLABIC_L = re.compile(f"(?<=[^{VOWELS}ɹjˈˌː])ə(?=l(?![ˈˌ]))")
_INNER_SCHWI = re.compile("ᵻ(?!(?:d|z|st)(?:li|nəs)?\\b)")  # It is kept for endings such as -ed.
_ARTICLE = re.compile("ɐ[nm]?\\W*")  # "a", "an" and "am" alone keep that vowel.
_BREAKS = [re.compile(pattern) for pattern in ("[.!?] ", "[,;:] ", " ")]


class Sentence(NamedTuple):
    """What the network reads in one go."""

    ids: list[int]  # 1 to `MAX_PHONEMES`, without the 0 at each end
    phonemes: str  # a character for each id
    # Each word's text, first token and last token + 1, without the pause after it. One that has
    # no sound has no tokens, and one that is too long for a sentence ends with its first.
    words: list[tuple[str, int, int]]


class Speller:
    """For one of `ACCENTS`. Threads may share it, and it is worth keeping, as it learns words."""

    def __init__(self, vocab: Mapping[str, int], accent: str) -> None:
        from piper import PhonemeType, PiperConfig

        self._vocab = {symbol: number for symbol, number in vocab.items() if number}
        self._accent = ACCENTS[accent]
        self._phonemiser = Phonemiser(PiperConfig(0, 1, 0, self._accent, {}, PhonemeType.ESPEAK))

    def spell(self, text: str) -> list[Sentence]:
        """The sentences' words together are `text.split()`."""
        self.check(text)
        words = text.split()
        spelt = [""] * len(words)
        for part in self._phonemiser.parts(text):
            if own := self._known(respell("".join(part.phonemes), self._accent), part.text):
                spelt[part.word] += own if own[-1] == " " else f"{own} "
        phonemes, places = "", []
        for word, own in zip(words, spelt, strict=True):
            places.append((word, len(phonemes), len(phonemes) + len(own.rstrip(PAUSES))))
            phonemes += own
        return self._sentences(phonemes.rstrip() or ".", places)

    def phonemes(self, text: str) -> str:
        return " ".join(sentence.phonemes for sentence in self.spell(text))

    def check(self, text: str) -> None:
        """Refuse IPA in the text that has a sound which Kokoro lacks."""
        for given in ipa.TOKEN.findall(text):
            spelt = respell(as_espeak(given, self._accent), self._accent)
            refuse_lacking("Kokoro", given, spelt, self._vocab)

    def _known(self, phonemes: str, text: str) -> str:
        for symbol in set(phonemes).difference(self._vocab):
            tell_lacking("Kokoro", symbol, text)
            phonemes = phonemes.replace(symbol, "")
        return phonemes.lstrip()

    def _sentences(self, phonemes: str, places: list[tuple[str, int, int]]) -> list[Sentence]:
        sentences = []
        for start, end in pairwise(_cuts(phonemes)):
            own = phonemes[start:end].rstrip()
            limit = end if end < len(phonemes) else math.inf
            words = [
                (word, min(first - start, len(own)), min(last - start, len(own)))
                for word, first, last in places
                if start <= first < limit
            ]
            sentences.append(Sentence([self._vocab[symbol] for symbol in own], own, words))
        return sentences


@lru_cache(KNOWN_WORDS)
def respell(word: str, accent: str) -> str:
    """From espeak-ng's phonemes to those that Kokoro was trained on."""
    if accent not in _SPELLINGS:
        return _OTHER(word)
    if _ARTICLE.fullmatch(word):
        return word
    return _SYLLABIC_L.sub("ᵊ", _INNER_SCHWI.sub("ə", _SPELLINGS[accent](word)))


def _cuts(phonemes: str) -> list[int]:
    """The bounds of parts of like length, at the strongest breaks that there are."""
    cuts = [0]
    while (rest := len(phonemes) - cuts[-1]) > MAX_PHONEMES:
        start = cuts[-1]
        ideal = start + rest / math.ceil(rest / MAX_PHONEMES)
        window = start + MIN_PHONEMES, start + min(MAX_PHONEMES, rest - MIN_PHONEMES)
        found = ([match.end() for match in kind.finditer(phonemes, *window)] for kind in _BREAKS)
        breaks = next(filter(None, found), [round(ideal)])
        cuts.append(min((abs(place - ideal), place) for place in breaks)[1])
    return [*cuts, len(phonemes)]
