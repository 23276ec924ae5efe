"""A CPU's counterpart of CUDA graphs: a stage's step is recorded once, and replayed from then on.

A frame is about a thousand kernels of some tens of microseconds each, and Python would take a
third of its time. In a replay, each run of kernels between two PyTorch calls is one call.
"""

import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from tonearm.kernels.cpu import launch
from tonearm.runtime.stage import Outputs, Runner

MAX_ROWS, MAX_TAPES = 8, 8  # A tape keeps its tensors, and with more rows Python hardly counts.
HOST_READS = {
    "item",
    "tolist",
    "numpy",
    "__array__",
    "__bool__",
    "__int__",
    "__index__",
    "__float__",
}


class Tape(TorchFunctionMode):
    def __init__(self, function: Callable[[Tensor], Outputs], rows: Tensor) -> None:
        """Runs the function for real, and listens."""
        self.rows, self.is_whole = rows.clone(), True
        self._steps: list[Any] = []  # commands, and PyTorch's calls
        self._kept: dict[int, object] = {}  # all memory that a command names, by its address
        self._free: dict[int, list[Tensor]] = defaultdict(list)  # by size
        launch.listener.hear = self._hear
        try:
            with self:
                self.outputs = function(self.rows)
        finally:
            launch.listener.hear = None
        self._calls: list[Callable[[], object]] = []
        for is_call, group in groupby(self._steps, callable):
            steps = list(group)
            self._calls += steps if is_call else [partial(launch.run, np.array(steps, np.int64))]

    def replay(self, rows: Tensor) -> None:
        self.rows.copy_(rows)
        for call in self._calls:
            call()

    def _hear(self, command: list[int], arguments: object) -> None:
        self._steps.append(command)
        for tensor in _tensors(arguments):
            self._kept.setdefault(_memory(tensor), tensor)

    def _lease(self, like: Tensor) -> Tensor:
        """Memory that is used again once its tensor has gone, and so stays in the CPU's cache."""
        free = self._free[like.nbytes]
        block = free.pop() if free else torch.empty(like.nbytes, dtype=torch.uint8)
        self._kept[_memory(block)], array = block, block.numpy()
        weakref.finalize(array, free.append, block)
        return torch.from_numpy(array).view(like.dtype).view(like.shape)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        call, name = partial(func, *args, **kwargs or {}), func.__name__
        result = call()
        if name == "new_empty" and result.numel():
            return self._lease(result)
        self.is_whole &= name not in HOST_READS
        if _is_in_place(name) or "out" in call.keywords:
            self._steps.append(call)
        elif "empty" not in name and (made := list(_tensors(result))):
            given = set(map(_memory, _tensors([args, [*call.keywords.values()]])))
            if not given.issuperset(map(_memory, made)):  # A view needs no replay.
                self._steps.append(partial(_again, call, made))
        return result


class TapeRunner(Runner):
    def __init__(self, device: torch.device, context_bucket: Callable[[int], int]) -> None:
        super().__init__(device, context_bucket)
        self._tapes: dict[Hashable, Tape] = {}  # least recently used first

    def repeats(self, batch: int, length: int) -> bool:
        return batch <= MAX_ROWS and length == 1

    def run(self, key: Hashable, function: Callable[[Tensor], Outputs], rows: Tensor) -> Outputs:
        if key is None:
            return function(rows)
        tape = self._tapes.pop(key, None)
        if tape and tape.is_whole:
            tape.replay(rows)
        else:
            tape = Tape(function, rows)
        self._tapes = dict([*self._tapes.items(), (key, tape)][-MAX_TAPES:])
        return [output.clone() for output in tape.outputs]

    def forget(self) -> None:
        self._tapes.clear()


def _is_in_place(name: str) -> bool:
    operators = "iadd", "isub", "imul", "itruediv", "idiv", "iand", "ior", "setitem"
    return name.strip("_") in operators or (name.endswith("_") and not name.endswith("__"))


def _tensors(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, tuple | list):
        for item in value:
            yield from _tensors(item)


def _memory(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


def _again(call: Callable[[], object], made: list[Tensor]) -> None:
    """Later steps hold the addresses of the first results."""
    for old, new in zip(made, _tensors(call()), strict=True):
        old.copy_(new)
