"""Recording lines: the model speaks many at once, while threads check and store those it has done.

The scheduler's thread only says when a take has ended. Everything else happens off it.
"""

import queue
import secrets
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import repeat

from tonearm import notices
from tonearm.audio.clip import Audio, from_pcm, to_pcm
from tonearm.audio.loudness import trimmed
from tonearm.contracts.speech import PreparedModel, SpeechRequest, Take
from tonearm.errors import ModelError, RunawayError
from tonearm.tasks.checking.checker import Checker, Verdict
from tonearm.tasks.checking.retakes import Retakes, most_takes, wording
from tonearm.tasks.narration.plan import BookPiece
from tonearm.tasks.narration.store import Record, Store
from tonearm.tasks.speech.batching import derived_seed

MAX_SPEAKING = 256  # Enough to fill an H100. Each reserves about 90 MB on Qwen3-TTS.
FIRST_SPEAKING = 16  # Until the recogniser has run once, and so has its share of the memory.
LISTENERS, MAX_HEARD = 4, 32  # threads, and the takes that each has at once
TICK_SECONDS = 0.25


@dataclass(eq=False)
class Work:
    """A line until its best take is stored."""

    line: BookPiece
    earlier: int  # takes in other runs
    stored: Record | None = None  # A take that only needs checking.
    tries: int = 0
    take: Take | None = None
    retakes: Retakes = field(default_factory=Retakes)


class Recorder:
    def __init__(
        self,
        reader: PreparedModel,
        request: SpeechRequest,
        store: Store,
        checker: Checker | None,
        takes: int,
        takes_differ: bool = True,
    ) -> None:
        self._reader, self._store, self._checker = reader, store, checker
        self._seed = secrets.randbits(64) if request.seed is None else request.seed
        self._attempts, self._takes_differ = most_takes(takes, takes_differ), takes_differ
        # A SimpleQueue can wait for ever, if its timeout passes while the thread is set aside.
        self._events: queue.Queue[Callable[[], None]] = queue.Queue()
        self._waiting: deque[Work] = deque()
        self._spoken: deque[Work] = deque()
        self._speaking: set[Work] = set()
        self._listeners = self._in_flight = 0
        self._limit = min(reader.wave_size, FIRST_SPEAKING if checker else MAX_SPEAKING)
        self._is_stopped = False
        self._runaways: list[BookPiece] = []
        self._finished: list[BookPiece] = []
        self.made = self.remade = 0  # lines, and those of them that took more than one take

    def record(self, works: Iterable[Work]) -> Generator[list[BookPiece], None, None]:
        """Yields the lines stored since it last did, several times a second, until it is closed."""
        for work in works:
            (self._spoken if work.stored else self._waiting).append(work)
            self._in_flight += bool(work.stored)
        with ThreadPoolExecutor(LISTENERS, "tonearm") as threads:
            try:
                while self._waiting or self._in_flight:
                    self._speak()
                    self._listen(threads)
                    self._handle_events()
                    finished, self._finished = self._finished, []
                    yield finished
            finally:
                self._is_stopped = True
                for work in self._speaking:
                    assert work.take
                    work.take.cancel()
        if self._runaways:
            line = self._runaways[0]
            raise RunawayError(
                f"The model kept missing the end of piece {line.number}, {line.piece.excerpt}; "
                "change its words and run again."
            )

    def _speak(self) -> None:
        """Takes start in large groups, which batch well, while half of the last is still going."""
        room = min(self._limit - len(self._speaking), 2 * self._limit - self._in_flight)
        count = min(room, len(self._waiting))
        if count <= 0 or (count < len(self._waiting) and 2 * count < self._limit):
            return
        takes = []
        for work in (self._waiting.popleft() for _ in range(count)):
            piece, notify = work.line.piece, partial(self._on_change, work)
            seed = derived_seed(self._seed, piece.text, work.earlier + work.tries)
            piece = wording(piece, work.tries + bool(work.stored), self._takes_differ)
            work.take = Take(piece, seed, None, notify, is_streamed=False, is_urgent=False)
            work.tries += 1
            takes.append(work.take)
            self._speaking.add(work)
        self._in_flight += count
        self._reader.start(takes)

    def _on_change(self, work: Work) -> None:
        if work.take and work.take.is_finished:
            self._events.put(partial(self._on_spoken, work))

    def _on_spoken(self, work: Work) -> None:
        self._speaking.remove(work)
        assert work.take
        if isinstance(work.take.error, RunawayError):
            work.take.outputs.clear()
        elif work.take.error:
            raise work.take.error
        self._spoken.append(work)

    def _listen(self, threads: ThreadPoolExecutor) -> None:
        while self._spoken and self._listeners < LISTENERS:
            works = [self._spoken.popleft() for _ in range(min(MAX_HEARD, len(self._spoken)))]
            self._listeners += 1
            future = threads.submit(notices.carried(self._judge), works)
            future.add_done_callback(lambda f: self._events.put(partial(self._on_listened, f)))

    def _on_listened(self, future: Future[None]) -> None:
        future.result()
        self._listeners -= 1
        self._limit = min(self._reader.wave_size, MAX_SPEAKING)

    def _on_judged(self, work: Work, is_stored: bool) -> None:
        self._in_flight -= 1
        if is_stored:
            self._finished.append(work.line)
            self.made += bool(work.tries)
            self.remade += work.tries > 1 or bool(work.tries and work.stored)
        elif work.tries < self._attempts:
            self._waiting.appendleft(work)
        else:
            self._runaways.append(work.line)

    def _handle_events(self) -> None:
        with suppress(queue.Empty):
            self._events.get(timeout=TICK_SECONDS)()
        while not self._events.empty():
            self._events.get()()

    # These run on the listeners' threads.

    def _judge(self, works: Sequence[Work]) -> None:
        takes = {work: audio for work in works if (audio := self._audio(work))}
        for work in works:
            if work not in takes:
                self._settle(work, is_final=False)
        pairs = [(work.line.piece, audio) for work, audio in takes.items()]
        verdicts = self._checker.check(pairs, self._go_on) if self._checker else repeat(Verdict())
        for (work, audio), verdict in zip(takes.items(), verdicts, strict=False):
            self._settle(work, is_final=work.retakes.add(verdict, audio))

    def _audio(self, work: Work) -> Audio | None:
        """Exactly as it would be stored, so that it is judged the same after a restart."""
        take, work.take = work.take, None
        if take is None:
            assert work.stored
            return self._store.audio(work.stored)
        if take.error:
            return None
        if not take.outputs:
            raise ModelError(f"The model made no sound for {take.piece.excerpt}.")
        audio = Audio.join(list(take.outputs))
        return Audio(from_pcm(to_pcm(trimmed(audio.samples, audio.rate))), audio.rate)

    def _settle(self, work: Work, is_final: bool) -> None:
        is_spent = work.tries + bool(work.stored) >= self._attempts
        best = work.retakes.best
        is_stored = best is not None and (is_final or is_spent)
        if best and is_stored:
            (verdict, audio), line, work.retakes = best, work.line, Retakes()
            takes = work.earlier + work.tries
            record = Record(line.key, line.piece.text, takes, verdict.heard, verdict.fault)
            self._store.keep(record, audio)
        self._events.put(partial(self._on_judged, work, is_stored))

    def _go_on(self, _share: float) -> None:
        if self._is_stopped:
            raise CancelledError
