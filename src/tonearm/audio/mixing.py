"""Mixing channels to mono without losing a voice whose polarity is reversed in one of them."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

BLOCKS_PER_SECOND = 8


@np.errstate(all="ignore")  # Callers refuse samples that are not finite.
def to_mono(channels: NDArray[np.float32], rate: int) -> NDArray[np.float32]:
    """The mean of [samples, channels], in which one channel counts twice wherever they cancel.

    Unlike turning a channel over, that also keeps whatever the channels do agree on.
    """
    length, count = channels.shape
    mean: NDArray[np.float32] = np.einsum("ij,j", channels, np.full(count, 1 / count, np.float32))
    if count == 1 or not length:
        return mean
    size = min(max(rate // BLOCKS_PER_SECOND, 1), length)
    # The steps between samples show a voice that is under a louder hum in every channel.
    steps = (np.diff(x, axis=0, prepend=x[:1]) for x in (channels, mean))
    is_cancelled = _cancels(size, channels, mean) | _cancels(size, *steps)
    if not is_cancelled.any():
        return mean
    # Not simply the loudest: between equals that would change by chance, and each change clicks.
    powers = channels.var(0)
    chosen = channels[:, np.argmax(powers >= powers.max() / 2)]
    is_near = np.convolve(is_cancelled, np.ones(3))[1:-1] > 0
    fade = np.interp(np.arange(length) / size - 0.5, np.arange(len(is_near)), is_near)
    return np.asarray(mean + chosen * fade / count, np.float32)


def _cancels(size: int, channels: NDArray[Any], mean: NDArray[Any]) -> NDArray[np.bool_]:
    """For each whole block. Unrelated channels keep their power in a sum, and like ones gain."""
    blocks = len(mean) // size
    parts, sums = (x[: blocks * size].reshape(blocks, -1) for x in (channels, mean))
    return np.asarray(channels.shape[1] * sums.var(1) < parts.var(1) / 2)
