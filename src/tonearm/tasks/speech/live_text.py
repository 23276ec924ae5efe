"""Text that is still being written, read from an iterator while speech goes on."""

import asyncio
import threading
import time
from collections.abc import AsyncIterable, Callable, Iterable, Iterator

from tonearm import notices
from tonearm.errors import Error
from tonearm.tasks.speech.batching import QueuedPiece
from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import SENTENCE_SIZE, Splitter

MAX_AHEAD = 64  # pieces read but not yet started
POLL_SECONDS = 0.05
REST_SECONDS = 0.5  # A sentence that nothing follows for this long is taken to be finished.


class LiveText:
    """Given a `piece_size`, a piece starts with its first word and grows while it is said.

    Without one, the model needs its pieces whole, and gets each sentence as it is finished.
    """

    def __init__(
        self,
        fragments: Iterable[str] | AsyncIterable[str],
        piece_size: int | None,
        language: str,
        diction: Diction,
        notify: Callable[[], None],
    ) -> None:
        self._follows, self._notify = piece_size is not None, notify
        self._splitter = Splitter(piece_size or SENTENCE_SIZE, language, diction)
        self._started = 0
        self._lock = threading.Lock()
        self._rest: threading.Timer | None = None
        self._has_ended = self._is_abandoned = False
        self._task: asyncio.Task[None] | None = None
        self.error: BaseException | None = None
        if isinstance(fragments, AsyncIterable):
            self._task = asyncio.create_task(self._read_async(fragments))
        else:
            read = notices.carried(self._read)
            threading.Thread(target=read, args=[fragments], daemon=True).start()

    def abandon(self) -> None:
        self._is_abandoned = True
        if self._task:
            self._task.cancel()

    def lines(self) -> Iterator[QueuedPiece | None]:
        pieces = self._splitter.pieces
        while True:
            has_ended = self._has_ended  # Before the pieces, which may still be growing.
            waiting = pieces[self._started : self._started + 1]
            if waiting and (self._follows or waiting[0].is_complete):
                self._started += 1
                yield QueuedPiece(0, waiting[0])
            elif has_ended:
                return
            else:
                yield None

    def _read(self, fragments: Iterable[str]) -> None:
        try:
            for fragment in fragments:
                self._add(fragment)
                while self._is_far_ahead():
                    time.sleep(POLL_SECONDS)
                if self._is_abandoned:
                    return
            self._add("", is_last=True)
        except BaseException as error:
            self.fail(error)

    async def _read_async(self, fragments: AsyncIterable[str]) -> None:
        try:
            async for fragment in fragments:
                self._add(fragment)
                while self._is_far_ahead():
                    await asyncio.sleep(POLL_SECONDS)
            self._add("", is_last=True)
        except (Exception, asyncio.CancelledError) as error:
            self.fail(error)

    def _is_far_ahead(self) -> bool:
        return len(self._splitter.pieces) > self._started + MAX_AHEAD and not self._is_abandoned

    def _add(self, fragment: str, is_last: bool = False) -> None:
        with self._lock:
            self._splitter.add(fragment, is_last)
            self._has_ended = is_last
            if self._rest:
                self._rest.cancel()
            self._rest = None
            if not is_last and self._splitter.may_rest:
                self._rest = threading.Timer(REST_SECONDS, notices.carried(self._end_sentence))
                self._rest.daemon = True
                self._rest.start()
        self._notify()

    def _end_sentence(self) -> None:
        try:
            with self._lock:
                if self._rest is threading.current_thread():
                    self._splitter.rest()
        except Error as error:
            self.error = error
        self._notify()

    def fail(self, error: BaseException) -> None:
        self.error = error
        self._notify()
