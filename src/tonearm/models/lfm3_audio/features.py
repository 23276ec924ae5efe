"""The mel front end, and the clips of features that the audio encoder reads."""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from tonearm.audio.clip import Samples
from tonearm.audio.mel import mel_filters

RATE, FFT, HOP, MELS = 16_000, 400, 160, 128
STRIDE = 8  # mel frames in a token
ENCODER_POSITIONS = 32_768
ENCODER_REACH = 256  # tokens; its layers together see back 237


@cache
def _analysis() -> tuple[Samples, Tensor]:
    filters = torch.tensor(mel_filters(RATE, FFT, MELS).T)
    return np.hanning(FFT + 1)[:-1].astype(np.float32), filters


def log_mel(samples: Samples, is_last: bool = True) -> Samples:
    """[frames, mels]. Frames are independent, and only the end of the audio is padded."""
    if is_last:
        frames = 1 + math.ceil(max(len(samples) - FFT, 0) / HOP)
        samples = np.pad(samples, (0, FFT + HOP * (frames - 1) - len(samples)))
    if len(samples) < FFT:
        return np.zeros((0, MELS), np.float32)
    window, filters = _analysis()
    cut = np.lib.stride_tricks.sliding_window_view(samples, FFT)[::HOP]
    # A minute at a time, since the transform takes many times the memory of its samples.
    parts = (torch.from_numpy(cut[at : at + 6000] * window) for at in range(0, len(cut), 6000))
    # NumPy's transform is eight times slower, and its products' threads would contend with these.
    spectra = map(torch.fft.rfft, parts)
    mels = np.concatenate([(part.real**2 + part.imag**2) @ filters for part in spectra])
    return np.asarray((np.log10(np.maximum(mels, 1e-12)) + 4) / 4, np.float32)


@dataclass(eq=False)
class Clip:
    features: Samples  # After one token's worth of context, which is ignored if `start` is 0.
    start: int = 0  # The encoder's position; past 0, the clip continues the one before it.
    warm_up: int = 0  # Tokens at its start that only prime the encoder.
    embeddings: Tensor | None = None  # The engine fills these in, once.

    @staticmethod
    def of(samples: Samples) -> "Clip":
        return Clip(np.pad(log_mel(samples), [(STRIDE, 0), (0, 0)]))

    @property
    def tokens(self) -> int:
        return math.ceil(len(self.features) / STRIDE) - 1 - self.warm_up


class LiveClips:
    """Cuts audio that is still arriving into clips of `size` tokens, however it arrives."""

    def __init__(self, size: int) -> None:
        self._frames = size * STRIDE
        self._samples = np.zeros(0, np.float32)
        self._new, self._old = np.zeros((0, MELS), np.float32), np.zeros((STRIDE, MELS), np.float32)
        self._position = self._analysed = 0

    def add(self, samples: Samples, is_last: bool) -> list[Clip]:
        """At the end there is always one more clip, of anything from no tokens to `size`."""
        self._samples = np.concatenate([self._samples, samples])
        # The frames so far may already have covered every sample.
        pads = is_last and len(self._samples) > (FFT - HOP if self._analysed else 0)
        features = log_mel(self._samples, pads)
        self._samples = self._samples[HOP * len(features) :]
        self._analysed += len(features)
        self._new = np.concatenate([self._new, features])
        return [self._cut() for _ in range(len(self._new) // self._frames + is_last)]

    def _cut(self) -> Clip:
        new, self._new = self._new[: self._frames], self._new[self._frames :]
        seen = np.concatenate([self._old, new])
        clip = Clip(seen[len(self._old) - STRIDE :], self._position)
        if self._position + clip.tokens > ENCODER_POSITIONS:  # Only relative positions matter.
            clip = Clip(seen, warm_up=len(self._old) // STRIDE - 1)
        self._position = clip.start + clip.warm_up + clip.tokens
        self._old = seen[-(ENCODER_REACH + 1) * STRIDE :]
        return clip
