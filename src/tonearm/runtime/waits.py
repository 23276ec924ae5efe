"""What a job's generator can yield. Yielding None waits until the job is woken."""

from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

T = TypeVar("T")
Ints = NDArray[np.int32]
NEVER = np.iinfo(np.int32).max


class Launched(Protocol):
    @property
    def has_outputs(self) -> bool: ...

    @property
    def is_done(self) -> bool: ...

    def wait(self) -> Sequence[NDArray[Any] | Sequence[NDArray[Any]]]:
        """The outputs, on the host, each with a row for every row that was launched."""


class Launchable(Protocol):
    def capacity(self, length: int) -> int:
        """How many rows of this length one launch may take."""

    def launch(self, rows: Ints, length: int) -> Launched: ...


class Admitting(Protocol):
    def acquire(self, lengths: Sequence[int]) -> list[int] | None:
        """A slot with room for each number of positions, or None until others are released."""


@dataclass(frozen=True)
class Admit:
    """Wait in line for slots, which the job receives together and must release."""

    pool: Admitting
    lengths: Sequence[int]


@dataclass(frozen=True)
class Call:
    """Run a stage once, batched with other calls of the same length.

    The job receives its row of each output. If there are none, it goes on without waiting.
    """

    stage: Launchable
    row: Ints
    length: int = 1
    # Before others of its rank. Work that is half done holds memory, which finishing it frees.
    goes_first: bool = False


@dataclass(frozen=True)
class Idle:
    """Wait until the host has time to spare, for work of the job's own that is all Python.

    On another thread that work would hold the GIL, and so hold up every launch.
    """


class Loop:
    """A stage that runs again and again for each slot, while the slots' jobs do other things.

    Its state is arrays by slot, so a step costs no Python for each stream. `inputs` makes the
    stage's rows from slots and their step numbers; the stage's one output flags rows that ended.
    """

    def __init__(self, stage: Launchable, inputs: Callable[[Ints, Ints], Ints], slots: int) -> None:
        self.stage, self.inputs = stage, inputs
        self.steps = np.zeros(slots, np.int32)  # Launched so far; the last may lie past the end.
        self.limits = np.zeros(slots, np.int32)
        self.has_ended = np.zeros(slots, bool)
        self.wake_at = np.full(slots, NEVER, np.int32)
        self.deadlines, self.sizes = np.zeros(slots), np.zeros(slots)  # of the slots' jobs
        self.can_wait = np.zeros(slots, bool)
        self.jobs = np.full(slots, None)
        self.runs = np.zeros(slots, np.int64)  # Tells a slot's run from the one before it.

    def ready_slots(self) -> Ints:
        return np.flatnonzero((self.steps < self.limits) & ~self.has_ended).astype(np.int32)

    def rank(self, slots: Ints, now: float) -> tuple[float, float]:
        """The lowest `Job.rank` among these slots' jobs."""
        deadlines = np.maximum(self.deadlines[slots], now)
        nearest = deadlines.min()
        return nearest, self.sizes[slots][deadlines == nearest].min()

    def leave(self, slot: int) -> None:
        self.runs[slot] += 1
        self.steps[slot] = self.limits[slot] = 0
        self.has_ended[slot], self.wake_at[slot], self.jobs[slot] = False, NEVER, None


@dataclass(frozen=True)
class Reach:
    """Let a loop run up to `limit` steps, and wait until it has launched `steps` or has ended.

    Waking the job ends the wait early.
    """

    loop: Loop
    slot: int
    steps: int
    limit: int


Wait = Admit | Call | Idle | Reach | None
Work = Generator[Wait, Any, T]
Steps = Work[None]
