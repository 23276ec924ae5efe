"""Which checkpoint serves a request, when the user named a family or no model at all."""

import ctypes
import sys
from functools import cache

from tonearm.models.catalog import (
    DEFAULT_PIPER,
    PIPER_NAME,
    QWEN_FAMILIES,
    Checkpoint,
    LoadOptions,
    resolve,
)
from tonearm.models.kokoro.voices import NAME as KOKORO_VOICE
from tonearm.models.speech import SpeechRequest
from tonearm.models.voice import Voice
from tonearm.text.languages import is_mostly_latin


def variant_for(family: str, request: SpeechRequest) -> Checkpoint:
    size, kind = QWEN_FAMILIES[family], "customvoice"
    if isinstance(request.voice, Voice):
        kind = "base"
    elif request.style and request.voice is None and size == "1.7b":
        kind = "voicedesign"
    return resolve(f"qwen3-tts-{size}-{kind}")


def default_for(request: SpeechRequest, options: LoadOptions, sample: str) -> Checkpoint:
    """Qwen3-TTS with CUDA. Elsewhere Piper, unless the request or the text needs more."""
    if isinstance(request.voice, str) and PIPER_NAME.fullmatch(request.voice):
        return resolve(request.voice)
    if isinstance(request.voice, str) and KOKORO_VOICE.fullmatch(request.voice.lower()):
        return resolve("kokoro")
    if options.device.startswith("cuda") if options.device else has_cuda():
        return variant_for("qwen3-tts", request)
    plain = SpeechRequest(
        language="en" if request.language == "en" else "auto",
        speed=request.speed,
        seed=request.seed,
        temperature=request.temperature,
    )
    needs_torch = options.weights or options.kv_cache or options.random_weights
    needs_torch = needs_torch or options.device not in (None, "cpu")
    if request == plain and not needs_torch and is_mostly_latin(sample):
        return resolve(DEFAULT_PIPER)
    return variant_for("qwen3-tts" if request.style else "qwen3-tts-0.6b", request)


@cache
def has_cuda() -> bool:
    try:  # Importing torch takes seconds, so look for the driver first.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
