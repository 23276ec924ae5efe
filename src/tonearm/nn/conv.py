"""The one stack of convolutions: causal, channels last, and the same offline as streamed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from tonearm.kernels.ops import Conv, Ops, Snake, Span
from tonearm.nn.layers import load_linear, load_norm
from tonearm.weights.tensors import Weights


def load_conv(
    weights: Weights, inputs: int, outputs: int, taps: int, *, dilation: int = 1, bias: bool = True
) -> Conv:
    weight = weights("weight", outputs, inputs, taps).transpose(1, 2).flatten(1).contiguous()
    return Conv(weight, weights("bias", outputs) if bias else None, taps, dilation)


def load_strided(
    weights: Weights, inputs: int, outputs: int, stride: int, *, bias: bool = True
) -> Conv:
    """A kernel of two strides, as two taps over input that has `stride` steps in each row."""
    conv = load_conv(weights, inputs, outputs, 2 * stride, bias=bias)
    return Conv(conv.weight, conv.bias, taps=2)


def load_transposed(weights: Weights, inputs: int, outputs: int, stride: int, taps: int) -> Conv:
    """A transposed conv of `taps` strides, as a plain one with `stride` steps in each output."""
    weight = weights("weight", inputs, outputs, taps * stride).unflatten(2, (taps, stride))
    weight = weight.flip(2).permute(3, 1, 2, 0).reshape(stride * outputs, taps * inputs)
    return Conv(weight.contiguous(), weights("bias", outputs).repeat(stride), taps)


def load_snake(weights: Weights, channels: int) -> Snake:
    alpha, beta = (weights.exact()(name, channels).exp() for name in ("alpha", "beta"))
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
class ResidualUnit:
    """x + narrow(inner_snake(wide(snake(x))))"""

    snake: Snake
    wide: Conv
    inner_snake: Snake
    narrow: Conv


@dataclass(frozen=True)
class UpsamplingBlock:
    snake: Snake
    upsample: Conv
    units: list[ResidualUnit]


@dataclass(frozen=True)
class SnakeDecoder:
    """Latents to a waveform. Each snake runs at the end of the conv that feeds it."""

    first: Conv
    blocks: list[UpsamplingBlock]
    last_snake: Snake
    last: Conv

    def convs(self) -> Iterator[Conv]:
        """Those that need a tail."""
        yield self.first
        for block in self.blocks:
            yield block.upsample
            yield from (unit.wide for unit in block.units)
        yield self.last

    def __call__(self, ops: Ops, x: Tensor, tails: Tails) -> Tensor:
        def run(conv: Conv, z: Tensor, snake: Snake) -> Tensor:
            return ops.conv(z, conv, tails.swap(conv, z), snake=snake, keep_sum=False)[1]

        block_snakes = [*(block.snake for block in self.blocks), self.last_snake]
        z = run(self.first, x, block_snakes[0])
        for block, after_block in zip(self.blocks, block_snakes[1:], strict=True):
            snakes = [*(unit.snake for unit in block.units), after_block]
            wide = ops.conv(z, block.upsample, tails.swap(block.upsample, z), snake=snakes[0])
            x, z = (steps.view(len(steps), -1, len(snakes[0].gain)) for steps in wide)
            for unit, after in zip(block.units, snakes[1:], strict=True):
                z = run(unit.wide, z, unit.inner_snake)
                is_read = after is not after_block
                x, z = ops.conv(z, unit.narrow, residual=x, snake=after, keep_sum=is_read)
        return ops.conv(z, self.last, tails.swap(self.last, z), dtype=torch.float32)[0]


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
        mixed = ((windows * conv.weight).sum(-1) + conv.bias).to(x.dtype)
        hidden = ops.linear(mixed, self.up, norm=self.norm, activation="gelu")
        return ops.linear(hidden, self.down, residual=x)
