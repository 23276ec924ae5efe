"""The inner loop of every product: a few rows of inputs by four rows of weights, in registers.

Both run along their rows, so weights need no layout of their own. Float weights meet fp32 inputs.
Quantised ones meet 16-bit inputs, in exact integers, at twice the rate of floats.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from tonearm.kernels.cpu.vectors import (
    BF16,
    BITS,
    FLOATS,
    FP32,
    INT4,
    INTS,
    LANES,
    LONG,
    SHORTS,
    accumulate,
    bytes_at,
    load_vector,
    load_weights,
    pick_lanes,
    prefetch,
)
from tonearm.weights.quantised import BLOCK, GROUP

OUTPUTS = 4


def tile(
    builder: Any,
    kind: int,
    rows: int,
    inputs: Any,  # the address of each row of inputs, for each tap
    taps: Any,
    depth: Any,  # values in each tap
    weights: Any,  # the address of the first row
    stride: Any,  # bytes from one row of weights to the next
    steps: Any,  # the address of the first row's steps, for 4-bit weights
    outputs: Any,  # Rows of weights past this many are not read.
    ahead: Any,  # the address from which to prefetch
    pace: Any,  # bytes to prefetch for each vector of weights
    sums: Any,  # Each row's four sums go here,
    sums_stride: Any,  # and the next row's so many floats on.
) -> None:
    add, mul = builder.add, builder.mul
    is_float, bits = kind in (FP32, BF16), BITS[kind]
    vector = LANES if is_float else 2 * LANES
    chunk = BLOCK if kind == INT4 else vector  # values in each turn of the loop
    zero = (FLOATS if is_float else INTS)(None)
    totals = [
        [cgutils.alloca_once_value(builder, zero) for _ in range(OUTPUTS)] for _ in range(rows)
    ]
    last = builder.sub(outputs, LONG(1))
    lines = [
        builder.select(builder.icmp_signed("<", LONG(n), last), LONG(n), last) for n in range(4)
    ]
    firsts = [bytes_at(builder, add(weights, mul(line, stride))) for line in lines]
    step_stride = builder.udiv(stride, LONG(GROUP // 2))
    step_rows = [bytes_at(builder, add(steps, mul(line, step_stride))) for line in lines]
    turns = builder.udiv(depth, LONG(chunk))
    prefetches = -(-OUTPUTS * chunk * bits // 8 // 64)  # for each turn, a cache line apart at most
    gap = builder.udiv(mul(pace, LONG(chunk // vector)), LONG(prefetches))
    ahead = cgutils.alloca_once_value(builder, bytes_at(builder, ahead))

    with cgutils.for_range(builder, taps) as tap:
        cells = (builder.gep(inputs, [add(mul(LONG(r), taps), tap.index)]) for r in range(rows))
        starts = [bytes_at(builder, builder.load(cell)) for cell in cells]
        with cgutils.for_range(builder, turns) as turn:
            overall = add(mul(tap.index, turns), turn.index)
            for _ in range(prefetches):
                prefetch(builder, builder.load(ahead))
                builder.store(builder.gep(builder.load(ahead), [gap]), ahead)
            for k in range(0, chunk, vector):
                size = 4 if is_float else 2
                offset = add(mul(turn.index, LONG(chunk * size)), LONG(k * size))
                xs = [
                    load_vector(builder, x, offset, FLOATS if is_float else SHORTS) for x in starts
                ]
                for n in range(OUTPUTS):
                    w = load_weights(builder, kind, firsts[n], step_rows[n], overall, k)
                    for x, row in zip(xs, totals, strict=True):
                        builder.store(accumulate(builder, builder.load(row[n]), x, w), row[n])

    for r, row in enumerate(totals):
        four = _sum_each(builder, [builder.load(total) for total in row], is_float)
        four = four if is_float else builder.sitofp(four, ir.VectorType(ir.FloatType(), OUTPUTS))
        target = builder.gep(sums, [mul(LONG(r), sums_stride)])
        builder.store(four, builder.bitcast(target, four.type.as_pointer()), align=4)


def _sum_each(builder: Any, vectors: list[Any], is_float: bool) -> Any:
    """The sums of four vectors, as one. Most shuffles are within 128 bits, and so cheap."""
    add, pick = builder.fadd if is_float else builder.add, partial(pick_lanes, builder)

    def merge(a: Any, b: Any, *patterns: tuple[int, ...]) -> Any:
        starts = range(0, LANES, 4)
        return add(*(pick(a, b, [s + lane for s in starts for lane in p]) for p in patterns))

    singles = (0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3)
    pairs = (0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3)
    total = merge(merge(*vectors[:2], *singles), merge(*vectors[2:], *singles), *pairs)
    while (half := total.type.count // 2) >= OUTPUTS:
        total = add(*(pick(total, total, list(range(s, s + half))) for s in (0, half)))
    return total
