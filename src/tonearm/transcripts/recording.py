"""A recording as 16 kHz mono samples, read as they are needed, and the transcript of it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tonearm import notices
from tonearm.audio.clip import Audio, Samples
from tonearm.audio.decode import each_track, read_chunks, too_long
from tonearm.audio.pauses import at_rate
from tonearm.audio.sources import Encoded, Track, name_of, path_of, within_sentence
from tonearm.audio.tracks import Choice
from tonearm.errors import Error
from tonearm.transcripts.transcript import Segment, Transcript
from tonearm.vad.silero import RATE

Recording = Encoded | Audio | NDArray[Any]
MAX_SECONDS = 24 * 3600


class Sound:
    """A recording that is being read, once. Memory does not grow with its length."""

    def __init__(self, recording: Recording, track: int | None = None) -> None:
        self.name = name_of(recording)
        self.duration = 0.0  # of what has been read
        self.length = 0.0  # About what that will come to, from the first chunk on.
        self.part = 1, 1  # Which it is, of how many tracks that are read in turn.
        self._notices: list[str] = []
        self._recording, self._track = recording, track

    def samples(self) -> Iterator[Samples]:
        count = 0
        for samples in at_rate(self._chunks(), RATE):
            count += len(samples)
            self.duration = count / RATE
            yield samples
        if not count:
            raise Error(f"{self.name} holds no sound.")

    def tell(self, notice: str) -> None:
        self._notices.append(notice)
        notices.tell(notice)

    def tell_of_no_speech(self) -> None:
        """Not for audio in memory, which is often a turn or a take that may well be empty."""
        if not isinstance(self._recording, Audio | np.ndarray):
            self.tell(f"No speech was found in {within_sentence(self.name)}.")

    def transcript(self, segments: Sequence[Segment], language: str | None) -> Transcript:
        if not segments:
            self.tell_of_no_speech()
        told = tuple(dict.fromkeys(self._notices))
        return Transcript(segments, language, self.duration, told, path_of(self._recording))

    def _chunks(self) -> Iterator[Audio]:
        audio = self._recording
        chunks: Iterator[Audio]
        if isinstance(audio, Audio | np.ndarray):
            if self._track not in (None, 1):
                raise Error(f"Audio in memory is one track, so it has no track {self._track}.")
            audio = as_audio(audio)
            Audio(np.atleast_1d(audio.samples)[:0], audio.rate).mono()  # Checks its rate and shape.
            self.length, step = audio.duration, 8 * int(audio.rate)
            if self.length > MAX_SECONDS:
                raise too_long(self.name, MAX_SECONDS)
            starts = range(0, len(audio.samples), step)
            chunks = (Audio(audio.samples[start : start + step], audio.rate) for start in starts)
        else:
            source = audio if isinstance(audio, Track) else Track(audio, self._track)
            chunks = read_chunks(source, MAX_SECONDS, on_length=self._expect, tell=self.tell)
        for chunk in chunks:
            if not np.isfinite(chunk.samples).all():
                raise Error(f"{self.name} holds samples that are not finite.")
            yield chunk

    def _expect(self, seconds: float) -> None:
        self.length = seconds


def sounds_of(recording: Recording, track: Choice) -> Iterator[Sound]:
    """One, unless `track` is "all". Read each before asking for the next."""
    if track != "all" or isinstance(recording, Audio | np.ndarray):
        yield Sound(recording, None if track == "all" else track)
        return
    for source, count in each_track(recording):
        sound = Sound(source)
        sound.part = source.number or 1, count
        yield sound


def as_audio(audio: Audio | NDArray[Any]) -> Audio:
    return Audio(audio, RATE) if isinstance(audio, np.ndarray) else audio
