"""A styled unit's convs, with half the multiplications, by Winograd's F(4, 4).

Four outputs of four taps take 7 products rather than 16: inputs and taps are each transformed to
seven points, multiplied point by point, and transformed back. A longer conv is groups of four taps,
and a dilated one is a plain conv over each of its interleaved subsequences.

A task applies AdaIN and the snake as it reads its inputs, and takes the next AdaIN's moments as it
writes, so each conv is one pass over memory. Quantised weights are multiplied in 16 bits.
"""

from dataclasses import dataclass
from weakref import WeakKeyDictionary

import numpy as np
import torch
import torch.nn.functional as F
from numba import types
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cpu import instance_norm, norms, products
from tonearm.kernels.cpu.instance_norm import measure, styled_snake
from tonearm.kernels.cpu.language import (
    Bytes,
    Floats,
    Real,
    Shorts,
    address,
    at,
    helper,
    kernel,
    nearest,
    scratch,
)
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.panel import PANEL_ROWS, PANEL_WIDTH, in_panels, multiply_panel
from tonearm.kernels.ops import Conv, Packing, Snake, StyledUnit
from tonearm.weights.quantised import Quantised

TILE, POINTS = 4, 7  # outputs, and taps in a group; products
MAX_GROUPS, MAX_CHANNELS = 3, 256
TASK_SIZE = 6144  # tiles times channels, so that a task's values stay in a core's cache
# A dot product is at most the product of its vectors' lengths, so these keep sums within 32 bits.
WEIGHT_LENGTH, INPUT_LENGTH = 32_700, 65_400
PEAK = 32_767


def _powers(count: int) -> Tensor:
    """Of each point, the last being infinity. These points amplify rounding by about 12 dB."""
    rows = [[point**power for power in range(count)] for point in (0, 1, -1, 2, -2, 0.5)]
    return torch.tensor([*rows, [0] * (count - 1) + [1]], dtype=torch.float64)


TO_POINTS = _powers(POINTS).inverse().T.float().contiguous()
FROM_POINTS = _powers(TILE).T.float().contiguous()

_HALO = (MAX_GROUPS - 1) * MAX_CHANNELS
_new_steps = scratch(types.float32, TILE * (TASK_SIZE + _HALO + MAX_CHANNELS))
_new_point, _new_wholes = (
    scratch(kind, TASK_SIZE + _HALO) for kind in (types.float32, types.int16)
)
_new_sums = scratch(types.float32, POINTS * TASK_SIZE)


@dataclass(frozen=True)
class _Transformed:
    panels: Tensor
    scales: Tensor  # [points, outputs]


_transformed: WeakKeyDictionary[Conv, _Transformed] = WeakKeyDictionary()


def styled_unit(x: Tensor, unit: StyledUnit, styles: Tensor, packing: Packing) -> Tensor:
    channels, taps = x.shape[2], max(conv.taps for conv in unit.convs)
    if channels % PANEL_WIDTH or channels > MAX_CHANNELS or taps > TILE * MAX_GROUPS:
        return reference.styled_unit(x, unit, styles, packing, instance_norm.adain, products.conv)
    x, out = x.contiguous(), instance_norm.with_clear_gaps(x, packing)
    for steps, own_styles in zip(packing.slices(), styles, strict=False):
        stream, hidden = x[0, steps], products.large(steps.stop - steps.start, channels)
        moments = instance_norm.moments_of(stream)
        for index, style in enumerate(own_styles.chunk(len(unit.convs))):
            layer = instance_norm.factors_of(moments, style), unit.snakes[index], unit.convs[index]
            if index % 2 == 0:
                moments = _run(stream, *layer, None, hidden)
            else:
                moments = _run(hidden, *layer, stream, out[0, steps])
                stream = out[0, steps]
    return out


def _run(
    x: Tensor, factors: Tensor, snake: Snake, conv: Conv, residual: Tensor | None, out: Tensor
) -> Tensor:
    """Returns the moments of `out`, which may be `residual`."""
    if conv not in _transformed:
        _transformed[conv] = _transform(conv)
    weights, (steps, channels) = _transformed[conv], x.shape
    tiles = TASK_SIZE // channels // PANEL_ROWS * PANEL_ROWS
    tasks = conv.dilation * -(-steps // (conv.dilation * TILE * tiles))
    moments = instance_norm.new_moments(tasks, channels)
    launch(
        _convolve,
        tasks,
        *(x, factors, snake.frequency, snake.gain, steps, channels, tiles),
        *(conv.taps, conv.dilation, TO_POINTS, FROM_POINTS),
        *(weights.panels, weights.scales, weights.panels.dtype == torch.int16),
        *(conv.bias, residual, out, moments),
    )
    return moments


def _transform(conv: Conv) -> _Transformed:
    taps = conv.weight.to(torch.float32).unflatten(1, (conv.taps, -1))
    groups = F.pad(taps, (0, 0, 0, -conv.taps % TILE)).unflatten(1, (-1, TILE))
    points = torch.einsum("pt,ogti->pogi", _powers(TILE).float(), groups).flatten(2)
    if not isinstance(conv.weight, Quantised):
        return _Transformed(in_panels(points), torch.ones(points.shape[:2]))
    scales = (points.norm(dim=2) / WEIGHT_LENGTH).clamp(min=1e-30).contiguous()
    return _Transformed(in_panels((points / scales[..., None]).round_().short()), scales)


@helper
def _combine(shares: Floats, rows: Floats, out: Floats, channels: int) -> None:
    """A sum of seven rows, each by its share."""
    a, b, c, d, e, f, g = (
        shares[0],
        shares[1],
        shares[2],
        shares[3],
        shares[4],
        shares[5],
        shares[6],
    )
    for n in range(channels):
        total = a * rows[n] + b * rows[channels + n] + c * rows[2 * channels + n]
        total += d * rows[3 * channels + n] + e * rows[4 * channels + n]
        out[n] = total + f * rows[5 * channels + n] + g * rows[6 * channels + n]


@helper
def _round(x: Floats, out: Shorts, rows: int, channels: int, groups: int) -> Real:
    """To whole numbers as large as the sums allow. Returns their unit, which is NaN if any is."""
    longest = total = f32(0)
    for row in range(rows):
        squares = f32(0)
        for n in range(channels):
            squares += x[row * channels + n] * x[row * channels + n]
        longest, total = max(longest, squares), total + squares
    unit = np.sqrt(longest) / min(f32(PEAK), f32(INPUT_LENGTH) / np.sqrt(f32(groups)))
    scale = f32(1) / unit if unit > f32(1e-30) else f32(0)
    for n in range(rows * channels):
        out[n] = np.int32(nearest(x[n] * scale))
    return unit if total == total else total


@kernel
def _convolve(
    task: int,
    x: Floats,
    factors: Floats,
    frequency: Floats,
    gain: Floats,
    length: int,
    channels: int,
    most_tiles: int,
    taps: int,
    dilation: int,
    to_points: Floats,
    from_points: Floats,
    panels: Bytes,
    scales: Floats,
    is_whole: int,
    bias: Floats,
    residual: Floats,
    out: Floats,
    moments: Floats,
) -> None:
    block, phase = divmod(task, dilation)
    first, groups = phase + block * most_tiles * TILE * dilation, -(-taps // TILE)
    count = min(most_tiles * TILE, max(0, -(-(length - first) // dilation)))
    tiles = -(-count // (TILE * PANEL_ROWS)) * PANEL_ROWS
    steps, point, wholes, sums = _new_steps(), _new_point(), _new_wholes(), _new_sums()

    for row in range(TILE * (tiles + groups) - 1):
        source, y = first + (row - taps // 2) * dilation, at(steps, row * channels)
        if 0 <= source < length:
            styled_snake(at(x, source * channels), y, channels, factors, frequency, gain)
        else:
            for n in range(channels):
                y[n] = f32(0)

    # Tiles are as far apart as groups of taps, so a tile's later groups read the tiles after it.
    rows, stride = tiles + groups - 1, channels * (2 if is_whole else 4)
    for p in range(POINTS):
        for row in range(rows):
            own = at(steps, row * TILE * channels)
            _combine(at(to_points, p * POINTS), own, at(point, row * channels), channels)
        unit = _round(point, wholes, rows, channels, groups) if is_whole else f32(1)
        inputs = address(wholes) if is_whole else address(point)
        for n in range(0, channels, PANEL_WIDTH):
            panel = address(panels) + (p * channels + n) * groups * stride
            for tile in range(0, tiles, PANEL_ROWS):
                multiply_panel(
                    is_whole,
                    inputs + tile * stride,
                    stride,
                    groups * stride,
                    panel,
                    at(scales, p * channels + n),
                    unit,
                    at(sums, (tile * POINTS + p) * channels + n),
                    POINTS * channels,
                )

    for row in range(count):
        y, place = at(steps, row * channels), (first + row * dilation) * channels
        own = at(sums, row // TILE * POINTS * channels)
        _combine(at(from_points, row % TILE * POINTS), own, y, channels)
        norms.add(y, bias, 0, channels)
        norms.add(y, residual, place, channels)
        for n in range(channels):
            out[place + n] = y[n]
    measure(steps, count, channels, at(moments, task * (2 * channels + 1)))
