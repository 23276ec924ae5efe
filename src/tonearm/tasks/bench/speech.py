"""Timing speech."""

import asyncio
import time
from typing import Any

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.contracts.voice import VoiceData
from tonearm.errors import Error
from tonearm.tasks.bench.measures import Figures, medians, peak_gigabytes, words
from tonearm.tasks.speech.speaker import Speaker

WORDS = 30
SILENT_SECONDS = 0.08  # Real weights open with a frame of silence.
LATE_FRAMES = 1920, 2048  # With the prompt, about 2,000 positions come before these.
OPTIONS = ("frames", "streams")


def measure(
    tts: Speaker,
    name: str,
    gpu: str | None,
    runs: int,
    frames: int | None = None,
    streams: int | None = None,
) -> tuple[str, Figures]:
    """The method, and the figures."""
    count = streams or (512 if gpu else 4)
    options: dict[str, Any] = {}
    if name.startswith(("qwen3-tts", "lfm3")):
        options["max_frames"] = frames or (150 if gpu else 25)
    elif frames:
        raise Error(f"{name} has no frames to count; leave that option out.")
    if name.endswith("voicedesign"):
        options["style"] = "A calm, low voice."
    if name.endswith("base"):
        options["voice"] = _stand_in_voice()

    started = time.perf_counter()
    _one_stream(tts, options)
    figures = {"first_request_s": time.perf_counter() - started}
    figures |= medians(runs, lambda: _one_stream(tts, options))
    figures |= medians(runs, lambda: _offline(tts, 1, options, "offline_x"))
    figures["one_peak_gb"] = peak_gigabytes(gpu)
    if gpu and not frames and "max_frames" in options:
        figures["late_stream_x"] = _late_pace(tts, options)
    started = time.perf_counter()
    tts.warm_up()
    figures["warm_up_s"] = time.perf_counter() - started
    figures |= medians(runs, lambda: asyncio.run(_many_streams(tts, count, options)))
    figures |= medians(runs, lambda: _offline(tts, count, options, "many_offline_x"))
    figures["many_peak_gb"] = peak_gigabytes(gpu)
    length = f", {options['max_frames']} frames each" if "max_frames" in options else ""
    method = (
        f"A new {WORDS}-word text for each request{length}. "
        f"Many is {count} at once; x is times real time."
    )
    return method, figures


def _text() -> str:
    return f"{words(WORDS)}."


def _stand_in_voice() -> VoiceData:
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 10 * 24000).astype(np.float32)
    return VoiceData.from_clip(Audio(noise, 24000), _text())


def _arrivals(tts: Speaker, options: dict[str, Any]) -> list[tuple[float, float]]:
    """For each chunk, the seconds since the call and the seconds of audio so far."""
    text, started, seconds = _text(), time.perf_counter(), 0.0
    chunks = tts.stream(text, **options)
    return [(time.perf_counter() - started, seconds := seconds + c.duration) for c in chunks]


def _one_stream(tts: Speaker, options: dict[str, Any]) -> Figures:
    arrivals = _arrivals(tts, options)
    end, seconds = arrivals[-1]
    audible = next((at for at, so_far in arrivals if so_far > SILENT_SECONDS), end)
    first = {"first_audio_ms": 1000 * arrivals[0][0], "first_audible_ms": 1000 * audible}
    return first | {"stream_x": seconds / end}


def _late_pace(tts: Speaker, options: dict[str, Any]) -> float:
    first, last = LATE_FRAMES
    arrivals = _arrivals(tts, options | {"max_frames": last})
    end, seconds = arrivals[-1]
    start, before = next(pair for pair in arrivals if pair[1] >= seconds * first / last)
    return (seconds - before) / (end - start)


def _offline(tts: Speaker, count: int, options: dict[str, Any], name: str) -> Figures:
    texts, started = [_text() for _ in range(count)], time.perf_counter()
    seconds = sum(audio.duration for audio in tts.speak_many(texts, **options))
    return {name: seconds / (time.perf_counter() - started)}


async def _many_streams(tts: Speaker, count: int, options: dict[str, Any]) -> Figures:
    async def listen(text: str) -> float:
        return sum([chunk.duration async for chunk in tts.astream(text, **options)])

    texts, started = [_text() for _ in range(count)], time.perf_counter()
    seconds = sum(await asyncio.gather(*map(listen, texts)))
    return {"many_streams_x": seconds / (time.perf_counter() - started)}
