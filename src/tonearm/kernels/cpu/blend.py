"""Attention's inner loop: a few rows of sums, each adding up the same rows by its own weights."""

from typing import Any

from numba.core import cgutils

from tonearm.kernels.cpu.vectors import (
    BITS,
    FLOATS,
    LANES,
    LONG,
    accumulate,
    bytes_at,
    load_weights,
    prefetch,
    spread,
)


def blend(
    builder: Any,
    kind: int,
    rows: int,
    sums: Any,  # rows of `width` floats, which are added to
    weights: Any,
    weight_row: Any,  # floats from one row's weights to the next row's,
    weight_step: Any,  # and from one weight to the next
    count: Any,  # weights in a row
    values: Any,  # the address of the first row that is weighed
    stride: Any,  # bytes from one of those to the next
    width: Any,
    ahead: Any = None,  # the address of rows to prefetch
) -> None:
    add, mul, size = builder.add, builder.mul, LANES * BITS[kind] // 8
    vectors, sums = builder.udiv(width, LONG(LANES)), builder.bitcast(sums, FLOATS.as_pointer())

    def columns(first: Any, across: int) -> None:
        turns = [add(first, LONG(n)) for n in range(across)]
        cells = {
            (r, n): builder.gep(sums, [add(mul(LONG(r), vectors), turn)])
            for r in range(rows)
            for n, turn in enumerate(turns)
        }
        totals = {
            place: cgutils.alloca_once_value(builder, builder.load(cell, align=4))
            for place, cell in cells.items()
        }
        with cgutils.for_range(builder, count) as loop:
            offset, own = (
                mul(loop.index, stride),
                builder.gep(weights, [mul(loop.index, weight_step)]),
            )
            for line in range(0, across * size if ahead else 0, 64):
                later = add(add(ahead, offset), add(mul(first, LONG(size)), LONG(line)))
                prefetch(builder, bytes_at(builder, later))
            factors = [
                builder.load(builder.gep(own, [mul(LONG(r), weight_row)])) for r in range(rows)
            ]
            for n, turn in enumerate(turns):
                value = load_weights(
                    builder, kind, bytes_at(builder, add(values, offset)), None, turn, 0
                )
                for r, factor in enumerate(factors):
                    total = builder.load(totals[r, n])
                    total = accumulate(builder, total, spread(builder, factor, FLOATS), value)
                    builder.store(total, totals[r, n])
        for place, cell in cells.items():
            builder.store(builder.load(totals[place]), cell, align=4)

    fours = builder.and_(vectors, LONG(-4))
    for start, stop, across in ((LONG(0), fours, 4), (fours, vectors, 1)):
        with cgutils.for_range_slice(builder, start, stop, LONG(across)) as (first, _):
            columns(first, across)
