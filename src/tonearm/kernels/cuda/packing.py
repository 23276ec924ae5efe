"""Sharing packed sequences out among programs, a tile of steps to each.

Tiles begin where their sequence begins, so its sums do not depend on its place in a batch. A
sequence's first tile has the number `start // tile + sequence`, which leaves each one enough.
A packing's rows are written before its stage begins, so a kernel may read them before it waits.
"""

import triton
import triton.language as tl
from torch import Tensor

SEARCH_BLOCK = tl.constexpr(128)


def count_tiles(steps: int, sequences: Tensor, tile: int) -> int:
    return steps // tile + len(sequences)


@triton.jit
def locate(
    sequences: tl.tensor, index: tl.tensor, rate: int, extra: int
) -> tuple[tl.tensor, tl.tensor]:
    """A sequence's first step and its length."""
    length = tl.load(sequences + 2 * index + 1) * rate
    return tl.load(sequences + 2 * index) * rate, tl.where(length > 0, length + extra, 0)


@triton.jit
def find_tile(
    sequences: tl.tensor, count: int, rate: int, extra: int, steps: int, TILE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """This program's sequence; that one's start, its length, and its length with the gap after
    it; and the step within it at which the tile begins, which may lie past both.
    """
    tile, index = tl.program_id(0), -1
    for first in range(0, count, SEARCH_BLOCK):
        n = first + tl.arange(0, SEARCH_BLOCK)
        starts = tl.load(sequences + 2 * n, n < count, 0) * rate
        index += tl.sum(((starts // TILE + n <= tile) & (n < count)).to(tl.int32))
    start, length = locate(sequences, index, rate, extra)
    has_next = index + 1 < count
    end = tl.where(has_next, tl.load(sequences + 2 * index + 2, has_next, 0) * rate, steps)
    return index, start, length, end - start, (tile - start // TILE - index) * TILE
