"""Which checkpoint serves a request, when the user named a series or no model at all."""

import ctypes
import sys
from functools import cache

from tonearm.catalog.published import CATALOG, DEFAULT_PIPER, PIPER_NAME, QWEN_SERIES
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.contracts.speech import SpeechRequest
from tonearm.contracts.voice import VoiceData
from tonearm.files import PathLike
from tonearm.models.kokoro import voices as kokoro
from tonearm.text.alphabets import is_latin_script

MATRIX_VALUES = {"qwen3-tts": 1.55e9, "qwen3-tts-0.6b": 0.55e9}
OTHER_BYTES = 2.5e9  # tables, the codec, a few streams and CUDA itself


def variants_of(model: PathLike) -> list[Checkpoint]:
    """All that a series' requests can need, or none if this is not a series' name."""
    size = QWEN_SERIES.get(model.strip().lower()) if isinstance(model, str) else None
    return [entry for entry in CATALOG if size and entry.name.startswith(f"qwen3-tts-{size}-")]


def variant_for(series: str, request: SpeechRequest) -> Checkpoint:
    size, kind = QWEN_SERIES[series], "customvoice"
    if isinstance(request.voice, VoiceData):
        kind = "base"
    elif request.style and request.voice is None and size == "1.7b":
        kind = "voicedesign"
    return resolve(f"qwen3-tts-{size}-{kind}")


def default_for(request: SpeechRequest, options: LoadOptions, sample: str) -> Checkpoint:
    """The largest Qwen3-TTS that fits the GPU. Otherwise Piper, unless more is needed."""
    if isinstance(request.voice, str) and PIPER_NAME.fullmatch(request.voice):
        return resolve(request.voice)
    has_letter = request.voice is None and request.language in kokoro.ACCENTS
    if kokoro.is_named(request.voice) or has_letter:
        return resolve("kokoro")
    if uses_cuda(options.device):
        for series, count in MATRIX_VALUES.items():
            if _fits_the_gpu(count, options):
                return variant_for("qwen3-tts" if request.style else series, request)
    plain = SpeechRequest(
        language="en" if request.language == "en" else "auto",
        speed=request.speed,
        seed=request.seed,
        temperature=request.temperature,
    )
    needs_torch = options.weights or options.kv_cache or options.random_weights
    needs_torch = needs_torch or options.device not in (None, "cpu")
    if request == plain and not needs_torch and is_latin_script(sample):
        return resolve(DEFAULT_PIPER)
    return variant_for("qwen3-tts" if request.style else "qwen3-tts-0.6b", request)


def _fits_the_gpu(values: float, options: LoadOptions) -> bool:
    """By its whole memory rather than what is free, so that the voice is the same every day."""
    if not has_cuda():  # The card is another process's, as on a cluster.
        return True
    import torch

    from tonearm.runtime.device import choose_device
    from tonearm.runtime.precision import choose_precision

    device = choose_device(options.device)
    bits = choose_precision(device, options.weights, options.kv_cache).bits
    memory: int = torch.cuda.get_device_properties(device).total_memory
    return values * bits / 8 + OTHER_BYTES <= memory


def uses_cuda(device: str | None) -> bool:
    return device.startswith("cuda") if device else has_cuda()


@cache
def has_cuda() -> bool:
    try:  # Importing torch takes seconds, so look for the driver first.
        ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return False
    import torch

    return torch.cuda.is_available()
