"""Norms, and rounding a product's inputs to 16 bits."""

import numpy as np
import torch
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels.cpu.language import (
    Floats,
    Real,
    Shorts,
    address,
    at,
    from_bits,
    helper,
    kernel,
    nearest,
    to_bits,
)
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.ops import Norm
from tonearm.weights.quantised import BLOCK, PEAK, Quantised

TASK_SIZE = 16_384  # values


def norm(x: Tensor, norm: Norm, residual: Tensor | None = None) -> Tensor:
    x, out = x.contiguous(), x.new_empty(x.shape)
    rows, width = x.numel() // x.shape[-1], x.shape[-1]
    share = max(1, TASK_SIZE // width)
    launch(
        _norm,
        -(-rows // share),
        *(x, out, None if residual is None else residual.contiguous()),
        *(norm.weight, norm.bias, float(norm.eps), norm.is_centred),
        *(rows, share, width),
    )
    return out


def to_16_bits(x: Tensor, weights: Quantised, taps: int = 1) -> tuple[Tensor, Tensor]:
    """Padded rows of whole numbers, and each row's unit.

    The unit is as fine as 16 bits allow, unless a sum with these weights could then pass 32.
    A conv sums across rows, so with several taps all rows share the coarsest unit.
    """
    rows, width = x.numel() // x.shape[-1], x.shape[-1]
    padded, share = width + -width % BLOCK, max(1, TASK_SIZE // width)
    out, units = x.new_empty(rows, padded, dtype=torch.int16), x.new_empty(rows)
    most = 2**31 // (PEAK if weights.steps is None else 8 * PEAK) // taps - padded
    arguments = -(-rows // share), x, out, units, rows, share, width, padded, most
    launch(_round, *arguments)
    if taps > 1:
        launch(_round, *arguments, units.amax())
    return out, units


@helper
def normalise(
    x: Floats, out: Floats, weight: Floats, eps: Real, is_centred: int, width: int
) -> None:
    mean = squares = f32(0)
    if is_centred:
        for k in range(width):
            mean += x[k]
        mean /= f32(width)
    for k in range(width):
        squares += (x[k] - mean) * (x[k] - mean)
    scale = f32(1) / np.sqrt(squares / f32(width) + eps)
    for k in range(width):
        out[k] = (x[k] - mean) * scale * weight[k]


@helper
def add(out: Floats, terms: Floats, first: int, count: int) -> None:
    """If there are any terms."""
    if address(terms):
        for k in range(count):
            out[k] += terms[first + k]


@kernel
def _norm(
    task: int,
    x: Floats,
    out: Floats,
    residual: Floats,
    weight: Floats,
    bias: Floats,
    eps: int,
    is_centred: int,
    rows: int,
    share: int,
    width: int,
) -> None:
    for row in range(task * share, min(rows, (task + 1) * share)):
        y = at(out, row * width)
        normalise(at(x, row * width), y, weight, from_bits(eps), is_centred, width)
        add(y, bias, 0, width)
        add(y, residual, row * width, width)


@kernel
def _round(
    task: int,
    inputs: Floats,
    out: Shorts,
    units: Floats,
    rows: int,
    share: int,
    width: int,
    padded: int,
    most: int,
    shared_unit: Floats,
) -> None:
    for row in range(task * share, min(rows, (task + 1) * share)):
        x, y = at(inputs, row * width), at(out, row * padded)
        peak, total = np.int32(0), f32(0)
        for k in range(width):
            peak = max(
                peak, to_bits(abs(x[k]))
            )  # NaN has the highest bits, and so reaches the unit.
            total += abs(x[k])
        unit = from_bits(peak) / f32(32_766)
        unit = total / f32(most) if total / f32(most) > unit else unit
        unit = shared_unit[0] if address(shared_unit) else unit
        units[row], scale = unit, f32(1) / unit if unit > f32(1e-30) else f32(0)
        for k in range(width):
            y[k] = np.int32(nearest(x[k] * scale))
        for k in range(width, padded):
            y[k] = 0
