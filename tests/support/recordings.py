"""Containers with several sound tracks."""

import io
from fractions import Fraction

import av
import numpy as np

RATE = 16_000


def tone(pitch, seconds=2):
    return (0.4 * np.sin(2 * np.pi * pitch * np.arange(seconds * RATE) / RATE)).astype("f4")


def movie(tracks, format="matroska", default=None, starts=(0, 0, 0)):
    """The bytes of a file with these mono tracks, which begin at so many seconds."""
    with av.open(file := io.BytesIO(), "w", format) as media:
        streams = [media.add_stream("aac", RATE, layout="mono") for _ in tracks]
        for index, stream in enumerate(streams):
            stream.metadata["language"] = ("eng", "fra", "deu")[index]
            stream.disposition = av.stream.Disposition.default.value * (index == default)
        for stream, samples, start in zip(streams, tracks, starts, strict=False):
            frame = av.AudioFrame.from_ndarray(samples[None], "fltp", "mono")
            frame.rate, frame.pts, frame.time_base = RATE, start * RATE, Fraction(1, RATE)
            media.mux([*stream.encode(frame), *stream.encode(None)])
    return file.getvalue()
