"""The signal that excites the generator: nine harmonics of the pitch, and noise."""

import math

import torch
from torch import Tensor

from tonearm.kernels.ops import Packing
from tonearm.kernels.reference import hashed_uniform
from tonearm.weights.tensors import Weights

RATE = 24_000
STEP = 300  # samples for each value of the pitch
HARMONICS, AMPLITUDE = 9, 0.1
LOWEST_PITCH = 10  # Hz; at or below it, a step is unvoiced.
VOICED_NOISE, UNVOICED_NOISE = 0.003, AMPLITUDE / 3  # deviations, in each harmonic
TURN = 2**32  # Phase is summed in whole numbers, where fp32 would drift in a long sentence.


class HarmonicSource:
    def __init__(self, weights: Weights) -> None:
        exact, device = weights.exact() / "l_linear", weights.device
        self._shares, self._bias = exact("weight", 1, HARMONICS)[0], exact("bias", 1)
        self._multiples = torch.arange(1, HARMONICS + 1).to(device)[:, None]
        # Samples from a step's middle, in its first half and in its second.
        self._offsets = (torch.arange(STEP) - (STEP - 1) / 2).view(2, -1).to(device)

    def __call__(self, pitch: Tensor, seeds: Tensor | None, packing: Packing) -> Tensor:
        """`STEP` samples for each step of the pitch, with no noise if there are no seeds."""
        owners, positions, is_inside = packing.places(len(pitch))
        is_voiced = (pitch > LOWEST_PITCH)[:, None]
        sines = self._phases(pitch * is_inside, positions).sin_()
        wave = sines.mul_(self._shares[:, None, None]).sum(0) * (AMPLITUDE * is_voiced)
        if seeds is not None:
            # Nine independent noises, each by its share, are one noise of this deviation.
            deviation = torch.where(is_voiced, VOICED_NOISE, UNVOICED_NOISE) * self._shares.norm()
            wave.addcmul_(_gaussian(seeds[owners], positions), deviation)
        return wave.add_(self._bias).tanh_().flatten()

    def _phases(self, pitch: Tensor, positions: Tensor) -> Tensor:
        """[harmonics, steps, STEP] in radians. Phase runs straight between steps' middles."""
        speeds = (self._multiples * pitch / RATE) % 1  # turns a sample
        advances = (speeds * TURN).round().long() * STEP % TURN
        totals = advances.cumsum(1)
        firsts = torch.arange(len(pitch), device=pitch.device) - positions
        middles = (totals - (totals - advances)[:, firsts]) % TURN / TURN
        # It stands still before the first middle and, since a gap has no pitch, after the last.
        slopes = torch.stack([speeds * (positions > 0), speeds.roll(-1, 1)], 2)
        phases = (2 * math.pi * middles)[..., None, None]
        return phases.addcmul(2 * math.pi * slopes[..., None], self._offsets).flatten(2)


def _gaussian(seeds: Tensor, positions: Tensor) -> Tensor:
    """By Box and Muller's method, from a hash, so that a sentence's noise ignores its batch."""
    places = torch.arange(STEP, device=seeds.device)
    first, second = hashed_uniform(seeds[:, None], positions[:, None], places).chunk(2, 1)
    radius, angle = (-2 * first.log()).sqrt_(), 2 * math.pi * second
    return torch.cat([radius * angle.cos(), radius * angle.sin()], 1)
