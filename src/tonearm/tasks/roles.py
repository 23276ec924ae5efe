"""Who says what: a model and a request for each speaker of a text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonearm.errors import Error
from tonearm.models.catalog import Checkpoint, LoadOptions
from tonearm.models.speech import Reader, SpeechRequest, Synthesizer, Take
from tonearm.models.voice import Voice
from tonearm.text.languages import is_foreign
from tonearm.text.saying import Diction
from tonearm.text.script import NARRATOR


@dataclass(frozen=True)
class Role:
    checkpoint: Checkpoint
    options: LoadOptions
    synthesizer: Synthesizer
    request: SpeechRequest
    language: str  # The request's, or else its voice's, or else "auto".

    @property
    def is_designed(self) -> bool:
        """Whether the model makes up another voice for each piece."""
        return self.checkpoint.name.lower().endswith("voicedesign")

    @property
    def is_built_in(self) -> bool:
        """Whether the loaded model has this voice at hand. Kokoro reads each one from a file."""
        is_made = isinstance(self.request.voice, Voice) or self.request.style
        return not is_made and self.checkpoint.family != "kokoro"

    @property
    def has_other_takes(self) -> bool:
        """Whether a new seed says a piece differently."""
        return self.request.temperature != 0 and self.checkpoint.family != "kokoro"

    def check_language(self, text: str) -> None:
        """An English voice would make gibberish of another language, unless it is told to try."""
        is_assumed = (self.language, self.request.language) == ("en", "auto")
        # A script's speakers may each have their own.
        if is_assumed and not self.request.cast and is_foreign(text):
            raise Error(
                "The text does not seem to be in English, and this voice speaks only English; "
                "name the text's language."
            )


def diction_of(roles: Mapping[str, Role]) -> Diction:
    request = roles[NARRATOR].request
    keeps_markers = all(role.synthesizer.speaks_markers for role in roles.values())
    languages = {name: role.language for name, role in roles.items() if role.language != "auto"}
    return Diction(request.normalize, request.pronunciations, keeps_markers, languages)


def ensemble(readers: Mapping[str, Reader]) -> Reader:
    """A reader that hands each piece to its speaker's. A piece comes at that one's own rate."""

    def start(takes: Sequence[Take]) -> None:
        for speaker, reader in readers.items():
            if own := [take for take in takes if take.piece.speaker == speaker]:
                reader.start(own)

    rate = max(reader.rate for reader in readers.values())
    return Reader(rate, min(reader.wave_size for reader in readers.values()), False, start)
