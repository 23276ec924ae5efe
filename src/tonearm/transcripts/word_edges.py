"""Moving word edges from where a model noticed the letters to where the sound starts and ends.

Places are counts of 20 ms blocks, and `levels` is the loudness of each block.
"""

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Samples
from tonearm.vad.windows import runs

BLOCK_SECONDS = 0.02
EARLIEST, LATEST = 10, 20  # how far sound can precede a word's first letter, and follow its last
CLOSURE = 4  # A stop consonant is silent for this long, and the word goes on after it.
LEAD = 2  # Where words run together, the next begins this long before its first letter.
NEARBY = 100
DIGITAL_SILENCE = 1e-6
UNDER_PEAK, OVER_NOISE = 10 ** (-30 / 20), 10 ** (8 / 20)
BLOCKS_PER_CHARACTER = 5  # in slow speech


def fit_to_sound(spans: NDArray[np.int64], levels: Samples) -> NDArray[np.int64]:
    """Widen each [start, end] over the sound beside it, but never into its neighbours."""
    fitted, free = spans.copy(), 0
    followers = np.append(spans[1:, 0] - LEAD, len(levels))
    for word, (start, end), follower in zip(fitted, spans.tolist(), followers, strict=False):
        first, last = max(start - EARLIEST, free), max(min(end + LATEST, follower), end)
        # Each edge is judged on its own side, since another speaker may lie across the pause.
        floor = _floor(levels[first : end + NEARBY])
        word[0] -= _reach(levels[first:start][::-1] > floor, LEAD)
        floor = _floor(levels[max(start - NEARBY, 0) : last])
        word[1] += _reach(levels[end:last] > floor, CLOSURE)
        free = word[1]
    return fitted


def _floor(levels: Samples) -> float:
    """Below this is noise, or too faint beside the speech to be part of it."""
    sounds = np.sort(levels[levels > DIGITAL_SILENCE])
    return (
        max(sounds[-1] * UNDER_PEAK, sounds[len(sounds) // 20] * OVER_NOISE) if len(sounds) else 1
    )


def _reach(is_loud: NDArray[np.bool_], longest_quiet: int) -> int:
    reach = 0
    for place in np.flatnonzero(is_loud).tolist():
        if place - reach > longest_quiet:
            break
        reach = place + 1
    return reach


def fill_in(
    spans: NDArray[np.float64], is_placed: NDArray[np.bool_], sizes: NDArray[np.int64], length: int
) -> None:
    """Words that were not heard share the time after the last that was, by their sizes."""
    for first, stop in runs(~is_placed):
        start = spans[first - 1, 1] if first else 0
        end = spans[stop, 0] if stop < len(spans) else length
        edges = np.append(0, sizes[first:stop].cumsum())
        edges = edges * min((end - start) / edges[-1], BLOCKS_PER_CHARACTER)
        edges = edges + (start if first else end - edges[-1])
        spans[first:stop] = np.stack([edges[:-1], edges[1:]], 1)
