"""How near word edges come to the sound, on clips that are joined at known times.

    python benchmarks/word_edges.py FOLDER [align] [words] [whisper-align]

FOLDER has a transcripts.tsv of file, language and text. Its short English clips are joined with
0.3 to 1 s of silence. A clip's sound starts and ends with its first and last 30 ms that are within
30 dB of its loudest and 10 dB over its noise, above 100 Hz. Clicks and breaths more than 0.1 s from
what Silero calls speech do not count. Each edge is compared with that of the clip's first or last
word.
"""

import sys
import time
from pathlib import Path

import numpy as np

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.vad.detector import Detector

RATE, STEP = 16_000, 160


def sound_edges(samples):
    spectrum = np.fft.rfft(samples)
    spectrum[: 100 * len(samples) // RATE] = 0
    filtered = np.fft.irfft(spectrum, len(samples))
    levels = filtered[: len(samples) // STEP * STEP].reshape(-1, STEP).std(1)
    is_loud = levels > max(levels.max() * 10**-1.5, np.quantile(levels, 0.05) * 10**0.5)
    edges = Detector(padding=0.1).add(samples, is_last=True)
    is_loud[: edges[0].at // STEP] = is_loud[edges[-1].at // STEP :] = False
    starts = np.flatnonzero(np.convolve(is_loud, np.ones(3), "valid") == 3)
    return np.array([starts[0], starts[-1] + 3]) * STEP / RATE


def join(folder):
    rows = [line.split("\t") for line in (folder / "transcripts.tsv").read_text().splitlines()]
    parts, clips, now, random = [], [], 0, np.random.default_rng(0)
    for name, language, text in rows:
        if language == "en" and text and not name.startswith(("long", "noisy")):
            samples = read_audio(folder / name, 60).resample(RATE).samples
            parts.append(np.pad(samples, (0, int(random.uniform(0.3, 1) * RATE))))
            clips.append((text, now, now + len(samples) / RATE, now + sound_edges(samples)))
            now += len(parts[-1]) / RATE
    return np.concatenate(parts), clips


def errors(words, clips):
    for _, first, last, (start, end) in clips:
        own = [word for word in words if first - 0.1 <= (word.start + word.end) / 2 <= last + 0.1]
        yield (own[0].start - start, own[-1].end - end) if own else (np.inf, np.inf)


def main(folder, *methods):
    samples, clips = join(Path(folder))
    text = "\n\n".join(clip[0] for clip in clips)
    for method in methods or ("align", "words"):
        with tonearm.load("wav2vec2" if method == "align" else "whisper-base") as model:
            began = time.perf_counter()
            if method == "words":
                transcript = model.transcribe(samples, language="en", words=True)
            else:
                transcript = model.align(samples, text, language="en")
            speed = transcript.duration / (time.perf_counter() - began)
        misses = np.abs(list(errors(transcript.words, clips)))
        starts, ends = (misses <= 0.1).mean(0)
        print(
            f"{method}: {(starts + ends) / 2:.0%} of {misses.size} edges within 100 ms "
            f"(starts {starts:.0%}, ends {ends:.0%}), median {1000 * np.median(misses):.0f} ms, "
            f"{speed:.1f} times real time"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
