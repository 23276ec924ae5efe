"""A stream's place in the pool, which a conversation keeps from one turn to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from tonearm.runtime.pool import Pool
from tonearm.runtime.waits import Ints


@dataclass(eq=False)
class Context:
    size: int  # entries of room
    is_kept: bool = False  # Whether it keeps its place after a reply, while there is room.
    is_pinned: bool = False  # Whether it must, because its audio encoder is in mid-stream.
    slot: int | None = None
    fed: Ints | None = None  # What the backbone has read; None if a reply was broken off.
    # What it had read when its conv tails, which cannot be rewound, were last copied.
    saved: Ints | None = None
    saved_tails: list[Tensor] = field(default_factory=list)


class Places:
    """Admits to a pool, taking the places of idle conversations when it is full.

    One that loses its place reads its history again at its next turn.
    """

    def __init__(self, pool: Pool, tails: Sequence[Tensor]) -> None:
        self._pool, self._tails = pool, tails
        self.idle: dict[Context, None] = {}  # longest idle first

    def acquire(self, lengths: Sequence[int]) -> list[int] | None:
        self.sweep()
        while (entries := self._pool.acquire(lengths)) is None:
            loser = next((context for context in self.idle if not context.is_pinned), None)
            if loser is None:
                break
            self._release(loser)
        return entries

    def sweep(self) -> None:
        """Free the places of conversations that have ended."""
        for context in [context for context in self.idle if not context.is_kept]:
            self._release(context)

    def leave(self, context: Context) -> None:
        self.idle[context] = None
        if not context.is_kept:
            self._release(context)

    def resume(self, context: Context, wanted: Ints) -> int:
        """Bring the state to the longest start of `wanted` that it can reach, and say how long."""
        fed, context.fed = context.fed, None
        if fed is not None and _is_start(fed, wanted):
            return len(fed)
        if context.saved is None or not _is_start(context.saved, wanted):
            context.saved = None
            return 0
        for tail, saved in zip(self._tails, context.saved_tails, strict=True):
            tail[context.slot] = saved
        return len(context.saved)

    def save(self, context: Context, fed: Ints) -> None:
        context.saved = fed
        context.saved_tails = [tail[context.slot].clone() for tail in self._tails]

    def _release(self, context: Context) -> None:
        assert context.slot is not None
        del self.idle[context]
        self._pool.release(context.slot)
        context.slot = context.fed = context.saved = None
        context.saved_tails = []


def _is_start(start: Ints, whole: Ints) -> bool:
    return np.array_equal(start, whole[: len(start)])
