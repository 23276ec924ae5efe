"""Bringing a stream to one rate, and telling silence from sound."""

from collections.abc import Iterable, Iterator

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.errors import Error

SILENCE = 1e-3  # A stretch whose loudest 20 ms or so stay under -60 dB is silent.
BLOCK = 320  # samples
RUMBLE_BINS = 3  # up to 150 Hz, at 16 kHz


def at_rate(chunks: Iterable[Audio], rate: int) -> Iterator[Samples]:
    """Mono samples, which are the same however the audio was cut into chunks."""
    resampler, source_rate = None, None
    for chunk in chunks:
        if not isinstance(chunk, Audio):
            raise Error(f"Audio must come as tonearm.Audio, not as {type(chunk).__name__}.")
        chunk = chunk.mono()
        if source_rate not in (None, chunk.rate):
            raise Error("The audio must keep one sample rate.")
        source_rate, samples = chunk.rate, chunk.samples
        if source_rate != rate:
            import soxr

            resampler = resampler or soxr.ResampleStream(source_rate, rate, 1)
        yield resampler.resample_chunk(samples) if resampler else samples
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


class Meter:
    """The loudness of each whole block of a stream, without its rumble and hum."""

    def __init__(self) -> None:
        self._rest = np.zeros(0, np.float32)
        self._levels = [self._rest]

    def add(self, samples: Samples) -> Samples:
        """Passes the samples on."""
        joined = np.concatenate([self._rest, samples])
        whole, self._rest = np.split(joined, [len(joined) // BLOCK * BLOCK])
        spectra = np.fft.rfft(whole.reshape(-1, BLOCK) * np.hanning(BLOCK))[:, RUMBLE_BINS:]
        self._levels.append(np.linalg.norm(spectra, axis=1).astype(np.float32) * 2.3 / BLOCK)
        return samples

    @property
    def levels(self) -> Samples:
        return np.concatenate(self._levels)


def is_silent(samples: Samples) -> bool:
    return not len(samples) or float(loudness(samples).max()) < SILENCE


def loudness(samples: Samples) -> Samples:
    """Of each block, about its own mean."""
    blocks = np.pad(samples, (0, -len(samples) % BLOCK), "edge").reshape(-1, BLOCK)
    return np.asarray(blocks.std(1), np.float32)
