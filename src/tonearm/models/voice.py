"""A voice to clone."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tonearm.audio.clip import Audio
from tonearm.audio.decode import read_audio
from tonearm.errors import Error
from tonearm.files import PathLike
from tonearm.text.words import check_text

MIN_SECONDS, MAX_SECONDS = 0.5, 120
MAX_TRANSCRIPT = 4000  # characters
SILENCE = 1e-3  # A clip that never strays further than this from its mean, -60 dB, is silent.


@dataclass(frozen=True, eq=False)
class Voice:
    """With a transcript, the model continues the reference, which is the closer likeness.

    Without one, it follows the speaker's embedding alone. A model derives what it needs from a
    voice on first use and keeps that for as long as the voice lives, so reuse the object.
    """

    audio: Audio | None = None
    text: str | None = None
    codes: NDArray[np.int32] | None = None
    embedding: NDArray[np.float32] | None = None

    def __post_init__(self) -> None:
        if self.audio is None and self.codes is None and self.embedding is None:
            raise Error("A voice needs audio, codes or an embedding.")
        if self.text is None and self.codes is None:
            return
        if not isinstance(self.text, str) or not self.text.strip():
            raise Error("The voice's transcript is empty; give the words that are said.")
        if len(self.text) > MAX_TRANSCRIPT:
            raise Error(f"The transcript is over the limit of {MAX_TRANSCRIPT:,} characters.")
        check_text(self.text, "transcript")

    @staticmethod
    def from_audio(source: PathLike | bytes | Audio, text: str | None = None) -> "Voice":
        """From a recording or video of one speaker, and optionally the words said in it."""
        name = "The reference" if isinstance(source, bytes | Audio) else str(source)
        audio = source if isinstance(source, Audio) else read_audio(source, MAX_SECONDS)
        samples = _array(audio.samples, "samples", 1, np.float32)
        if not MIN_SECONDS <= audio.duration <= MAX_SECONDS:
            raise Error(f"{name} must last between {MIN_SECONDS} and {MAX_SECONDS} seconds.")
        if np.abs(samples - samples.mean()).max() < SILENCE:
            raise Error(f"{name} is silent, so there is no voice to clone.")
        return Voice(audio=Audio(samples, audio.rate), text=text)

    @staticmethod
    def from_codes(codes: ArrayLike, text: str, embedding: ArrayLike | None = None) -> "Voice":
        """From [frames, codebooks] codes, such as a result's, and the words that they say."""
        vector = None if embedding is None else _array(embedding, "embedding", 1, np.float32)
        return Voice(text=text, codes=_array(codes, "codes", 2, np.int32), embedding=vector)

    @staticmethod
    def from_embedding(embedding: ArrayLike) -> "Voice":
        """From a speaker embedding, which fits only the model size that made it."""
        return Voice(embedding=_array(embedding, "embedding", 1, np.float32))


def _array(values: ArrayLike, name: str, axes: int, dtype: type) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asarray(values).astype(dtype, casting="same_kind")
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != axes or not array.size or not np.isfinite(array).all():
        raise Error(f"The voice's {name} must be a {axes}-D array of finite {dtype.__name__}.")
    return array
