"""One request on its way from texts to chunks of audio, for a thread or for an event loop."""

import asyncio
import threading
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Generator, Iterable
from contextlib import closing, suppress
from typing import Any

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.models.speech import Reader, SpeechRequest, Synthesizer
from tonearm.tasks.joining import Joiner
from tonearm.tasks.live_text import LiveText
from tonearm.tasks.takes import Line, Performance
from tonearm.text.pieces import Piece, split

Progress = Callable[[float], None]
MAX_STREAMED_WAVE = 16  # pieces


class Utterance:
    """Checks the texts when it is made, and does the slow work when it is iterated.

    There may be one iterator of fragments, or any number of strings. With `keeps_going`, a text
    that fails leaves its error in `errors` and the others carry on.
    """

    def __init__(
        self,
        synthesizer: Synthesizer,
        request: SpeechRequest,
        texts: list[Any],
        fragments: Iterable[str] | AsyncIterable[str] | None = None,
        keeps_going: bool = False,
    ) -> None:
        self._synthesizer, self._request = synthesizer, request
        self._fragments, self._keeps_going = fragments, keeps_going
        self._count = len(texts) if fragments is None else 1
        self.errors: dict[int, Error] = {}
        lines = [
            Line(index, p) for index, text in enumerate(texts) for p in self._split(index, text)
        ]
        # Every text's first piece comes first, so texts batch even if their pieces run in turn.
        self._lines = sorted(lines, key=lambda line: line.piece.index)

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

    async def async_chunks(self) -> AsyncGenerator[Audio, None]:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()

        def notify() -> None:
            with suppress(RuntimeError):  # The loop can close before a cancelled take has ended.
                loop.call_soon_threadsafe(changed.set)

        reader = await asyncio.to_thread(self._prepare)
        with closing(self._poll(reader, notify, is_streamed=True, progress=None)) as results:
            for result in results:
                if result:
                    yield result[1]
                else:
                    await changed.wait()
                    changed.clear()

    def _split(self, index: int, text: str) -> list[Piece]:
        try:
            return split(text, self._synthesizer.piece_size, self._request.language)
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
        return self._synthesizer.prepare(self._request, is_live=self._fragments is not None)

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
            size = self._synthesizer.piece_size if reader.follows_live_text else None
            live, wave = LiveText(self._fragments, size, request.language, notify), 1
        elif is_streamed:
            wave = min(wave, MAX_STREAMED_WAVE)
        lines = live.lines() if live else iter(self._lines)
        performance = Performance(reader, request, lines, notify, is_streamed, wave)
        events = performance.events()
        joiners = [Joiner(request, reader.rate) for _ in range(self._count)]
        total, done = sum(len(line.piece.text) for line in self._lines), 0
        try:
            for event in events:
                if live and live.error:
                    raise live.error
                if event is None:
                    yield None
                    continue
                line, result = event
                if isinstance(result, Audio):
                    yield from ((line.text, c) for c in joiners[line.text].add(line.piece, result))
                    continue
                if result:
                    self._fail(line.text, result)
                done += len(line.piece.text)
                if progress and total:
                    progress(done / total)
                if live and performance.frames_left(line) == 0:
                    break  # The text itself may never end.
        finally:
            events.close()
            if live:
                live.abandon()
        for index, joiner in enumerate(joiners):
            yield from ((index, chunk) for chunk in joiner.finish())
