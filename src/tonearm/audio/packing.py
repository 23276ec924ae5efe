"""Audio as the bytes of a stream: made chunk by chunk, and read from headerless samples."""

from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from types import SimpleNamespace
from typing import Any, BinaryIO, Self

import numpy as np

from tonearm.audio.clip import Audio, Samples, from_pcm, to_pcm
from tonearm.audio.encode import FORMATS, OPUS, PIPED_WAV, Encoder, Format
from tonearm.audio.mixing import to_mono
from tonearm.errors import Error

MEDIA_TYPES = {
    "mp3": "audio/mpeg",
    "opus": "audio/ogg",
    "aac": "audio/aac",
    "flac": "audio/flac",
    "wav": "audio/wav",
    "pcm": "audio/pcm",
}
_G711 = {"pcmu": Format("mulaw", "pcm_mulaw"), "pcma": Format("alaw", "pcm_alaw")}
_FILES = FORMATS | _G711 | {"aac": Format("adts", "aac", 64_000)}
# An Ogg page is sent only when the next one is full, so short pages come sooner.
_STREAMS = _FILES | {"wav": PIPED_WAV, "opus": replace(OPUS, options={"page_duration": "20000"})}


class Resampler:
    """For a mono or stereo stream whose rate its first chunk tells."""

    def __init__(self, rate: int) -> None:
        self._rate = rate
        self._stream: Any = None
        self._empty = np.zeros(0, np.float32)

    def add(self, chunk: Audio) -> Samples:
        self._empty = chunk.samples[:0]
        if chunk.rate == self._rate:
            return chunk.samples
        import soxr

        channels = chunk.samples.shape[1:] or [1]
        self._stream = self._stream or soxr.ResampleStream(chunk.rate, self._rate, *channels)
        return np.asarray(self._stream.resample_chunk(chunk.samples))

    def finish(self) -> Samples:
        return self._stream.resample_chunk(self._empty, last=True) if self._stream else self._empty


class Packer:
    """What `add` and then `finish` return joins into one stream, with one header.

    Given a seekable `file`, the bytes go there instead, and the header states the length.
    """

    def __init__(self, format: str, rate: int, file: BinaryIO | None = None) -> None:
        self._format, self._rate, self._resampler = format, rate, Resampler(rate)
        self._parts: list[bytes] = []
        self._sink: Any = file or SimpleNamespace(write=self._parts.append)
        self._formats = _FILES if file else _STREAMS
        self._encoder: Encoder | None = None
        self._open = ExitStack()

    def add(self, chunk: Audio) -> bytes:
        self._write(self._resampler.add(chunk))
        return self._take()

    def finish(self) -> bytes:
        self._write(self._resampler.finish())
        self._open.close()
        return self._take()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._open.__exit__(*exception)

    def _write(self, samples: Samples) -> None:
        if self._format == "pcm":
            self._sink.write(to_pcm(samples))
            return
        if self._encoder is None:
            encoder = Encoder(self._sink, self._formats[self._format])
            self._encoder = self._open.enter_context(encoder)
        self._encoder.write(samples, self._rate)

    def _take(self) -> bytes:
        data = b"".join(self._parts)
        self._parts.clear()
        return data


def unpack(data: bytes, format: str, rate: int, width: int = 2, channels: int = 1) -> Audio:
    """Mono audio from pcmu, pcma, or little-endian signed pcm of `width` bytes."""
    if format in _G711:
        return Audio(_g711_values(format)[np.frombuffer(data, np.uint8)], rate)
    if len(data) % (width * channels):
        raise Error(f"The audio must hold whole {8 * width}-bit samples.")
    # Only the top two bytes of a wider sample matter to a recogniser.
    samples = from_pcm(np.frombuffer(data, np.uint8).reshape(-1, width)[:, -2:].tobytes())
    return Audio(to_mono(samples.reshape(-1, channels), rate), rate)


@cache
def _g711_values(format: str) -> Samples:
    import av

    decoder: Any = av.CodecContext.create(_G711[format].codec, "r")
    decoder.sample_rate, decoder.layout = 8000, "mono"
    (frame,) = decoder.decode(av.Packet(bytes(range(256))))
    return np.asarray(frame.to_ndarray()[0] / 32768, np.float32)
