"""One fast Python engine for open audio models. Start with `tonearm.load`."""

import os
from typing import TYPE_CHECKING

# ONNX Runtime otherwise keeps a device id and reports each session to Microsoft. It reads this when
# it is imported, and its API switch comes too late for the first report.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"

if TYPE_CHECKING:
    from tonearm.audio.clip import Audio as Audio
    from tonearm.audio.words import Doubt as Doubt
    from tonearm.audio.words import Word as Word
    from tonearm.contracts.chat import Event as Event
    from tonearm.contracts.song_plan import Plan as Plan
    from tonearm.errors import Error as Error
    from tonearm.errors import LimitError as LimitError
    from tonearm.errors import ModelError as ModelError
    from tonearm.errors import RunawayError as RunawayError
    from tonearm.tasks.conversation.assistant import Assistant as Assistant
    from tonearm.tasks.conversation.assistant import Chat as Chat
    from tonearm.tasks.conversation.talk import Talk as Talk
    from tonearm.tasks.loading import load as load
    from tonearm.tasks.music.composer import Composer as Composer
    from tonearm.tasks.music.song import Recipe as Recipe
    from tonearm.tasks.music.song import Song as Song
    from tonearm.tasks.narration.narrator import Narration as Narration
    from tonearm.tasks.narration.narrator import narrate as narrate
    from tonearm.tasks.speech import voices as voices
    from tonearm.tasks.speech.cloning import Voice as Voice
    from tonearm.tasks.speech.speaker import Speaker as Speaker
    from tonearm.tasks.transcription.aligner import Aligner as Aligner
    from tonearm.tasks.transcription.aligner import align as align
    from tonearm.tasks.transcription.transcriber import Transcriber as Transcriber
    from tonearm.text.books import read_book as read_book
    from tonearm.transcripts.transcript import Segment as Segment
    from tonearm.transcripts.transcript import Transcript as Transcript
else:  # The same names, imported on first use so that `tonearm --help` answers at once.
    _NAMES = {
        "audio.clip": ["Audio"],
        "audio.words": ["Doubt", "Word"],
        "contracts.chat": ["Event"],
        "contracts.song_plan": ["Plan"],
        "errors": ["Error", "LimitError", "ModelError", "RunawayError"],
        "tasks.conversation.assistant": ["Assistant", "Chat"],
        "tasks.conversation.talk": ["Talk"],
        "tasks.loading": ["load"],
        "tasks.music.composer": ["Composer"],
        "tasks.music.song": ["Recipe", "Song"],
        "tasks.narration.narrator": ["Narration", "narrate"],
        "tasks.speech": ["voices"],
        "tasks.speech.cloning": ["Voice"],
        "tasks.speech.speaker": ["Speaker"],
        "tasks.transcription.aligner": ["Aligner", "align"],
        "tasks.transcription.transcriber": ["Transcriber"],
        "text.books": ["read_book"],
        "transcripts.transcript": ["Segment", "Transcript"],
    }
    _HOMES = {name: module for module, names in _NAMES.items() for name in names}
    __all__ = sorted(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'tonearm' has no attribute {name!r}")
        # Unlike `import_module`, this also finds a name that is itself a module.
        return getattr(__import__(f"tonearm.{_HOMES[name]}", fromlist=[name]), name)

    def __dir__() -> list[str]:
        return [*__all__, "__version__"]
