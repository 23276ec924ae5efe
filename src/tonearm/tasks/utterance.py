"""One request on its way from texts to chunks of audio, for a thread or for an event loop."""

import asyncio
import threading
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable, Mapping
from contextlib import closing, suppress
from functools import lru_cache
from typing import Any

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.models.speech import Reader
from tonearm.tasks.joining import Joiner
from tonearm.tasks.live_text import LiveText
from tonearm.tasks.roles import Role, diction_of, ensemble
from tonearm.tasks.takes import Line, Performance
from tonearm.text.pieces import Piece, split
from tonearm.text.script import NARRATOR, Script

Progress = Callable[[float], None]
# Pieces of one text that run at once. Each reserves about 90 MB on Qwen3-TTS.
MAX_WAVE, MAX_STREAMED_WAVE = 128, 16
SHORT = 400  # characters. Whoever asks for no more is taken to be waiting to hear it.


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
        fragments: Iterable[str] | AsyncIterable[str] | None = None,
        keeps_going: bool = False,
    ) -> None:
        self._roles, self._narrator, self._request = roles, roles[NARRATOR], roles[NARRATOR].request
        self._fragments, self._keeps_going = fragments, keeps_going
        self.prepare = self._narrator.synthesizer.prepare
        self.may_block = True  # Whether `prepare` may take too long for an event loop.
        self._size = min(role.synthesizer.piece_size for role in roles.values())
        self._language, self._diction = self._narrator.language, diction_of(roles)
        self._live: LiveText | None = None
        self._count = len(texts) if fragments is None else 1
        self.errors: dict[int, Error] = {}
        lines = [
            Line(index, p) for index, text in enumerate(texts) for p in self._split(index, text)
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

    def chunks(
        self, is_streamed: bool, progress: Progress | None = None
    ) -> Generator[tuple[int, Audio], None, None]:
        """Each chunk, with the number of its text."""
        changed = threading.Event()
        with closing(self._poll(self._prepare(), changed.set, is_streamed, progress)) as results:
            for result in results:
                if result:
                    yield result
                else:
                    changed.wait()
                    changed.clear()

    async def async_chunks(
        self, is_streamed: bool, progress: Progress | None
    ) -> AsyncGenerator[Audio, None]:
        loop = asyncio.get_running_loop()
        waker, changed = _waker_of(loop), loop.create_future()

        def notify() -> None:
            waker.wake(changed)

        reader = await asyncio.to_thread(self._prepare) if self.may_block else self._prepare()
        with closing(self._poll(reader, notify, is_streamed, progress)) as results:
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

    def _prepare(self) -> Reader:
        reader = self.prepare(self._request, self._fragments is not None)
        others = {
            speaker: role.synthesizer.prepare(role.request, is_live=False)
            for speaker, role in self._roles.items()
            if speaker != NARRATOR
        }
        return ensemble({NARRATOR: reader} | others) if others else reader

    def _poll(
        self,
        reader: Reader,
        notify: Callable[[], None],
        is_streamed: bool,
        progress: Progress | None,
    ) -> Generator[tuple[int, Audio] | None, None, None]:
        """Yields None when it cannot go on until `notify` has been called."""
        request, wave = self._request, reader.wave_size
        live = None
        if self._fragments is not None:
            size = self._size if reader.follows_live_text else None
            self._live = LiveText(self._fragments, size, self._language, self._diction, notify)
            live, wave = self._live, 1
        elif is_streamed:
            wave = min(wave, MAX_STREAMED_WAVE)
        else:
            wave = min(wave, max(MAX_WAVE, self._count))
        lines = live.lines() if live else iter(self._lines)
        total, told = sum(len(line.piece.text) for line in self._lines), -1.0
        is_short = not live and total <= SHORT
        performance = Performance(reader, request, lines, notify, is_streamed, wave, is_short)
        events = performance.events()
        joiners = [Joiner(request, reader.rate) for _ in range(self._count)]
        try:
            for event in events:
                if live and live.error:
                    raise live.error
                if progress and total and (share := performance.characters_done() / total) > told:
                    progress(told := share)
                if event is None:
                    yield None
                    continue
                line, result = event
                if live and not line.piece.index:  # The voice was chosen before any text came.
                    self._narrator.check_language(line.piece.text)
                if isinstance(result, Audio):
                    for chunk in joiners[line.text].add(line.piece, result):
                        yield line.text, chunk
                    continue
                if result:
                    self._fail(line.text, result)
                if live and performance.frames_left(line) == 0:
                    break  # The text itself may never end.
        finally:
            events.close()
            if live:
                live.abandon()
        for index, joiner in enumerate(joiners):
            yield from ((index, chunk) for chunk in joiner.finish())
