"""Reading a tile of a matrix, in floats or as `tonearm.weights.quantised` lays it out."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from tonearm.weights.quantised import Matrix


def unpack(matrix: Matrix) -> tuple[tuple[Tensor, Tensor | None, Tensor | None], dict[str, Any]]:
    """A kernel's arguments: values, scales and steps, and the length of a row of values."""
    if isinstance(matrix, Tensor):
        return (matrix, None, None), {"STRIDE": matrix.shape[1]}
    return (matrix.values, matrix.scales, matrix.steps), {"STRIDE": matrix.values.shape[1]}


@triton.jit
def load_tile(
    values: tl.tensor,
    steps: tl.tensor,
    n: tl.tensor,
    n_ok: tl.tensor,
    start: tl.tensor,
    STRIDE: tl.constexpr,
    BLOCK_K: tl.constexpr,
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
        pairs = tl.load(source, ok[:, :, None], 0, eviction_policy=EVICTION).to(tl.int32)
        low, high = (pairs << 28 >> 28) * (both << 24 >> 24), (pairs >> 4) * (both >> 8)
        whole = tl.join(low, high).permute(0, 1, 3, 2).reshape(n.shape[0], BLOCK_K)
        # Whole numbers this small become floats by an addition, far faster than by a conversion.
        tile = (whole + 0x4B400000).to(tl.float32, bitcast=True) - 12582912.0
    return tile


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
