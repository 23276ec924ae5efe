"""One fast Python engine for open audio models. Start with `tonearm.load`."""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tonearm.errors import Error, LimitError, ModelError, RunawayError

if TYPE_CHECKING:
    from tonearm.audio.clip import Audio
    from tonearm.models.chat import Event
    from tonearm.models.plan import Plan
    from tonearm.tasks import voices
    from tonearm.tasks.alignment import Aligner, align
    from tonearm.tasks.assistant import Assistant, Chat
    from tonearm.tasks.cloning import Voice
    from tonearm.tasks.loading import load
    from tonearm.tasks.music import Composer
    from tonearm.tasks.narration.narrator import Narration, narrate
    from tonearm.tasks.song import Recipe, Song
    from tonearm.tasks.speech import Speaker
    from tonearm.tasks.talk import Talk
    from tonearm.tasks.transcript import Segment, Transcript, Word
    from tonearm.tasks.transcription import Transcriber
    from tonearm.text.books import read_book

# ONNX Runtime otherwise keeps a device id and reports each session to Microsoft. It reads this when
# it is imported, and its API switch comes too late for the first report.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

__version__ = "0.1.0"
__all__ = [
    "Aligner",
    "Assistant",
    "Audio",
    "Chat",
    "Composer",
    "Error",
    "Event",
    "LimitError",
    "ModelError",
    "Narration",
    "Plan",
    "Recipe",
    "RunawayError",
    "Segment",
    "Song",
    "Speaker",
    "Talk",
    "Transcriber",
    "Transcript",
    "Voice",
    "Word",
    "align",
    "load",
    "narrate",
    "read_book",
    "voices",
]

# Imported on first use, so that `tonearm --help` answers at once.
_HOMES = {
    "Audio": "audio.clip",
    "Voice": "tasks.cloning",
    "Aligner": "tasks.alignment",
    "align": "tasks.alignment",
    "Talk": "tasks.talk",
    "Speaker": "tasks.speech",
    "Transcriber": "tasks.transcription",
    "Assistant": "tasks.assistant",
    "Chat": "tasks.assistant",
    "Transcript": "tasks.transcript",
    "Segment": "tasks.transcript",
    "Word": "tasks.transcript",
    "Event": "models.chat",
    "Plan": "models.plan",
    "Composer": "tasks.music",
    "Recipe": "tasks.song",
    "Song": "tasks.song",
    "load": "tasks.loading",
    "Narration": "tasks.narration.narrator",
    "narrate": "tasks.narration.narrator",
    "read_book": "text.books",
}


def __getattr__(name: str) -> Any:
    if name == "voices":
        return import_module("tonearm.tasks.voices")
    if name not in _HOMES:
        raise AttributeError(f"module 'tonearm' has no attribute {name!r}")
    return getattr(import_module(f"tonearm.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
