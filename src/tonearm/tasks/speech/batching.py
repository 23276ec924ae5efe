"""Having a model say pieces of text: in waves that batch, with runaway takes made again.

Nothing here blocks. A generator yields None when it must wait, and `notify` says when to go on,
so the same code serves threads and event loops.
"""

import hashlib
import logging
import secrets
import time
from collections import deque
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass

from tonearm.audio.clip import Audio
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Take
from tonearm.errors import RunawayError
from tonearm.text.pieces import Piece

log = logging.getLogger(__name__)
ATTEMPTS = 4
WIDE = 16  # Only a GPU takes so many pieces at once, and they hardly slow the one being heard.
BYTES_PER_SECOND = 15  # of speech, roughly
ESTIMATE_SECONDS = 0.05  # between estimates of progress, each of which visits a whole wave


def derived_seed(*parts: object) -> int:
    name = " ".join(map(str, parts)).encode()
    return int.from_bytes(hashlib.blake2b(name, digest_size=8).digest())


def usual_seconds(piece: Piece) -> float:
    return len(piece.text.encode()) / BYTES_PER_SECOND


@dataclass(eq=False)
class QueuedPiece:
    """A piece, and the number of the text that it comes from."""

    text: int
    piece: Piece
    attempts: int = 0
    is_delivering: bool = False


# A line's audio comes in chunks, and then None if it is whole, or what went wrong.
Event = tuple[QueuedPiece, Audio | BaseException | None]


class PieceBatcher:
    """A wave starts only when the one before it is done, so that a request that runs alone has
    the same batches, and so the same rounding, every time.

    `lines` yields None while its next line is still being written. `seconds` is about how long they
    all take to say, so that a short request can go before long ones.
    """

    def __init__(
        self,
        reader: PreparedModel,
        request: SpeechRequest,
        lines: Iterator[QueuedPiece | None],
        notify: Callable[[], None],
        is_streamed: bool,
        max_wave: int,
        seconds: float,
    ) -> None:
        self._reader, self._lines, self._notify = reader, lines, notify
        self._is_streamed, self._max_wave, self._seconds = is_streamed, max_wave, seconds
        self._seed = secrets.randbits(64) if request.seed is None else request.seed
        self._max_frames = request.max_frames
        self._frames: dict[int, int] = {}  # delivered, by text
        self._queue: deque[QueuedPiece] = deque()
        self._takes: dict[QueuedPiece, Take] = {}
        self._running: list[Take] = []
        self._held: QueuedPiece | None = None
        self._wave_size = 0
        self._has_more = True
        self._delivered = 0  # characters
        self._estimate, self._estimate_due = 0.0, 0.0
        self._attempts = 1 if request.temperature == 0 else ATTEMPTS  # A greedy take only repeats.

    def events(self) -> Generator[Event | None, None, None]:
        """Every line's events, in the order of the lines. Closing this cancels the takes."""
        try:
            while self._queue or self._has_more:
                self._start_wave()
                if event := self._next_event():
                    yield event
                elif self._running or (self._has_more and not self._queue):
                    yield None
        finally:
            for take in self._takes.values():
                take.cancel()

    def characters_done(self) -> float:
        """An estimate, since a wave's takes all finish at about the same time."""
        if (now := time.monotonic()) >= self._estimate_due:
            self._estimate_due = now + ESTIMATE_SECONDS
            self._estimate = self._delivered + sum(
                len(take.piece.text) * min(0.95, take.seconds / usual_seconds(take.piece))
                for take in self._takes.values()
            )
        return max(self._estimate, self._delivered)

    def _next_event(self) -> Event | None:
        if not self._queue:
            return None
        line = self._queue[0]
        take = self._takes[line]
        is_finished = take.is_finished  # Before the outputs, which may still be growing.
        if is_finished and self._can_retry(line):
            return None
        if take.outputs and not take.error and (is_finished or self._is_streamed):
            line.is_delivering, chunk = True, take.outputs.popleft()
            if chunk.codes is not None:
                self._frames[line.text] = self._frames.get(line.text, 0) + len(chunk.codes)
            return line, chunk
        if not is_finished:
            return None
        del self._takes[self._queue.popleft()]
        self._delivered += len(line.piece.text)
        if isinstance(take.error, RunawayError):
            tries = f" in {line.attempts} attempts" if line.attempts > 1 else ""
            return line, RunawayError(f"{take.error}{tries}; try other words or settings.")
        return line, take.error

    def _can_retry(self, line: QueuedPiece) -> bool:
        has_run_away = isinstance(self._takes[line].error, RunawayError)
        return has_run_away and not line.is_delivering and line.attempts < self._attempts

    def _start_wave(self) -> None:
        if self._running:
            while self._running and self._running[-1].is_finished:
                self._running.pop()
            if self._running:
                return None
            if failed := [line for line in self._queue if self._can_retry(line)]:
                log.info("The model missed the end of a piece; trying a new seed.")
                return self._start(failed)
        # Stay one wave ahead of the caller, which bounds memory.
        if self._has_more and len(self._queue) <= self._wave_size and (wave := self._next_wave()):
            self._queue += wave
            self._wave_size = len(wave)
            self._start(wave)
        return None

    def _next_wave(self) -> list[QueuedPiece]:
        size = self._max_wave
        if self._is_streamed:  # It starts with one piece, so its first audio waits for nothing.
            growth = size if size >= WIDE else 2
            size = min(growth * self._wave_size or 1, size)
        wave: list[QueuedPiece] = []
        while len(wave) < size:
            try:
                line, self._held = self._held or next(self._lines), None
            except StopIteration:
                self._has_more = False
                break
            if line is None:
                break
            if self._max_frames and any(o.text == line.text for o in (*self._queue, *wave)):
                self._held = line  # Its share of the frames depends on the piece before it.
                break
            if self.frames_left(line) != 0:
                wave.append(line)
        return wave

    def frames_left(self, line: QueuedPiece) -> int | None:
        return self._max_frames and self._max_frames - self._frames.get(line.text, 0)

    def _start(self, lines: list[QueuedPiece]) -> None:
        ahead = 0.0  # A listener waits only for the pieces up to the one that is due.
        for line in lines:
            seed = derived_seed(self._seed, line.piece.index, line.attempts)
            ahead += usual_seconds(line.piece)
            self._takes[line] = Take(
                line.piece,
                seed,
                self.frames_left(line),
                self._notify,
                is_streamed=self._is_streamed,
                is_urgent=self._is_streamed and line is lines[0],
                size=ahead if self._is_streamed else self._seconds,
                attempt=line.attempts,
            )
            line.attempts += 1
        self._running = [self._takes[line] for line in lines]
        self._reader.start(list(self._running))
