"""Changing the speed of a stream without changing its pitch."""

from contextlib import suppress
from fractions import Fraction

import av
import numpy as np

from tonearm.audio.clip import Samples
from tonearm.audio.encode import make_frame

SLOWEST_FILTER = 0.5  # FFmpeg's atempo goes no lower, so slower speeds take two.
FLUSH_SECONDS = 0.5  # Silence that pushes the last real samples through the filters.
FRAME = 1024  # The filter holds audio back until it fills a frame as long as the one it was given.


class Tempo:
    def __init__(self, speed: float, rate: int) -> None:
        self._speed, self._rate = speed, rate
        self._taken = self._given = 0
        self._graph = graph = av.filter.Graph()
        factors = [speed] if speed >= SLOWEST_FILTER else [SLOWEST_FILTER, speed / SLOWEST_FILTER]
        graph.link_nodes(
            graph.add_abuffer(
                sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)
            ),
            *(graph.add("atempo", str(factor)) for factor in factors),
            graph.add("abuffersink"),
        ).configure()

    def push(self, samples: Samples) -> Samples:
        """What is ready so far, which may be nothing."""
        parts = [np.zeros(0, np.float32)]
        for start in range(0, len(samples), FRAME):
            self._graph.push(make_frame(samples[start : start + FRAME], self._rate, self._taken))
            self._taken += min(FRAME, len(samples) - start)
            with suppress(BlockingIOError):
                while True:
                    parts.append(self._graph.pull().to_ndarray()[0])
        ready = np.concatenate(parts)
        self._given += len(ready)
        return ready

    def flush(self) -> Samples:
        owed = max(0, round(self._taken / self._speed) - self._given)
        return self.push(np.zeros(int(FLUSH_SECONDS * self._rate), np.float32))[:owed]
