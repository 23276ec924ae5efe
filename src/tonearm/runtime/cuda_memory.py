"""GPU memory that grows in place, so that graphs which hold its address stay valid."""

import weakref
from collections import Counter
from functools import cache
from importlib import import_module
from typing import Any

import torch

mapped: Counter[torch.device] = Counter()  # bytes, which PyTorch's own counts leave out


@cache
def can_grow_in_place(device: torch.device) -> bool:
    if device.type != "cuda" or torch.version.hip:
        return False
    try:
        attributes = _driver().CUdevice_attribute
    except ImportError:  # PyTorch brings these bindings only on Linux.
        return False
    torch.cuda.init()
    wanted = attributes.CU_DEVICE_ATTRIBUTE_VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED
    return bool(_call("cuDeviceGetAttribute", wanted, device.index))


class GrowableBuffer:
    """A range of addresses, of which only the start has memory behind it."""

    def __init__(self, device: torch.device, size: int) -> None:
        driver, self._device = _driver(), device
        self._kind, self._access = driver.CUmemAllocationProp(), driver.CUmemAccessDesc()
        self._kind.type = driver.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        self._access.flags = driver.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READWRITE
        for location in (self._kind.location, self._access.location):
            location.type = driver.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            location.id = device.index
        least = driver.CUmemAllocationGranularity_flags.CU_MEM_ALLOC_GRANULARITY_MINIMUM
        self._grain = _call("cuMemGetAllocationGranularity", self._kind, least)
        room = size + -size % self._grain
        self._start = int(_call("cuMemAddressReserve", room, 0, 0, 0))
        self._ends = [self._start]  # of each part that has memory
        weakref.finalize(self, _give_back, device, self._ends, room).atexit = False
        self.__cuda_array_interface__ = dict(
            data=(self._start, False), shape=(size,), typestr="|u1", version=2
        )

    def resize(self, size: int) -> None:
        """Have memory behind at least so many bytes."""
        end = self._start + size
        _unmap(self._device, self._ends, end)
        if (missing := end + -size % self._grain - self._ends[-1]) > 0:
            memory = _call("cuMemCreate", missing, self._kind, 0)
            try:
                _call("cuMemMap", self._ends[-1], missing, 0, memory, 0)
            finally:
                _call("cuMemRelease", memory)  # It now lasts as long as it is mapped.
            self._ends.append(self._ends[-1] + missing)
            _count(self._device, missing)
            _call("cuMemSetAccess", self._ends[-2], missing, [self._access], 1)


def _count(device: torch.device, size: int) -> None:
    """If the process has a share of the card, this memory comes out of what PyTorch may take."""
    mapped[device] += size
    if (share := torch.cuda.get_per_process_memory_fraction(device)) < 1:
        share -= size / torch.cuda.get_device_properties(device).total_memory
        torch.cuda.set_per_process_memory_fraction(min(max(share, 0.0), 1.0), device)


def _unmap(device: torch.device, ends: list[int], first: int) -> None:
    """The parts from this address on, which no queued work may still use."""
    while len(ends) > 1 and ends[-2] >= first:
        size = ends.pop() - ends[-1]
        _call("cuMemUnmap", ends[-1], size)
        _count(device, -size)


def _give_back(device: torch.device, ends: list[int], room: int) -> None:
    _unmap(device, ends, ends[0])
    _call("cuMemAddressFree", ends[0], room)


def _driver() -> Any:
    return import_module("cuda.bindings.driver")


def _call(name: str, *args: Any) -> Any:
    status, *results = getattr(_driver(), name)(*args)
    if status:
        is_full = status.name == "CUDA_ERROR_OUT_OF_MEMORY"
        raise (torch.OutOfMemoryError if is_full else RuntimeError)(f"{name} gave {status.name}.")
    return results[0] if results else None
