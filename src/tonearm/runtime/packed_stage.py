"""A stage over whole sequences of different lengths, which a launch lays end to end."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tonearm.cores import return_free_memory
from tonearm.kernels.ops import Packing
from tonearm.runtime.device import memory_errors
from tonearm.runtime.stage import Launch, Outputs, Pause, Runner, launched, power_of_two
from tonearm.runtime.waits import Call, Ints, Steps, Work

T = TypeVar("T")
Sliced = Generator[None, None, T]  # Long work, which yields wherever other work may go first.
GAP = 2  # steps after each sequence
LARGE_RESULT = 400_000  # values
LEAST_SHARES = 4  # Sequences of up to this many shares wait in one line, and so batch together.


def finished(work: Sliced[T]) -> T:
    while True:
        try:
            next(work)
        except StopIteration as end:
            result: T = end.value
            return result


def size_bucket(steps: int) -> int:
    """Four sizes to each doubling, so that under a fifth of a launch is padding."""
    grain = max(1, power_of_two(steps) // 8)
    return steps + -steps % grain


@dataclass(frozen=True)
class PackedLaunch:
    launch: Launch
    parts: list[slice]  # of the one output
    has_outputs = True

    @property
    def is_done(self) -> bool:
        return self.launch.is_done

    def wait(self) -> list[Sequence[NDArray[Any]]]:
        [packed] = self.launch.wait()
        return [[packed[part] for part in self.parts]]


@dataclass(frozen=True, eq=False)
class PackedStage:
    """Runs `function(packing, headers, data)`, which must not read from the device.

    A sequence has a header of int32s, and one more for each step. The result has `rate` values
    for each step. Gaps and padding rows are zeros.
    """

    function: Callable[[Packing, Tensor, Tensor], Sliced[Tensor]]
    runner: Runner
    header_width: int
    share: int  # A launch has a row for every so many steps, so that its size decides its shape.
    max_steps: int  # In one launch. It bounds how long others wait, and memory.
    rate: int = 1

    def run(self, header: Ints, data: Ints) -> Work[NDArray[Any]]:
        """In a batch with other jobs' sequences."""
        length = max(power_of_two(len(data) + GAP), LEAST_SHARES * self.share)
        (result,) = yield Call(self, self._row(header, data, length), length)
        return np.asarray(result)

    def run_alone(self, header: Ints, data: Ints) -> Work[NDArray[Any]]:
        """In slices, so that a long sequence holds up nobody."""
        inputs, count, [part] = self._pack(self._row(header, data, len(data))[None])
        work, pause = self._begin(inputs.to(self.runner.device), count), Pause(self.runner.device)
        while True:
            try:
                next(work)
            except StopIteration as end:
                return np.asarray(end.value[part].cpu())
            if len(data) * self.rate > LARGE_RESULT:
                return_free_memory()  # The next slice's tensors are too large to reuse it.
            yield replace(pause(), goes_first=True)

    def capacity(self, length: int) -> int:
        return max(1, self.max_steps // length)

    def launch(self, rows: Ints, length: int) -> PackedLaunch:
        (inputs, count, parts), device = self._pack(rows), self.runner.device

        def call(placed: Tensor) -> Outputs:
            return [finished(self._begin(placed, count))]

        with memory_errors(device):
            [output] = self.runner.run((id(self), len(inputs)), call, inputs)
            copy = output[: parts[-1].stop].to("cpu", non_blocking=device.type == "cuda")
        return PackedLaunch(launched(device, [copy]), parts)

    def capture(self) -> Steps:
        """Capture every size of launch, so that no listener waits for that."""
        if not self.runner.has_fixed_shapes:
            return
        # The smaller graphs fit in the scratch memory of the largest.
        for size in sorted(set(map(size_bucket, range(self.share, self.max_steps))), reverse=True):
            count, header = size // self.share, np.zeros(self.header_width, np.int32)
            rows = np.stack([self._row(header, np.zeros(0, np.int32), size)] * count)
            rows[:, 0] = self.share - GAP
            rows[0, 0] += size % self.share
            self.launch(rows, size)
            yield Pause(self.runner.device)()

    def _row(self, header: Ints, data: Ints, length: int) -> Ints:
        row = np.zeros(1 + self.header_width + length, np.int32)
        row[: 1 + self.header_width + len(data)] = np.concatenate([[len(data)], header, data])
        return row

    def _pack(self, rows: Ints) -> tuple[Tensor, int, list[slice]]:
        """One tensor for the device, its number of rows, and each sequence's part of the result."""
        lengths, columns = rows[:, 0], 1 + self.header_width
        ends = np.cumsum(lengths + GAP)
        starts, size, count = ends - lengths - GAP, int(ends[-1]), len(rows)
        if self.runner.has_fixed_shapes:
            size = size_bucket(max(size, count * self.share))
            count = size // self.share
        table, data = np.zeros((count, 1 + columns), np.int32), np.zeros(size, np.int32)
        table[:, 0] = ends[-1] - 1  # Padding rows lie in the last gap.
        table[: len(rows), 0], table[: len(rows), 1:] = starts, rows[:, :columns]
        parts = []
        for row, start, length in zip(rows, starts.tolist(), lengths.tolist(), strict=True):
            data[start : start + length] = row[columns : columns + length]
            parts.append(slice(start * self.rate, (start + length) * self.rate))
        inputs = np.concatenate([table[:, :2].ravel(), table[:, 2:].ravel(), data])
        return torch.from_numpy(inputs), count, parts

    def _begin(self, inputs: Tensor, count: int) -> Sliced[Tensor]:
        rows, headers, data = inputs.tensor_split([2 * count, (2 + self.header_width) * count])
        return self.function(Packing(rows.view(count, 2)), headers.view(count, -1), data)
