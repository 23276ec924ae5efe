"""Reading a tile of a matrix, in floats or as `tonearm.weights.quantised` lays it out."""

from itertools import product
from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tonearm.weights.quantised import Matrix

# Rows. Tiles of different sizes sum quantised weights in different orders, so a product that must
# round the same in every batch always takes the tile for this many.
MANY = 2**20
# Two values at a time, with no conversion: set into the bf16 128 with its sign flipped, a half is
# 136 more than its value. 0x6A is (a & b) ^ c.
HALVES = tl.constexpr(
    "{ .reg .b32 two, one, less; mov.b32 one, 0x3F803F80; mov.b32 less, 0xC308C308;"
    + "".join(
        f"prmt.b32 two, $4, 0, {order}; shr.b32 two, two, {shift};"
        f"lop3.b32 two, two, 0x000F000F, 0x43084308, 0x6A; fma.rn.bf16x2 ${index}, two, one, less;"
        for index, (shift, order) in enumerate(product((0, 4), ("0x4140", "0x4342")))
    )
    + "}"
)


def unpack(matrix: Matrix) -> tuple[tuple[Tensor, Tensor | None, Tensor | None], dict[str, Any]]:
    """A kernel's arguments: values, scales and steps, and the length of a row of values."""
    if isinstance(matrix, Tensor):
        return (matrix, None, None), {"STRIDE": matrix.shape[1]}
    return (matrix.values, matrix.scales, matrix.steps), {"STRIDE": matrix.values.shape[1]}


@triton.jit
def _halves(pairs: tl.tensor, DTYPE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The low and the high four bits of each byte, as signed numbers."""
    if DTYPE.is_bf16():
        low, high = tl.inline_asm_elementwise(
            HALVES, "=&r,=&r,=&r,=&r,r", [pairs], (tl.bfloat16, tl.bfloat16), True, 4
        )
    else:
        low, high = (pairs << 4 >> 4).to(DTYPE), (pairs >> 4).to(DTYPE)
    return low, high


@triton.jit
def load_tile(
    values: tl.tensor,
    steps: tl.tensor,
    n: tl.tensor,
    n_ok: tl.tensor,
    start: tl.tensor,
    STRIDE: tl.constexpr,
    BLOCK_K: tl.constexpr,
    DTYPE: tl.constexpr,
    EVICTION: tl.constexpr,
) -> tl.tensor:
    """Rows `n` from the column `start`, without their scales."""
    if steps is None:
        k = start + tl.arange(0, BLOCK_K)[None, :]
        at, ok = n[:, None] * STRIDE + k, n_ok[:, None] & (k < STRIDE)
        tile = tl.load(values + at, ok, 0, eviction_policy=EVICTION)
    else:
        block = start // 64 + tl.arange(0, BLOCK_K // 64)[None, :]
        ok, at = n_ok[:, None] & (block < STRIDE // 32), n[:, None] * (STRIDE // 32) + block
        both = tl.load(steps.to(tl.pointer_type(tl.int16)) + at, ok, 0).to(tl.int32)[:, :, None]
        source = values + at[:, :, None] * 32 + tl.arange(0, 32)[None, None, :]
        pairs = tl.load(source, ok[:, :, None], 0, eviction_policy=EVICTION)
        low, high = _halves(pairs, DTYPE)
        low, high = low * (both << 24 >> 24).to(DTYPE), high * (both >> 8).to(DTYPE)
        tile = tl.join(low, high).permute(0, 1, 3, 2).reshape(n.shape[0], BLOCK_K)
    return tile.to(DTYPE)


@triton.jit
def load_factors(
    factors: tl.tensor, n: tl.tensor, n_ok: tl.tensor, DEFAULT: tl.constexpr
) -> tl.tensor:
    """Scales or biases, if there are any."""
    if factors is None:
        loaded = tl.full(n.shape, DEFAULT, tl.float32)
    else:
        loaded = tl.load(factors + n, n_ok, 0.0).to(tl.float32)
    return loaded
