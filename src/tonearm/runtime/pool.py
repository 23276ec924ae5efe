"""The state of a model's streams: tensors indexed by slot, and pages for what grows with length."""

import heapq
import math
from collections.abc import Callable, Sequence
from weakref import WeakSet

import torch
from torch import Tensor

from tonearm.kernels.ops import Cache
from tonearm.nn.transformer import CONV, State, TransformerConfig
from tonearm.runtime.cuda_memory import GrowableBuffer, can_grow_in_place
from tonearm.runtime.device import free_bytes, is_large, memory_errors, too_little_memory

PAGE = 64  # positions
HEADROOM = 1.6e9  # Bytes that growth leaves free for the stages' own activations.
READY_SHARE = 1 / 3  # Of the free memory, what warming up may take.
ROOMY = 24e9  # With this much of a GPU free any model fits, so the others keep their graphs.

_pools: dict[torch.device, WeakSet["Pool"]] = {}


class Bank:
    """Tensors that share a first axis, and which of its rows are free. Row 0 is scratch.

    Where they can grow in place, they have all their rows at once, but memory only for `size`.
    """

    def __init__(self, device: torch.device, limit: int) -> None:
        self.device, self.limit = device, limit
        self.tensors: list[Tensor] = []
        self.free: list[int] = []
        self.size = 0
        self._buffers: list[GrowableBuffer] = []

    def add(self, shape: tuple[int, ...], dtype: torch.dtype, alike: int = 1) -> Tensor:
        """`alike` such tensors will share the device, which bounds the addresses of each."""
        if can_grow_in_place(self.device):
            row = math.prod(shape) * dtype.itemsize
            total = torch.cuda.get_device_properties(self.device).total_memory
            rows = min(self.limit + 1, total // (row * alike))
            self._buffers.append(GrowableBuffer(self.device, row * rows))
            self._buffers[-1].resize(row)
            tensor = torch.as_tensor(self._buffers[-1]).view(dtype).view(-1, *shape)
        else:
            tensor = torch.empty(1, *shape, dtype=dtype, device=self.device)
        tensor[0] = 0
        self.tensors.append(tensor)
        return tensor

    @property
    def row_bytes(self) -> int:
        return sum(tensor[0].nbytes for tensor in self.tensors)

    def grow(self, rows: int) -> None:
        self._resize(self.size + rows)
        for tensor in self.tensors:
            tensor[self.size + 1 : self.size + 1 + rows] = 0
        self.free += range(self.size + 1, self.size + 1 + rows)
        self.size += rows

    def empty(self) -> None:
        self._resize(0)
        self.free, self.size = [], 0

    def _resize(self, size: int) -> None:
        """In place, so that whoever holds a tensor sees the change."""
        for index, tensor in enumerate(self.tensors):
            if self._buffers:
                self._buffers[index].resize((size + 1) * tensor[0].nbytes)
            elif size:
                tensor.resize_(size + 1, *tensor.shape[1:])
            else:
                tensor.set_(tensor[:1].clone())  # type: ignore[call-overload]


class Pool:
    """Starts empty and doubles as work arrives. `on_move` is told before addresses change."""

    def __init__(
        self,
        device: torch.device,
        max_slots: int,
        max_positions: int,
        on_move: Callable[[], None],
        cache: torch.dtype | None = None,
    ) -> None:
        self._cache = cache  # The pages' type, if it is not that of the activations.
        most_pages = math.ceil(max_positions / PAGE)
        self.slots, self.pages = Bank(device, max_slots), Bank(device, max_slots * most_pages)
        self.table = self.slots.add((most_pages,), torch.int32)
        self._device, self._on_move = device, on_move
        self._headroom = HEADROOM * (2 if is_large(device) else 1)  # Its launches are larger.
        self._held: dict[int, list[int]] = {}
        self._is_full = False  # Growth failed, and nothing has been released since.
        _pools.setdefault(device, WeakSet()).add(self)

    @property
    def in_use(self) -> int:
        return len(self._held)

    def paged_state(self, config: TransformerConfig, dtype: torch.dtype) -> list[State]:
        """For a transformer that keeps every position, so that it can also be rewound."""
        page = config.page_shape(PAGE), self._cache or dtype, len(config.kinds.replace(CONV, ""))
        return self._state(config, dtype, lambda: Cache(self.pages.add(*page), self.table))

    def windowed_state(
        self, config: TransformerConfig, dtype: torch.dtype, chunk: int
    ) -> list[State]:
        """A ring for each slot, in which a chunk never overwrites what its first step sees."""
        assert config.window
        ring = config.page_shape(1 << (config.window + chunk - 1).bit_length())
        return self._state(config, dtype, lambda: Cache(self.slots.add(ring, dtype)))

    def _state(
        self, config: TransformerConfig, dtype: torch.dtype, cache: Callable[[], Cache]
    ) -> list[State]:
        tail = config.conv_taps - 1, config.width
        return [self.slots.add(tail, dtype) if kind == CONV else cache() for kind in config.kinds]

    def acquire(self, lengths: Sequence[int]) -> list[int] | None:
        """Reserve all that a stream can need, since evicting a live one would be audible."""
        counts = [math.ceil(length / PAGE) for length in lengths]
        if self._is_full or self.in_use + len(counts) > self.slots.limit:
            return None
        if not (
            self._make_room(self.slots, len(counts)) and self._make_room(self.pages, sum(counts))
        ):
            if not self._held:
                raise too_little_memory(self._device)
            self._is_full = True
            return None
        return [self._take(count) for count in counts]

    def make_ready(self, length: int) -> None:
        """Grow now for streams of this length, into a share of a GPU's free memory."""
        if self._device.type == "cuda":
            pages = math.ceil(length / PAGE)
            each = self.slots.row_bytes + pages * self.pages.row_bytes
            streams = int(READY_SHARE * (free_bytes(self._device) - self._headroom) / each)
            streams = min(streams, self.slots.limit - self.in_use)
            self._make_room(self.slots, streams)
            self._make_room(self.pages, streams * pages)

    def _take(self, count: int) -> int:
        slot = heapq.heappop(self.slots.free)
        pages = self._held[slot] = [heapq.heappop(self.pages.free) for _ in range(count)]
        if pages:
            table = torch.tensor(pages, dtype=torch.int32)
            self.table[slot, :count].copy_(table, non_blocking=True)
        return slot

    def release(self, slot: int) -> None:
        heapq.heappush(self.slots.free, slot)
        for page in self._held.pop(slot):
            heapq.heappush(self.pages.free, page)
        self._is_full = False

    def shrink_if_idle(self) -> None:
        if self.slots.size and not self._held:
            self._on_move()
            self.slots.empty()
            self.pages.empty()

    def _make_room(self, bank: Bank, rows: int) -> bool:
        missing = rows - len(bank.free)
        if missing <= 0:
            return True
        spare, moves = free_bytes(self._device), not can_grow_in_place(self._device)
        if moves:  # That holds the old copy of one tensor beside the new one.
            spare -= max(tensor.nbytes for tensor in bank.tensors)
        affordable = (spare - self._headroom) / bank.row_bytes
        if (affordable if self._held else spare / bank.row_bytes) < missing:
            return False
        if moves:
            self._on_move()
        with memory_errors(self._device):
            bank.grow(int(max(missing, min(bank.size, bank.limit - bank.size, affordable))))
        return True


def slot_tensors(states: Sequence[State]) -> list[Tensor]:
    """The parts of a transformer's state that are indexed by slot: its tails and rings."""
    whole = (state for state in states if isinstance(state, Tensor) or state.table is None)
    return [state if isinstance(state, Tensor) else state.pages for state in whole]


def reserved() -> tuple[int, int]:
    """The slots and the pages that streams hold now, on every device."""
    pools = [pool for pools in list(_pools.values()) for pool in pools.copy()]
    pages = sum(pool.pages.size - len(pool.pages.free) for pool in pools)
    return sum(pool.in_use for pool in pools), pages


def shrink_idle_pools(device: torch.device) -> None:
    """Only for the scheduler's thread, which alone touches pools that are in use."""
    if device.type == "cuda" and free_bytes(device) > ROOMY:
        return
    for pool in list(_pools.get(device, ())):
        pool.shrink_if_idle()
