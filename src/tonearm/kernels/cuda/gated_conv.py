"""A gated depthwise convolution and the update of its tail, as one kernel."""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.ops import Span


def short_conv(x: Tensor, kernel: Tensor, tails: Tensor | None, span: Span) -> Tensor:
    (batch, length, _), (taps, width) = x.shape, kernel.shape
    out = x.new_empty(batch, length, width)
    steps, channels = (1, 256) if length == 1 else (32, 32)
    launch(
        _short_conv,
        (batch, triton.cdiv(width, channels)),
        x.contiguous(),
        kernel,
        tails,
        out,
        span.rows,
        span.rows.stride(0),
        length,
        WIDTH=width,
        TAPS=taps,
        BLOCK_T=steps,
        BLOCK_TAIL=triton.next_power_of_2(taps - 1),
        BLOCK_C=channels,
    )
    return out


@triton.jit
def _gated(
    inputs: tl.tensor,
    tail: tl.tensor,
    t: tl.tensor,
    ok: tl.tensor,
    has_past: tl.tensor,
    WIDTH: tl.constexpr,
) -> tl.tensor:
    """What the conv reads at steps `t`. `tail` points just past the steps before the first."""
    at, is_new = inputs + t * 3 * WIDTH, ok & (t >= 0)
    product = tl.load(at, is_new, 0.0).to(tl.float32) * tl.load(at + 2 * WIDTH, is_new, 0.0)
    value = product.to(inputs.dtype.element_ty)
    if tail is not None:
        value = tl.where(t >= 0, value, tl.load(tail + t * WIDTH, ok & (t < 0) & has_past, 0.0))
    return value


@triton.jit(do_not_specialize=["spans", "span_stride", "length"])
def _short_conv(
    inputs: tl.tensor,
    kernel: tl.tensor,
    tails: tl.tensor,
    out: tl.tensor,
    spans: tl.tensor,
    span_stride: int,
    length: int,
    WIDTH: tl.constexpr,
    TAPS: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_TAIL: tl.constexpr,
    BLOCK_C: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    row, c = tl.program_id(0), (tl.program_id(1) * BLOCK_C + tl.arange(0, BLOCK_C))[None, :]
    inputs, span = inputs + row * length * 3 * WIDTH + c, spans + row * span_stride
    wait_for_inputs(OVERLAP)

    has_past, count = tl.load(span + 1) > 0, tl.load(span + 2)
    if tails is not None:
        tails += (tl.load(span) + 1) * (TAPS - 1) * WIDTH + c
        back = tl.arange(0, BLOCK_TAIL)[:, None] - (TAPS - 1)
        is_tail = (back < 0) & (c < WIDTH)
        kept = _gated(inputs, tails, count + back, is_tail, has_past, WIDTH)
    for first in range(0, length, BLOCK_T):
        t = first + tl.arange(0, BLOCK_T)[:, None]
        ok, y = (t < length) & (c < WIDTH), tl.zeros((BLOCK_T, BLOCK_C), tl.float32)
        for tap in tl.static_range(TAPS):
            weight = tl.load(kernel + tap * WIDTH + c, c < WIDTH, 0.0).to(tl.float32)
            y += weight * _gated(inputs, tails, t + tap - (TAPS - 1), ok, has_past, WIDTH)
        y *= tl.load(inputs + (3 * t + 1) * WIDTH, ok, 0.0)
        tl.store(out + (row * length + t) * WIDTH + c, y, ok)
    if tails is not None:
        tl.debug_barrier()  # Other threads read the rows that this one overwrites.
        tl.store(tails + back * WIDTH, kept, is_tail)
