"""One request on its way from texts to chunks of audio, for a thread or for an event loop."""

import asyncio
import math
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.words import Doubt
from tonearm.contracts.speech import PreparedModel
from tonearm.errors import Error
from tonearm.tasks.speech.batching import PieceBatcher, QueuedPiece, usual_seconds
from tonearm.tasks.speech.joining import Joiner
from tonearm.tasks.speech.listeners import Listening
from tonearm.tasks.speech.live_text import LiveText
from tonearm.tasks.speech.roles import Role, diction_of, ensemble
from tonearm.tasks.speech.spoken_words import Respeller
from tonearm.text.pieces import SENTENCE_SIZE, Piece, split
from tonearm.text.script import NARRATOR, Script

Progress = Callable[[float], None]
# Pieces of one text that run at once. Each reserves about 90 MB on Qwen3-TTS.
MAX_WAVE, MAX_STREAMED_WAVE = 128, 16
MAX_SENTENCE_WAVE = 1024  # A piece of one sentence is shorter, and reserves nothing.


class _Waker:
    """Wakes an event loop once for a whole batch of chunks, since each call costs a system call."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._is_called = loop, False
        self._due: deque[asyncio.Future[None]] = deque()

    def wake(self, sleeper: asyncio.Future[None]) -> None:
        """From any thread."""
        self._due.append(sleeper)
        if not self._is_called:
            self._is_called = True
            with suppress(RuntimeError):  # The loop can close before a cancelled take has ended.
                self._loop.call_soon_threadsafe(self._wake_all)

    def _wake_all(self) -> None:
        self._is_called = False
        while self._due:
            if not (sleeper := self._due.popleft()).done():
                sleeper.set_result(None)


_waker_of = lru_cache(maxsize=8)(_Waker)


class Utterance:
    """Checks the texts when it is made, and does the slow work when it is iterated.

    There may be one iterator of fragments, or any number of strings. With `keeps_going`, a text
    that fails leaves its error in `errors` and the others carry on.
    """

    def __init__(
        self,
        roles: Mapping[str, Role],
        texts: list[Any],
        is_streamed: bool,
        fragments: Iterable[str] | AsyncIterable[str] | None = None,
        keeps_going: bool = False,
        listening: Listening | None = None,
    ) -> None:
        self.roles, self._narrator, self._request = roles, roles[NARRATOR], roles[NARRATOR].request
        self._fragments, self._keeps_going, self._listening = fragments, keeps_going, listening
        self._is_streamed = is_streamed
        self.prepare = self._narrator.synthesizer.prepare
        self.may_block = True  # Whether `prepare` may take too long for an event loop.
        self._size = min(role.synthesizer.piece_size for role in roles.values())
        self._language, self._diction = self._narrator.language, diction_of(roles)
        self._live: LiveText | None = None
        self._count = len(texts) if fragments is None else 1
        self.errors: dict[int, Error] = {}
        lines = [
            QueuedPiece(index, p)
            for index, text in enumerate(texts)
            for p in self._split(index, text)
        ]
        # Every text's first piece comes first, so texts batch even if their pieces run in turn.
        self._lines = sorted(lines, key=lambda line: line.piece.index)

    @property
    def pieces(self) -> list[Piece]:
        return [line.piece for line in self._lines]

    def abort(self, error: Error) -> None:
        """Wake a request that waits for text, and so has no take that could be cancelled."""
        if self._live:
            self._live.fail(error)

    def chunks(self, progress: Progress | None = None) -> Generator[tuple[int, Audio], None, None]:
        """Each chunk, with the number of its text."""
        changed = threading.Event()
        with closing(self._poll(self._prepare(), changed.set, progress)) as results:
            for result in results:
                if result:
                    yield result
                else:
                    changed.wait()
                    changed.clear()

    async def async_chunks(self, progress: Progress | None) -> AsyncGenerator[Audio, None]:
        loop = asyncio.get_running_loop()
        waker, changed = _waker_of(loop), loop.create_future()

        def notify() -> None:
            waker.wake(changed)

        reader = await asyncio.to_thread(self._prepare) if self.may_block else self._prepare()
        with closing(self._poll(reader, notify, progress)) as results:
            for result in results:
                if result:
                    yield result[1]
                else:
                    await changed
                    changed = loop.create_future()

    def _split(self, index: int, text: str) -> list[Piece]:
        try:
            script = Script(self._request.cast) if self._request.cast else None
            pieces = split(text, self._size, self._language, self._diction, script)
            self._narrator.check_language(text)
            for piece in pieces:
                self.roles[piece.speaker].check_phonemes(piece)
            return pieces
        except Error as error:
            self._fail(index, error)
            return []

    def _fail(self, index: int, error: BaseException) -> None:
        if isinstance(error, Error) and self._keeps_going:
            self.errors.setdefault(index, error)
        elif isinstance(error, Error) and self._count > 1:
            raise type(error)(f"Text {index + 1} of {self._count}: {error}") from error
        else:
            raise error

    def _tell(self, doubt: Doubt, index: int, origin: float) -> None:
        subject = f"Text {index + 1} of {self._count}" if self._count > 1 else "The speech"
        notices.tell(
            f"{subject} {doubt.fault} at {origin + doubt.start:.1f} s: "
            f"{doubt.text!r} was heard as {doubt.heard!r}."
        )

    def _prepare(self) -> PreparedModel:
        reader = self.prepare(self._request, self._fragments is not None)
        others = {
            speaker: role.synthesizer.prepare(role.request, is_live=False)
            for speaker, role in self.roles.items()
            if speaker != NARRATOR
        }
        reader = ensemble({NARRATOR: reader} | others) if others else reader
        return self._listening.over(reader) if self._listening else reader

    def _poll(
        self,
        reader: PreparedModel,
        notify: Callable[[], None],
        progress: Progress | None,
    ) -> Generator[tuple[int, Audio] | None, None, None]:
        """Yields None when it cannot go on until `notify` has been called."""
        request, wave = self._request, reader.wave_size
        live = None
        if self._fragments is not None:
            size = self._size if reader.follows_live_text else None
            self._live = LiveText(self._fragments, size, self._language, self._diction, notify)
            live, wave = self._live, 1
        elif self._is_streamed:
            wave = min(wave, MAX_STREAMED_WAVE)
        else:
            most = MAX_SENTENCE_WAVE if self._size <= SENTENCE_SIZE else MAX_WAVE
            wave = min(wave, max(most, self._count))
        lines = live.lines() if live else iter(self._lines)
        total, told = sum(len(line.piece.text) for line in self._lines), -1.0
        seconds = math.inf if live else sum(usual_seconds(line.piece) for line in self._lines)
        batcher = PieceBatcher(reader, request, lines, notify, self._is_streamed, wave, seconds)
        events = batcher.events()
        joiners = [Joiner(request, reader.rate) for _ in range(self._count)]
        is_aligned = self._listening and self._listening.aligner
        respellers = [Respeller() for _ in joiners] if request.words and not is_aligned else None
        try:
            for event in events:
                if live and live.error:
                    raise live.error
                if progress and total and (share := batcher.characters_done() / total) > told:
                    progress(told := share)
                if event is None:
                    yield None
                    continue
                line, result = event
                if live and not line.piece.index:  # The voice was chosen before any text came.
                    self._narrator.check_language(line.piece.readable)
                if isinstance(result, Audio):
                    if respellers:
                        result = respellers[line.text].respelt(line.piece, result)
                    start = joiners[line.text].seconds
                    for chunk in joiners[line.text].add(line.piece, result):
                        for doubt in chunk.doubts:
                            self._tell(doubt, line.text, start)
                        yield line.text, chunk
                    continue
                if result:
                    self._fail(line.text, result)
                if live and batcher.frames_left(line) == 0:
                    break  # The text itself may never end.
        finally:
            events.close()
            if live:
                live.abandon()
        for index, joiner in enumerate(joiners):
            yield from ((index, chunk) for chunk in joiner.finish())
