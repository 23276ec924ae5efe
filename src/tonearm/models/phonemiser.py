"""Text to phonemes for Piper and Kokoro, and which of those phonemes belong to each word.

Nothing here imports torch.
"""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import cache, lru_cache
from importlib import import_module
from itertools import accumulate, pairwise
from typing import Any, NamedTuple

from rapidfuzz.distance import Levenshtein

from tonearm import notices
from tonearm.errors import Error
from tonearm.files import cache_folder
from tonearm.models.espeak_ipa import VOWELS, as_espeak
from tonearm.text import ipa
from tonearm.text.alphabets import LATIN_LANGUAGES, romanised

MAX_DIGITS = 50
KNOWN_WORDS = 50_000
PAUSES = " .,;:!?"  # What the phonemiser puts between words.
PUNCTUATION = f"{PAUSES}…—–-\"“”„«»‘’'()[]¿¡।"

_DASH = "…|\\.{3,}|[—–]+|--+"
_INNER_DASH = re.compile(rf"(?<=[^\s.…—–-])\s?(?:{_DASH})\s?(?=\w)")
_PART = re.compile(rf"{ipa.TOKEN.pattern}|(?:(?!{_DASH})[^{ipa.FENCE}])+|{_DASH}")
_INITIAL = re.compile(r"(\b[A-Z][a-z]+ A)(?= [A-Z])")
_NUMBER_END = re.compile(r"(?<=\d)(?= (?!\d{3}\b))")
_SOUND = re.compile("[ˈˌ]?([aeoɔ]ɪ|[aoə]ʊ|[^.,;:!?ˈˌ])[ːʲ\u0300-\u036f-]*")
# Within a sentence, vowels are reduced and consonants soften.
_ALIKE = str.maketrans(dict.fromkeys(VOWELS, "a") | {"ɾ": "t", "ʔ": "t", "β": "b", "ɣ": "ɡ"})


class Part(NamedTuple):
    """A word of `text.split()`, or the part of one that a dash or given phonemes set off."""

    word: int
    text: str
    phonemes: Sequence[str]  # with the pause that follows


class Phonemiser:
    """piper-tts's, for one of its configs. It locks espeak-ng, whose state is global."""

    def __init__(self, config: Any) -> None:
        from piper import PhonemeType, PiperVoice

        _keep_the_last_voice()
        self.voice = PiperVoice(None, config, download_dir=cache_folder())
        self.accent: str = config.espeak_voice
        self.is_espeak = config.phoneme_type == PhonemeType.ESPEAK
        self._is_latin = self.accent.partition("-")[0] in LATIN_LANGUAGES
        self._outline_alone = lru_cache(KNOWN_WORDS)(self._outline)

    def read(self, text: str) -> list[str]:
        if ipa.FENCE in text:
            return [phoneme for part in self.parts(text) for phoneme in part.phonemes]
        return self._phonemes(self._legible(text))

    def parts(self, text: str) -> list[Part]:
        """The text is read whole, since a word's sound depends on its neighbours. espeak-ng joins
        some words and divides others, so they are then found by their sounds when said alone.
        """
        words = self._legible(text).split()
        found = [(n, match) for n, word in enumerate(words) for match in _PART.finditer(word)]
        phonemes = self._phonemes(ipa.TOKEN.sub(_stand_in, " ".join(words)))
        written = (_stand_in(match) if match[1] else match[0] for _, match in found)
        outlines = [self._outline_alone(part.strip(PUNCTUATION)) for part in written]
        parts = []
        for (word, match), own in zip(found, _divide(phonemes, outlines), strict=True):
            if match[1]:
                pause = "".join(own)[len("".join(own).rstrip(PAUSES)) :]
                own = list(as_espeak(match[1], self.accent) + pause)
            parts.append(Part(word, match[0], own))
        return parts

    def _legible(self, text: str) -> str:
        if not self._is_latin or text.isascii():
            return text
        stretches = text.split(ipa.FENCE)  # Every other one is IPA, which has Greek letters.
        stretches[::2] = map(romanised, stretches[::2])
        return ipa.FENCE.join(stretches)

    def _outline(self, word: str) -> str:
        if word == "y":  # Alone it would be the letter's name, not the French or Spanish word.
            return "a"
        sounds = _SOUND.findall("".join(self._phonemes(word)).strip(PAUSES)) if word else []
        return "".join(sound[0] for sound in sounds).translate(_ALIKE)

    def _phonemes(self, text: str) -> list[str]:
        # piper-tts would read what stands in double brackets as phonemes.
        text = text.replace("[", "(").replace("]", ")")
        # espeak-ng makes no pause at a dash, and takes a middle initial A for the article.
        text = _INNER_DASH.sub(", ", text)
        text = _INITIAL.sub(r"\1-", text) if self.accent.startswith("en") else text
        # It drops what follows a clause's thousandth phoneme, which only numbers can reach.
        text = _NUMBER_END.sub(",", text) if sum(map(str.isdigit, text)) > MAX_DIGITS else text
        try:
            sentences = self.voice.phonemize(text)
        except (ImportError, RuntimeError) as error:
            raise Error(f"piper-tts cannot make phonemes for this voice ({error}).") from error
        # Its sentences also end at abbreviations, so ours are said whole.
        return [phoneme for sentence in sentences for phoneme in (" ", *sentence)][1:]


@cache
def _keep_the_last_voice() -> None:
    """piper-tts sets espeak-ng's voice for every text, which reads its dictionary from disk again.

    The change is made in its bridge, so that it also sees what the rest of a program sets.
    """
    with suppress(ImportError):  # A voice that needs the bridge says so when it is used.
        bridge: Any = import_module("piper.espeakbridge")
        initialize, bridge.set_voice = bridge.initialize, lru_cache(1)(bridge.set_voice)

        def start_afresh(folder: str) -> None:
            bridge.set_voice.cache_clear()
            initialize(folder)

        bridge.initialize = start_afresh


def refuse_lacking(model: str, given: str, phonemes: str, known: Collection[str]) -> None:
    """For IPA that a user has `given`, whose `phonemes` in the model's spelling must be known."""
    if not phonemes.strip("ˈˌː "):
        raise Error(f"The pronunciation /{given}/ has no sounds.")
    for symbol in phonemes:
        if symbol not in known:
            raise Error(f"{model} has no phoneme {_shown(symbol)}, which /{given}/ needs.")


def tell_lacking(model: str, symbol: str, text: str) -> None:
    notices.tell(f"{model} has no phoneme {_shown(symbol)}, so {text[:40]!r} is said without it.")


def _shown(symbol: str) -> str:
    return f"{symbol!r} (U+{ord(symbol[0]):04X})"


def _stand_in(token: re.Match[str]) -> str:
    """A word that begins as the given one does, so that "the" or "les" before it sounds right."""
    return "oppa" if token[1].lstrip("ˈˌ'").startswith(tuple(VOWELS)) else "poppa"


def _divide(phonemes: list[str], outlines: list[str]) -> list[list[str]]:
    """A share of the phonemes for each outline, cut where the two agree best."""
    sounds = list(_SOUND.finditer("".join(phonemes)))
    heard = "".join(sound[1][0] for sound in sounds).translate(_ALIKE)
    expected = "".join(f"{outline} " for outline in outlines if outline)
    places: list[int] = []  # in `heard`, just after each sound that is expected
    for _, start, end, first, last in Levenshtein.opcodes(expected, f"{heard} ").as_list():
        places += (
            range(first + 1, last + 1) if end - start == last - first else [last] * (end - start)
        )
    offsets = [0, *accumulate(map(len, phonemes))]  # A phoneme may have several characters.
    cuts = [0]
    for end in accumulate(len(outline) + bool(outline) for outline in outlines):
        place = places[end - 1] if end else 0
        is_last = end == len(expected) or place >= len(sounds)
        cuts.append(len(phonemes) if is_last else bisect_left(offsets, sounds[place].start()))
    return [phonemes[start:end] for start, end in pairwise(cuts)]
