"""Running kernels on all cores, one after another, with no Python between them.

A command is a kernel, its number of tasks and its arguments. Threads take a command's tasks as
they come, so one that starts late or not at all holds nobody up. Where Numba can use OpenMP, they
are PyTorch's own threads.
"""

import platform
import struct
import threading
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import types
from numpy.typing import NDArray
from torch import Tensor

from tonearm.caches import checked_numba_cache
from tonearm.kernels.cpu.language import (
    Kernel,
    Longs,
    at,
    call,
    helper,
    of_this_edition,
    pointer,
    primitive,
)

ARGUMENTS = 28
# The two counters have a cache line each, since every thread writes to them.
KERNEL, TASKS, FIRST, TAKEN, DONE, WIDTH = 0, 1, 2, 32, 40, 48
LONG, INT = ir.IntType(64), ir.IntType(32)

_lock = threading.Lock()  # Numba's fallback for OpenMP serves one caller at a time.


class Listener(threading.local):
    """While a stage is recorded, it is told of each command and of the tensors that it names."""

    hear: Any = None


listener = Listener()


def threads() -> int:
    return int(min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]


def launch(kernel: Kernel, tasks: int, *arguments: Tensor | float | None) -> None:
    command = [kernel.address, tasks, *map(_as_integer, arguments, kernel.dtypes)]
    command += [0] * (WIDTH - len(command))
    if listener.hear:
        listener.hear(command, arguments)
    run(np.array([command], np.int64))


def run(commands: NDArray[np.int64]) -> None:
    count = threads()
    with _lock:
        if numba.get_num_threads() != count:
            numba.set_num_threads(count)
        _run(commands.ctypes.data, len(commands), count)


def _as_integer(argument: Tensor | float | None, dtype: torch.dtype | None) -> int:
    if isinstance(argument, Tensor):
        assert dtype in (None, argument.dtype)  # A kernel would read or write past its end.
        return argument.data_ptr()
    if isinstance(argument, float):
        return int.from_bytes(struct.pack("<f", argument), "little")
    return argument or 0


@primitive
def _count_up(counter: Any) -> Any:
    return types.int64, lambda builder, _, at: builder.atomic_rmw("add", at, LONG(1), "acq_rel")


@primitive
def _peek(counter: Any) -> Any:
    return types.int64, lambda builder, _, at: builder.load_atomic(at, "acquire", 8)


@primitive
def _relax() -> Any:
    def emit(builder: Any, _: Any) -> None:
        if platform.machine() in ("x86_64", "AMD64"):
            call(builder, "llvm.x86.sse2.pause", ir.VoidType())

    return types.void, emit


@primitive
def _perform(command: Any, task: Any) -> Any:
    """Every 64-bit calling convention lets a kernel ignore the arguments after its own."""

    def emit(builder: Any, _: Any, command: Any, task: Any) -> None:
        cells = [builder.load(builder.gep(command, [INT(n)])) for n in range(FIRST + ARGUMENTS)]
        signature = ir.FunctionType(ir.VoidType(), [LONG] * (1 + ARGUMENTS))
        builder.call(
            builder.inttoptr(cells[KERNEL], signature.as_pointer()), [task, *cells[FIRST:]]
        )

    return types.void, emit


@helper
def _work(commands: Longs, count: int) -> None:
    for index in range(count):
        command = at(commands, index * WIDTH)
        task = _count_up(at(command, TAKEN))
        while task < command[TASKS]:
            _perform(command, task)
            _count_up(at(command, DONE))
            task = _count_up(at(command, TAKEN))
        while _peek(at(command, DONE)) < command[TASKS]:
            _relax()


def _on_all_threads(table: int, count: int, threads: int) -> None:
    commands = pointer(table, np.int64)
    for index in range(count):
        commands[index * WIDTH + TAKEN] = commands[index * WIDTH + DONE] = 0
    if threads == 1 or (count == 1 and commands[TASKS] == 1):
        _work(commands, count)
    else:
        for _ in numba.prange(threads):
            _work(pointer(table, np.int64), count)


def _compile() -> Any:
    """Starting Numba's threads also sets OpenMP's count, which is PyTorch's to choose."""
    count = torch.get_num_threads()
    jit = numba.njit("void(int64, int64, int64)", parallel=True, nogil=True, cache=True)
    with checked_numba_cache():
        compiled = jit(of_this_edition(_on_all_threads))
    numba.get_num_threads()
    torch.set_num_threads(count)
    return compiled


_run = _compile()
