"""Bringing a stream to one rate, and telling silence from sound."""

from collections.abc import Iterable, Iterator

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.packing import Resampler
from tonearm.errors import Error

SILENCE = 1e-3  # A stretch whose loudest 20 ms or so stay under -60 dB is silent.
BLOCK = 320  # samples
RUMBLE_BINS = 3  # up to 150 Hz, at 16 kHz

_HANN = np.hanning(BLOCK).astype(np.float32)
# The windowed cosines and sines of those bins, scaled so that their products' squares are energy.
_ANGLES = np.outer(range(1, RUMBLE_BINS), np.arange(BLOCK)) * 2 * np.pi / BLOCK
_WAVES = np.vstack([np.full(BLOCK, 0.5**0.5), np.cos(_ANGLES), np.sin(_ANGLES)])
_RUMBLE = (_WAVES * _HANN * (2 / BLOCK) ** 0.5).astype(np.float32)


def at_rate(chunks: Iterable[Audio], rate: int) -> Iterator[Samples]:
    """Mono samples, which are the same however the audio was cut into chunks."""
    resampler, source_rate = Resampler(rate), None
    for chunk in chunks:
        if not isinstance(chunk, Audio):
            raise Error(f"Audio must come as tonearm.Audio, not as {type(chunk).__name__}.")
        chunk = chunk.mono()
        if source_rate not in (None, chunk.rate):
            raise Error("The audio must keep one sample rate.")
        source_rate = chunk.rate
        yield resampler.add(chunk)
    if len(rest := resampler.finish()):
        yield rest


class Meter:
    """The loudness of each whole block of a stream, without its rumble and hum."""

    def __init__(self) -> None:
        self._rest = np.zeros(0, np.float32)
        self._levels = [self._rest]

    def add(self, samples: Samples) -> Samples:
        """Passes the samples on."""
        joined = np.concatenate([self._rest, samples])
        whole, self._rest = np.split(joined, [len(joined) // BLOCK * BLOCK])
        # All the energy, less that of the lowest bins: far cheaper than a whole transform.
        blocks = whole.reshape(-1, BLOCK)
        rumble = np.square(np.einsum("ij,kj->ik", blocks, _RUMBLE)).sum(1)
        energy = (np.einsum("ij,ij,j->i", blocks, blocks, _HANN**2) - rumble).clip(min=0)
        self._levels.append(np.sqrt(energy / np.square(_HANN).sum()))
        return samples

    @property
    def levels(self) -> Samples:
        return np.concatenate(self._levels)


def is_silent(samples: Samples) -> bool:
    return not len(samples) or float(loudness(samples).max()) < SILENCE


def loudness(samples: Samples) -> Samples:
    """Of each block, about its own mean."""
    return row_loudness(np.pad(samples, (0, -len(samples) % BLOCK), "edge").reshape(-1, BLOCK))


def row_loudness(blocks: Samples) -> Samples:
    """`blocks.std(1)`, with no copies. Einsum starts no threads to compete with a model's."""
    sums, squares = np.einsum("ij->i", blocks), np.einsum("ij,ij->i", blocks, blocks)
    variances = (squares - sums**2 / blocks.shape[1]) / blocks.shape[1]
    return np.asarray(np.sqrt(variances.clip(min=0)), np.float32)
