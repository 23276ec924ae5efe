"""Reading whatever people record or download, told by its bytes and never by its name."""

import io
import logging
import os
import tempfile
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager
from itertools import groupby
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from tonearm.audio.clip import MAX_RATE, MIN_RATE, Audio
from tonearm.errors import Error, LimitError
from tonearm.files import PathLike, user_path

log = logging.getLogger(__name__)
# Self-contained formats only: a playlist would make FFmpeg open other files and addresses.
CONTAINERS = (
    "wav,w64,aiff,au,caf,nistsphere,flac,wv,mp3,ogg,aac,ac3,amr,"
    "mov,matroska,avi,asf,flv,mpeg,mpegts"
)
# These state their length. For others FFmpeg may only guess it from the file's size.
STATED = {"wav", "aiff", "au", "flac", "ogg", "matroska", "mov"}
# A writer that cannot go back to its header puts more bytes than this there.
OPEN_ENDED = 2 * 10**9
MAX_PIPED_BYTES = 4 * 10**9
WHOLE_RATE = 192_000  # Audio that is held whole may be as long as its limit only up to this rate.
CHUNK = 32_768  # samples
# Seconds. A shorter gap in the timestamps is jitter, and a longer one is a clock that was reset.
MIN_GAP, MAX_GAP = 0.2, 60

Encoded = PathLike | bytes | BinaryIO


def read_audio(source: Encoded, max_seconds: float, is_stereo: bool = False) -> Audio:
    """The first audio stream, mixed to mono or stereo, at its own rate."""
    data, count = bytearray(), 0  # It grows in place, where joining chunks would hold all twice.
    for chunk in read_chunks(source, max_seconds, is_stereo):
        if (count := count + len(chunk.samples)) > max_seconds * WHOLE_RATE:
            raise LimitError(f"{name_of(source)} is too long for a rate of {chunk.rate:,} Hz.")
        data += chunk.samples.tobytes()
    if not count:
        raise Error(f"{name_of(source)} holds no sound.")
    return Audio(np.frombuffer(data, np.float32).reshape(-1, *chunk.samples.shape[1:]), chunk.rate)


def name_of(source: object) -> str:
    name = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if name == "<stdin>":
        return "Standard input"
    return str(name) if isinstance(name, str | os.PathLike) else "The audio"


def read_chunks(
    source: Encoded,
    max_seconds: float,
    is_stereo: bool = False,
    on_length: Callable[[float], None] = lambda _: None,
) -> Iterator[Audio]:
    """`read_audio` a chunk at a time. `on_length` first gets its rough length in seconds."""
    name = name_of(source)

    def check(seconds: float) -> float:
        if seconds > max_seconds:
            raise LimitError(f"{name} is longer than the limit of {max_seconds:g} seconds.")
        return seconds

    with _opened(source) as opened, _seekable(opened, name) as file:
        seconds = 0.0
        if not file.read(1):
            raise Error(f"{name} is empty.")
        # A small file can decode large. Adding up its packets shows that at little cost.
        file.seek(0)
        with _track(file, name) as track:
            is_wav = track.container.format.name == "wav"
            for seconds in _lengths(track):
                check(seconds - 1)  # Codecs add some padding.
        on_length(seconds)
        file.seek(0)
        seconds = 0.0
        with _track(_roomy(file) if is_wav else file, name) as track:
            for chunk in _chunks(_frames(track, name), is_stereo, CHUNK):
                seconds = check(seconds + chunk.duration)  # Packets can lie too.
                yield chunk


def read_live(source: Encoded) -> Generator[Audio, None, None]:
    """Mono chunks of a stream, each as soon as it arrives."""
    name, interrupts = name_of(source), list[BaseException]()

    def read(size: int) -> bytes:
        try:
            return b"" if interrupts else getattr(file, "read1", file.read)(size)
        except (KeyboardInterrupt, SystemExit) as interrupt:  # PyAV would drop these.
            interrupts.append(interrupt)
            return b""

    pipe, options = SimpleNamespace(read=read), {"probesize": "4096", "max_size": "1024"}
    try:
        with _opened(source) as file, _track(pipe, name, **options) as track:
            yield from _chunks(_frames(track, name), is_stereo=False, size=1)
    finally:
        if interrupts:
            raise interrupts[0] from None


@contextmanager
def _opened(source: Any) -> Iterator[BinaryIO]:
    with ExitStack() as stack:
        try:
            if isinstance(source, bytes | bytearray | memoryview):
                yield io.BytesIO(source)
            elif isinstance(source, str | os.PathLike):
                yield stack.enter_context(user_path(source).open("rb"))
            elif hasattr(source, "read") and not isinstance(source, io.TextIOBase):
                yield source
            else:
                kinds = "a path, bytes, a binary file or a tonearm.Audio"
                raise Error(f"Audio must be {kinds}, not {type(source).__name__}.")
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise Error(f"Cannot read {name_of(source)}: {reason}.") from error


@contextmanager
def _seekable(file: BinaryIO, name: str) -> Iterator[BinaryIO]:
    """A pipe is copied to disk, because an MP4's index is often at its end.

    So is the rest of a file that is partly read, because FFmpeg seeks from the very start.
    """
    if hasattr(file, "seekable") and file.seekable() and not file.tell():
        yield file
        return
    with tempfile.TemporaryFile() as copy:
        while block := file.read(1 << 20):
            if copy.tell() + copy.write(block) > MAX_PIPED_BYTES:
                raise Error(f"{name} is over the limit of 4 GB for a pipe; save it to a file.")
        copy.seek(0)
        yield copy


def _roomy(file: BinaryIO) -> SimpleNamespace:
    """FFmpeg tells the length that a WAV states only if the file seems large enough for it."""

    def seek(offset: int, whence: int) -> int:
        return file.seek(offset + (2**32 if whence == os.SEEK_END else 0), whence)

    return SimpleNamespace(read=file.read, seek=seek, tell=file.tell)


@contextmanager
def _track(file: Any, name: str, **options: str) -> Iterator[Any]:
    import av

    methods = (method for method in ("read", "seek", "tell", "seekable") if hasattr(file, method))
    nameless: Any = SimpleNamespace(**{method: getattr(file, method) for method in methods})
    options |= {"protocol_whitelist": "none", "format_whitelist": CONTAINERS}
    try:
        with av.open(nameless, "r", container_options=options, metadata_errors="ignore") as media:
            if not media.streams.audio:
                raise Error(f"{name} has no sound track.")
            yield media.streams.audio[0]
    except (av.FFmpegError, IndexError, OSError, ValueError) as error:
        raise Error(f"{name} is not audio in a format that can be read.") from error


def _lengths(track: Any) -> Iterator[float]:
    """The seconds so far, after each packet."""
    seconds, last = 0.0, None
    for packet in track.container.demux(track):
        unit, now = float(packet.time_base or 0), packet.pts
        step = 0 if now is None or last is None else (now - last) * unit
        seconds += step if MIN_GAP < step <= MAX_GAP else (packet.duration or 0) * unit
        last = now
        yield seconds


def _stated_seconds(track: Any) -> float:
    """0 where the file does not say."""
    media, seconds = track.container, float((track.duration or 0) * track.time_base)
    kind = media.format.name.partition(",")[0]
    if kind == "matroska" and len(media.streams) == 1:  # It states only that of the whole.
        return float((media.duration or 0) - (media.start_time or 0)) / 1e6
    # The header that gives an MP3's length also gives its encoder's delay.
    is_stated = kind in STATED or (kind == "mp3" and track.start_time)
    return seconds if is_stated and seconds * (track.bit_rate or 0) / 8 < OPEN_ENDED else 0


def _frames(track: Any, name: str) -> Iterator[tuple[float, Any]]:
    """Each with the seconds of silence so far, which keep the sound in step with a picture.

    Damaged packets are skipped, as players do, unless they are most of the stream.
    """
    import av

    good, bad, silence, unheard = 0, 0, 0.0, _stated_seconds(track)
    clock = (track.container.start_time or 0) / av.time_base
    for packet in track.container.demux(track):
        try:
            frames = packet.decode()
        except av.FFmpegError:
            bad += 1
            continue
        for frame in frames:
            if not MIN_RATE <= frame.rate <= MAX_RATE:
                raise ValueError("impossible sample rate")
            gap = 0 if frame.time is None else frame.time - clock
            silence += gap if MIN_GAP < gap <= MAX_GAP else 0
            clock += frame.samples / frame.rate + (gap if abs(gap) > MIN_GAP else 0)
            good, unheard = good + 1, unheard - frame.samples / frame.rate
            yield silence, frame
    if bad > good:
        raise ValueError("mostly damaged")
    if bad or unheard - silence > 2 * MIN_GAP:
        log.warning("%s is damaged or cut short; some of its sound is missing.", name)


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
                channels = floats.to_ndarray().reshape(floats.samples, -1)
                shares = np.full(channels.shape[1], 1 / channels.shape[1], np.float32)
                mixed = channels[:, [0, -1]] if is_stereo else np.einsum("ij,j", channels, shares)
                yield Audio(np.asarray(mixed, np.float32), rate)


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
