"""Taking one sound track's frames from FFmpeg, with its gaps and whatever damage FFmpeg shows."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, BinaryIO

from tonearm.audio import tracks
from tonearm.audio.clip import MAX_RATE, MIN_RATE
from tonearm.audio.sources import Encoded, name_of
from tonearm.errors import Error

# Self-contained formats only: a playlist would make FFmpeg open other files and addresses.
CONTAINERS = (
    "wav,w64,aiff,au,caf,nistsphere,flac,wv,mp3,ogg,aac,ac3,amr,"
    "mov,matroska,avi,asf,flv,mpeg,mpegts"
)
# These state a track's length. For others FFmpeg may only guess it from the file's size.
STATED = {"wav", "aiff", "au", "flac", "mov"}
BROADCAST = {"mpeg", "mpegts"}  # Their clocks may be reset at any time.
BARE = {"aac", "ac3", "mp3"}  # These have no clock. FFmpeg's goes wrong when their rate changes.
# A writer that cannot go back to its header puts more bytes than this there.
OPEN_ENDED = 2 * 10**9
# Seconds. A shorter gap in the timestamps is jitter. In a broadcast, a longer one is a reset.
MIN_GAP, MAX_GAP = 0.2, 60
OGG_OVERHEAD = 700  # The most bytes of a whole file's last pages that are in no packet.

Tell = Callable[[str], None]


@contextmanager
def open_container(file: Any, name: str, **options: str) -> Iterator[Any]:
    import av

    methods = (method for method in ("read", "seek", "tell", "seekable") if hasattr(file, method))
    nameless: Any = SimpleNamespace(**{method: getattr(file, method) for method in methods})
    options |= {"protocol_whitelist": "none", "format_whitelist": CONTAINERS}
    try:
        with av.open(nameless, "r", container_options=options, metadata_errors="ignore") as media:
            yield media
    except (av.FFmpegError, IndexError, OSError, ValueError) as error:
        raise Error(f"{name} is not audio or video in a format that can be read.") from error


class TrackReader:
    """Damaged packets are skipped, as players do, unless they are most of the track."""

    def __init__(self, source: Encoded, longest_gap: float, tell: Tell, **options: str) -> None:
        self._source, self._name, self._longest_gap = source, name_of(source), longest_gap
        self._tell, self._options = tell, options
        self._kind = ""  # FFmpeg's name for the format
        self._place = 0  # in bytes, of the last packet
        self._good = self._bad = 0  # frames, and packets
        self._silence, self._is_damaged = 0.0, False

    def steps(self, file: BinaryIO) -> Iterator[float]:
        """The seconds that each packet adds, with nothing decoded."""
        return self._through(file, self._steps, lambda _: None)

    def frames(self, file: Any) -> Iterator[tuple[float, Any]]:
        """Each with the seconds of silence so far, which keep the sound in step with a picture."""
        file = _roomy(file) if self._kind == "wav" else file
        yield from self._through(file, self._frames, self._tell)
        if self._bad > self._good:
            raise Error(f"{self._name} is too badly damaged to be read.")
        if self._is_damaged:
            self._tell(f"{self._name} is damaged or cut short; some of its sound is missing.")

    def _through(
        self, file: Any, read: Callable[[Any], Iterator[Any]], tell: Tell
    ) -> Iterator[Any]:
        """What comes before a failure is kept. It is an error only if nothing could be read.

        Ogg recordings may be joined end to end (RFC 3533). FFmpeg stops before one whose rate,
        channels or codec differ, so it is opened again from there.
        """
        start, self._place, has_read, can_seek = 0, 0, False, hasattr(file, "seek")
        while True:
            if can_seek:
                file.seek(0, os.SEEK_SET)
            options = self._options | {"skip_initial_bytes": str(start)}
            try:
                with open_container(file, self._name, **options) as media:
                    self._kind = str(media.format.name).partition(",")[0]
                    for item in read(tracks.choose(media.streams.audio, self._source, tell)):
                        has_read = True
                        yield item
                return
            except Error:
                if not has_read:
                    raise
                if not (can_seek and self._kind == "ogg" and self._place > start):
                    self._is_damaged = True
                    return
                start = self._place + 1

    def _packets(self, track: Any) -> Iterator[Any]:
        """Where a file should end is known only of all its streams, so all are followed."""
        media, seconds, size = track.container, 0.0, 0
        for packet in media.demux() if self._kind in ("matroska", "ogg") else media.demux(track):
            end = ((packet.pts or 0) + (packet.duration or 0)) * float(packet.time_base or 0)
            self._place = max(self._place, packet.pos or 0)
            seconds, size = max(seconds, end), max(size, self._place) + packet.size
            if packet.stream.index == track.index:
                yield packet
        if self._kind == "matroska":
            self._is_damaged |= (media.duration or 0) / 1e6 - seconds > 2 * MIN_GAP
        elif self._kind == "ogg":  # It states no length, but FFmpeg leaves a cut page unread.
            self._is_damaged |= media.size - size > OGG_OVERHEAD

    def _steps(self, track: Any) -> Iterator[float]:
        clock, is_first = _start(track.container), True
        for packet in self._packets(track):
            unit, gap = float(packet.time_base or 0), 0.0
            if packet.pts is not None:
                gap = self._filled(packet.pts * unit - clock, is_first)
                clock, is_first = packet.pts * unit, False
            yield gap or (packet.duration or 0) * unit

    def _frames(self, track: Any) -> Iterator[tuple[float, Any]]:
        if track.codec_context is None:
            raise Error(f"{self._name} has sound in a codec that cannot be read.")
        clock, is_first, unheard = _start(track.container), True, self._stated_seconds(track)
        for packet in self._packets(track):
            for frame in self._decoded(packet):
                gap = 0 if frame.time is None else frame.time - clock
                silence, seconds = self._filled(gap, is_first), frame.samples / frame.rate
                clock, is_first = clock + seconds + (gap if abs(gap) > MIN_GAP else 0), False
                unheard -= silence + seconds
                self._silence += silence
                yield self._silence, frame
        self._is_damaged |= unheard > 2 * MIN_GAP

    def _decoded(self, packet: Any) -> list[Any]:
        import av

        try:
            frames: list[Any] = packet.decode()
        except av.FFmpegError:
            self._bad, self._is_damaged = self._bad + 1, True
            return []
        if not all(MIN_RATE <= frame.rate <= MAX_RATE for frame in frames):
            raise ValueError("impossible sample rate")
        self._good += len(frames)
        return frames

    def _filled(self, gap: float, is_first: bool) -> float:
        """The silence for a gap. One that is longer than the whole limit is a broken clock."""
        is_reset = self._kind in BROADCAST and gap > MAX_GAP and not is_first
        is_real = MIN_GAP < gap <= self._longest_gap and not is_reset and self._kind not in BARE
        return gap if is_real else 0

    def _stated_seconds(self, track: Any) -> float:
        """0 where the file does not say."""
        seconds = float((track.duration or 0) * track.time_base)
        # The header that gives an MP3's length also gives its encoder's delay.
        is_stated = self._kind in STATED or (self._kind == "mp3" and track.start_time)
        return seconds if is_stated and seconds * (track.bit_rate or 0) / 8 < OPEN_ENDED else 0


def _start(media: Any) -> float:
    """In seconds, of its earliest stream."""
    return float(media.start_time or 0) / 1e6


def _roomy(file: BinaryIO) -> SimpleNamespace:
    """FFmpeg tells the length that a WAV states only if the file seems large enough for it."""

    def seek(offset: int, whence: int) -> int:
        return file.seek(offset + (2**32 if whence == os.SEEK_END else 0), whence)

    return SimpleNamespace(read=file.read, seek=seek, tell=file.tell)
