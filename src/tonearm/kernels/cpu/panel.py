"""The inner loop of a product whose weights were laid out for it: six rows by one panel of outputs.

Each input is spread over a vector and meets a row of the panel, so no sum crosses a vector. Whole
numbers go two inputs at a time, at twice the rate of floats.
"""

from typing import Any

from numba import types
from numba.core import cgutils
from torch import Tensor

from tonearm.kernels.cpu.language import primitive
from tonearm.kernels.cpu.vectors import (
    FLOATS,
    INT,
    INTS,
    LANES,
    LONG,
    PAIRWISE,
    ROWS,
    SHORTS,
    accumulate,
    bytes_at,
    load_vector,
    pick_lanes,
    spread,
)

PANEL_ROWS = 6
VECTORS = 4 if ROWS == 6 else 2  # What 32 registers hold, or 16.
PANEL_WIDTH = VECTORS * LANES
UNROLL = 4  # turns, each of four bytes of a row


def in_panels(matrix: Tensor) -> Tensor:
    """[..., outputs, depth] in fp32 or int16, in the order that `multiply_panel` reads it."""
    together = 4 // matrix.itemsize
    split = matrix.reshape(-1, VECTORS, LANES, matrix.shape[-1] // together, together)
    order = (0, 3, 1, 2, 4) if PAIRWISE else (0, 3, 1, 4, 2)
    return split.permute(order).contiguous()


def _multiply(
    builder: Any,
    is_whole: bool,
    inputs: Any,  # the address of the first row
    stride: Any,  # bytes from one row to the next
    size: Any,  # bytes in a row
    panel: Any,  # its address
    scales: Any,  # Each output's sum is multiplied by its own,
    unit: Any,  # and by this.
    sums: Any,
    sums_stride: Any,  # floats
) -> None:
    add, mul, vector_size = builder.add, builder.mul, 4 * LANES
    kind, sum_kind = (SHORTS, INTS) if is_whole else (FLOATS, FLOATS)
    totals = [
        [cgutils.alloca_once_value(builder, sum_kind(None)) for _ in range(VECTORS)]
        for _ in range(PANEL_ROWS)
    ]
    rows = [bytes_at(builder, add(inputs, mul(LONG(r), stride))) for r in range(PANEL_ROWS)]
    with cgutils.for_range_slice(builder, LONG(0), size, LONG(4 * UNROLL)) as (first, _):
        for offset in (add(first, LONG(4 * turn)) for turn in range(UNROLL)):
            line = bytes_at(builder, add(panel, mul(offset, LONG(PANEL_WIDTH))))
            weights = [
                load_vector(builder, line, LONG(n * vector_size), kind) for n in range(VECTORS)
            ]
            for row, own in zip(rows, totals, strict=True):
                x = spread(builder, load_vector(builder, row, offset, INT), INTS)
                x = builder.bitcast(x, kind)
                if is_whole and not PAIRWISE:
                    x = pick_lanes(builder, x, x, [0] * LANES + [1] * LANES)
                for weight, total in zip(weights, own, strict=True):
                    builder.store(accumulate(builder, builder.load(total), x, weight), total)

    for n in range(VECTORS):
        scale = load_vector(builder, scales, LONG(n * LANES), FLOATS)
        scale = builder.fmul(scale, spread(builder, unit, FLOATS))
        for r, own in enumerate(totals):
            total = builder.load(own[n])
            total = builder.sitofp(total, FLOATS) if is_whole else total
            cell = builder.gep(sums, [add(mul(LONG(r), sums_stride), LONG(n * LANES))])
            cell = builder.bitcast(cell, FLOATS.as_pointer())
            builder.store(builder.fmul(total, scale), cell, align=4)


@primitive
def multiply_panel(is_whole: Any, *arguments: Any) -> Any:
    def emit(builder: Any, _: Any, is_whole: Any, *arguments: Any) -> None:
        with builder.if_else(cgutils.is_not_null(builder, is_whole)) as (whole, floating):
            with whole:
                _multiply(builder, True, *arguments)
            with floating:
                _multiply(builder, False, *arguments)

    return types.void, emit
