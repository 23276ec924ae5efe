"""Keeping a large model's parts on the device while they fit, and reading the rest on demand."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

from tonearm.errors import Error
from tonearm.runtime.device import finish_uploads, free_bytes, memory_errors, release_memory
from tonearm.runtime.job_group import JobGroup
from tonearm.runtime.precision import Precision
from tonearm.weights.tensors import Shape, Source, View, Weights

P = TypeVar("P")
T = TypeVar("T")
WORKING_BYTES = 1.3e9  # Left free for a part's activations and cache.


@dataclass(eq=False)
class Part(Generic[P]):
    name: str
    open: Callable[[], Source]
    build: Callable[[Weights], P]
    least_bits: int = 4  # for each weight
    size: int = 0  # bytes, once it has been opened
    is_checked: bool = False
    users: int = 0


@dataclass
class _Counted(View):
    values: int = 0

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        self.values += math.prod(shape)
        return self.source.read(name, shape, device)


def count_values(part: Part[Any]) -> int:
    """Check a part against its files, reading only their headers."""
    source = _Counted(part.open())
    part.build(Weights(source, torch.device("meta"), torch.float32))
    source.finish()
    return source.values


class Residency:
    """A part that is dropped is read from its files again, which the system keeps cached."""

    def __init__(self, device: torch.device, precision: Precision, jobs: JobGroup) -> None:
        self._device, self._precision, self._jobs = device, precision, jobs
        self._loaded: OrderedDict[Part[Any], Any] = OrderedDict()  # least recently used first
        self._changed = threading.Condition()
        self._is_cleared = False

    def prepare(self, *parts: Part[Any]) -> None:
        """Fail now if a part is damaged, or could not fit even alone.

        They are loaded while they fit, so give them in the order of their use.
        """
        for part in (part for part in parts if part not in self._loaded):
            if not part.size:  # Opening it may be a download, which must not hold the lock.
                part.size = (part.open().count() or count_values(part)) * self._bits(part) // 8
            with self._changed:
                if part.size > self._room():
                    self._jobs.make_room()
                if part.size > (room := self._room()):
                    raise self._too_large(part, room)
        has_room = True
        for part in (part for part in parts if not part.is_checked):
            if has_room := has_room and self._fits(part):
                self.use(part, lambda _: None)
            else:  # A last resort, since arithmetic on the meta device imports for seconds.
                count_values(part)
            part.is_checked = True

    def use(self, part: Part[P], work: Callable[[P], T]) -> T:
        """The part stays on the device while `work` runs, which must not keep it."""
        with self._changed:
            self._bring_in(part)
            part.users += 1
        try:
            return work(self._loaded[part])
        finally:
            with self._changed:
                part.users -= 1
                self._changed.notify_all()
            if self._is_cleared:
                self.clear()

    def clear(self) -> None:
        """For good. A busy part goes when its work ends, since that work may be the caller."""
        with self._changed:
            self._is_cleared = True
            for part in [part for part in self._loaded if not part.users]:
                del self._loaded[part]
        release_memory(self._device)

    def _room(self) -> float:
        return free_bytes(self._device) + sum(part.size for part in self._loaded)

    def _too_large(self, part: Part[Any], room: float) -> Error:
        most_bits = room / part.size * self._bits(part)
        fitting = [bits for bits in (8, 4) if part.least_bits <= bits <= most_bits]
        fewer = f"int{fitting[0]} weights, " if fitting else ""
        return Error(
            f"The {part.name} needs {part.size / 1e9:.1f} GB but {self._device} has "
            f"{room / 1e9:.1f} GB; choose {fewer}a smaller one, or another device."
        )

    def _bits(self, part: Part[Any]) -> int:
        return min(max(self._precision.bits, part.least_bits), self._precision.dtype.itemsize * 8)

    def _fits(self, part: Part[Any]) -> bool:
        return free_bytes(self._device) >= part.size + WORKING_BYTES

    def _bring_in(self, part: Part[Any]) -> None:
        self._jobs.check_open()
        if part not in self._loaded and not self._fits(part):
            self._jobs.make_room()
        while part not in self._loaded and self._loaded and not self._fits(part):
            if idle := next((other for other in self._loaded if not other.users), None):
                del self._loaded[idle]
                self._jobs.settle()
                release_memory(self._device)
            else:
                self._changed.wait()
                self._jobs.check_open()
        if part not in self._loaded:
            with memory_errors(self._device):
                source, dtype = part.open(), self._precision.dtype
                built = part.build(Weights(source, self._device, dtype, self._bits(part)))
            source.finish()
            self._loaded[part] = built
            finish_uploads(self._device)
        self._loaded.move_to_end(part)
