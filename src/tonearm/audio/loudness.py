"""Trimming a take to its sound, and bringing it to one loudness under one peak."""

import numpy as np

from tonearm.audio.clip import Samples

BLOCK_SECONDS = 0.01
QUIET = -40  # dB under a take's loudest block
MARGIN = 8  # blocks kept on each side of the sound, for soft consonants and breath
MAX_GAIN = 30  # dB
SENTENCE_RMS, SENTENCE_PEAK, SENTENCE_GAIN = 0.1, 0.9, 10  # The last two are limits.
HOLD = 2  # Blocks on each side of a peak that are turned down with it.


def amplitude(decibels: float) -> float:
    return float(10 ** (decibels / 20))


def rms(samples: Samples) -> float:
    return float(np.sqrt(np.einsum("i,i", samples, samples) / max(len(samples), 1)))


def _blocks(samples: Samples, rate: int) -> Samples:
    size = round(BLOCK_SECONDS * rate)
    return np.pad(samples, (0, -len(samples) % size)).reshape(-1, size)


def envelope(samples: Samples, rate: int) -> Samples:
    """The RMS of each block."""
    size = round(BLOCK_SECONDS * rate)
    whole, rest = np.split(samples, [len(samples) // size * size])  # Padding would copy them all.
    blocks = whole.reshape(-1, size)
    squares = np.einsum("ij,ij->i", blocks, blocks)
    return np.asarray(np.sqrt((np.append(squares, rest @ rest) if len(rest) else squares) / size))


def sounding(samples: Samples, rate: int) -> slice:
    levels, size = envelope(samples, rate), round(BLOCK_SECONDS * rate)
    loud = np.flatnonzero(levels >= levels.max() * amplitude(QUIET))
    return slice(max(int(loud[0]) - MARGIN, 0) * size, (int(loud[-1]) + 1 + MARGIN) * size)


def trimmed(samples: Samples, rate: int) -> Samples:
    """Without the silence around it, so that the pauses put between takes are all there are."""
    return samples[sounding(samples, rate)]


def evened(samples: Samples) -> Samples:
    """Bring a sentence to one loudness by one gain, since voices differ widely in theirs."""
    peak = float(max(samples.max(), -samples.min()))
    gains = SENTENCE_RMS / (rms(samples) or 1), SENTENCE_PEAK / (peak or 1)
    return samples * np.float32(min(SENTENCE_GAIN, *gains))


def levelled(samples: Samples, rate: int, loudness: float, peak: float) -> Samples:
    """At an RMS of `loudness` dB with no sample over `peak` dB, fading in and out over a block."""
    blocks, levels = _blocks(samples, rate), envelope(samples, rate)
    peaks = np.pad(np.abs(blocks).max(1), HOLD)
    nearby = np.lib.stride_tricks.sliding_window_view(peaks, 2 * HOLD + 1).max(1)
    allowed = amplitude(peak) / np.maximum(nearby, 1e-9)
    gain, gains = 1.0, np.ones_like(levels)
    for _ in range(4):  # Holding peaks down takes some loudness, which the next round gives back.
        gain = min(gain * amplitude(loudness) / (rms(levels * gains) or 1), amplitude(MAX_GAIN))
        gains = np.minimum(gain, allowed)
    # The gain moves in a line across each block, between values that both neighbours allow.
    edges = np.pad(np.minimum(gains[:-1], gains[1:]), 1)[:, None]
    ramp = np.linspace(0, 1, blocks.shape[1], endpoint=False, dtype=np.float32)
    blocks *= edges[:-1] + np.diff(edges, axis=0) * ramp
    return blocks.reshape(-1)[: len(samples)]
