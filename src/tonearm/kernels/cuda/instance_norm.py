"""Adaptive instance norm in three kernels: moments by tile, factors by sequence, and applying them.

A channel's mean can be sixty deviations, so squares are always summed about a nearby value.
"""

from functools import partial

import torch
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cuda.convolution import apply_snake, conv
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.packing import count_tiles, find_tile, locate
from tonearm.kernels.ops import ADAIN_EPS, Packing, Snake

TILE = 128  # steps
BLOCK_T = 32  # steps of a tile that a program holds at once
BLOCK_C = 128  # channels of a program that reads a tile
MERGED_TILES, MERGED_CHANNELS = 128, 16  # that a program which makes factors holds at once


def leaky(x: Tensor, packing: Packing, slope: float) -> Tensor:
    return _activate(x.contiguous(), None, packing, slope)


def adain(x: Tensor, styles: Tensor, packing: Packing, activation: Snake | float) -> Tensor:
    x, (_, steps, channels), rows = x.contiguous(), x.shape, packing.rows
    tiles = count_tiles(steps, rows, TILE)
    moments = x.new_empty(tiles, 2, channels, dtype=torch.float32)
    factors = x.new_empty(len(rows), 2, channels, dtype=torch.float32)
    launch(
        _moments,
        (tiles, triton.cdiv(channels, BLOCK_C)),
        *(x, moments, rows, len(rows), packing.rate, packing.extra, channels),
        *(TILE, BLOCK_T, BLOCK_C),
    )
    launch(
        _factors,
        (len(rows), triton.cdiv(channels, MERGED_CHANNELS)),
        *(x, moments, styles, styles.stride(0), factors),
        *(rows, packing.rate, packing.extra, channels),
        *(ADAIN_EPS, TILE, MERGED_TILES, MERGED_CHANNELS),
    )
    return _activate(x, factors, packing, activation)


styled_unit = partial(reference.styled_unit, adain=adain, conv=conv)


def _activate(
    x: Tensor, factors: Tensor | None, packing: Packing, activation: Snake | float
) -> Tensor:
    (_, steps, channels), rows, out = x.shape, packing.rows, torch.empty_like(x)
    if isinstance(activation, Snake):
        settings = activation.frequency, activation.gain, 1.0
    else:
        settings = None, None, float(activation)  # type: ignore[assignment]
    launch(
        _modulate,
        (count_tiles(steps, rows, TILE), triton.cdiv(channels, BLOCK_C)),
        *(x, factors, *settings, out),
        *(rows, len(rows), packing.rate, packing.extra, steps, channels),
        *(TILE, BLOCK_T, BLOCK_C, x.is_cuda),
    )
    return out


@triton.jit(do_not_specialize=["sequences", "count", "rate", "extra"])
def _moments(
    inputs: tl.tensor,
    moments: tl.tensor,
    sequences: tl.tensor,
    count: int,
    rate: int,
    extra: int,
    channels: int,
    TILE: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each tile's sums and sums of squares, about its sequence's middle step."""
    start_next_kernel(OVERLAP)
    c = tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    _, start, length, _, first = find_tile(sequences, count, rate, extra, 0, TILE)
    wait_for_inputs(OVERLAP)
    if first < length:
        pivot = tl.load(inputs + (start + length // 2) * channels + c, c < channels, 0.0)
        sums = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
        squares = tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
        for offset in tl.static_range(0, TILE, BLOCK_T):
            t = first + offset + tl.arange(0, BLOCK_T)[:, None]
            ok = (t < length) & (c < channels)[None, :]
            x = tl.load(inputs + (start + t) * channels + c[None, :], ok, 0.0).to(tl.float32)
            x = tl.where(ok, x - pivot.to(tl.float32)[None, :], 0.0)
            sums += x
            squares += x * x
        target = moments + tl.program_id(0) * 2 * channels + c
        tl.store(target, tl.sum(sums, 0), c < channels)
        tl.store(target + channels, tl.sum(squares, 0), c < channels)


@triton.jit(do_not_specialize=["sequences", "rate", "extra"])
def _factors(
    inputs: tl.tensor,
    moments: tl.tensor,
    styles: tl.tensor,
    style_stride: int,
    factors: tl.tensor,
    sequences: tl.tensor,
    rate: int,
    extra: int,
    channels: int,
    EPS: tl.constexpr,
    TILE: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_C: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """The scale and the shift that normalise each channel of a sequence and apply its style."""
    start_next_kernel(OVERLAP)
    index, c = tl.program_id(0), tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C)
    start, length = locate(sequences, index, rate, extra)
    wait_for_inputs(OVERLAP)
    if length > 0:
        sums = tl.zeros((BLOCK_N, BLOCK_C), tl.float32)
        squares = tl.zeros((BLOCK_N, BLOCK_C), tl.float32)
        tiles = tl.cdiv(length, TILE)
        for first in range(0, tiles, BLOCK_N):
            n = first + tl.arange(0, BLOCK_N)[:, None]
            source = moments + (start // TILE + index + n) * 2 * channels + c[None, :]
            ok = (n < tiles) & (c < channels)[None, :]
            sums += tl.load(source, ok, 0.0)
            squares += tl.load(source + channels, ok, 0.0)
        pivot = tl.load(inputs + (start + length // 2) * channels + c, c < channels, 0.0)
        offset = tl.sum(sums, 0) / length
        variance = tl.maximum(tl.sum(squares, 0) / length - offset * offset, 0.0)
        style = styles + index * style_stride + c
        scale = (1 + tl.load(style, c < channels, 0.0)) / tl.sqrt(variance + EPS)
        shift = tl.load(style + channels, c < channels, 0.0)
        shift -= (pivot.to(tl.float32) + offset) * scale
        tl.store(factors + index * 2 * channels + c, scale, c < channels)
        tl.store(factors + (index * 2 + 1) * channels + c, shift, c < channels)


@triton.jit(do_not_specialize=["sequences", "count", "rate", "extra", "steps"])
def _modulate(
    inputs: tl.tensor,
    factors: tl.tensor,
    frequency: tl.tensor,
    gain: tl.tensor,
    slope: float,
    out: tl.tensor,
    sequences: tl.tensor,
    count: int,
    rate: int,
    extra: int,
    steps: int,
    channels: int,
    TILE: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
    FAST_SINE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    c = (tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C))[None, :]
    index, start, length, extent, first = find_tile(sequences, count, rate, extra, steps, TILE)
    wait_for_inputs(OVERLAP)
    if factors is not None:
        source, is_made = factors + index * 2 * channels + c, (c < channels) & (length > 0)
        scale, shift = tl.load(source, is_made, 0.0), tl.load(source + channels, is_made, 0.0)
    for offset in tl.static_range(0, TILE, BLOCK_T):
        t = first + offset + tl.arange(0, BLOCK_T)[:, None]
        at = (start + t) * channels + c
        y = tl.load(inputs + at, (t < length) & (c < channels), 0.0).to(tl.float32)
        if factors is not None:
            y = y * scale + shift
        if gain is not None:
            y = apply_snake(y, frequency, gain, c % channels, FAST_SINE)
        else:
            y = tl.where(y > 0, y, y * slope)
        tl.store(out + at, tl.where(t < length, y, 0.0), (t < extent) & (c < channels))
