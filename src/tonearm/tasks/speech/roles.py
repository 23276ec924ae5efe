"""Who says what: a model and a request for each speaker of a text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Synthesizer, Take
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error
from tonearm.text.alphabets import LATIN_LANGUAGES, is_latin_script, without_foreign_names
from tonearm.text.ipa import FENCE
from tonearm.text.languages import is_foreign
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import Piece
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
        return self.synthesizer.voice_source == "description"

    @property
    def is_built_in(self) -> bool:
        """Whether the loaded model has this voice at hand."""
        is_made = isinstance(self.request.voice, VoiceData) or self.request.style
        return not is_made and not self.synthesizer.reads_voice_files

    @property
    def has_other_takes(self) -> bool:
        """Whether a new seed says a piece differently."""
        return self.request.temperature != 0 and self.synthesizer.takes_differ

    def phonemes(self, piece: Piece) -> str:
        """What the voice is really given for a piece."""
        if not self.synthesizer.reads_phonemes:
            raise Error(f"{self.checkpoint.name} reads letters, so it has no phonemes to show.")
        return self.synthesizer.phonemes(self.request, piece.text)

    def check_phonemes(self, piece: Piece) -> None:
        """Refuse a pronunciation with sounds that the model lacks."""
        if FENCE in piece.text:
            self.phonemes(piece)

    def check_language(self, text: str) -> None:
        """A voice would make gibberish of another language, unless it is told to try."""
        # A script's speakers may each have their own.
        if self.request.language != "auto" or self.request.cast:
            return
        if self.language == "en" and is_foreign(without_foreign_names(text)):
            raise Error(
                "The text does not seem to be in English, and this voice speaks only English; "
                "name the text's language."
            )
        if self.language in LATIN_LANGUAGES and not is_latin_script(text):
            raise Error("This voice cannot read the script of the text; name the text's language.")


def diction_of(roles: Mapping[str, Role]) -> Diction:
    request = roles[NARRATOR].request
    keeps_markers = all(role.synthesizer.speaks_markers for role in roles.values())
    languages = {name: role.language for name, role in roles.items() if role.language != "auto"}
    unable = (r.checkpoint.name for r in roles.values() if not r.synthesizer.reads_phonemes)
    return Diction(
        request.normalize,
        request.pronunciations,
        keeps_markers,
        languages,
        without_phonemes=next(unable, None),
    )


def shared_language(roles: Mapping[str, Role]) -> str:
    """The narrator's, or "auto" if any of the cast speaks another."""
    language = roles[NARRATOR].language
    return "auto" if {role.language for role in roles.values()} - {"auto", language} else language


def ensemble(readers: Mapping[str, PreparedModel]) -> PreparedModel:
    """A reader that hands each piece to its speaker's. A piece comes at that one's own rate."""

    def start(takes: Sequence[Take]) -> None:
        for speaker, reader in readers.items():
            if own := [take for take in takes if take.piece.speaker == speaker]:
                reader.start(own)

    rate = max(reader.rate for reader in readers.values())
    return PreparedModel(rate, min(reader.wave_size for reader in readers.values()), False, start)
