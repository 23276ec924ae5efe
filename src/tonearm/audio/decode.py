"""Reading whatever people record or download, told by its bytes and never by its name."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import groupby
from types import SimpleNamespace
from typing import Any

import numpy as np

from tonearm import notices
from tonearm.audio.clip import Audio
from tonearm.audio.containers import MAX_GAP, TrackReader, open_container
from tonearm.audio.mixing import to_mono
from tonearm.audio.sources import Encoded as Encoded
from tonearm.audio.sources import Track, opened, seekable
from tonearm.audio.sources import name_of as name_of
from tonearm.errors import Error, LimitError

WHOLE_RATE = 192_000  # Audio that is held whole may be as long as its limit only up to this rate.
CHUNK = 32_768  # samples


def read_audio(source: Encoded, max_seconds: float, is_stereo: bool = False) -> Audio:
    """One sound track, mixed to mono or stereo, at its own rate."""
    data, count = bytearray(), 0  # It grows in place, where joining chunks would hold all twice.
    for chunk in read_chunks(source, max_seconds, is_stereo):
        if (count := count + len(chunk.samples)) > max_seconds * WHOLE_RATE:
            raise LimitError(
                f"{name_of(source)} is too long for a rate of {chunk.rate:,} Hz; "
                f"resample it to {WHOLE_RATE:,} Hz or less."
            )
        data += chunk.samples.tobytes()
    if not count:
        raise Error(f"{name_of(source)} holds no sound.")
    return Audio(np.frombuffer(data, np.float32).reshape(-1, *chunk.samples.shape[1:]), chunk.rate)


def read_chunks(
    source: Encoded,
    max_seconds: float,
    is_stereo: bool = False,
    on_length: Callable[[float], None] = lambda _: None,
    tell: Callable[[str], None] = notices.tell,
) -> Iterator[Audio]:
    """`read_audio` a chunk at a time. `on_length` first gets its rough length in seconds."""
    name, reader = name_of(source), TrackReader(source, max_seconds, tell)

    def check(seconds: float) -> float:
        if seconds > max_seconds:
            raise too_long(name, max_seconds)
        return seconds

    with seekable(source) as file:
        if not file.read(1):
            raise Error(f"{name} is empty.")
        # A small file can decode large. Adding up its packets shows that at little cost.
        seconds = 0.0
        for step in reader.steps(file):
            check((seconds := seconds + step) - 1)  # Codecs add some padding.
        on_length(seconds)
        seconds = 0.0
        for chunk in _chunks(reader.frames(file), is_stereo, CHUNK):
            seconds = check(seconds + chunk.duration)  # Packets can lie too.
            yield chunk


def read_live(source: Encoded) -> Generator[Audio, None, None]:
    """Mono chunks of a stream, each as soon as it arrives."""
    interrupts = list[BaseException]()

    def read(size: int) -> bytes:
        try:
            return b"" if interrupts else getattr(file, "read1", file.read)(size)
        except (KeyboardInterrupt, SystemExit) as interrupt:  # PyAV would drop these.
            interrupts.append(interrupt)
            return b""

    reader = TrackReader(source, MAX_GAP, notices.tell, probesize="4096", max_size="1024")
    try:
        with opened(source) as file:
            yield from _chunks(reader.frames(SimpleNamespace(read=read)), False, size=1)
    finally:
        if interrupts:
            raise interrupts[0] from None


def each_track(source: Encoded) -> Iterator[tuple[Track, int]]:
    """With how many there are. Read each one before asking for the next."""
    name = name_of(source)
    with seekable(source) as file:
        count = 1  # Reading it will say what is wrong with it.
        with suppress(Error), open_container(file, name) as media:
            count = max(len(media.streams.audio), 1)
        for number in range(1, count + 1):
            file.seek(0)
            yield Track(file, number, f"{name} (track {number})" if count > 1 else name), count


def too_long(name: str, seconds: float) -> LimitError:
    limit = f"{seconds / 3600:g} hours" if seconds > 3600 else f"{seconds:g} seconds"
    return LimitError(f"{name} is longer than the limit of {limit}.")


def _chunks(frames: Iterator[tuple[float, Any]], is_stereo: bool, size: int) -> Iterator[Audio]:
    """At the first frame's rate: a broadcast or joined files can change their format midway."""
    import av

    def kind(timed: tuple[float, Any]) -> tuple[Any, ...]:
        silence, frame = timed
        return silence, frame.rate, frame.layout, frame.format.name

    rate = filled = 0
    for (silence, own_rate, layout, _), run in groupby(frames, kind):
        rate = rate or own_rate
        while count := min(round(silence * rate) - filled, CHUNK):
            filled += count
            yield Audio(np.zeros((count, 2) if is_stereo else count, np.float32), rate)
        downmix = "stereo" if is_stereo and layout.nb_channels > 2 else None
        to_floats = av.AudioResampler("flt", downmix, rate)
        for block in _gathered((frame for _, frame in run), size):
            for floats in to_floats.resample(block):
                channels = np.asarray(floats.to_ndarray(), np.float32).reshape(floats.samples, -1)
                mixed = channels[:, [0, -1]] if is_stereo else to_mono(channels, rate)
                yield Audio(mixed, rate)


def _gathered(frames: Iterator[Any], size: int) -> Iterator[Any]:
    """Frames of at least `size` samples, which cost far less Python; then None, to flush."""
    import av

    queue = av.AudioFifo()
    for frame in frames:
        frame.pts = None  # Or the queue would refuse a gap.
        queue.write(frame)
        if queue.samples >= size:
            yield queue.read()
    if queue.samples:
        yield queue.read()
    yield None
