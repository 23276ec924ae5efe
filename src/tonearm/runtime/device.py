"""Choosing a device, and the scheduler that each device has."""

import atexit
import gc
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

import psutil
import torch

from tonearm.cores import usable_bytes, usable_cores
from tonearm.errors import Error, ModelError
from tonearm.runtime.cuda_memory import mapped
from tonearm.runtime.scheduler import Scheduler

_schedulers: dict[torch.device, Scheduler] = {}
_lock = threading.Lock()


def choose_device(name: str | None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = torch.device(name or accelerator or "cpu")
    except RuntimeError as error:
        raise Error(f"Unknown device {name!r}; try cpu, cuda, cuda:1 or mps.") from error
    if device.type == "cpu":
        return torch.device("cpu")
    is_present = accelerator is not None and accelerator.type == device.type
    if not is_present or (device.index or 0) >= torch.accelerator.device_count():
        raise Error(f"PyTorch finds no device {name!r} on this machine.")
    return torch.device(device.type, device.index or 0)


def free_bytes(device: torch.device) -> float:
    if device.type != "cuda":  # The CPU, or an accelerator taken to share its memory.
        own = psutil.Process().memory_info()
        unshared = own.rss - getattr(own, "shared", 0)  # Pages of files can be read again.
        return float(min(psutil.virtual_memory().available, max(usable_bytes() - unshared, 0)))
    torch.cuda.empty_cache()
    return min(torch.cuda.mem_get_info(device)[0], _allowed_bytes(device) - reserved_bytes(device))


def is_large(device: torch.device) -> bool:
    return device.type == "cuda" and _allowed_bytes(device) > 20e9


def _allowed_bytes(device: torch.device) -> float:
    total = torch.cuda.get_device_properties(device).total_memory
    return float(torch.cuda.get_per_process_memory_fraction(device) * total + mapped[device])


def reserved_bytes(device: torch.device) -> int:
    """What this process holds of a GPU's memory."""
    return torch.cuda.memory_reserved(device) + mapped[device]


def release_memory(device: torch.device) -> None:
    gc.collect()  # A model's stages and its engine refer to each other.
    if device.type == "cuda":
        torch.cuda.empty_cache()


def finish_uploads(device: torch.device) -> None:
    """The scheduler works on a stream of its own, which does not wait for the calling thread's."""
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
        torch.cuda.empty_cache()  # Nor can it reuse the memory that loading left cached.


def too_little_memory(device: torch.device) -> Error:
    return ModelError(
        f"There is too little memory on {device} for this; "
        "free some, or choose a smaller model or the CPU."
    )


@contextmanager
def memory_errors(device: torch.device) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise too_little_memory(device) from error


def scheduler_for(device: torch.device) -> Scheduler:
    with _lock:
        if device not in _schedulers:
            lookahead = int(device.type == "cuda")
            _schedulers[device] = Scheduler(partial(_working_on, device), lookahead)
            # A thread that is inside PyTorch when the interpreter exits aborts the process.
            atexit.register(_schedulers[device].stop)
        return _schedulers[device]


@contextmanager
def _working_on(device: torch.device) -> Iterator[None]:
    is_cuda = device.type == "cuda"
    if is_cuda:
        torch.cuda.set_device(device)
    elif torch.get_num_threads() > usable_cores():  # PyTorch does not know of a container's quota.
        torch.set_num_threads(usable_cores())
    # Graphs cannot be captured on the default stream.
    stream = torch.cuda.stream(torch.cuda.Stream(device)) if is_cuda else nullcontext()
    with torch.inference_mode(), stream:
        yield
