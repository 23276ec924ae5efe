"""The loudspeaker and the microphone."""

import os
import queue
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import miniaudio
import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.errors import Error

RATE = 48_000  # Until the first chunk names its own.
PERIOD_MS = 50
PERIOD = PERIOD_MS / 1000
MAX_AHEAD_SECONDS = 30
ECHO_PERIODS = 12  # A sound can reach the microphone this long after the device took it.
SAMPLE_BYTES = 4
# Left to itself, miniaudio falls back to a device that discards the sound.
BACKENDS = [backend for backend in miniaudio.Backend if backend != miniaudio.Backend.NULL]
NO_LOUDSPEAKER = "There is no sound device to play on; name an output file instead."
NO_MICROPHONE = "There is no microphone; type your turn, or send an audio file."


def play(chunks: Iterable[Audio]) -> None:
    """Return once all has been heard. Fails before it asks for a chunk if there is no device."""
    with closing(Loudspeaker()) as loudspeaker:
        for chunk in chunks:
            loudspeaker.write(chunk)
            loudspeaker.wait(MAX_AHEAD_SECONDS)
        loudspeaker.wait(0)
        time.sleep(4 * PERIOD)  # The device holds three periods of its own.


class Loudspeaker:
    """Plays mono chunks of one rate, one after another."""

    def __init__(self) -> None:
        _open(miniaudio.PlaybackDevice, RATE, NO_LOUDSPEAKER).close()
        self._device: Any = None
        self._buffer, self._lock = bytearray(), threading.Lock()
        self._levels = deque([0.0], ECHO_PERIODS)

    @property
    def level(self) -> float:
        """The loudness of the loudest that it has played just now."""
        with self._lock:
            return max(self._levels)

    @property
    def pending(self) -> float:
        """Seconds that are still to play."""
        return len(self._buffer) / SAMPLE_BYTES / self._device.sample_rate if self._device else 0

    def write(self, chunk: Audio) -> None:
        with self._lock:
            self._buffer += chunk.samples.tobytes()
        if self._device is None:
            self._device = _open(miniaudio.PlaybackDevice, chunk.rate, NO_LOUDSPEAKER)
            next(source := self._feed())
            self._device.start(source)

    def wait(self, pending: float, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Until at most so many seconds are still to play."""
        while self.pending > pending and is_wanted():
            if not self._device.running:
                raise Error("The sound device stopped.")
            time.sleep(PERIOD / 2)

    def clear(self) -> float:
        """Fall silent, and return the seconds that were dropped."""
        with self._lock:
            dropped = self.pending
            self._buffer.clear()
        return dropped

    def close(self) -> None:
        if self._device:
            self._device.close()

    def _feed(self) -> Generator[bytes, int, None]:
        block = b""
        while True:
            size = (yield block) * SAMPLE_BYTES
            with self._lock:
                block = bytes(self._buffer[:size])
                del self._buffer[:size]
                self._levels.append(float(np.frombuffer(block, np.float32).std()) if block else 0)


class Microphone:
    """Iterating gives what it hears, a period at a time, until another thread closes it."""

    def __init__(self, rate: int) -> None:
        self._heard: queue.SimpleQueue[Samples | None] = queue.SimpleQueue()
        self._device = _open(miniaudio.CaptureDevice, rate, NO_MICROPHONE)
        next(sink := self._collect())
        self._device.start(sink)

    def __iter__(self) -> Iterator[Samples]:
        while (samples := self._heard.get()) is not None:
            yield samples

    def close(self) -> None:
        self._device.close()
        self._heard.put(None)

    def _collect(self) -> Generator[None, bytes, None]:
        while True:
            self._heard.put(np.frombuffer((yield), np.float32))


def _open(kind: Any, rate: int, complaint: str) -> Any:
    floats = miniaudio.SampleFormat.FLOAT32
    try:
        with _standard_error_muted():
            return kind(floats, 1, rate, PERIOD_MS, backends=BACKENDS, app_name="tonearm")
    except miniaudio.MiniaudioError as error:
        raise Error(complaint) from error


@contextmanager
def _standard_error_muted() -> Iterator[None]:
    """ALSA prints a screenful of its own about each device that it cannot open."""
    saved = os.dup(2)
    try:
        with Path(os.devnull).open("wb") as nothing:
            os.dup2(nothing.fileno(), 2)
        yield
    finally:
        os.dup2(saved, 2)
        os.close(saved)
