"""Writing audio as it is made, through one encoder from the first sample to the last."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from types import TracebackType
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
    bit_rate: int | None = None
    options: dict[str, str] = field(default_factory=dict)


PIPED_WAV = Format("wav", "pcm_s16le")  # The plain 44-byte header, with no length.
OPUS = Format("ogg", "libopus", 48_000, {"page_duration": "100000"})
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

    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples[None]), "flt", "mono")
    frame.sample_rate, frame.time_base, frame.pts = rate, Fraction(1, rate), start
    return frame


class Encoder:
    """Encodes into an open file. Leaving the `with` block flushes the last samples."""

    def __init__(self, file: BinaryIO, format: Format, name: object = "the output") -> None:
        import av

        self._format, self._name = format, name
        # Without "bitexact", Ogg numbers its streams at random and a seed's bytes would differ.
        options = {"fflags": "+bitexact", "flush_packets": "1", **self._format.options}
        self._container = av.open(file, "w", self._format.container, container_options=options)
        self._stream: Any = None
        self._written = 0

    def write(self, samples: NDArray[np.float32], rate: int) -> None:
        if self._stream is None:
            self._stream = self._add_stream(rate)
        # A second at a time, so that a long clip is not copied whole.
        for start in range(0, len(samples), rate):
            frame = make_frame(samples[start : start + rate], rate, self._written)
            self._written += frame.samples
            with write_errors(self._name):
                self._container.mux(self._stream.encode(frame))

    def _add_stream(self, rate: int) -> Any:
        import av

        rates = av.Codec(self._format.codec, "w").audio_rates or [rate]
        nearest = min((option for option in rates if option >= rate), default=max(rates))
        stream: Any = self._container.add_stream(self._format.codec, nearest, layout="mono")
        if self._format.bit_rate:
            stream.bit_rate = self._format.bit_rate
        return stream

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if error:
            with suppress(Exception):
                self._container.close()
            return
        with write_errors(self._name), self._container:
            self._container.start_encoding()
            self._container.mux(self._stream.encode(None))


@contextmanager
def open_output(output: PathLike | BinaryIO) -> Iterator[Encoder]:
    """A path is written atomically in the format of its extension; an open file, as WAV."""
    if not isinstance(output, str | os.PathLike):
        with Encoder(output, FORMATS["wav"] if output.seekable() else PIPED_WAV) as encoder:
            yield encoder
        return
    format = FORMATS.get(Path(output).suffix[1:].lower())
    if format is None:
        raise Error(f"Cannot tell the format of {output}; end its name in .{', .'.join(FORMATS)}.")
    with write_atomically(output) as file, Encoder(file, format, output) as encoder:
        yield encoder
