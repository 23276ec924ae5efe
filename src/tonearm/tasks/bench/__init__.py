"""Timing a model through the public API, on words that it has not seen."""

import os
import platform
import time
from contextlib import suppress
from importlib import metadata
from typing import Any

from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.catalog.resolve import resolve
from tonearm.options import given
from tonearm.tasks.bench import conversation, music, speech, transcription
from tonearm.tasks.choice import uses_cuda
from tonearm.tasks.loading import load, sized

PACKAGES = ("tonearm", "torch", "triton", "numba", "onnxruntime", "numpy")
TASKS = {"ace_step": music, "lfm3_audio": conversation, "whisper": transcription}


def bench(
    model: str | None = None,
    *,
    device: str | None = None,
    weights: str | None = None,
    kv_cache: str | None = None,
    runs: int = 5,
    **options: Any,
) -> dict[str, Any]:
    """Piper runs on its real weights. The others run at full size on random ones."""
    is_gpu = uses_cuda(device)
    checkpoint = resolve(sized(model or ("qwen3-tts" if is_gpu else DEFAULT_PIPER), device))
    is_random = checkpoint.family != "piper"
    gpu = (device or "cuda") if is_gpu and is_random else None
    task: Any = TASKS.get(checkpoint.family, speech)
    options = given({name: value for name, value in options.items() if value}, task.OPTIONS)

    started = time.perf_counter()
    with load(
        checkpoint.name, device=device, weights=weights, kv_cache=kv_cache, random_weights=is_random
    ) as loaded:
        load_seconds = time.perf_counter() - started
        method, figures = task.measure(loaded, checkpoint.name, gpu, runs, **options)
    memory = "the most that was held on the GPU" if gpu else "the process's resident peak"
    return {
        "model": checkpoint.name,
        "machine": _machine(gpu),
        "versions": _versions(),
        "method": (
            f"{'Full-size random' if is_random else 'Real'} weights and default settings. {method} "
            f"Medians of {runs} runs after a warm-up, from the call to its result on the host. "
            f"Memory is {memory}."
        ),
        "results": {"load_s": load_seconds} | figures,
    }


def _machine(gpu: str | None) -> str:
    machine = f"{platform.system()} {platform.machine()}, {os.cpu_count()} CPU threads"
    if not gpu:
        return machine
    import torch

    return f"{torch.cuda.get_device_name(gpu)}, {machine}"


def _versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions
