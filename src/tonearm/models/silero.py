"""Silero VAD: how likely each 32 ms of 16 kHz audio is to be speech. Nothing here imports torch."""

from functools import cache
from importlib.metadata import distribution
from typing import Any

import numpy as np
import onnxruntime
from numpy.lib.stride_tricks import sliding_window_view

from tonearm.audio.clip import Samples

RATE = 16_000
FRAME, CONTEXT = 512, 64  # samples
BATCH = 256  # frames: the convs take them all at once, and only the LSTM goes one by one.


@cache
def _session() -> Any:
    # Importing the makers' package would set torch to one thread for the whole process.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k_sequence.onnx")
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])


class Scorer:
    """One stream's state. Its scores are the same however the audio is cut into chunks."""

    def __init__(self) -> None:
        self._held = np.zeros(CONTEXT, np.float32)
        self._hidden = self._cell = np.zeros((1, 1, 128), np.float32)

    def add(self, samples: Samples, is_last: bool = False) -> Samples:
        """A probability for each frame that is now whole. Silence completes the last one."""
        held = np.concatenate([self._held, samples], dtype=np.float32)
        if is_last:
            held = np.pad(held, (0, (CONTEXT - len(held)) % FRAME))
        count = (len(held) - CONTEXT) // FRAME
        scores = np.empty(count, np.float32)
        for first in range(0, count, BATCH):
            block = held[first * FRAME : (first + BATCH) * FRAME + CONTEXT]
            frames = sliding_window_view(block, CONTEXT + FRAME)[::FRAME].copy()
            inputs = {"input": frames, "h": self._hidden, "c": self._cell}
            scores[first : first + BATCH], self._hidden, self._cell = _session().run(None, inputs)
        self._held = held[count * FRAME :].copy()
        return scores
