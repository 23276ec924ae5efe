"""Timing speech through the public API, on texts that the model has not seen."""

import asyncio
import os
import platform
import random
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import metadata
from typing import Any

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.models.catalog import DEFAULT_PIPER, resolve
from tonearm.models.voice import Voice
from tonearm.tasks.choice import has_cuda
from tonearm.tasks.loading import load
from tonearm.tasks.speech import Speaker

WORDS = 30
VOCABULARY = """
    the of and a to in was he that it his her with as had for she on at by from they we this
    river morning window letter garden market harbour evening silence promise journey kitchen
    walked carried opened waited answered remembered listened followed quiet narrow distant
    yellow ordinary mountain neighbour afternoon yesterday suddenly together through between
"""
PACKAGES = ("tonearm", "torch", "triton", "onnxruntime", "numpy")


def bench(
    model: str | None = None,
    *,
    device: str | None = None,
    weights: str | None = None,
    frames: int | None = None,
    streams: int | None = None,
    runs: int = 5,
) -> dict[str, Any]:
    """Piper runs on its real weights. Qwen3-TTS runs at full size on random ones."""
    is_gpu = device.startswith("cuda") if device else has_cuda()
    checkpoint = resolve(model or ("qwen3-tts" if is_gpu else DEFAULT_PIPER))
    is_random = checkpoint.family != "piper"
    is_gpu &= is_random
    if frames and not is_random:
        raise Error("Piper has no frames to count; leave that option out.")
    streams = streams or (128 if is_gpu else 4)
    options: dict[str, Any] = {}
    if is_random:
        options["max_frames"] = frames or (150 if is_gpu else 25)
    if checkpoint.name.endswith("voicedesign"):
        options["style"] = "A calm, low voice."
    if checkpoint.name.endswith("base"):
        options["voice"] = _stand_in_voice()

    started = time.perf_counter()
    with load(checkpoint.name, device=device, weights=weights, random_weights=is_random) as tts:
        loaded = time.perf_counter()
        _one_stream(tts, options)
        results = {"load_s": loaded - started, "first_request_s": time.perf_counter() - loaded}
        results |= _medians(runs, lambda: _one_stream(tts, options))
        results |= _medians(runs, lambda: _offline(tts, 1, options, "offline_x"))
        results["one_stream_peak_gb"] = _peak_gigabytes(is_gpu, device)
        results |= _medians(runs, lambda: asyncio.run(_many_streams(tts, streams, options)))
        results |= _medians(runs, lambda: _offline(tts, streams, options, "many_offline_x"))
        results["many_streams_peak_gb"] = _peak_gigabytes(is_gpu, device)
    method = (
        f"{'Full-size random' if is_random else 'Real'} weights, default sampling, a new "
        f"{WORDS}-word text for each request"
        + (f", {options['max_frames']} frames each" if is_random else "")
        + f". Medians of {runs} runs after a warm-up, from the call to samples on the host. "
        f"Many is {streams} at once; x is times real time; memory is "
        + ("what PyTorch reserved on the GPU." if is_gpu else "the process's resident peak.")
    )
    machine = _machine(is_gpu, device)
    return {"model": checkpoint.name, "machine": machine, "versions": _versions()} | {
        "method": method,
        "results": results,
    }


def _text() -> str:
    return " ".join(random.choices(VOCABULARY.split(), k=WORDS)).capitalize() + "."


def _stand_in_voice() -> Voice:
    import numpy as np

    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 10 * 24000).astype(np.float32)
    return Voice.from_audio(Audio(noise, 24000), _text())


def _medians(runs: int, measure: Callable[[], dict[str, float]]) -> dict[str, float]:
    names = measure()
    samples = [measure() for _ in range(runs)]
    return {name: statistics.median(sample[name] for sample in samples) for name in names}


def _one_stream(tts: Speaker, options: dict[str, Any]) -> dict[str, float]:
    text, started = _text(), time.perf_counter()
    chunks = tts.stream(text, **options)
    seconds = next(chunks).duration
    first = time.perf_counter() - started
    seconds += sum(chunk.duration for chunk in chunks)
    return {"first_audio_ms": 1000 * first, "stream_x": seconds / (time.perf_counter() - started)}


def _offline(tts: Speaker, count: int, options: dict[str, Any], name: str) -> dict[str, float]:
    texts, started = [_text() for _ in range(count)], time.perf_counter()
    seconds = sum(audio.duration for audio in tts.speak_many(texts, **options))
    return {name: seconds / (time.perf_counter() - started)}


async def _many_streams(tts: Speaker, count: int, options: dict[str, Any]) -> dict[str, float]:
    async def listen(text: str) -> float:
        return sum([chunk.duration async for chunk in tts.astream(text, **options)])

    texts, started = [_text() for _ in range(count)], time.perf_counter()
    seconds = sum(await asyncio.gather(*map(listen, texts)))
    return {"many_streams_x": seconds / (time.perf_counter() - started)}


def _peak_gigabytes(is_gpu: bool, device: str | None) -> float:
    if is_gpu:
        import torch

        return torch.cuda.max_memory_reserved(device) / 1e9
    if sys.platform == "win32":
        import psutil

        return float(psutil.Process().memory_info().peak_wset) / 1e9
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9


def _machine(is_gpu: bool, device: str | None) -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPU threads"
    if not is_gpu:
        return machine
    import torch

    return f"{torch.cuda.get_device_name(device)}, {machine}"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
