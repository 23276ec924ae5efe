"""Adaptive instance norm: moments by block of steps, factors by sequence, and applying them.

A channel's mean can be sixty deviations, so squares are always summed about a nearby value.
"""

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels.cpu.language import Floats, address, at, from_bits, helper, kernel
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.maths import sine_squared
from tonearm.kernels.cpu.products import large
from tonearm.kernels.ops import ADAIN_EPS, Packing, Snake

BLOCK = 96  # steps in a task


def leaky(x: Tensor, packing: Packing, slope: float) -> Tensor:
    x, out = x.contiguous(), with_clear_gaps(x, packing)
    for steps in packing.slices():
        _activate(x[0, steps], None, slope, out[0, steps])
    return out


def adain(x: Tensor, styles: Tensor, packing: Packing, activation: Snake | float) -> Tensor:
    x, out = x.contiguous(), with_clear_gaps(x, packing)
    for steps, style in zip(packing.slices(), styles, strict=False):
        _activate(
            x[0, steps], factors_of(moments_of(x[0, steps]), style), activation, out[0, steps]
        )
    return out


def with_clear_gaps(like: Tensor, packing: Packing) -> Tensor:
    """A new tensor whose sequences are yet to be written."""
    out, slices = large(*like.shape), packing.slices()
    for steps, end in zip(slices, [*(later.start for later in slices[1:]), None], strict=True):
        out[:, steps.stop : end] = 0
    return out


def new_moments(blocks: int, channels: int) -> Tensor:
    """For each block of steps: its means, its sums of squares about them, and its count."""
    return torch.empty(blocks, 2 * channels + 1)


def moments_of(x: Tensor) -> Tensor:
    moments = new_moments(-(-len(x) // BLOCK), x.shape[1])
    launch(_moments, len(moments), x, moments, *x.shape)
    return moments


def factors_of(moments: Tensor, style: Tensor) -> Tensor:
    """The scales, and then the shifts, that normalise each channel and apply the style."""
    factors = torch.empty(len(style))
    launch(_factors, 1, moments, style, factors, len(moments), len(style) // 2)
    return factors


def _activate(x: Tensor, factors: Tensor | None, activation: Snake | float, out: Tensor) -> None:
    tasks = -(-len(x) // BLOCK)
    if isinstance(activation, Snake):
        launch(
            _modulate, tasks, x, out, *x.shape, factors, 1.0, activation.frequency, activation.gain
        )
    else:
        launch(_modulate, tasks, x, out, *x.shape, factors, float(activation))


@helper
def measure(x: Floats, steps: int, channels: int, moments: Floats) -> None:
    """One block's row of `new_moments`."""
    means, squares = moments, at(moments, channels)
    for c in range(channels):
        means[c] = squares[c] = f32(0)
    for step in range(steps):
        row = at(x, step * channels)
        for c in range(channels):
            deviation = row[c] - x[c]
            means[c] += deviation
            squares[c] += deviation * deviation
    for c in range(channels if steps else 0):
        offset = means[c] / f32(steps)
        squares[c] -= offset * means[c]
        means[c] = x[c] + offset
    moments[2 * channels] = f32(steps)


@helper
def styled_snake(
    x: Floats, y: Floats, channels: int, factors: Floats, frequency: Floats, gain: Floats
) -> None:
    for c in range(channels):
        value = x[c] * factors[c] + factors[channels + c]
        y[c] = value + gain[c] * sine_squared(frequency[c] * value)


@kernel
def _moments(task: int, x: Floats, moments: Floats, steps: int, channels: int) -> None:
    count, own = min(BLOCK, steps - task * BLOCK), at(moments, task * (2 * channels + 1))
    measure(at(x, task * BLOCK * channels), count, channels, own)


@kernel
def _factors(
    task: int, moments: Floats, style: Floats, factors: Floats, blocks: int, channels: int
) -> None:
    squares, means, total = factors, at(factors, channels), f32(0)
    for c in range(channels):
        squares[c] = means[c] = f32(0)
    for block in range(blocks):  # Chan's rule for merging moments
        own = at(moments, block * (2 * channels + 1))
        share = own[2 * channels] / (total + own[2 * channels])
        for c in range(channels):
            difference = own[c] - means[c]
            squares[c] += own[channels + c] + difference * difference * total * share
            means[c] += difference * share
        total += own[2 * channels]
    for c in range(channels):
        scale = (f32(1) + style[c]) / np.sqrt(squares[c] / total + f32(ADAIN_EPS))
        factors[c], factors[channels + c] = scale, style[channels + c] - means[c] * scale


@kernel
def _modulate(
    task: int,
    inputs: Floats,
    out: Floats,
    steps: int,
    channels: int,
    factors: Floats,
    slope: int,
    frequency: Floats,
    gain: Floats,
) -> None:
    for step in range(task * BLOCK, min(steps, (task + 1) * BLOCK)):
        x, y = at(inputs, step * channels), at(out, step * channels)
        if address(gain):
            styled_snake(x, y, channels, factors, frequency, gain)
            continue
        for c in range(channels):
            value = x[c] * factors[c] + factors[channels + c] if address(factors) else x[c]
            y[c] = value if value > f32(0) else value * from_bits(slope)
