"""How far a narration has come, and how long the rest will take."""

import time
from collections import Counter
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

from tonearm.tasks.narration.plan import BookPiece

ENCODING = 0.05  # Its share of the whole job.
EARLIEST = 0.005  # of a run's work; before that, its pace is mostly that of starting up.


@dataclass(frozen=True)
class Progress:
    done: int  # pieces, with those kept from earlier runs
    total: int
    share: float  # of the whole job, from 0 to 1
    seconds_left: float | None  # None until there is a pace to go by


class Pace:
    """Goes by characters of text. Only this run's work tells the time left."""

    def __init__(self, lines: Sequence[BookPiece], unmade: Container[str]) -> None:
        self.unmade = Counter(line.key for line in lines if line.key in unmade)
        self._total, self._size = len(lines), sum(len(line.piece.text) for line in lines)
        self._done = self._total - self.unmade.total()
        self._size_left = sum(len(line.piece.text) for line in lines if line.key in unmade)
        self._started, self._first_share = time.monotonic(), self._share(0)

    def add(self, finished: Iterable[BookPiece]) -> None:
        for line in finished:
            count = self.unmade.pop(line.key)
            self._done += count
            self._size_left -= count * len(line.piece.text)

    def progress(self, encoded: float) -> Progress:
        share = self._share(encoded)
        # A resumed book's kept parts are encoded at once, which says nothing of the pace.
        gained = (self._share(0) if self.unmade else share) - self._first_share
        elapsed = time.monotonic() - self._started
        left = (
            (1 - share) * elapsed / gained if gained > EARLIEST * (1 - self._first_share) else None
        )
        return Progress(self._done, self._total, share, left)

    def _share(self, encoded: float) -> float:
        return 1 - (1 - ENCODING) * self._size_left / self._size - ENCODING * (1 - encoded)
