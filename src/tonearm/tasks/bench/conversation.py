"""Timing conversations and transcription, after speech."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.tasks.bench import speech
from tonearm.tasks.bench.measures import Figures, medians, peak_gigabytes

OPTIONS = speech.OPTIONS
TURN_SECONDS, TURNS = 7.5, 5


def measure(
    model: Any,
    name: str,
    gpu: str | None,
    runs: int,
    frames: int | None = None,
    streams: int | None = None,
) -> tuple[str, Figures]:
    """The method, and the figures."""
    count, long_seconds = streams or (64 if gpu else 2), 418 if gpu else 40
    # A real reply has about 86 tokens for 290 frames, which is what random weights are given.
    sizes = {} if gpu and not frames else {"max_tokens": 7, "max_frames": frames or 25}
    started = time.perf_counter()
    _converse(model, 1, sizes)
    first = {"first_request_s": time.perf_counter() - started}
    figures = medians(runs, lambda: _converse(model, TURNS, sizes))
    first["one_peak_gb"] = peak_gigabytes(gpu)
    figures |= medians(runs, lambda: {"transcription_x": _transcribe(model, TURN_SECONDS)})
    figures |= medians(runs, lambda: {"long_transcription_x": _transcribe(model, long_seconds)})
    method, spoken = speech.measure(model, name, gpu, runs, frames, count)
    figures |= medians(runs, lambda: _converse_many(model, count, sizes))
    figures["many_peak_gb"] = peak_gigabytes(gpu)
    method += (
        f" A turn is {TURN_SECONDS} s of new noise at 16 kHz, and its reply has scripted modes and "
        f"lengths. Transcripts have 3 tokens a second, for {TURN_SECONDS} s and {long_seconds} s."
    )
    return method, spoken | figures | first


def _noise(seconds: float) -> Audio:
    return Audio(np.random.default_rng().normal(0, 0.1, int(seconds * 16_000)).astype("f4"), 16_000)


def _turn(chat: Any, said: Audio) -> tuple[float, float, float]:
    """Seconds to the first audio, seconds in all, and seconds of audio."""
    started = time.perf_counter()
    heard = [(time.perf_counter(), e.audio.duration) for e in chat.send(said) if e.audio]
    return heard[0][0] - started, time.perf_counter() - started, sum(length for _, length in heard)


def _converse(model: Any, turns: int, sizes: dict[str, int]) -> Figures:
    with model.chat(**sizes) as chat:
        times = [_turn(chat, _noise(TURN_SECONDS)) for _ in range(turns)]
    return {
        "first_turn_ms": 1000 * times[0][0],
        "fifth_turn_ms": 1000 * times[-1][0],
        "reply_x": times[-1][2] / times[-1][1],
    }


def _converse_many(model: Any, count: int, sizes: dict[str, int]) -> Figures:
    def converse(said: Audio) -> tuple[float, float, float]:
        with model.chat(**sizes) as chat:
            return _turn(chat, said)

    turns, started = [_noise(TURN_SECONDS) for _ in range(count)], time.perf_counter()
    with ThreadPoolExecutor(count) as threads:
        firsts, _, seconds = zip(*threads.map(converse, turns), strict=True)
    speed = sum(seconds) / (time.perf_counter() - started)
    return {"many_replies_x": speed, "many_first_turn_ms": 1000 * float(np.median(firsts))}


def _transcribe(model: Any, seconds: float) -> float:
    audio, started = _noise(seconds), time.perf_counter()
    model.transcribe(audio)
    return seconds / (time.perf_counter() - started)
