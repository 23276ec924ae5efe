"""A 20-point STFT and its inverse over packed sentences, as products with their bases."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Packing

SIZE, HOP = 20, 5
EDGE, BINS = SIZE // 2, SIZE // 2 + 1


class Stft:
    """Frames are centred, so a sentence has one more than it has hops."""

    def __init__(self, device: torch.device) -> None:
        window = torch.hann_window(SIZE, dtype=torch.float64)
        angles = 2 * math.pi / SIZE * torch.arange(SIZE).double()[:, None] * torch.arange(BINS)
        is_real = torch.arange(BINS) % EDGE == 0  # the first bin and the last
        forward = window[:, None] * torch.cat([angles.cos(), -angles.sin() * ~is_real], 1)
        inverse = forward.T * torch.where(is_real, 1, 2).repeat(2)[:, None] / SIZE
        self._forward, self._inverse, self._squares = (
            table.float().contiguous().to(device) for table in (forward, inverse, window.square())
        )

    def analyse(self, samples: Tensor, packing: Packing) -> Tensor:
        """[samples / HOP, 2 * BINS]: magnitudes, then angles. `packing` counts samples."""
        padded, reach = F.pad(samples, (EDGE, EDGE)), torch.arange(EDGE, device=samples.device) + 1
        firsts = packing.starts[:, None] + EDGE
        lasts = firsts + packing.lengths[:, None] - 1
        padded[firsts - reach], padded[lasts + reach] = (
            padded[firsts + reach],
            padded[lasts - reach],
        )
        real, imaginary = (padded.unfold(0, SIZE, HOP)[:-1] @ self._forward).chunk(2, 1)
        # A real bin's angle is pi or 0. Adding 0 clears a -0, which would make it -pi.
        angles = torch.atan2(imaginary + 0.0, real)
        return torch.cat([(real * real + imaginary * imaginary).sqrt_(), angles], 1)

    def synthesize(self, magnitudes: Tensor, angles: Tensor, packing: Packing) -> Tensor:
        """`packing` counts frames."""
        is_inside = packing.places(len(angles))[2][:, None]
        magnitudes = magnitudes.where(is_inside, 0)
        frames = (
            torch.cat([magnitudes * angles.cos(), magnitudes * angles.sin()], 1) @ self._inverse
        )
        return _overlapped(frames) / _overlapped(is_inside * self._squares).clamp_(min=1e-6)


def _overlapped(frames: Tensor) -> Tensor:
    hops, lead = SIZE // HOP, EDGE // HOP
    parts = F.pad(frames, (0, 0, hops - 1 - lead, lead)).view(-1, hops, HOP)
    first, *rest = (parts[hops - 1 - hop :, hop][: len(frames)] for hop in range(hops))
    return sum(rest, first).flatten()
