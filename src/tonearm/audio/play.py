"""The loudspeaker and the microphone."""

import os
import threading
import time
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import miniaudio
import numpy as np

from tonearm.audio.clip import Audio
from tonearm.errors import Error

RATE = 48_000  # Until the first chunk names its own.
PERIOD_MS = 50
MAX_AHEAD_SECONDS = 30
SAMPLE_BYTES = 4
# Left to itself, miniaudio falls back to a device that discards the sound.
BACKENDS = [backend for backend in miniaudio.Backend if backend != miniaudio.Backend.NULL]


def play(chunks: Iterable[Audio], ahead: float = MAX_AHEAD_SECONDS) -> None:
    """Return once all has been heard. Fails before it asks for a chunk if there is no device.

    The next chunk is asked for when `ahead` seconds are left to play.
    """
    _open(RATE).close()
    buffer, lock, device = bytearray(), threading.Lock(), None

    def feed() -> Generator[bytes, int, None]:
        block = b""
        while True:
            size = (yield block) * SAMPLE_BYTES
            with lock:
                block = bytes(buffer[:size])
                del buffer[:size]

    def wait_until_buffered(seconds: float) -> None:
        while device and len(buffer) > seconds * device.sample_rate * SAMPLE_BYTES:
            if not device.running:
                raise Error("The sound device stopped.")
            time.sleep(PERIOD_MS / 1000)

    try:
        for chunk in chunks:
            with lock:
                buffer += chunk.samples.tobytes()
            if device is None:
                device, source = _open(chunk.rate), feed()
                next(source)
                device.start(source)
            wait_until_buffered(ahead)
        wait_until_buffered(0)
        time.sleep(4 * PERIOD_MS / 1000)  # The device holds three periods of its own.
    finally:
        if device:
            device.close()


def record(wait: Callable[[], object], rate: int = 16_000) -> Audio:
    """What the microphone hears until `wait` returns."""
    heard = bytearray()

    def collect() -> Generator[None, bytes, None]:
        while True:
            heard.extend((yield))

    try:
        with _standard_error_muted():
            device = miniaudio.CaptureDevice(
                miniaudio.SampleFormat.FLOAT32,
                1,
                rate,
                PERIOD_MS,
                backends=BACKENDS,
                app_name="tonearm",
            )
    except miniaudio.MiniaudioError as error:
        raise Error("There is no microphone; type your turn, or send an audio file.") from error
    with device:
        next(sink := collect())
        device.start(sink)
        wait()
    return Audio(np.frombuffer(heard, np.float32), rate)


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


@_standard_error_muted()
def _open(rate: int) -> miniaudio.PlaybackDevice:
    try:
        return miniaudio.PlaybackDevice(
            miniaudio.SampleFormat.FLOAT32,
            1,
            rate,
            PERIOD_MS,
            backends=BACKENDS,
            app_name="tonearm",
        )
    except miniaudio.MiniaudioError as error:
        raise Error("There is no sound device to play on; name an output file instead.") from error
