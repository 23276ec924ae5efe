"""Audio in memory: a whole result, or one chunk of a stream."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.encode import FORMATS, Encoder, open_output
from tonearm.files import PathLike

Samples = NDArray[np.float32]


@dataclass(frozen=True, eq=False)
class Audio:
    samples: Samples  # [samples] for speech or [samples, 2] for music, within [-1, 1]
    rate: int
    codes: NDArray[np.int32] | None = None  # [frames, codebooks], if the model has a codec

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.samples) / self.rate

    @staticmethod
    def join(chunks: Sequence["Audio"]) -> "Audio":
        codes = [chunk.codes for chunk in chunks if chunk.codes is not None]
        samples = np.concatenate([chunk.samples for chunk in chunks])
        return Audio(samples, chunks[0].rate, np.concatenate(codes) if codes else None)

    def resample(self, rate: int) -> "Audio":
        if rate == self.rate:
            return self
        import soxr

        return Audio(soxr.resample(self.samples, self.rate, rate), rate, self.codes)

    def save(self, path: PathLike) -> None:
        """Write the format that the extension names: wav, flac, mp3, opus, ogg or m4a."""
        with open_output(path) as encoder:
            encoder.write(self.samples, self.rate)

    def _repr_html_(self) -> str:
        """A player, for notebooks."""
        file = io.BytesIO()
        with Encoder(file, FORMATS["flac"]) as encoder:
            encoder.write(self.samples, self.rate)
        data = base64.b64encode(file.getvalue()).decode()
        return f'<audio controls src="data:audio/flac;base64,{data}"></audio>'
