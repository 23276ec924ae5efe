"""Bringing a stream to one rate, telling silence from sound, and cutting long audio at pauses."""

from collections.abc import Iterable, Iterator

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.errors import Error

SILENCE = 1e-3  # A stretch whose loudest 20 ms or so stay under -60 dB is silent.
BLOCK = 320  # samples
PAUSE_BLOCKS = 15


def at_rate(chunks: Iterable[Audio], rate: int) -> Iterator[Samples]:
    """Mono samples, which are the same however the audio was cut into chunks."""
    resampler, source_rate = None, None
    for chunk in chunks:
        if not isinstance(chunk, Audio):
            raise Error(f"Audio must come as tonearm.Audio, not as {type(chunk).__name__}.")
        samples = np.asarray(chunk.samples, np.float32)
        if source_rate not in (None, chunk.rate) or not np.isfinite(samples).all():
            raise Error("The audio must be finite, and keep one sample rate.")
        source_rate, samples = chunk.rate, samples if samples.ndim == 1 else samples.mean(1)
        if source_rate != rate:
            import soxr

            resampler = resampler or soxr.ResampleStream(source_rate, rate, 1)
        yield resampler.resample_chunk(samples) if resampler else samples
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def is_silent(samples: Samples) -> bool:
    return not len(samples) or float(_loudness(samples).max()) < SILENCE


def cut_at_pauses(chunks: Iterable[Samples], longest: int) -> Iterator[Samples]:
    """Pieces of at most `longest` samples, each cut at the quietest moment of its last third."""
    held, count = list[Samples](), 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk)
        if count <= longest:
            continue
        rest = np.concatenate(held)
        while len(rest) > longest:
            earliest = 2 * longest // 3
            quiet = np.convolve(_loudness(rest[earliest:longest]), np.ones(PAUSE_BLOCKS), "valid")
            piece, rest = np.split(
                rest, [earliest + (int(quiet.argmin()) + PAUSE_BLOCKS // 2) * BLOCK]
            )
            yield piece
        held, count = [rest], len(rest)
    if count:
        yield np.concatenate(held)


def _loudness(samples: Samples) -> Samples:
    """Of each block, about its own mean."""
    blocks = np.pad(samples, (0, -len(samples) % BLOCK), "edge").reshape(-1, BLOCK)
    return np.asarray(blocks.std(1), np.float32)
