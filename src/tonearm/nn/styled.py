"""StyleTTS 2's residual blocks, whose norms take their scales and shifts from a style vector.

Styles are [1, sequences, STYLE_WIDTH]. A block's result may hold anything in its gaps.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Conv, Ops, Packing, Snake, StyledUnit
from tonearm.nn.conv import load_conv, narrowed, widened
from tonearm.weights.quantised import BLOCK
from tonearm.weights.tensors import Weights

STYLE_WIDTH = 128
SLOPE = 0.2
DILATIONS = 1, 3, 5


def padded_width(channels: int) -> int:
    return channels + -channels % BLOCK


class StyleLayers:
    """The linear layers of several norms, as one. Each gives its gammas and then its betas."""

    def __init__(self, norms: Sequence[tuple[Weights, int]]) -> None:
        bits = norms[0][0].at_least(16).bits

        def stacked(name: str, *depth: int) -> Tensor:
            parts = []
            for weights, channels in norms:
                halves = weights(name, 2 * channels, *depth).view(2, channels, -1)
                parts.append(F.pad(halves, (0, 0, 0, padded_width(channels) - channels)))
            return torch.cat([part.view(-1, *depth) for part in parts])

        layer = Conv(stacked("fc.weight", STYLE_WIDTH), stacked("fc.bias"), taps=1)
        self._layer = narrowed(layer, bits)

    def __call__(self, ops: Ops, styles: Tensor) -> Tensor:
        return ops.conv(styles, self._layer, dtype=torch.float32)[0][0]


class StyledBlock:
    """Twice AdaIN, a leaky ReLU and a conv, around a residual. It may double the rate.

    Its input has zeros up to `padded_width(inputs)` channels.
    """

    def __init__(self, weights: Weights, inputs: int, outputs: int, doubles: bool = False) -> None:
        def conv(name: str, channels: int, taps: int) -> Conv:
            plain = load_conv(weights / name, channels, outputs, taps, bias=taps > 1, centred=True)
            return narrowed(widened(plain, channels, padded_width(channels)), weights.bits)

        self._styles = StyleLayers([(weights / "norm1", inputs), (weights / "norm2", outputs)])
        self._first, self._second = conv("conv1", inputs, 3), conv("conv2", outputs, 3)
        self._shortcut = conv("conv1x1", inputs, 1) if inputs != outputs else None
        self._doubling = None  # a depthwise transposed conv's three taps, and its bias
        if doubles:
            taps, bias = weights("pool.weight", inputs, 1, 3)[:, 0].T, weights("pool.bias", inputs)
            self._doubling = F.pad(torch.cat([taps, bias[None]]), (0, -inputs % BLOCK))

    def __call__(self, ops: Ops, x: Tensor, styles: Tensor, packing: Packing) -> Tensor:
        first, second = self._styles(ops, styles).tensor_split([2 * x.shape[2]], 1)
        hidden = ops.adain(x, first, packing, SLOPE)
        if self._shortcut:
            x, _ = ops.conv(x, self._shortcut)
        if self._doubling is not None:
            later, even, odd, bias = self._doubling
            between = bias.addcmul(hidden, odd).addcmul_(hidden.roll(-1, 1), later)
            hidden = torch.stack([bias.addcmul(hidden, even), between], 2).flatten(1, 2)
            x, packing = torch.stack([x, x], 2).flatten(1, 2), packing.upsampled(2)
            hidden = ops.leaky(hidden, packing, 1)
        hidden = ops.adain(ops.conv(hidden, self._first)[0], second, packing, SLOPE)
        return ops.conv(hidden, self._second, residual=x)[0].mul_(0.5**0.5)


class SnakeBlock:
    """A `StyledUnit` of three dilations."""

    def __init__(self, weights: Weights, channels: int, taps: int) -> None:
        norms, convs, snakes = [], [], []
        for index, dilation in enumerate(DILATIONS):
            for side, spacing in ((1, dilation), (2, 1)):
                own = weights / f"convs{side}" / index
                conv = load_conv(own, channels, channels, taps, dilation=spacing, centred=True)
                alpha = weights.exact()(f"alpha{side}.{index}", 1, channels, 1).flatten()
                norms.append((weights / f"adain{side}" / index, channels))
                convs.append(narrowed(conv, weights.bits))
                snakes.append(Snake(frequency=alpha, gain=(1 / alpha).nan_to_num(0, 0, 0)))
        self._styles, self._unit = StyleLayers(norms), StyledUnit(convs, snakes)

    def __call__(self, ops: Ops, x: Tensor, styles: Tensor, packing: Packing) -> Tensor:
        return ops.styled_unit(x, self._unit, self._styles(ops, styles), packing)
