"""Timing transcription."""

import time
from typing import Any

import numpy as np

from tonearm.audio.clip import Samples
from tonearm.tasks.bench.measures import Figures, medians, peak_gigabytes

OPTIONS = ("duration",)
RATE, TURN_SECONDS = 16_000, 7.5


def measure(
    model: Any, name: str, gpu: str | None, runs: int, duration: float | None = None
) -> tuple[str, Figures]:
    """The method, and the figures."""
    seconds = duration or (3600 if gpu else 240)
    figures = {"first_request_s": TURN_SECONDS / _speed(model, TURN_SECONDS)}
    figures |= medians(runs, lambda: {"transcription_x": _speed(model, TURN_SECONDS)})
    figures["one_peak_gb"] = peak_gigabytes(gpu)
    figures |= medians(runs, lambda: {"long_transcription_x": _speed(model, seconds)})
    figures["many_peak_gb"] = peak_gigabytes(gpu)
    method = (
        f"New noise at 16 kHz, {TURN_SECONDS} s for a turn and {seconds:g} s for a long recording, "
        "with no voice detection and a scripted 4 tokens a second. x is times real time."
    )
    return method, figures


def _speed(model: Any, seconds: float) -> float:
    noise: Samples = np.random.default_rng().random(int(seconds * RATE), np.float32) - 0.5
    started = time.perf_counter()
    model.transcribe(noise, words=True)
    return seconds / (time.perf_counter() - started)
