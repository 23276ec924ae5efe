"""The ops that keep the last steps of a conv's input for its next call."""

from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels.cpu.language import Floats, Ints, address, at, helper, kernel
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.ops import Span


def swap_tail(x: Tensor, tails: Tensor, span: Span) -> Tensor:
    past, rows = tails.new_empty(len(x), *tails.shape[1:]), span.rows.int()
    sizes = x.shape[1], x.shape[1] // span.length, *tails.shape[1:]
    launch(_swap_tail, len(x), x.contiguous(), tails, past, rows, rows.stride(0), *sizes)
    return past


def short_conv(x: Tensor, kernel: Tensor, tails: Tensor | None, span: Span) -> Tensor:
    (batch, length, _), (taps, width), x = x.shape, kernel.shape, x.contiguous()
    gated, out = (x.new_empty(batch, length, width) for _ in range(2))
    launch(_gate, batch * length, x, gated, width)
    past = None if tails is None else swap_tail(gated, tails, span)
    launch(_convolve, batch * length, x, gated, past, kernel, out, length, taps, width)
    return out


@helper
def _step(
    past: Floats, x: Floats, row: int, step: int, length: int, reach: int, width: int
) -> Floats:
    """Steps below 0 are in the past."""
    if step < 0:
        return at(past, (row * reach + reach + step) * width)
    return at(x, (row * length + step) * width)


@kernel
def _swap_tail(
    row: int,
    x: Floats,
    tails: Floats,
    past: Floats,
    spans: Ints,
    span_stride: int,
    length: int,
    rate: int,
    reach: int,
    width: int,
) -> None:
    span = at(spans, row * span_stride)
    tail, before, has_past = (
        at(tails, span[0] * reach * width),
        at(past, row * reach * width),
        span[1] > 0,
    )
    for k in range(reach * width):
        before[k] = tail[k] if has_past else f32(0)
    for index in range(reach):
        source = _step(past, x, row, span[2] * rate - reach + index, length, reach, width)
        for k in range(width):
            tail[index * width + k] = source[k]


@kernel
def _gate(step: int, x: Floats, gated: Floats, width: int) -> None:
    for k in range(width):
        gated[step * width + k] = x[3 * step * width + k] * x[(3 * step + 2) * width + k]


@kernel
def _convolve(
    task: int,
    x: Floats,
    gated: Floats,
    past: Floats,
    kernel: Floats,
    out: Floats,
    length: int,
    taps: int,
    width: int,
) -> None:
    (row, step), y = divmod(task, length), at(out, task * width)
    for k in range(width):
        y[k] = 0
    for tap in range(0 if address(past) else max(0, taps - 1 - step), taps):
        source = _step(past, gated, row, step + tap + 1 - taps, length, taps - 1, width)
        for k in range(width):
            y[k] += source[k] * kernel[tap * width + k]
    for k in range(width):
        y[k] *= x[(3 * task + 1) * width + k]
