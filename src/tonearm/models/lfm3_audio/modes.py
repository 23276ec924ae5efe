"""Which kind of entry comes next in a reply, and the order in which a frame's codes are drawn."""

import math
from enum import Enum, auto

import numpy as np
from numpy.typing import NDArray

from tonearm.kernels.reference import GOLDEN, MIX_A, MIX_B
from tonearm.models.lfm3_audio.config import Config
from tonearm.models.lfm3_audio.prompts import Markers

# Frames that may follow the end of the text. Real speech falls behind by about 1.4 for each token.
MIN_TAIL, TAIL_PER_TOKEN = 375, 3


class Mode(Enum):
    TEXT = auto()
    SPEECH = auto()
    MIX_TEXT = auto()
    MIX_AUDIO = auto()
    TAIL = auto()
    DONE = auto()


class Machine:
    """A mode lasts until one of its `exits`, or for as many entries as are `left` in its block."""

    def __init__(self, config: Config, markers: Markers, last_token: int) -> None:
        self._config, self._tokens = config, 0
        starts = {markers.audio_start: Mode.SPEECH, markers.mixed_start: Mode.MIX_TEXT}
        self._exits = {
            Mode.TEXT: {markers.im_end: Mode.DONE, markers.text_end: Mode.DONE} | starts,
            Mode.MIX_TEXT: {markers.im_end: Mode.DONE, markers.text_end: Mode.TAIL},
        }
        self._enter(starts.get(last_token, Mode.TEXT))

    @property
    def is_audio(self) -> bool:
        return self.mode in (Mode.SPEECH, Mode.MIX_AUDIO, Mode.TAIL)

    @property
    def exits(self) -> dict[int, Mode]:
        """The tokens that end a text mode. The end of audio ends every other."""
        return self._exits.get(self.mode, {})

    def advance(self, token: int, is_end_of_audio: bool) -> None:
        self.left -= 1
        self._tokens += self.mode == Mode.MIX_TEXT
        if is_end_of_audio:
            self._enter(Mode.TEXT)
        elif token in self.exits:
            self._enter(self.exits[token])
        elif not self.left and self.mode != Mode.TAIL:
            self._enter(Mode.MIX_AUDIO if self.mode == Mode.MIX_TEXT else Mode.MIX_TEXT)

    def _enter(self, mode: Mode) -> None:
        blocks = {
            Mode.MIX_TEXT: self._config.block_tokens,
            Mode.MIX_AUDIO: self._config.block_frames,
            Mode.TAIL: max(MIN_TAIL, TAIL_PER_TOKEN * self._tokens),
        }
        self.mode, self.left = mode, blocks.get(mode, math.inf)


def shuffle(
    seeds: NDArray[np.uint64], frames: NDArray[np.int32], codebooks: int
) -> NDArray[np.intp]:
    """For each seed, a uniform order for its frame. Integer arithmetic is the same everywhere."""
    golden, a, b = (np.uint64(value % 2**64) for value in (GOLDEN, MIX_A, MIX_B))
    places = frames[:, None] * codebooks + np.arange(1, codebooks + 1)
    x = seeds[:, None] + places.astype(np.uint64) * golden
    x = (x ^ (x >> np.uint64(30))) * a
    x = (x ^ (x >> np.uint64(27))) * b
    return np.argsort(x ^ (x >> np.uint64(31)), axis=1)
