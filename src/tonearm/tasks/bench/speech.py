"""Timing speech."""

import asyncio
import time
from typing import Any

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.models.voice import Voice
from tonearm.tasks.bench.measures import Figures, medians, peak_gigabytes, words
from tonearm.tasks.speech import Speaker

WORDS = 30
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
    count = streams or (128 if gpu else 4)
    options: dict[str, Any] = {}
    if name.startswith(("qwen3-tts", "lfm3")):
        options["max_frames"] = frames or (150 if gpu else 25)
    elif frames:
        raise Error("Piper has no frames to count; leave that option out.")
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


def _stand_in_voice() -> Voice:
    noise = np.random.default_rng(0).uniform(-0.3, 0.3, 10 * 24000).astype(np.float32)
    return Voice.from_clip(Audio(noise, 24000), _text())


def _one_stream(tts: Speaker, options: dict[str, Any]) -> Figures:
    text, started = _text(), time.perf_counter()
    chunks = tts.stream(text, **options)
    seconds = next(chunks).duration
    first = time.perf_counter() - started
    seconds += sum(chunk.duration for chunk in chunks)
    return {"first_audio_ms": 1000 * first, "stream_x": seconds / (time.perf_counter() - started)}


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
