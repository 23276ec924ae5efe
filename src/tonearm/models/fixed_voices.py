"""What Piper and Kokoro have in common: voices that are given, and no tokens to sample."""

import math

from tonearm.audio.clip import Samples
from tonearm.audio.loudness import rms
from tonearm.contracts.speech import SpeechRequest
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error, ModelError


def require_phonemiser(model: str) -> None:
    try:
        import piper  # noqa: F401
    except ImportError as error:
        raise Error(f"{model} needs the phonemiser in the piper-tts package.") from error


def refuse_unsupported(model: str, request: SpeechRequest) -> None:
    if isinstance(request.voice, VoiceData):
        raise Error(f"{model} cannot clone a voice; choose qwen3-tts.")
    request.accept_only(model, "temperature")


def finite(samples: Samples) -> Samples:
    if not math.isfinite(rms(samples)):
        raise ModelError("The model produced values that are not finite, so there is no audio.")
    return samples
