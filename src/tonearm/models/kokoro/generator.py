"""iSTFTNet: from 80 steps a second, and the spectrum of the source, to samples."""

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Ops, Packing
from tonearm.models.kokoro.stft import BINS, Stft
from tonearm.nn.conv import load_conv, load_strided, load_transposed, narrowed, widened
from tonearm.nn.styled import SnakeBlock
from tonearm.runtime.packed_stage import Sliced
from tonearm.weights.tensors import Weights

WIDTHS, STRIDES, TAPS = (512, 256, 128), (10, 6), (3, 7, 11)
SPECTRUM_WIDTH = 32  # with padding
SLOPE, LAST_SLOPE = 0.1, 0.01


class Generator:
    def __init__(self, weights: Weights, stft: Stft) -> None:
        self._stft, self._ups, self._blocks = stft, [], []
        for level, stride in enumerate(STRIDES):
            inputs, outputs = WIDTHS[level : level + 2]
            up = load_transposed(weights / "ups" / level, inputs, outputs, stride, 2, centred=True)
            self._ups.append(narrowed(up, weights.bits))
            own = [weights / "resblocks" / (len(TAPS) * level + n) for n in range(len(TAPS))]
            self._blocks.append([*map(SnakeBlock, own, [outputs] * len(TAPS), TAPS)])
        convs, channels = weights / "noise_convs", 2 * BINS
        coarse = load_strided(convs / 0, channels, WIDTHS[1], STRIDES[1], centred=True)
        fine = load_conv(convs / 1, channels, WIDTHS[2], 1)
        self._source_convs = [widened(conv, channels, SPECTRUM_WIDTH) for conv in (coarse, fine)]
        self._source_blocks = [
            SnakeBlock(weights / "noise_res" / level, WIDTHS[level + 1], TAPS[level + 1])
            for level in range(len(STRIDES))
        ]
        self._head = load_conv(weights / "conv_post", WIDTHS[2], channels, 7, centred=True)

    def __call__(
        self, ops: Ops, x: Tensor, spectrum: Tensor, timbre: Tensor, packing: Packing
    ) -> Sliced[Tensor]:
        coarse = packing.upsampled(STRIDES[0])
        fine = coarse.upsampled(STRIDES[1], extra=1)
        spectrum = F.pad(spectrum.to(x.dtype), (0, SPECTRUM_WIDTH - 2 * BINS))
        spectra = [ops.leaky(spectrum[None], fine, 1)] * len(STRIDES)
        del spectrum  # Each large tensor goes once it is used, since they set the peak of memory.
        for level, (before, after) in enumerate([(packing, coarse), (coarse, fine)]):
            x, _ = ops.conv(ops.leaky(x, before, SLOPE), self._ups[level])
            x = x.view(1, -1, WIDTHS[level + 1])
            if after.extra:  # Each sentence gains a reflected step in front.
                x[:, after.starts - 1] = x[:, after.starts + 1]
                x = x.roll(1, 1)
            yield
            source, _ = ops.conv(spectra.pop().view(1, x.shape[1], -1), self._source_convs[level])
            x += self._source_blocks[level](ops, source, timbre, after)
            del source
            x = yield from self._mean_of_blocks(ops, x, level, timbre, after)
        head, _ = ops.conv(ops.leaky(x, fine, LAST_SLOPE), self._head, dtype=torch.float32)
        logs, angles = head[0].chunk(2, 1)
        return self._stft.synthesize(logs.exp(), angles.sin(), fine)

    def _mean_of_blocks(
        self, ops: Ops, x: Tensor, level: int, timbre: Tensor, packing: Packing
    ) -> Sliced[Tensor]:
        first, *rest = self._blocks[level]
        yield
        total = first(ops, x, timbre, packing)
        for block in rest:
            yield
            total += block(ops, x, timbre, packing)
        return total.mul_(1 / len(TAPS))
