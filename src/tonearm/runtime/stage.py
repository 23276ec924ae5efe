"""Stages: fixed-shape functions of slots, captured and replayed or simply called."""

import gc
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tonearm import kernels
from tonearm.kernels.ops import Span
from tonearm.runtime.device import free_bytes, memory_errors
from tonearm.runtime.waits import Call, Ints, Steps

SPAN_COLUMNS = 3
# Ample memory for a stream, and for a step of a row. Batches that these rule out seldom come.
STREAM_BYTES, STEP_BYTES = 50e6, 10e6
Outputs = Sequence[Tensor]


def power_of_two(n: int) -> int:
    """The least power of two that is not below n."""
    return 1 << max(n - 1, 0).bit_length()


def powers_of_two(least: int, most: int) -> list[int]:
    return [least << shift for shift in range((most // least).bit_length())]


def batch_bucket(rows: int) -> int:
    """1, 2, 4, 8, 12, 16, 24, 32, 48 and so on: few graphs, and under a third is padding."""
    size = power_of_two(rows)
    return size * 3 // 4 if 8 < rows <= size * 3 // 4 else size


class Runner:
    """Calls a stage's function on the device."""

    has_fixed_shapes = False

    def __init__(self, device: torch.device, context_bucket: Callable[[int], int]) -> None:
        self.device, self.context_bucket = device, context_bucket

    def repeats(self, batch: int, length: int) -> bool:
        """Whether a launch of this shape is recorded and replayed, and so has a key."""
        return False

    def run(self, key: Hashable, function: Callable[[Tensor], Outputs], rows: Tensor) -> Outputs:
        return function(rows.to(self.device))

    def forget(self) -> None:
        """Drop whatever refers to the addresses of the model's state."""


class GraphRunner(Runner):
    """Captures each shape on its first use, and replays it from then on."""

    has_fixed_shapes = True

    def __init__(self, device: torch.device, context_bucket: Callable[[int], int]) -> None:
        super().__init__(device, context_bucket)
        self._graphs: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor, Outputs]] = {}

    def repeats(self, batch: int, length: int) -> bool:
        return True

    def run(self, key: Hashable, function: Callable[[Tensor], Outputs], rows: Tensor) -> Outputs:
        if key in self._graphs:
            graph, inputs, outputs = self._graphs[key]
            inputs.copy_(rows.pin_memory(), non_blocking=True)
            graph.replay()
            return outputs
        # The first call does the real work and compiles the kernels; a capture runs nothing.
        inputs = rows.to(self.device)
        outputs = function(inputs)
        self._capture(key, function, inputs)
        return outputs

    def _capture(self, key: Hashable, function: Callable[[Tensor], Outputs], rows: Tensor) -> None:
        # Graphs share their scratch memory, so outputs last only until the next replay.
        pool = next((graph.pool() for graph, _, _ in self._graphs.values()), None)
        graph = torch.cuda.CUDAGraph()
        torch.cuda.empty_cache()  # A capture cannot reuse or free what the first call left cached.
        was_collecting = gc.isenabled()
        gc.disable()  # Freeing another model's graph here would break the capture.
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            outputs = function(rows)
        finally:
            graph.capture_end()
            if was_collecting:
                gc.enable()
        self._graphs[key] = graph, rows, outputs

    def forget(self) -> None:
        torch.cuda.current_stream(self.device).synchronize()
        self._graphs.clear()


def runner_for(device: torch.device, context_bucket: Callable[[int], int]) -> Runner:
    if device.type == "cpu" and kernels.choice() != "reference":
        from tonearm.runtime.cpu_tape import TapeRunner

        return TapeRunner(device, context_bucket)
    return (GraphRunner if device.type == "cuda" else Runner)(device, context_bucket)


@dataclass(frozen=True)
class Launch:
    outputs: Outputs
    copied: torch.cuda.Event | None

    @property
    def has_outputs(self) -> bool:
        return bool(self.outputs)

    @property
    def is_done(self) -> bool:
        return not self.copied or self.copied.query()

    def wait(self) -> list[NDArray[Any]]:
        if self.copied:
            self.copied.synchronize()
        return [output.numpy() for output in self.outputs]


@dataclass(frozen=True, eq=False)
class Stage:
    """Runs `function(span, data)`, which must not read from the device.

    A row of input is its span (slot, first step, number of steps) and then its data. Padding
    rows are zeros: they name the scratch slot and have no steps.
    """

    function: Callable[[Span, Tensor], Outputs]
    runner: Runner
    max_steps: int  # In one launch, over all rows. It bounds how long others wait, and memory.

    def capacity(self, length: int) -> int:
        return max(1, self.max_steps // length)

    def launch(self, rows: Ints, length: int) -> Launch:
        batch, context = len(rows), int(rows[:, 1].max())
        if self.runner.has_fixed_shapes:
            padded = np.zeros((batch_bucket(batch), rows.shape[1]), np.int32)
            padded[:batch], rows = rows, padded
        else:
            length = int(rows[:, 2].max())
        key = None
        if self.runner.repeats(batch, length):
            context = self.runner.context_bucket(context)
            key = id(self), rows.shape, length, context

        def call(inputs: Tensor) -> Outputs:
            span = Span(inputs[:, :SPAN_COLUMNS], length, context)
            return self.function(span, inputs[:, SPAN_COLUMNS:])

        is_cuda = self.runner.device.type == "cuda"
        with memory_errors(self.runner.device):
            outputs = self.runner.run(key, call, torch.from_numpy(rows))
            copies = [output[:batch].to("cpu", non_blocking=is_cuda) for output in outputs]
        return launched(self.runner.device, copies)

    def capture(self, columns: int, length: int = 1, context: int = 0) -> Steps:
        """Capture every size of batch with padding rows, so that no listener waits for that."""
        if not self.runner.has_fixed_shapes:
            return
        affordable = free_bytes(self.runner.device) / max(STREAM_BYTES, length * STEP_BYTES)
        most = max(1, min(self.capacity(length), int(affordable)))
        # The smaller graphs fit in the scratch memory of the largest.
        for batch in sorted(set(map(batch_bucket, range(1, most + 1))), reverse=True):
            rows = np.zeros((batch, SPAN_COLUMNS + columns), np.int32)
            rows[:, 1] = context
            self.launch(rows, length)
            yield Pause(self.runner.device)()


@dataclass(frozen=True)
class Pause:
    """Lets a job do long work of its own in slices: it calls this after each, and goes on when
    the slice is done and more urgent work has had its turn.
    """

    device: torch.device

    def __call__(self) -> Call:
        return Call(self, np.zeros(1, np.int32))

    def capacity(self, length: int) -> int:
        return 1

    def launch(self, rows: Ints, length: int) -> Launch:
        return launched(self.device, [torch.from_numpy(rows)])


def launched(device: torch.device, outputs: Outputs) -> Launch:
    is_cuda = device.type == "cuda"
    return Launch(outputs, torch.cuda.current_stream().record_event() if is_cuda else None)


def span_row(slot: int, start: int, count: int, data: Ints, width: int) -> Ints:
    """A stage's row, with its data padded to `width` columns."""
    row = np.zeros(SPAN_COLUMNS + width, np.int32)
    row[:SPAN_COLUMNS] = slot, start, count
    row[SPAN_COLUMNS : SPAN_COLUMNS + data.size] = data.ravel()
    return row
