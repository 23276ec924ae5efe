"""A voice to clone."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tonearm.audio.clip import Audio
from tonearm.audio.decode import Encoded, name_of, read_audio
from tonearm.audio.pauses import is_silent
from tonearm.audio.sources import path_of
from tonearm.errors import Error
from tonearm.text.words import check_text

MIN_SECONDS, MAX_SECONDS = 0.5, 120
MAX_TRANSCRIPT = 4000  # characters


@dataclass(frozen=True, eq=False)
class VoiceData:
    """With a transcript, the model continues the reference, which is the closer likeness.

    Without one, it follows the speaker's embedding alone. A model derives what it needs from a
    voice on first use and keeps that for as long as the voice lives, so reuse the object.
    """

    audio: Audio | None = None
    text: str | None = None
    codes: NDArray[np.int32] | None = None
    embedding: NDArray[np.float32] | None = None
    source: Path | None = field(default=None, repr=False)  # its file, which no output may replace

    def __post_init__(self) -> None:
        if self.audio is None and self.codes is None and self.embedding is None:
            raise Error("A voice needs audio, codes or an embedding.")
        if self.text is not None or self.codes is not None:
            checked_transcript(self.text)

    @classmethod
    def from_clip(cls, source: Encoded | Audio, text: str | None = None) -> Self:
        """From exactly this recording and these words, which are not checked against it."""
        audio = (source if isinstance(source, Audio) else read_audio(source, MAX_SECONDS)).mono()
        name = name_of(source)
        if not MIN_SECONDS <= audio.duration <= MAX_SECONDS:
            raise Error(f"{name} must last between {MIN_SECONDS} and {MAX_SECONDS} seconds.")
        if is_silent(audio.samples):
            raise Error(f"{name} is silent, so there is no voice to clone.")
        return cls(audio=Audio(audio.samples.copy(), audio.rate), text=text, source=path_of(source))

    @classmethod
    def from_codes(cls, codes: ArrayLike, text: str, embedding: ArrayLike | None = None) -> Self:
        """From [frames, codebooks] codes, such as a result's, and the words that they say."""
        vector = None if embedding is None else _array(embedding, "embedding", 1, np.float32)
        return cls(text=text, codes=_array(codes, "codes", 2, np.int32), embedding=vector)

    @classmethod
    def from_embedding(cls, embedding: ArrayLike) -> Self:
        """From a speaker embedding, which fits only the model size that made it."""
        return cls(embedding=_array(embedding, "embedding", 1, np.float32))


def checked_transcript(text: object, limit: int = MAX_TRANSCRIPT) -> str:
    if not isinstance(text, str) or not text.strip():
        raise Error("The voice's transcript is empty; give the words that are said.")
    if len(text) > limit:
        raise Error(f"The transcript is over the limit of {limit:,} characters.")
    check_text(text, "transcript")
    return " ".join(text.split())


def _array(values: ArrayLike, name: str, axes: int, dtype: type) -> NDArray[Any]:
    try:
        array: NDArray[Any] = np.asarray(values).astype(dtype, casting="same_kind")
    except (TypeError, ValueError):
        array = np.empty(0)
    if array.ndim != axes or not array.size or not np.isfinite(array).all():
        raise Error(f"The voice's {name} must be a {axes}-D array of finite {dtype.__name__}.")
    return array
