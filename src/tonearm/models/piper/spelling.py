"""From text to a Piper voice's phonemes and ids."""

from typing import Any

from tonearm.models.espeak_ipa import as_espeak
from tonearm.models.phonemiser import Phonemiser, refuse_lacking, tell_lacking
from tonearm.text import ipa

_STOPS = ".", ":"


class Speller:
    def __init__(self, model: str, config: Any) -> None:
        self._model, self._known = model, config.phoneme_id_map
        self._phonemiser = Phonemiser(config)
        self.reads_ipa = self._phonemiser.is_espeak

    def spell(self, text: str) -> list[str]:
        for given in ipa.TOKEN.findall(text):
            spelt = as_espeak(given, self._phonemiser.accent)
            refuse_lacking(self._model, given, spelt, self._known)
        phonemes = self._phonemiser.read(text)
        if not self.reads_ipa:  # Each of the others has its own way to make ids.
            return phonemes
        for lacking in set(phonemes).difference(self._known):
            tell_lacking(self._model, lacking, text)
        return [phoneme for phoneme in phonemes if phoneme in self._known]

    def ids(self, phonemes: list[str]) -> list[int]:
        ids: list[int] = self._phonemiser.voice.phonemes_to_ids(phonemes)
        return ids


def repunctuated(phonemes: list[str]) -> list[list[str]]:
    """Other ways to give a voice the same words, with no full stop. A question stays one."""
    inner = phonemes[:-1] if phonemes and phonemes[-1] in _STOPS else phonemes
    plain = ["," if phoneme in _STOPS else phoneme for phoneme in inner]
    return [plain, [" ", *plain], [*plain, ",", " "]]
