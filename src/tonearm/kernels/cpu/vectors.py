"""This machine's vectors, and the LLVM code that both inner loops are made of.

Numba's own vectoriser cannot keep a tile of sums in registers, so those loops are spelled out.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from tonearm.kernels.cpu.language import call, primitive
from tonearm.weights.quantised import GROUP

FP32, BF16, INT8, INT4 = range(4)
BITS = 32, 16, 8, 4
_TRIPLE, _NAME, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512bw" in _FEATURES else 8 if "+avx2" in _FEATURES else 4
PAIRWISE = {16: "llvm.x86.avx512.pmaddw.d.512", 8: "llvm.x86.avx2.pmadd.wd"}.get(LANES)
ROWS = 6 if LANES == 16 or not _TRIPLE.startswith("x86") else 3  # with 32 registers, or 16
BYTE, SHORT, INT, LONG = (ir.IntType(bits) for bits in (8, 16, 32, 64))
FLOATS, INTS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(INT, LANES)
SHORTS = ir.VectorType(SHORT, 2 * LANES)


def variants(emit: Callable[..., None], *kinds: int) -> Any:
    """A function of a kind of weights, up to `ROWS` rows and more, with a loop for each pair."""

    def choose(builder: Any, _: Any, kind: Any, rows: Any, *arguments: Any) -> None:
        end = builder.append_basic_block()
        switch = builder.switch(builder.add(builder.mul(kind, LONG(ROWS + 1)), rows), end)
        for each in kinds:
            for count in range(1, ROWS + 1):
                switch.add_case(each * (ROWS + 1) + count, block := builder.append_basic_block())
                builder.position_at_end(block)
                emit(builder, each, count, *arguments)
                builder.branch(end)
        builder.position_at_end(end)

    return primitive(lambda *_: (types.void, choose))


def spread(builder: Any, value: Any, kind: Any) -> Any:
    vector = builder.insert_element(kind(None), value, INT(0))
    return pick_lanes(builder, vector, vector, [0] * kind.count)


def bytes_at(builder: Any, address: Any) -> Any:
    return builder.inttoptr(address, BYTE.as_pointer())


def load_vector(builder: Any, start: Any, offset: Any, kind: Any) -> Any:
    return builder.load(builder.bitcast(builder.gep(start, [offset]), kind.as_pointer()), align=1)


def pick_lanes(builder: Any, a: Any, b: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(a, b, ir.VectorType(INT, len(lanes))(lanes))


def load_weights(builder: Any, kind: int, row: Any, steps: Any, turn: Any, k: int) -> Any:
    """The vector of weights that starts `k` values into this turn."""

    def load(start: Any, size: int, offset: int, kind: Any) -> Any:
        return load_vector(
            builder, start, builder.add(builder.mul(turn, LONG(size)), LONG(offset)), kind
        )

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
    levels = builder.ashr(values, SHORTS(12 if k < GROUP else 4))
    return builder.mul(levels, spread(builder, step, SHORTS))


def accumulate(builder: Any, total: Any, x: Any, w: Any) -> Any:
    if total.type == FLOATS:
        return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, x, w, total)
    if PAIRWISE:
        return builder.add(total, call(builder, PAIRWISE, INTS, x, w))
    for half in (list(range(LANES)), list(range(LANES, 2 * LANES))):
        a, b = (builder.sext(pick_lanes(builder, v, v, half), INTS) for v in (x, w))
        total = builder.add(total, builder.mul(a, b))
    return total


def prefetch(builder: Any, address: Any, is_fleeting: bool = False) -> None:
    """On Zen, what is fleeting leaves the cache to the small kernels between the products."""
    locality = 0 if is_fleeting and _NAME.startswith("znver") else 3
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, INT(0), INT(locality), INT(1))
