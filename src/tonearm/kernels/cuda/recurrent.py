"""An LSTM's recurrence, with one program for each sequence and direction.

A step is bound by reading the matrix, which is twice the size of a multiprocessor's cache. So its
first rows are allowed to stay there, and the others go past it.
"""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.packing import locate
from tonearm.kernels.ops import Packing

LANES = 4  # rows of the matrix that are read side by side
DEPTH = 8  # loads that each thread has in flight
CACHED_BYTES = 192 * 1024


def lstm(gates: Tensor, recurrent: Tensor, packing: Packing) -> Tensor:
    width = recurrent.shape[1]
    assert width == triton.next_power_of_2(width) and width >= LANES * DEPTH
    out = recurrent.new_zeros(1, gates.shape[1], 2 * width)
    launch(
        _lstm,
        (len(packing.rows), 2),
        *(gates.contiguous(), recurrent, out, packing.rows, packing.rate, packing.extra),
        *(width, LANES, DEPTH, CACHED_BYTES // recurrent[0, 0].nbytes),
        num_warps=16,
    )
    return out


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit(do_not_specialize=["sequences", "rate", "extra"])
def _lstm(
    gates: tl.tensor,
    recurrent: tl.tensor,
    out: tl.tensor,
    sequences: tl.tensor,
    rate: int,
    extra: int,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
    CACHED_ROWS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Threads pass each step's state to one another through `out`."""
    start_next_kernel(OVERLAP)
    direction, column = tl.program_id(1), tl.arange(0, 4 * WIDTH)
    k = tl.arange(0, DEPTH)[:, None, None] * LANES + tl.arange(0, LANES)[None, :, None]
    matrix = recurrent + (direction * WIDTH + k) * 4 * WIDTH + column[None, None, :]
    wait_for_inputs(OVERLAP)

    start, length = locate(sequences, tl.program_id(0), rate, extra)
    stride = 2 - 4 * direction  # in halves of a row of `out`
    place = (start + direction * (length - 1)) * 2 + direction
    cell = tl.zeros((WIDTH,), tl.float32)
    for step in range(length):
        given = tl.load(gates + place * 4 * WIDTH + column)
        sums = tl.zeros((LANES, 4 * WIDTH), tl.float32)
        for first in tl.static_range(0, WIDTH, DEPTH * LANES):
            hidden = tl.load(out + (place - stride) * WIDTH + first + k, step > 0, 0.0)
            if first < CACHED_ROWS:
                weights = tl.load(matrix + first * 4 * WIDTH, cache_modifier=".ca")
            else:
                weights = tl.load(matrix + first * 4 * WIDTH, cache_modifier=".cg")
            sums += tl.sum(weights.to(tl.float32) * hidden.to(tl.float32), 0)
        even, odd = (given + tl.sum(sums, 0)).reshape(WIDTH, 2, 2).split()
        admit, candidate = even.split()
        keep, show = odd.split()
        cell = tl.sigmoid(keep) * cell + tl.sigmoid(admit) * _tanh(candidate)
        tl.store(out + place * WIDTH + tl.arange(0, WIDTH), tl.sigmoid(show) * _tanh(cell))
        tl.debug_barrier()
        place += stride
