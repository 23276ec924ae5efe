"""The loaded network on its device's scheduler, hearing a recording of any length in windows."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tonearm import kernels
from tonearm.audio.clip import Samples
from tonearm.audio.pauses import BLOCK, loudness
from tonearm.contracts.checkpoint import Checkpoint, LoadOptions
from tonearm.errors import Error
from tonearm.models.device_model import DeviceModel
from tonearm.models.wav2vec2.network import HOP, RATE, REACH, Network
from tonearm.options import refuse
from tonearm.runtime.stage import Pause
from tonearm.runtime.waits import Work

STRIDE, MARGIN = 650, 50  # frames: a window's own 13 s, and a second to each side for context
LEVELLING, MOST_GAIN = 25, 100  # blocks to each side, half a second; and 40 dB


class AcousticModel(DeviceModel[Network]):
    def __init__(self, checkpoint: Checkpoint, options: LoadOptions) -> None:
        refuse(options, "wav2vec2", "kv_cache", "planner", "lora", "lora_strength")
        if options.random_weights:
            raise Error("wav2vec2 runs only on its own weights.")
        super().__init__(checkpoint, options)

    def _build(self) -> Network:
        dtype, bits, _ = self.precision
        self._ops = kernels.best_for(self.device, dtype)
        return Network(self._checkpoint.fetch(), self.device, dtype, bits)

    def hear(self, chunks: Iterable[Samples]) -> Iterator[NDArray[np.float32]]:
        """Log-probabilities as [frames, labels], a window at a time.

        On a GPU, one window runs while the next is read, and the caller works on the last.
        """

        def hear_one(samples: Samples, own: slice) -> NDArray[np.float32]:
            is_whole = own == slice(0, None)  # Only then may it be short, and go before long work.
            return self.run(_levelled(samples), len(samples) / RATE if is_whole else math.inf)[own]

        with ThreadPoolExecutor(1, "tonearm") as thread:
            running: deque[Future[NDArray[np.float32]]] = deque()
            for window in _windows(chunks):
                running.append(thread.submit(hear_one, *window))
                if len(running) > 1 or self.device.type == "cpu":  # It has no cores to spare.
                    yield running.popleft().result()
            yield from (future.result() for future in running)

    def run(self, samples: Samples, size: float = math.inf) -> NDArray[np.float32]:
        network = self.load()

        def work() -> Work[NDArray[np.float32]]:
            uploaded = torch.tensor(samples, device=self.device)
            return (yield from network(self._ops, uploaded, Pause(self.device))).cpu().numpy()

        return self.jobs.run([work()], size=size)[0]


def _windows(chunks: Iterable[Samples]) -> Iterator[tuple[Samples, slice]]:
    """Each with the frames that are its own, and not its margins."""
    held, count, before = [np.zeros(0, np.float32)], 0, 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk)
        while count >= (size := (before + STRIDE + MARGIN) * HOP + REACH):
            samples = np.concatenate(held) if len(held) > 1 else held[0]
            yield samples[:size], slice(before, before + STRIDE)
            held, before = [samples[(before + STRIDE - MARGIN) * HOP :]], MARGIN
            count = len(held[0])
    if count >= REACH:
        yield np.concatenate(held), slice(before, None)


def _levelled(samples: Samples) -> Samples:
    """The network scales a window as a whole, so it would not hear a quiet voice by a loud one."""

    def around(values: Samples) -> Samples:
        return sliding_window_view(np.pad(values, LEVELLING, "edge"), 2 * LEVELLING + 1)

    peaks = around(loudness(samples)).max(1)
    gains = around(1 / np.maximum(peaks, peaks.max() / MOST_GAIN + 1e-6)).mean(1)
    gains = np.interp(np.arange(len(samples)) / BLOCK, np.arange(len(gains)), gains)
    return np.asarray((samples - samples.mean()) * gains, np.float32)
