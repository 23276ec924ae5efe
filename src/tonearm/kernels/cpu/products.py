"""Linear layers and convolutions as one kernel: a linear layer is a convolution with one tap.

A task multiplies a block of rows, which stays in the cache, by a stretch of weights, which passes
through it once. So one row runs at the speed of memory, and many at the speed of arithmetic.
"""

import math

import numpy as np
import torch
from numba import types
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cpu import norms
from tonearm.kernels.cpu.language import Bytes, Floats, Longs, address, at, helper, kernel, scratch
from tonearm.kernels.cpu.launch import launch, threads
from tonearm.kernels.cpu.maths import gelu, gelu_tanh, sigmoid, sine_squared
from tonearm.kernels.cpu.tile import OUTPUTS, tile
from tonearm.kernels.cpu.vectors import BF16, BITS, FP32, INT4, INT8, LANES, ROWS, variants
from tonearm.kernels.ops import Activation, Conv, Linear, Norm, Snake
from tonearm.weights.quantised import BLOCK, GROUP, Matrix, Quantised

ACTIVATIONS = None, "silu", "gelu", "swiglu", "gelu_tanh"
SILU, GELU, SWIGLU, GELU_TANH = 1, 2, 3, 4
BLOCK_ROWS, BLOCK_OUTPUTS, MAX_TAPS = 48, 128, 12
WIDE_BLOCK = 1024  # Outputs that the same room holds for one pass's rows.
TASK_SIZE = 2**21  # Bytes of weights times rows, past which a thread's share is split.
# From this many floats, glibc gives memory back when it is freed. Tensors of half the size ask
# for as many, or its heap would keep them; pages that are never touched cost nothing.
MAPPED = 2**23
AHEAD = 2048  # Bytes by which a lone pass's prefetching leads.

_add, _tile = norms.add, variants(tile, FP32, BF16, INT8, INT4)
_new_sums = scratch(types.float32, BLOCK_ROWS * BLOCK_OUTPUTS)
_new_row = scratch(types.float32, WIDE_BLOCK)
_new_addresses = scratch(types.int64, BLOCK_ROWS * MAX_TAPS)


def linear(
    x: Tensor,
    layer: Linear,
    *,
    norm: Norm | None = None,
    activation: Activation | None = None,
    residual: Tensor | None = None,
    gate: Tensor | None = None,
    is_batch_invariant: bool = False,  # This kernel always is.
) -> Tensor:
    x, weight, units = norms.norm(x, norm) if norm else x.contiguous(), layer.weight, None
    if not _fits(weight, x.shape[-1]):
        return reference.linear(x, layer, activation=activation, residual=residual, gate=gate)
    out = x.new_empty(*x.shape[:-1], len(weight) // (2 if activation == "swiglu" else 1))
    if isinstance(weight, Quantised):
        x, units = norms.to_16_bits(x, weight)
    finish = layer.bias, ACTIVATIONS.index(activation), gate, residual, out, None
    _launch(x.view(1, -1, x.shape[-1]), units, None, weight, (1, 1, 0), *finish, None)
    return out


def conv(
    x: Tensor,
    layer: Conv,
    past: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    snake: Snake | None = None,
    keep_sum: bool = True,
    dtype: torch.dtype | None = None,
) -> tuple[Tensor, Tensor]:
    x, weight, units = x.contiguous(), layer.weight, None
    if isinstance(weight, Quantised):
        fits = layer.inputs % BLOCK == 0 and past is None
    else:
        fits = _fits(weight, layer.inputs)
    if not fits or layer.taps > MAX_TAPS:
        return reference.conv(x, layer, past, residual=residual, snake=snake, keep_sum=keep_sum)
    z = large(*x.shape[:2], len(weight))
    y = large(*z.shape) if snake and keep_sum else z
    if isinstance(weight, Quantised):
        whole, units = norms.to_16_bits(x, weight, layer.taps)
        x = whole.view(x.shape)
    finish = layer.bias, 0, None, residual, None if snake and y is z else y, z if snake else None
    shape = layer.taps, layer.dilation, layer.reach
    _launch(x, units, past, weight, shape, *finish, snake)
    return y, z


def large(*shape: int) -> Tensor:
    """NumPy asks for huge pages, which saves a codec a tenth of its time in page faults."""
    count = math.prod(shape)
    array = np.empty(16 + (count if count < MAPPED // 2 else max(count, MAPPED)), f32)
    return torch.from_numpy(array[-array.ctypes.data % 64 // 4 :][:count]).view(shape)


def _fits(weight: Matrix, depth: int) -> bool:
    return isinstance(weight, Quantised) or (depth % LANES == 0 and weight.is_contiguous())


def _launch(
    x: Tensor,
    units: Tensor | None,
    past: Tensor | None,
    weight: Matrix,
    shape: tuple[int, int, int],
    bias: Tensor | None,
    activation: int,
    gate: Tensor | None,
    residual: Tensor | None,
    out: Tensor | None,
    snaked: Tensor | None,
    snake: Snake | None,
) -> None:
    if isinstance(weight, Quantised):
        kind = INT8 if weight.steps is None else INT4
        values, scales, steps = weight.values, weight.scales, weight.steps
    else:
        kind = FP32 if weight.dtype == torch.float32 else BF16
        values, scales, steps = weight, None, None
    batch, length, depth = x.shape
    width = len(weight) // (2 if activation == SWIGLU else 1)
    blocks, count = -(-batch * length // BLOCK_ROWS), threads()
    turns = min(4, max(1, values.nbytes * batch * length // (TASK_SIZE * count)))
    stretches = -(-count * turns // max(blocks, 1))
    stretch = -(-width // stretches // 16) * 16
    launch(
        _product,
        blocks * -(-width // stretch),
        *(x, units, None if past is None else past.contiguous()),
        x.new_zeros(depth) if shape[0] > 1 else None,
        *(batch * length, length, depth, *shape),
        *(kind, values, scales, steps, width, stretch),
        *(bias, activation, gate, None if residual is None else residual.contiguous(), out, snaked),
        *((snake.frequency, snake.gain, len(snake.gain)) if snake else ()),
    )


@helper
def _multiply(
    kind: int,
    inputs: Longs,
    rows: int,
    taps: int,
    depth: int,
    weights: Bytes,
    steps: Bytes,
    first: int,
    outputs: int,
    sums: Floats,
    room: int,
) -> None:
    """Each pass over four rows of weights prefetches its share of the next four.

    A lone pass takes rows that are far apart, because memory serves four streams faster than one.
    """
    stride, passes, tiles = taps * depth * BITS[kind] // 8, -(-rows // ROWS), -(-outputs // OUTPUTS)
    spacing, hop, lead = (tiles, 1, AHEAD) if passes == 1 else (1, OUTPUTS, OUTPUTS * stride)
    for n in range(0, tiles * hop, hop):
        own = address(weights) + (first + n) * stride
        own_steps = address(steps) + (first + n) * (depth // GROUP)
        left, share = -(-(outputs - n) // spacing), stride // passes
        for index in range(passes):
            row = index * ROWS
            _tile(
                kind,
                min(ROWS, rows - row),
                at(inputs, row * taps),
                taps,
                depth,
                own,
                spacing * stride,
                own_steps,
                left,
                lead + index * share,
                passes,
                at(sums, row * room + n),
                spacing,
                room,
            )


@helper
def _activate(y: Floats, values: Floats, activation: int, count: int) -> None:
    if activation == GELU:
        for k in range(count):
            y[k] = gelu(y[k])
    elif activation == GELU_TANH:
        for k in range(count):
            y[k] = gelu_tanh(y[k])
    elif activation:
        for k in range(count):
            y[k] *= sigmoid(y[k])
    if activation == SWIGLU:
        for k in range(count):
            y[k] *= values[k]


@kernel
def _product(
    task: int,
    x: Bytes,
    units: Floats,
    past: Bytes,
    zeros: Bytes,
    all_rows: int,
    length: int,
    depth: int,
    taps: int,
    dilation: int,
    reach: int,
    kind: int,
    weights: Bytes,
    scales: Floats,
    steps: Bytes,
    width: int,
    stretch: int,
    bias: Floats,
    activation: int,
    gate: Floats,
    residual: Floats,
    out: Floats,
    snaked: Floats,
    frequencies: Floats,
    gains: Floats,
    period: int,
) -> None:
    block, part = divmod(task, -(-width // stretch))
    top, size = block * BLOCK_ROWS, depth * (4 if kind <= BF16 else 2)
    rows, inputs = min(BLOCK_ROWS, all_rows - top), _new_addresses()
    for row in range(rows):
        item, step = divmod(top + row, length)
        for tap in range(taps):
            source, where = step + tap * dilation - reach, address(zeros)
            if 0 <= source < length:
                where = address(x) + (item * length + source) * size
            elif source < 0 and address(past):
                where = address(past) + (item * reach + reach + source) * size
            inputs[row * taps + tap] = where

    sums, values, frequency, gain = _new_sums(), _new_sums(), _new_row(), _new_row()
    end, room = min(width, (part + 1) * stretch), WIDE_BLOCK if rows <= ROWS else BLOCK_OUTPUTS
    for n in range(part * stretch, end, room):
        count = min(room, end - n)
        for side in range(2 if activation == SWIGLU else 1):
            first, results = n + side * width, values if side else sums
            _multiply(kind, inputs, rows, taps, depth, weights, steps, first, count, results, room)
            for row in range(rows):
                y = at(results, row * room)
                if address(scales):
                    unit = units[top + row]
                    for k in range(count):
                        y[k] *= unit * scales[first + k]
                _add(y, bias, first, count)
        for k in range(count if period else 0):
            frequency[k], gain[k] = frequencies[(n + k) % period], gains[(n + k) % period]
        for row in range(rows):
            y, place = at(sums, row * room), (top + row) * width + n
            _activate(y, at(values, row * room), activation, count)
            for k in range(count if address(gate) else 0):
                y[k] *= gate[n + k]
            _add(y, residual, place, count)
            for k in range(count if address(out) else 0):
                out[place + k] = y[k]
            for k in range(count if period else 0):
                snaked[place + k] = y[k] + gain[k] * sine_squared(frequency[k] * f32(y[k]))
