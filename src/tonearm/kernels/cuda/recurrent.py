"""An LSTM's recurrence, as one kernel whose programs wait for each other at every step.

The matrix is too large for one multiprocessor, so each program keeps a few cells' columns.
It writes their states to the result, and reads the others' from there. Programs start
in order, so those that wait for each other, being neighbours, always come to run together.
"""

import triton
import triton.language as tl
from torch import Tensor

from tonearm.kernels.cuda.instance_norm import leaky
from tonearm.kernels.cuda.launch import launch, start_next_kernel, wait_for_inputs
from tonearm.kernels.cuda.packing import locate
from tonearm.kernels.ops import Packing

CELLS, SEQUENCES = 16, 16  # of a program
UNWRITTEN = 2.0  # No state reaches this.


def lstm(gates: Tensor, recurrent: Tensor, packing: Packing) -> Tensor:
    width, rows = recurrent.shape[1], packing.rows
    assert width == triton.next_power_of_2(width) and width >= CELLS
    cells = width if gates.is_cpu else CELLS  # The interpreter runs one program at a time.
    out = recurrent.new_full((1, gates.shape[1], 2 * width), UNWRITTEN)
    launch(
        _lstm,
        (width // cells, 2, triton.cdiv(len(rows), SEQUENCES)),
        *(gates.contiguous(), recurrent, out, rows, len(rows), packing.rate, packing.extra),
        *(width, cells, SEQUENCES, UNWRITTEN),
        num_warps=4,
        num_stages=1,
    )
    return leaky(out, packing, 1)


@triton.jit
def _tanh(x: tl.tensor) -> tl.tensor:
    return 2 * tl.sigmoid(2 * x) - 1


@triton.jit(do_not_specialize=["sequences", "count", "rate", "extra"])
def _lstm(
    gates: tl.tensor,
    recurrent: tl.tensor,
    out: tl.tensor,
    sequences: tl.tensor,
    count: int,
    rate: int,
    extra: int,
    WIDTH: tl.constexpr,
    CELLS: tl.constexpr,
    SEQUENCES: tl.constexpr,
    UNWRITTEN: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    start_next_kernel(OVERLAP)
    first, direction, k = tl.program_id(0) * CELLS, tl.program_id(1), tl.arange(0, WIDTH)
    columns = 4 * first + tl.arange(0, 4 * CELLS)[None, :]
    matrix = tl.load(recurrent + (direction * WIDTH + k[:, None]) * 4 * WIDTH + columns)
    wait_for_inputs(OVERLAP)

    index = tl.program_id(2) * SEQUENCES + tl.arange(0, SEQUENCES)[:, None]
    start, length = locate(sequences, tl.minimum(index, count - 1), rate, extra)
    length = tl.where(index < count, length, 0)
    stride = 2 - 4 * direction  # in halves of a row of `out`
    origin = (start + direction * (length - 1)) * 2 + direction
    cell = tl.zeros((SEQUENCES, CELLS), tl.float32)
    for step in range(tl.max(length)):
        place, is_live = origin + step * stride, step < length
        given = tl.load(gates + place * 4 * WIDTH + columns, is_live, 0.0)
        before, has_before = out + (place - stride) * WIDTH + k[None, :], is_live & (step > 0)
        hidden = tl.load(before, has_before, 0.0, volatile=True)
        while tl.max((hidden == UNWRITTEN).to(tl.int32)) > 0:
            hidden = tl.load(before, has_before, 0.0, volatile=True)
        even, odd = (given + tl.dot(hidden, matrix)).reshape(SEQUENCES, CELLS, 2, 2).split()
        admit, candidate = even.split()
        keep, show = odd.split()
        cell = tl.sigmoid(keep) * cell + tl.sigmoid(admit) * _tanh(candidate)
        target = out + place * WIDTH + first + tl.arange(0, CELLS)[None, :]
        tl.store(target, tl.sigmoid(show) * _tanh(cell), is_live)
