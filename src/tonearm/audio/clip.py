"""Audio in memory: a whole result, or one chunk of a stream."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.encode import FORMATS, Encoder, open_output
from tonearm.audio.mixing import to_mono
from tonearm.audio.words import Doubt, Word, retimed
from tonearm.errors import Error
from tonearm.files import PathLike

Samples = NDArray[np.float32]
MIN_RATE, MAX_RATE, MAX_CHANNELS = 1000, 768_000, 8
_OFFSET = np.float32(384)
_LIMITS = tuple(_OFFSET.view(np.int32) + np.int32(limit) for limit in (-32768, 32767))


@dataclass(frozen=True, eq=False)
class Audio:
    samples: Samples  # [samples] for speech or [samples, 2] for music, within [-1, 1]
    rate: int
    codes: NDArray[np.int32] | None = None  # [frames, codebooks], if the model has a codec
    words: Sequence[Word] = ()  # if they were asked for, timed from the first of these samples
    doubts: Sequence[Doubt] = ()  # where checked speech may still not say its text

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.samples) / self.rate

    @staticmethod
    def join(chunks: Sequence["Audio"]) -> "Audio":
        codes = [chunk.codes for chunk in chunks if chunk.codes is not None]
        samples = np.concatenate([chunk.samples for chunk in chunks])
        words, doubts, start = list[Word](), list[Doubt](), 0.0
        for chunk in chunks:
            words += retimed(chunk.words, start)
            doubts += retimed(chunk.doubts, start)
            start += chunk.duration
        joined_codes = np.concatenate(codes) if codes else None
        return Audio(samples, chunks[0].rate, joined_codes, tuple(words), tuple(doubts))

    def checked(self) -> "Audio":
        """As float32, whatever a user made it from. Integer samples are taken as PCM."""
        samples, rate = np.asarray(self.samples), self.rate
        if not isinstance(rate, Real) or not MIN_RATE <= rate <= MAX_RATE or rate % 1:
            raise Error(f"The sample rate must be from {MIN_RATE} to {MAX_RATE}, not {rate!r}.")
        is_shaped = samples.ndim == 1 or (
            samples.ndim == 2 and 0 < samples.shape[1] <= MAX_CHANNELS
        )
        if not is_shaped or not (samples.dtype.kind == "f" or samples.dtype in ("i2", "i4")):
            raise Error("Samples must be floats or PCM, shaped [samples] or [samples, channels].")
        if samples.dtype.kind == "i":
            samples = samples / np.float32(-np.iinfo(samples.dtype).min)
        samples = np.asarray(samples, np.float32)
        if not np.isfinite(samples).all():
            raise Error("The audio holds samples that are not finite.")
        return Audio(samples, int(rate))

    def mono(self) -> "Audio":
        audio = self.checked()
        samples = audio.samples
        return audio if samples.ndim == 1 else Audio(to_mono(samples, audio.rate), audio.rate)

    def resample(self, rate: int) -> "Audio":
        if rate == self.rate:
            return self
        import soxr

        return replace(self, samples=soxr.resample(self.samples, self.rate, rate), rate=rate)

    def save(self, path: PathLike) -> None:
        """Write the format that the extension names: wav, flac, mp3, opus, ogg or m4a."""
        audio = self.checked()
        with open_output(path) as encoder:
            encoder.write(audio.samples, audio.rate)

    def _repr_html_(self) -> str:
        """A player, for notebooks."""
        return f'<audio controls src="data:audio/flac;base64,{base64_flac(self)}"></audio>'


def base64_flac(audio: Audio) -> str:
    audio, file = audio.checked(), io.BytesIO()
    with Encoder(file, FORMATS["flac"]) as encoder:
        encoder.write(audio.samples, audio.rate)
    return base64.b64encode(file.getvalue()).decode()


def to_pcm(samples: Samples) -> bytes:
    """16 bits, little-endian."""
    # Each NumPy call hands over the GIL, so there are only two. Floats near 384 are 2**-15 apart,
    # so the sum scales and rounds a sample, and leaves it in the low half of the float's bits.
    bits = np.add(samples, _OFFSET, dtype=np.float32).view(np.int32)
    return bits.clip(*_LIMITS, out=np.empty(bits.shape, "<i2"), casting="unsafe").tobytes()


def from_pcm(pcm: bytes) -> Samples:
    return np.asarray(np.frombuffer(pcm, "<i2") / np.float32(32768))
