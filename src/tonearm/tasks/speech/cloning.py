"""`tonearm.Voice`: a voice to clone, with the ways of making one that need another model."""

from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Self

from tonearm.audio.clip import Audio
from tonearm.audio.decode import Encoded
from tonearm.audio.sources import path_of
from tonearm.contracts import voice
from tonearm.errors import Error
from tonearm.options import string
from tonearm.tasks.loading import load
from tonearm.text.languages import language_code

if TYPE_CHECKING:
    from tonearm.tasks.speech.speaker import Speaker
    from tonearm.tasks.transcription.transcriber import Transcriber

SAMPLE = (
    "Good morning. The weather should clear by noon, so shall we walk down to the harbour, "
    "and watch the boats come in before dinner?"
)


class Voice(voice.VoiceData):
    """A model derives what it needs from a voice on first use, so reuse the object."""

    @classmethod
    def from_audio(
        cls,
        source: Encoded | Audio,
        text: str | None = None,
        *,
        language: str | None = None,
        listener: "Transcriber | None" = None,
        device: str | None = None,
    ) -> Self:
        """From any recording of one speaker: a clean stretch of it that ends in a pause.

        Its words are taken from `text` where that is right, and otherwise from `listener`, which
        by default is a Whisper that is loaded on `device`.
        """
        from tonearm.tasks.speech.clone_clip import ClipChooser

        reference = ClipChooser(source, text)
        with nullcontext(listener) if listener else load("whisper", device=device) as model:
            return cls(*reference.choose(model, language), source=path_of(source))

    @classmethod
    def design(
        cls,
        description: str,
        text: str | None = None,
        *,
        speaker: "Speaker | None" = None,
        **options: Any,
    ) -> Self:
        """Have a voice made up once, saying `text`, so that cloning it keeps it one person."""
        if not string("description", description):
            raise Error("The voice's description is empty.")
        language = language_code(string("language", options.get("language") or "en"))
        if text is None and language not in ("auto", "en"):
            raise Error("For a language other than English, give a sentence or two for it to say.")
        text = voice.checked_transcript(SAMPLE if text is None else text)
        with nullcontext(speaker) if speaker else load("qwen3-tts") as model:
            audio = model.speak(text, style=description, **options)
        return cls.from_clip(audio, text)
