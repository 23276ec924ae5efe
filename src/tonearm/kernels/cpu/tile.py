"""The inner loop of every product: a few rows of inputs by four rows of weights, in registers.

Both run along their rows, so weights need no layout of their own. Float weights meet fp32 inputs.
Quantised ones meet 16-bit inputs, in exact integers, at twice the rate of floats.
"""

from functools import partial
from itertools import product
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
    lead: Any,  # Prefetching starts so many bytes on from each row of weights,
    passes: Any,  # and goes at this fraction of the speed of reading.
    sums: Any,  # Each row's four sums go here,
    spacing: Any,  # so many floats apart,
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
    pace = builder.udiv(add(LONG(chunk * bits // 8 - 1), passes), passes)

    with cgutils.for_range(builder, taps) as tap:
        cells = (builder.gep(inputs, [add(mul(LONG(r), taps), tap.index)]) for r in range(rows))
        starts = [bytes_at(builder, builder.load(cell)) for cell in cells]
        with cgutils.for_range(builder, turns) as turn:
            overall = add(mul(tap.index, turns), turn.index)
            for first in firsts:
                later = builder.gep(first, [add(lead, mul(overall, pace))])
                prefetch(builder, later, is_fleeting=rows <= 2 and not is_float)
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

    fours = [_sum_each(builder, list(map(builder.load, row)), is_float) for row in totals]
    kind_of_four = ir.VectorType(ir.FloatType(), OUTPUTS)
    fours = fours if is_float else [builder.sitofp(four, kind_of_four) for four in fours]
    targets = [builder.gep(sums, [mul(LONG(r), sums_stride)]) for r in range(rows)]
    with builder.if_else(builder.icmp_signed("==", spacing, LONG(1))) as (together, apart):
        with together:
            for four, target in zip(fours, targets, strict=True):
                builder.store(four, builder.bitcast(target, kind_of_four.as_pointer()), align=4)
        with apart:
            for (four, target), n in product(zip(fours, targets, strict=True), range(OUTPUTS)):
                cell = builder.gep(target, [mul(LONG(n), spacing)])
                builder.store(builder.extract_element(four, LONG(n)), cell)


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
