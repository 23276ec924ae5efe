"""A channels-last convolution as one matrix product, with bias, residual and snake fused in."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.matrices import MANY, load_factors, unpack
from tonearm.kernels.ops import Conv, ResidualUnit, Snake, Span

Tile = tuple[int, int, int, int, int]  # rows, outputs and channels; warps and pipeline stages
UNIT_TILES = {96: (128, 96, 32, 4, 3), 128: (128, 128, 64, 4, 3), 192: (64, 192, 64, 4, 3)}
LEAST_FUSED = 2**14  # rows; fewer would leave much of the card idle


def swap_tail(x: Tensor, tails: Tensor, span: Span) -> Tensor:
    batch, length, channels = x.shape
    reach = tails.shape[1]
    past = x.new_empty(batch, reach, channels)
    launch(
        _swap_tail,
        (batch, triton.cdiv(channels, 64)),
        x.contiguous(),
        tails,
        past,
        span.rows,
        span.rows.stride(0),
        length,
        length // span.length,
        reach,
        channels,
        BLOCK_T=max(8, triton.next_power_of_2(reach)),
        BLOCK_C=64,
    )
    return past


def conv(
    x: Tensor,
    layer: Conv,
    past: Tensor | None = None,
    *,
    residual: Tensor | None = None,
    snake: Snake | None = None,
    keep_sum: bool = True,
    dtype: torch.dtype | None = None,
    unit: ResidualUnit | None = None,
) -> tuple[Tensor, Tensor]:
    """With a unit, whose wide conv is `layer`, its inner snake and narrow conv come in between."""
    batch, length, channels = x.shape
    rows, width = batch * length, len(layer.weight)
    z = x.new_empty(batch, length, width, dtype=dtype)
    y = torch.empty_like(z) if snake and keep_sum else None
    (weight, scales, _), layout = unpack(layer.weight)
    tile = UNIT_TILES[width] if unit else _tile(rows if scales is None else MANY, width, channels)
    block_m, block_n, block_k, warps, stages = tile
    main = 1 << block_n.bit_length() - 1
    launch(
        _conv,
        (triton.cdiv(rows, block_m) * triton.cdiv(width, block_n),),
        *(x.contiguous(), past, weight, scales, layout["STRIDE"], layer.bias),
        *_parameters(unit.inner_snake if unit else None),
        *((unit.narrow.weight, unit.narrow.bias) if unit else (None, None)),
        None if residual is None else residual.contiguous(),
        *(*_parameters(snake), y, z, rows, length),
        *(layer.taps, layer.dilation, layer.reach, channels, width),
        len(snake.gain) if snake else width,
        BLOCK_M=block_m,
        MAIN_N=main,
        REST_N=block_n - main,
        BLOCK_K=block_k,
        FAST_SINE=x.is_cuda,
        num_warps=warps,
        num_stages=stages,
    )
    return z if y is None else y, z


def residual_unit(
    x: Tensor, z: Tensor, unit: ResidualUnit, past: Tensor | None, snake: Snake, keep_sum: bool
) -> tuple[Tensor, Tensor]:
    """With few channels a unit is bound by memory, and one program can hold them all."""
    if x.shape[2] not in UNIT_TILES or x.shape[0] * x.shape[1] < LEAST_FUSED:
        return reference.residual_unit(x, z, unit, past, snake, keep_sum, conv)
    return conv(z, unit.wide, past, residual=x, snake=snake, keep_sum=keep_sum, unit=unit)


def _parameters(snake: Snake | None) -> tuple[Tensor | None, Tensor | None]:
    return (snake.frequency, snake.gain) if snake else (None, None)


def _tile(rows: int, width: int, channels: int) -> Tile:
    block_k = 64 if channels % 64 == 0 else 32
    if width <= 16:
        return 128, 16, block_k, 4, 3
    # Large tiles would leave most of the card idle.
    if rows * width <= 2**16 and channels % 256 == 0:
        return 16, 16, 256, 2, 5
    if rows * width <= 2**19:
        return 64, 32, 128 if channels % 128 == 0 else block_k, 4, 4
    if rows * width <= 2**20:
        return 64, 64, block_k, 4, 6
    if width % 128 and width % 96 == 0:
        return 128, 96, block_k, 4, 3
    return 128, 64 if width % 128 else 128, block_k, 4, 3


@triton.jit
def _sine(x: tl.tensor, FAST: tl.constexpr) -> tl.tensor:
    if FAST:
        # The hardware sine is accurate only near zero, and the period of sin² is pi.
        x -= tl.floor(x * 0.3183098861837907 + 0.5) * 3.141592653589793
        x = tl.inline_asm_elementwise("sin.approx.f32 $0, $1;", "=r,r", [x], tl.float32, True, 1)
    else:
        x = tl.sin(x)
    return x


@triton.jit
def apply_snake(
    y: tl.tensor, frequency: tl.tensor, gain: tl.tensor, n: tl.tensor, FAST: tl.constexpr
) -> tl.tensor:
    wave = _sine(y * tl.load(frequency + n), FAST)
    return y + tl.load(gain + n) * wave * wave


@triton.jit
def _biases(bias: tl.tensor, n: tl.tensor, width: int, BLOCK_M: tl.constexpr) -> tl.tensor:
    return load_factors(bias, n, n < width, 0.0).broadcast_to(BLOCK_M, n.shape[1])


@triton.jit(do_not_specialize=["rows", "length", "taps", "dilation", "reach"])
def _conv(
    inputs: tl.tensor,
    past: tl.tensor,
    weight: tl.tensor,
    scales: tl.tensor,
    stride: int,
    bias: tl.tensor,
    inner_frequency: tl.tensor,
    inner_gain: tl.tensor,
    narrow: tl.tensor,
    narrow_bias: tl.tensor,
    residual: tl.tensor,
    frequency: tl.tensor,
    gain: tl.tensor,
    sums: tl.tensor,
    out: tl.tensor,
    rows: int,
    length: int,
    taps: int,
    dilation: int,
    reach: int,
    channels: int,
    width: int,
    period: int,
    BLOCK_M: tl.constexpr,
    MAIN_N: tl.constexpr,
    REST_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    FAST_SINE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """A block is a power of two wide, so 96 or 192 outputs are held in two parts."""
    start_next_kernel(OVERLAP)
    across = tl.cdiv(width, MAIN_N + REST_N)
    m = (tl.program_id(0) // across * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    first = tl.program_id(0) % across * (MAIN_N + REST_N)
    parts = [first + tl.arange(0, MAIN_N)[None, :]]
    if REST_N:
        parts += [first + MAIN_N + tl.arange(0, REST_N)[None, :]]
    step = m % length
    past_row = (m // length + 1) * reach + step
    if scales is None:
        totals = [_biases(bias, part, width, BLOCK_M) for part in parts]
    else:
        totals = [_biases(None, part, width, BLOCK_M) for part in parts]
    wait_for_inputs(OVERLAP)

    turns = tl.cdiv(channels, BLOCK_K)
    for turn in range(taps * turns):
        tap = turn // turns
        back = reach - tap * dilation
        c = turn % turns * BLOCK_K + tl.arange(0, BLOCK_K)
        source, ok = inputs + (m - back) * channels, m < rows
        if past is not None:
            source = tl.where(step >= back, source, past + (past_row - back) * channels)
        else:
            ok &= (step >= back) & (step - back < length)
        x = tl.load(source + c[None, :], ok & (c < channels)[None, :], 0.0)
        added = []
        for i in tl.static_range(len(parts)):
            columns = weight + parts[i] * stride + tap * channels + c[:, None]
            w = tl.load(columns, (parts[i] < width) & (c < channels)[:, None], 0)
            added += [tl.dot(x, w.to(x.dtype), totals[i])]
        totals = added

    if scales is not None:
        scaled = []
        for i in tl.static_range(len(parts)):
            unit = load_factors(scales, parts[i], parts[i] < width, 1.0)
            scaled += [totals[i] * unit + _biases(bias, parts[i], width, BLOCK_M)]
        totals = scaled

    if narrow is not None:
        hidden = []
        for i in tl.static_range(len(parts)):
            bent = apply_snake(totals[i], inner_frequency, inner_gain, parts[i], FAST_SINE)
            hidden += [bent.to(narrow.dtype.element_ty)]
    for i in tl.static_range(len(parts)):
        n, y = parts[i], totals[i]
        if narrow is not None:
            y = _biases(narrow_bias, n, width, BLOCK_M)
            for j in tl.static_range(len(parts)):
                y = tl.dot(hidden[j], tl.load(narrow + n * width + tl.trans(parts[j])), y)
        at, inside = m * width + n, (m < rows) & (n < width)
        if residual is not None:
            y += tl.load(residual + at, inside, 0.0).to(tl.float32)
        if sums is not None:
            tl.store(sums + at, y, inside)
        if gain is not None:
            y = apply_snake(y, frequency, gain, n % period, FAST_SINE)
        tl.store(out + at, y, inside)


@triton.jit(do_not_specialize=["spans", "span_stride", "length", "rate", "reach"])
def _swap_tail(
    inputs: tl.tensor,
    tails: tl.tensor,
    past: tl.tensor,
    spans: tl.tensor,
    span_stride: int,
    length: int,
    rate: int,
    reach: int,
    channels: int,
    BLOCK_T: tl.constexpr,
    BLOCK_C: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    row = tl.program_id(0)
    t = tl.arange(0, BLOCK_T)[:, None]
    c = (tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C))[None, :]
    ok = (t < reach) & (c < channels)
    wait_for_inputs(OVERLAP)

    span = spans + row * span_stride
    slot, has_past, end = tl.load(span), tl.load(span + 1) > 0, tl.load(span + 2) * rate
    tail = tails + (slot * reach + t) * channels + c
    source = end + t - reach
    tl.store(past + (row * reach + t) * channels + c, tl.load(tail, ok & has_past, 0.0), ok)
    kept = tl.load(tail + end * channels, ok & has_past & (source < 0), 0.0)
    fresh = tl.load(inputs + (row * length + source) * channels + c, ok & (source >= 0), 0.0)
    tl.debug_barrier()  # Other threads read the rows that this one overwrites.
    tl.store(tail, tl.where(source < 0, kept, fresh), ok)
