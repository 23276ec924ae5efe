"""The one stack of convolutions: channels last, and the same offline as streamed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from tonearm.kernels.ops import Conv, Ops, ResidualUnit, Snake, Span
from tonearm.nn.layers import load_linear, load_norm
from tonearm.weights.quantised import Quantised
from tonearm.weights.tensors import Weights


def load_conv(
    weights: Weights,
    inputs: int,
    outputs: int,
    taps: int,
    *,
    dilation: int = 1,
    bias: bool = True,
    centred: bool = False,
) -> Conv:
    weight = weights("weight", outputs, inputs, taps).transpose(1, 2).flatten(1).contiguous()
    lead = taps // 2 * dilation if centred else 0
    return Conv(weight, weights("bias", outputs) if bias else None, taps, dilation, lead)


def load_strided(
    weights: Weights,
    inputs: int,
    outputs: int,
    stride: int,
    *,
    bias: bool = True,
    centred: bool = False,
) -> Conv:
    """A kernel of two strides, as a plain one over input that has `stride` steps in each row."""
    conv = load_conv(weights, inputs, outputs, 2 * stride, bias=bias)
    # Centred, it straddles three rows, and is zero over the outer halves of two of them.
    weight = F.pad(conv.weight.to(weights.dtype), [centred * stride // 2 * inputs] * 2)
    return Conv(weight, conv.bias, taps=2 + centred, lead=int(centred))


def load_transposed(
    weights: Weights, inputs: int, outputs: int, stride: int, taps: int, *, centred: bool = False
) -> Conv:
    """A transposed conv of `taps` strides, as a plain one with `stride` steps in each output."""
    weight = F.pad(weights("weight", inputs, outputs, taps * stride), [centred * stride // 2] * 2)
    weight = weight.unflatten(2, (-1, stride)).flip(2).permute(3, 1, 2, 0)
    weight = weight.reshape(stride * outputs, -1).contiguous()
    return Conv(weight, weights("bias", outputs).repeat(stride), taps + centred, lead=int(centred))


def load_pointwise(weights: Weights, inputs: int, outputs: int) -> Conv:
    """A linear layer as a conv of one tap, which can keep its sums in fp32."""
    return Conv(weights("weight", outputs, inputs), weights("bias", outputs), taps=1)


def widened(conv: Conv, channels: int, width: int) -> Conv:
    """For inputs whose channels are padded with zeros to `width`, which kernels take faster."""
    assert isinstance(conv.weight, Tensor)
    steps = conv.weight.unflatten(1, (-1, channels))
    return replace(conv, weight=F.pad(steps, (0, width - channels)).flatten(1))


def narrowed(conv: Conv, bits: int) -> Conv:
    """With its weights in no more than `bits`, or in 8."""
    floats = conv.weight
    assert isinstance(floats, Tensor)
    if bits > 8:
        return replace(conv, weight=floats.bfloat16()) if bits == 16 else conv
    shape = len(floats), floats.shape[1], 8
    matrix = Quantised.within(floats.new_empty(Quantised.size(*shape), dtype=torch.int8), *shape)
    matrix.fill(floats)
    return replace(conv, weight=matrix)


def load_snake(weights: Weights, *shape: int) -> Snake:
    alpha, beta = (weights.exact()(name, *shape).flatten().exp() for name in ("alpha", "beta"))
    return Snake(frequency=alpha, gain=1 / (beta + 1e-9))


@dataclass(frozen=True)
class Tails:
    """The last inputs of each conv, by slot, and the span that the batch is about to add."""

    ops: Ops
    pools: Mapping[Conv, Tensor]
    span: Span

    def swap(self, conv: Conv, x: Tensor) -> Tensor | None:
        return self.ops.swap_tail(x, self.pools[conv], self.span) if conv.reach else None


@dataclass(frozen=True)
class Block:
    """A decoder's block changes the rate and then runs its units; an encoder's does the reverse."""

    snake: Snake  # before `resample`
    resample: Conv
    units: list[ResidualUnit]


@dataclass(frozen=True)
class SnakeStack:
    """Between latents and a waveform. Each snake runs at the end of the conv that feeds it."""

    first: Conv
    blocks: list[Block]
    last_snake: Snake
    last: Conv

    def convs(self) -> Iterator[Conv]:
        """Those that need a tail."""
        yield self.first
        for block in self.blocks:
            yield block.resample
            yield from (unit.wide for unit in block.units)
        yield self.last

    def decode(self, ops: Ops, x: Tensor, tails: Tails | None = None) -> Tensor:
        snakes = [*(block.snake for block in self.blocks), self.last_snake]
        _, z = _run(ops, tails, x, self.first, snake=snakes[0], keep_sum=False)
        for block, after in zip(self.blocks, snakes[1:], strict=True):
            snake = block.units[0].snake
            wide = _run(ops, tails, z, block.resample, snake=snake)
            x, z = (steps.view(len(steps), -1, len(snake.gain)) for steps in wide)
            z = _run_units(ops, tails, x, z, block.units, after)
        return _run(ops, tails, z, self.last, dtype=torch.float32)[0]

    def encode(self, ops: Ops, x: Tensor) -> Tensor:
        snakes = [*(block.units[0].snake for block in self.blocks), self.last_snake]
        x, z = ops.conv(x, self.first, snake=snakes[0])
        for block, after in zip(self.blocks, snakes[1:], strict=True):
            z = _run_units(ops, None, x, z, block.units, block.snake)
            x, z = ops.conv(z.view(len(z), -1, block.resample.inputs), block.resample, snake=after)
        return ops.conv(z, self.last, dtype=torch.float32)[0]


def _run(
    ops: Ops, tails: Tails | None, x: Tensor, conv: Conv, **options: Any
) -> tuple[Tensor, Tensor]:
    return ops.conv(x, conv, tails.swap(conv, x) if tails else None, **options)


def _run_units(
    ops: Ops, tails: Tails | None, x: Tensor, z: Tensor, units: Sequence[ResidualUnit], last: Snake
) -> Tensor:
    """`z` is the first unit's snake of `x`. Returns the `last` snake of the units' output."""
    for unit, after in zip(units, [*(unit.snake for unit in units[1:]), last], strict=True):
        past = tails.swap(unit.wide, z) if tails else None
        x, z = ops.residual_unit(x, z, unit, past, after, keep_sum=after is not last)
    return z


class ConvNeXt:
    """A depthwise conv and an MLP, around a residual."""

    def __init__(self, weights: Weights, width: int) -> None:
        self.depthwise = load_conv(weights / "dwconv.conv", 1, width, 7)
        self.norm = load_norm(weights / "norm", width, 1e-6, centred=True)
        self.up = load_linear(weights / "pwconv1", width, 4 * width, bias=True)
        gamma = weights.exact()("gamma", width)
        self.down = load_linear(weights / "pwconv2", 4 * width, width, bias=True, scale=gamma)

    def __call__(self, ops: Ops, x: Tensor, tails: Tails) -> Tensor:
        conv, past = self.depthwise, tails.swap(self.depthwise, x)
        assert past is not None and conv.bias is not None
        windows = torch.cat([past, x], 1).float().unfold(1, conv.taps, 1)
        mixed = ((windows * conv.weight.to(x.dtype)).sum(-1) + conv.bias).to(x.dtype)
        hidden = ops.linear(mixed, self.up, norm=self.norm, activation="gelu")
        return ops.linear(hidden, self.down, residual=x)
