"""Finding where someone speaks, in a file or in audio that is still arriving.

Audio is mono at `RATE`, and places are counts of samples from the start of the stream.
"""

from typing import NamedTuple

from tonearm.audio.clip import Samples
from tonearm.options import number
from tonearm.vad.silero import FRAME, RATE, Scorer

HYSTERESIS = 0.15  # Speech goes on until its probability is this far under the threshold.


class Edge(NamedTuple):
    is_start: bool
    at: int


class Detector:
    """Speech ends after `silence`, is ignored unless longer than `shortest`, and gains `padding`
    on each side, all in seconds. The defaults are those of Silero's makers.

    An edge is reported once it is certain, so it lies in the past. Starts and ends alternate.
    """

    def __init__(
        self,
        threshold: float = 0.5,
        silence: float = 0.1,
        padding: float = 0.03,
        shortest: float = 0.25,
    ) -> None:
        self._threshold = number("threshold", threshold, (float, 0, 1))
        self._floor = max(self._threshold - HYSTERESIS, min(self._threshold, 0.01))
        self._silence, self._padding, self._shortest = (
            round(number(name, seconds, (float, 0, 60)) * RATE)
            for name, seconds in dict(silence=silence, padding=padding, shortest=shortest).items()
        )
        self._scorer = Scorer()
        self._heard = self._judged = self._last_end = 0
        self._start: int | None = None
        self._quiet_since: int | None = None
        self.is_speaking = False

    @property
    def settled(self) -> int:
        """No speech that is in progress, or still to come, starts before this place."""
        start = self._judged if self._start is None else self._start
        return max(start - self._padding, self._last_end)

    def add(self, samples: Samples, is_last: bool = False) -> list[Edge]:
        self._heard += len(samples)
        scores = self._scorer.add(samples, is_last).tolist()
        edges = [edge for score in scores for edge in self._judge(score)]
        return edges + self._end(self._heard) if is_last else edges

    def _judge(self, score: float) -> list[Edge]:
        frame, self._judged = self._judged, min(self._judged + FRAME, self._heard)
        if score >= self._threshold:
            self._quiet_since = None
            self._start = frame if self._start is None else self._start
        if self._start is None:
            return []
        if score < self._floor:
            self._quiet_since = self._quiet_since or frame
            if frame - self._quiet_since >= self._silence:
                return self._end(self._quiet_since)
        if self.is_speaking or (self._quiet_since or self._judged) - self._start <= self._shortest:
            return []
        self.is_speaking = True
        return [Edge(True, self.settled)]

    def _end(self, place: int) -> list[Edge]:
        was_speaking, self.is_speaking = self.is_speaking, False
        self._start = self._quiet_since = None
        if not was_speaking:
            return []
        self._last_end = min(place + self._padding, self._judged)
        return [Edge(False, self._last_end)]
