"""The inner loop of every product: a few rows of inputs by four rows of weights, in registers.

Both run along their rows, so weights need no layout of their own. Float weights meet fp32 inputs.
Quantised ones meet 16-bit inputs, in exact integers, at twice the rate of floats.
"""

from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target

from tonearm.kernels.cpu.language import call, primitive
from tonearm.weights.quantised import BLOCK, GROUP

FP32, BF16, INT8, INT4 = range(4)
BITS = 32, 16, 8, 4
_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
PAIRWISE = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}.get(LANES)
ROWS = 6 if LANES == 16 or not _TRIPLE.startswith("x86") else 3  # with 32 registers, or 16
OUTPUTS = 4
BYTE, SHORT, INT, LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT, LANES)
SHORTS = ir.VectorType(SHORT, 2 * LANES)


def tile_of(*kinds: int) -> Any:
    """A function for weights of these kinds, which takes the arguments of `_emit`."""

    def choose(builder: Any, _: Any, kind: Any, rows: Any, *arguments: Any) -> None:
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(kind, LONG(ROWS + 1)), rows), end)
        for each in kinds:
            for count in range(1, ROWS + 1):
                switch.add_case(each * (ROWS + 1) + count, block := builder.append_basic_block())
                builder.position_at_end(block)
                _emit(builder, each, count, *arguments)
                builder.branch(end)
        builder.position_at_end(end)

    return primitive(lambda *_: (types.void, choose))


def _emit(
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
    firsts = [_bytes(builder, add(weights, mul(line, stride))) for line in lines]
    step_stride = builder.udiv(stride, LONG(GROUP // 2))
    step_rows = [_bytes(builder, add(steps, mul(line, step_stride))) for line in lines]
    turns = builder.udiv(depth, LONG(chunk))
    prefetches = -(-OUTPUTS * chunk * bits // 8 // 64)  # for each turn, a cache line apart at most
    gap = builder.udiv(mul(pace, LONG(chunk // vector)), LONG(prefetches))
    ahead = cgutils.alloca_once_value(builder, _bytes(builder, ahead))

    with cgutils.for_range(builder, taps) as tap:
        cells = (builder.gep(inputs, [add(mul(LONG(r), taps), tap.index)]) for r in range(rows))
        starts = [_bytes(builder, builder.load(cell)) for cell in cells]
        with cgutils.for_range(builder, turns) as turn:
            overall = add(mul(tap.index, turns), turn.index)
            for _ in range(prefetches):
                _prefetch(builder, builder.load(ahead))
                builder.store(builder.gep(builder.load(ahead), [gap]), ahead)
            for k in range(0, chunk, vector):
                size = 4 if is_float else 2
                offset = add(mul(turn.index, LONG(chunk * size)), LONG(k * size))
                xs = [_load(builder, x, offset, FLOATS if is_float else SHORTS) for x in starts]
                for n in range(OUTPUTS):
                    w = _weights(builder, kind, firsts[n], step_rows[n], overall, k)
                    for x, row in zip(xs, totals, strict=True):
                        builder.store(_accumulate(builder, builder.load(row[n]), x, w), row[n])

    for r, row in enumerate(totals):
        four = _sum_each(builder, [builder.load(total) for total in row], is_float)
        four = four if is_float else builder.sitofp(four, ir.VectorType(ir.FloatType(), OUTPUTS))
        target = builder.gep(sums, [mul(LONG(r), sums_stride)])
        builder.store(four, builder.bitcast(target, four.type.as_pointer()), align=4)


def _bytes(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, BYTE.as_pointer())


def _load(builder: Any, start: Any, offset: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def _pick(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT, len(lanes))(lanes))


def _weights(builder: Any, kind: int, row: Any, steps: Any, turn: Any, k: int) -> Any:
    """The vector of weights that starts `k` values into this turn."""

    def load(start: Any, size: int, offset: int, kind: Any) -> Any:
        return _load(builder, start, builder.add(builder.mul(turn, LONG(size)), LONG(offset)), kind)

    if kind == FP32:
        return load(row, 4 * LANES, 0, FLOATS)
    if kind == BF16:
        halves = builder.zext(load(row, 2 * LANES, 0, ir.VectorType(SHORT, LANES)), INTS)
        return builder.bitcast(builder.shl(halves, INTS(16)), FLOATS)
    size = 2 * LANES if kind == INT8 else GROUP
    values = builder.sext(load(row, size, k % GROUP, ir.VectorType(BYTE, 2 * LANES)), SHORTS)
    if kind == INT8:
        return values
    if k < GROUP:
        values = builder.shl(values, SHORTS(12))
    step = builder.sext(load(steps, 2, k // GROUP, BYTE), SHORT)
    step = builder.insert_element(SHORTS(None), step, INT(0))
    levels = builder.ashr(values, SHORTS(12 if k < GROUP else 4))
    return builder.mul(levels, _pick(builder, step, step, [0] * 2 * LANES))


def _accumulate(builder: Any, total: Any, x: Any, w: Any) -> Any:
    if total.type == FLOATS:
        return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, x, w, total)
    if PAIRWISE:
        return builder.add(total, call(builder, PAIRWISE, INTS, x, w))
    for half in (list(range(LANES)), list(range(LANES, 2 * LANES))):
        a, b = (builder.sext(_pick(builder, v, v, half), INTS) for v in (x, w))
        total = builder.add(total, builder.mul(a, b))
    return total


def _sum_each(builder: Any, vectors: list[Any], is_float: bool) -> Any:
    """The sums of four vectors, as one. Most shuffles are within 128 bits, and so cheap."""
    add, pick = builder.fadd if is_float else builder.add, partial(_pick, builder)

    def merge(a: Any, b: Any, *patterns: tuple[int, ...]) -> Any:
        starts = range(0, LANES, 4)
        return add(*(pick(a, b, [s + lane for s in starts for lane in p]) for p in patterns))

    singles = (0, LANES, 1, LANES + 1), (2, LANES + 2, 3, LANES + 3)
    pairs = (0, 1, LANES, LANES + 1), (2, 3, LANES + 2, LANES + 3)
    total = merge(merge(*vectors[:2], *singles), merge(*vectors[2:], *singles), *pairs)
    while (half := total.type.count // 2) >= OUTPUTS:
        total = add(*(pick(total, total, list(range(s, s + half))) for s in (0, half)))
    return total


@primitive
def blend(*_: Any) -> Any:
    """Attention's other product: `mixed * kept`, plus each row of floats by its weight."""

    def emit(
        builder: Any,
        _: Any,
        kind: Any,
        mixed: Any,
        kept: Any,
        weights: Any,
        count: Any,
        rows: Any,  # the address of the first
        stride: Any,
        width: Any,
        ahead: Any,  # the address of rows to prefetch
    ) -> None:
        def spread(value: Any) -> Any:
            vector = builder.insert_element(FLOATS(None), value, INT(0))
            return _pick(builder, vector, vector, [0] * LANES)

        def columns(kind: int, first: Any, vectors: int) -> None:
            turns = [builder.add(first, LONG(n)) for n in range(vectors)]
            cells = [builder.gep(builder.bitcast(mixed, FLOATS.as_pointer()), [t]) for t in turns]
            starts = (builder.fmul(builder.load(cell, align=4), spread(kept)) for cell in cells)
            totals = [cgutils.alloca_once_value(builder, start) for start in starts]
            size = LANES * BITS[kind] // 8
            with cgutils.for_range(builder, count) as loop:
                offset = builder.mul(loop.index, stride)
                row = _bytes(builder, builder.add(rows, offset))
                later = builder.add(builder.add(ahead, offset), builder.mul(first, LONG(size)))
                for line in range(0, vectors * size, 64):
                    _prefetch(builder, _bytes(builder, builder.add(later, LONG(line))))
                weight = spread(builder.load(builder.gep(weights, [loop.index])))
                for turn, total in zip(turns, totals, strict=True):
                    value = _weights(builder, kind, row, None, turn, 0)
                    builder.store(_accumulate(builder, builder.load(total), weight, value), total)
            for cell, total in zip(cells, totals, strict=True):
                builder.store(builder.load(total), cell, align=4)

        vectors = builder.udiv(width, LONG(LANES))
        fours = builder.and_(vectors, LONG(-4))
        with builder.if_else(builder.icmp_signed("==", kind, LONG(FP32))) as branches:
            for each, branch in zip((FP32, BF16), branches, strict=True):
                with branch:
                    for start, stop, step in ((LONG(0), fours, 4), (fours, vectors, 1)):
                        with cgutils.for_range_slice(builder, start, stop, LONG(step)) as (
                            first,
                            _,
                        ):
                            columns(each, first, step)

    return types.void, emit


def _prefetch(builder: Any, address: Any) -> None:
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(3), INT(1))
