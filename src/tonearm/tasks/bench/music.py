"""Timing songs."""

import time
from typing import Any

from tonearm.tasks.bench.measures import Figures, medians, peak_gigabytes, words
from tonearm.tasks.music.composer import Composer

CAPTION_WORDS, LINE_WORDS, SECONDS_A_LINE = 40, 7, 5
METADATA = {"bpm": 96, "key": "D minor", "time_signature": 4}
OPTIONS = ("duration", "takes")


def measure(
    music: Composer,
    name: str,
    gpu: str | None,
    runs: int,
    duration: float | None = None,
    takes: int | None = None,
) -> tuple[str, Figures]:
    """The method, and the figures."""
    seconds, count = duration or (180 if gpu else 10), takes or (8 if gpu else 1)
    figures = {"first_request_s": _time(music, seconds, 1, METADATA)["song_s"]}
    figures |= medians(runs, lambda: _time(music, seconds, 1, METADATA))
    figures["one_peak_gb"] = peak_gigabytes(gpu)
    figures |= medians(runs, lambda: {"with_metadata_s": _time(music, seconds, 1, {})["song_s"]})
    if count > 1:
        figures |= medians(
            runs, lambda: {"takes_s": _time(music, seconds, count, METADATA)["song_s"]}
        )
        figures["many_peak_gb"] = peak_gigabytes(gpu)
    method = (
        f"A {seconds:g} s song with the 1.7B planner, from a new {CAPTION_WORDS}-word caption "
        f"and a {LINE_WORDS}-word line of lyrics for each {SECONDS_A_LINE} s. Its bpm, key and "
        f"time signature are given, unless said otherwise. Many is {count} takes at once."
    )
    return method, figures


def _time(music: Composer, seconds: float, takes: int, metadata: dict[str, Any]) -> Figures:
    caption = words(CAPTION_WORDS)
    lyrics = "\n".join(words(LINE_WORDS) for _ in range(int(seconds / SECONDS_A_LINE)))
    stages: dict[str, list[float]] = {}

    def note(stage: str, share: float) -> None:
        stages.setdefault(f"{stage}_s", []).append(time.perf_counter())

    started = time.perf_counter()
    music.compose_many(caption, lyrics, takes=takes, duration=seconds, progress=note, **metadata)
    total = time.perf_counter() - started
    return {"song_s": total} | {name: times[-1] - times[0] for name, times in stages.items()}
