"""Writing audio as it is made, through one encoder from the first sample to the last."""

import io
import os
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, BinaryIO, Self

import numpy as np
from numpy.typing import NDArray

from tonearm.errors import Error
from tonearm.files import PathLike, write_atomically, write_errors

if TYPE_CHECKING:
    import av


@dataclass(frozen=True)
class Format:
    container: str
    codec: str
    bit_rate: int | None = None  # for each channel
    options: dict[str, str] = field(default_factory=dict)
    codec_options: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Tags:
    """A container keeps those that it has a place for."""

    names: dict[str, str] = field(default_factory=dict)
    cover: bytes | None = None  # JPEG or PNG
    chapters: Sequence[tuple[str, float, float]] = ()  # title, start and end


AAC_FRAME = 1024  # samples
MAX_COVER_PIXELS = 40_000_000
PIPED_WAV = Format("wav", "pcm_s16le")  # The plain 44-byte header, with no length.
LAYOUTS: dict[tuple[int, ...], str] = {(): "mono", (1,): "mono", (2,): "stereo"}
OPUS = Format("ogg", "libopus", 64_000, {"page_duration": "100000"})
FORMATS = {
    "wav": Format("wav", "pcm_s16le", options={"rf64": "auto"}),  # RF64 past 4 GB
    "flac": Format("flac", "flac"),
    "mp3": Format("mp3", "libmp3lame", 96_000),
    "opus": OPUS,
    "ogg": OPUS,
    "m4a": Format("ipod", "aac", 80_000),
}


def make_frame(samples: NDArray[np.float32], rate: int, start: int) -> "av.AudioFrame":
    import av

    packed = np.ascontiguousarray(samples, np.float32).reshape(1, -1)
    frame = av.AudioFrame.from_ndarray(packed, "flt", LAYOUTS[samples.shape[1:]])
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
    return frame


def nearest_rate(format: Format, rate: int) -> int:
    import av

    rates = av.Codec(format.codec, "w").audio_rates or [rate]
    return min((option for option in rates if option >= rate), default=max(rates))


def open_picture(data: bytes) -> Any:
    """A JPEG or PNG image as a container of one packet, or None if it is neither."""
    import av

    options = {"format_whitelist": "jpeg_pipe,png_pipe", "max_pixels": str(MAX_COVER_PIXELS)}
    with suppress(av.FFmpegError, OSError):
        picture = av.open(io.BytesIO(data), "r", options=options)
        if picture.streams.video[0].width:
            return picture
    return None


def _add_tags(container: Any, tags: Tags) -> None:
    """After the audio stream is added, and before its first packet."""
    import av

    container.metadata.update(tags.names)
    # FFmpeg writes an Ogg chapter a second late if it starts in the second half of one.
    step = 1000 if container.format.name == "ogg" else 1
    container.set_chapters(
        [
            {
                "id": index,
                "start": round(1000 * start) // step * step,
                "end": round(1000 * end),
                "time_base": Fraction(1, 1000),
                "metadata": {"title": title},
            }
            for index, (title, start, end) in enumerate(tags.chapters)
        ]
    )
    if tags.cover and container.format.name in ("mp4", "mp3", "flac"):
        with open_picture(tags.cover) as picture:
            stream = container.add_stream_from_template(picture.streams.video[0])
            stream.disposition = av.stream.Disposition.attached_pic
            stream.metadata["comment"] = "Cover (front)"
            packet = next(picture.demux())
            packet.stream = stream
            container.mux(packet)


def _open_container(file: Any, format: Format) -> Any:
    """PyAV drops a Ctrl-C that is raised inside a write, and that write's bytes with it.

    A buffered file looks for signals whenever it is flushed, so FFmpeg gets the raw one.
    """
    import av

    # Without "bitexact", Ogg numbers its streams at random and a seed's bytes would differ.
    options = {"fflags": "+bitexact", "flush_packets": "1", **format.options}
    return av.open(getattr(file, "raw", file), "w", format.container, container_options=options)


def splice(parts: Sequence[Path], file: BinaryIO, format: Format, tags: Tags) -> None:
    """Join AAC files without encoding again. Each must be whole frames, silent at both ends."""
    import av

    with _open_container(file, format) as whole:
        stream, place = None, 0
        for path in parts:
            with path.open("rb") as source, av.open(source, "r", "mov") as part:
                if stream is None:
                    stream = whole.add_stream_from_template(part.streams.audio[0])
                    _add_tags(whole, tags)
                for packet in part.demux():
                    if packet.pts is not None and packet.pts >= 0:  # Not the encoder's run-in.
                        packet.stream, packet.pts, packet.dts = stream, place, place
                        whole.mux(packet)
                        place += AAC_FRAME


class Encoder:
    """Encodes into an open file. Leaving the `with` block flushes the last samples."""

    def __init__(
        self, file: BinaryIO, format: Format, name: object = "the output", tags: Tags | None = None
    ) -> None:
        self._file, self._format, self._name, self._tags = file, format, name, tags
        self._unsent: deque[bytes] = deque()  # A pipe is waited for outside PyAV, for Ctrl-C.
        sink = SimpleNamespace(write=self._unsent.append) if format is PIPED_WAV else file
        self._container = _open_container(sink, format)
        self._stream: Any = None
        self._written = 0

    def write(self, samples: NDArray[np.float32], rate: int) -> None:
        if samples.shape[1:] not in LAYOUTS:
            raise Error(f"Audio must be [samples] or [samples, 2], not {list(samples.shape)}.")
        if self._stream is None:
            self._stream = self._add_stream(rate, LAYOUTS[samples.shape[1:]])
        # A second at a time, so that a long clip is not copied whole.
        for start in range(0, len(samples), rate):
            frame = make_frame(samples[start : start + rate], rate, self._written)
            self._written += frame.samples
            with write_errors(self._name):
                self._mux(frame)

    def _mux(self, frame: "av.AudioFrame | None") -> None:
        self._container.mux(self._stream.encode(frame))
        while self._unsent:
            self._file.write(self._unsent.popleft())

    def _add_stream(self, rate: int, layout: str) -> Any:
        codec, options = self._format.codec, dict(self._format.codec_options)
        if (codec, layout) == ("libmp3lame", "mono"):
            # Speech has bits to spare, so noise shaping would only take three times as long.
            options["compression_level"] = "7"
        rate = nearest_rate(self._format, rate)
        stream: Any = self._container.add_stream(codec, rate, options, layout=layout)
        if self._format.bit_rate:
            stream.bit_rate = self._format.bit_rate * stream.channels
        if (self._format.codec, layout) == ("flac", "stereo"):
            stream.format = "s32"  # Stored as 24 bits, so that editing a master loses nothing.
        if self._tags:
            with write_errors(self._name):
                _add_tags(self._container, self._tags)
        return stream

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            with suppress(Exception):
                self._container.close()
            return
        with write_errors(self._name), self._container:
            self._container.start_encoding()
            self._mux(None)


def _can_rewind(file: BinaryIO) -> bool:
    """Standard output may be a file that only appends, although it seeks."""
    return file.seekable() and not file.tell() and getattr(file, "name", None) != "<stdout>"


@contextmanager
def open_output(output: PathLike | BinaryIO) -> Iterator[Encoder]:
    """A path is written atomically in the format of its extension; an open file, as WAV."""
    if not isinstance(output, str | os.PathLike):
        with Encoder(output, FORMATS["wav"] if _can_rewind(output) else PIPED_WAV) as encoder:
            yield encoder
        return
    format = format_for(output)
    with write_atomically(output) as file, Encoder(file, format, output) as encoder:
        yield encoder


def format_for(path: PathLike) -> Format:
    if format := FORMATS.get(Path(path).suffix[1:].lower()):
        return format
    raise Error(f"Cannot tell the format of {path}; end its name in .{', .'.join(FORMATS)}.")
