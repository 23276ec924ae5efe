"""An LSTM's recurrence, with one task for each sequence and direction."""

from numba import types
from numpy import float32 as f32
from torch import Tensor

from tonearm.kernels import reference
from tonearm.kernels.cpu.language import Floats, Ints, at, kernel, scratch
from tonearm.kernels.cpu.launch import launch
from tonearm.kernels.cpu.maths import sigmoid, tanh
from tonearm.kernels.ops import Packing

MAX_WIDTH = 1024
_new_sums, _new_cells = scratch(types.float32, 4 * MAX_WIDTH), scratch(types.float32, MAX_WIDTH)


def lstm(gates: Tensor, recurrent: Tensor, packing: Packing) -> Tensor:
    width = recurrent.shape[1]
    if width > MAX_WIDTH or width % 4:
        return reference.lstm(gates, recurrent, packing)
    out = gates.new_zeros(1, gates.shape[1], 2 * width)
    tasks, layout = 2 * len(packing.rows), (packing.rows, packing.rate, packing.extra)
    launch(_lstm, tasks, gates.contiguous(), recurrent, out, *layout, width)
    return out


@kernel
def _lstm(
    task: int,
    gates: Floats,
    recurrent: Floats,
    out: Floats,
    sequences: Ints,
    rate: int,
    extra: int,
    width: int,
) -> None:
    index, direction = divmod(task, 2)
    start, length = sequences[2 * index] * rate, sequences[2 * index + 1] * rate
    length += extra if length else 0
    columns, stride = 4 * width, 2 - 4 * direction  # The stride is in halves of a row of `out`.
    place = (start + direction * (length - 1)) * 2 + direction
    sums, cells = _new_sums(), _new_cells()
    for n in range(width):
        cells[n] = f32(0)
    for step in range(length):
        for n in range(columns):
            sums[n] = gates[place * columns + n]
        hidden = at(out, (place - stride) * width)
        for k in range(0, width if step else 0, 4):  # Four rows at once spare loads and stores.
            row = at(recurrent, (direction * width + k) * columns)
            a, b, c, d = hidden[k], hidden[k + 1], hidden[k + 2], hidden[k + 3]
            for n in range(columns):
                sums[n] += a * row[n] + b * row[columns + n]
                sums[n] += c * row[2 * columns + n] + d * row[3 * columns + n]
        for n in range(width):
            admitted = sigmoid(sums[4 * n]) * tanh(sums[4 * n + 2])
            cells[n] = sigmoid(sums[4 * n + 1]) * cells[n] + admitted
            out[place * width + n] = sigmoid(sums[4 * n + 3]) * tanh(cells[n])
        place += stride
