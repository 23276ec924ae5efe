"""One fast Python engine for open audio models. Start with `tonearm.load`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tonearm.errors import Error, RunawayError

if TYPE_CHECKING:
    from tonearm.audio.clip import Audio
    from tonearm.models.voice import Voice
    from tonearm.tasks.speech import Speaker, load

__version__ = "0.1.0"
__all__ = ["Audio", "Error", "RunawayError", "Speaker", "Voice", "load"]

# Imported on first use, so that `tonearm --help` answers at once.
_HOMES = {
    "Audio": "audio.clip",
    "Voice": "models.voice",
    "Speaker": "tasks.speech",
    "load": "tasks.speech",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tonearm' has no attribute {name!r}")
    return getattr(import_module(f"tonearm.{_HOMES[name]}"), name)
