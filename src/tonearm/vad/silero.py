"""Silero VAD: how likely each 32 ms of 16 kHz audio is to be speech. It runs on the CPU."""

from functools import cache
from importlib.metadata import distribution

import numpy as np
import torch
import torch.nn.functional as F
from safetensors.torch import load_file
from torch import Tensor

from tonearm.audio.clip import Samples

RATE = 16_000
FRAME, CONTEXT = 512, 64  # samples
BATCH = 256  # frames: the convs take them all at once, and only the LSTM goes one by one.
WINDOW, SPECTRA, STRIDES, WIDTH = 256, 4, (1, 2, 2, 1), 128

State = tuple[Tensor, Tensor] | None


class Network:
    def __init__(self, tensors: dict[str, Tensor]) -> None:
        # Its first conv is a windowed Fourier transform, whose lowest row is the window itself.
        self._window = tensors["stft_conv.weight"][0, 0]
        # A frame has so few steps that each conv is fastest as one matrix over all of them.
        self._layers, steps = [], SPECTRA
        for index, stride in enumerate(STRIDES, 1):
            kernel, bias = tensors[f"conv{index}.weight"], tensors[f"conv{index}.bias"]
            impulses = torch.eye(steps * kernel.shape[1]).unflatten(1, (steps, -1))
            responses = F.conv1d(impulses.mT, kernel, stride=stride, padding=1).mT
            steps = responses.shape[1]
            self._layers.append((responses.flatten(1).T.contiguous(), bias.repeat(steps)))
        self._lstm = torch.nn.LSTM(WIDTH, WIDTH, device="meta")
        cell = {name: tensors[f"lstm_cell.{name[:-3]}"] for name in self._lstm.state_dict()}
        self._lstm.load_state_dict(cell, assign=True)
        self._last = tensors["final_conv.weight"][..., 0], tensors["final_conv.bias"]

    def __call__(self, frames: Tensor, state: State) -> tuple[Tensor, State]:
        windows = F.pad(frames, (0, CONTEXT), "reflect").unfold(1, WINDOW, WINDOW // 2)
        spectra = torch.fft.rfft(windows * self._window)
        x = (spectra.real.square() + spectra.imag.square()).sqrt().flatten(1)
        for layer in self._layers:
            x = F.linear(x, *layer).relu()
        x, state = self._lstm(x, state)
        return F.linear(x.relu(), *self._last).sigmoid()[:, 0], state


@cache
def _network() -> Network:
    # Importing the makers' package would set torch to one thread for the whole process.
    path = distribution("silero-vad").locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return Network(load_file(str(path)))


class Scorer:
    """One stream's state. Its scores are the same however the audio is cut into chunks."""

    def __init__(self) -> None:
        self._held = np.zeros(CONTEXT, np.float32)
        self._state: State = None

    @torch.inference_mode()
    def add(self, samples: Samples, is_last: bool = False) -> Samples:
        """A probability for each frame that is now whole. Silence completes the last one."""
        held = np.concatenate([self._held, samples], dtype=np.float32)
        if is_last:
            held = np.pad(held, (0, (CONTEXT - len(held)) % FRAME))
        scores = np.empty((len(held) - CONTEXT) // FRAME, np.float32)
        for first in range(0, len(scores), BATCH):
            frames = torch.from_numpy(held).unfold(0, CONTEXT + FRAME, FRAME)[first : first + BATCH]
            batch, self._state = _network()(frames, self._state)
            scores[first : first + BATCH] = batch.numpy()
        self._held = held[len(scores) * FRAME :].copy()
        return scores
