"""Reading whatever people record or download, told by its bytes and never by its name."""

import io
import os
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any, BinaryIO

import numpy as np

from tonearm.audio.clip import Audio
from tonearm.errors import Error
from tonearm.files import PathLike, user_path

# Self-contained formats only: a playlist would make FFmpeg open other files and addresses.
CONTAINERS = (
    "wav,w64,aiff,au,caf,nistsphere,flac,wv,mp3,ogg,aac,ac3,amr,"
    "mov,matroska,avi,asf,flv,mpeg,mpegts"
)
MAX_RATE = 768_000


def read_audio(source: PathLike | bytes, max_seconds: float, is_stereo: bool = False) -> Audio:
    """The first audio stream, mixed to mono or stereo, at its own rate."""
    chunks = list(read_chunks(source, max_seconds, is_stereo))
    if not chunks:
        raise Error(f"{name_of(source)} holds no sound.")
    return Audio.join(chunks)


def name_of(source: object) -> str:
    return str(source) if isinstance(source, str | os.PathLike) else "The audio"


def read_chunks(
    source: PathLike | bytes, max_seconds: float, is_stereo: bool = False
) -> Iterator[Audio]:
    """`read_audio` a frame at a time. A file with no sound in it gives none."""
    import av

    if not isinstance(source, str | bytes | os.PathLike):
        raise Error(f"Audio must be a path, bytes or a tonearm.Audio, not {type(source).__name__}.")
    name = name_of(source)
    try:
        file = io.BytesIO(source) if isinstance(source, bytes) else user_path(source).open("rb")
    except OSError as error:
        raise Error(f"Cannot read {name}: {error.strerror}.") from error
    seconds = 0.0
    try:
        with file:
            for chunk in _decode(file, is_stereo):
                # Count while decoding: headers can lie, and small files can decode large.
                seconds += chunk.duration
                if seconds > max_seconds:
                    raise Error(f"{name} is longer than the limit of {max_seconds:g} seconds.")
                yield chunk
    except (av.FFmpegError, IndexError, OSError, ValueError) as error:
        raise Error(f"{name} is not audio in a format that can be read.") from error


def _decode(file: BinaryIO, is_stereo: bool) -> Iterator[Audio]:
    import av

    nameless: Any = SimpleNamespace(
        read=file.read, seek=file.seek, tell=file.tell, seekable=file.seekable
    )
    options = {"protocol_whitelist": "none", "format_whitelist": CONTAINERS}
    with av.open(nameless, "r", container_options=options, metadata_errors="ignore") as container:
        to_floats = None
        for frame in container.decode(container.streams.audio[0]):
            if not 0 < frame.rate <= MAX_RATE:
                raise ValueError("impossible sample rate")
            layout = "stereo" if is_stereo and frame.layout.nb_channels > 2 else None
            to_floats = to_floats or av.AudioResampler("flt", layout)
            for floats in to_floats.resample(frame):
                channels = floats.to_ndarray().reshape(floats.samples, -1)
                mixed = channels[:, [0, -1]] if is_stereo else channels.mean(1, dtype=np.float32)
                yield Audio(np.asarray(mixed, np.float32), floats.rate)
