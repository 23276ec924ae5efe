"""The input buffer: audio that the client sends, cut into turns by it or by voice detection."""

from collections import deque
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.packing import Resampler, unpack
from tonearm.server.errors import Refusal, too_large
from tonearm.server.routes.realtime.config import Input
from tonearm.server.services.chat import HEARD_RATE as RATE

if TYPE_CHECKING:
    from tonearm.vad.detector import Detector

MAX_SECONDS, MIN_SECONDS = 600, 0.1
QUIET_SECONDS = 30  # Kept while nobody speaks, in case the client commits it.


class Edge(NamedTuple):
    milliseconds: int  # since the session's first audio
    turn: Audio | None  # where speech stops; None where it starts


class Microphone:
    def __init__(self, settings: Input) -> None:
        self._settings, self._resampler = settings, Resampler(RATE)
        self._chunks: deque[Samples] = deque()
        self._first = self._end = 0  # The places of what is held, in samples.
        self._detector: Detector | None = None
        self._origin = self._speech_start = 0  # The first is where the detector began.

    def configure(self, settings: Input) -> None:
        if settings.format != self._settings.format:
            self._flush()
        if settings.turn_detection != self._settings.turn_detection:
            self._detector = None
        self._settings = settings

    def add(self, data: bytes) -> list[Edge]:
        audio = unpack(data, *self._settings.format.packing)
        if (self._end - self._first) / RATE + audio.duration > MAX_SECONDS:
            raise too_large("uncommitted audio", f"{MAX_SECONDS} seconds", "audio")
        samples = self._resampler.add(audio)
        if self._detector is None and (turns := self._settings.turn_detection):
            from tonearm.vad.detector import Detector  # It imports torch.

            self._detector, self._origin = Detector(**turns.detection()), self._end
        self._keep(samples)
        if self._detector is None:
            return []
        edges = [self._edge(e.is_start, self._origin + e.at) for e in self._detector.add(samples)]
        needed = self._origin + self._detector.settled - QUIET_SECONDS * RATE
        while self._chunks and self._first + len(self._chunks[0]) <= needed:
            self._first += len(self._chunks.popleft())
        return edges

    def commit(self) -> Audio:
        self._flush()
        if self._end - self._first < MIN_SECONDS * RATE:
            message = f"The buffer holds less than {MIN_SECONDS} seconds of audio."
            raise Refusal(message, code="input_audio_buffer_commit_empty")
        self._detector = None
        return self._take(self._first, self._end)

    def clear(self) -> None:
        self._flush()
        self._chunks.clear()
        self._first, self._detector = self._end, None

    def _edge(self, is_start: bool, place: int) -> Edge:
        if is_start:
            self._speech_start = place
        turn = None if is_start else self._take(self._speech_start, place)
        return Edge(1000 * place // RATE, turn)

    def _take(self, start: int, end: int) -> Audio:
        _, turn, rest = np.split(
            np.concatenate(self._chunks), [start - self._first, end - self._first]
        )
        self._chunks, self._first = deque([rest.copy()]), end
        return Audio(turn.copy(), RATE)

    def _keep(self, samples: Samples) -> None:
        if len(samples):
            self._chunks.append(samples)
            self._end += len(samples)

    def _flush(self) -> None:
        """The detector does not hear these last samples, so it starts afresh after them."""
        self._keep(tail := self._resampler.finish())
        self._resampler = Resampler(RATE)
        self._detector = None if len(tail) else self._detector
