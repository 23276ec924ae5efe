"""Making one stream of a text's pieces: pauses between them, no clicks, and the chosen speed."""

import numpy as np

from tonearm.audio.clip import Audio, Samples
from tonearm.audio.words import retimed
from tonearm.contracts.speech import SpeechRequest
from tonearm.text.pieces import Piece

RAMP_SECONDS = 0.01
SILENCE_SECONDS = 0.25  # What a text of symbols alone sounds like.


class Joiner:
    """The model's samples are never altered. A pause ramps from one piece's last sample to zero,
    and from zero to the next one's first, so there is no step to hear and nothing to hold back.
    """

    def __init__(self, request: SpeechRequest, rate: int) -> None:
        self._rate, self._has_pauses = rate, request.max_frames is None
        self._speed = request.speed
        self._piece: Piece | None = None
        self._last = 0.0
        self._taken = self._given = 0  # samples, before and after the change of speed
        self._ramp = np.linspace(0, 1, int(RAMP_SECONDS * rate), dtype=np.float32)
        self._tempo = None
        if request.speed != 1:
            from tonearm.audio.tempo import Tempo

            self._tempo = Tempo(request.speed, rate)
        # Codes and words whose samples are still inside the tempo filter.
        self._held: list[Audio] = []

    def add(self, piece: Piece, chunk: Audio) -> list[Audio]:
        chunk = chunk.resample(self._rate)  # A script's voices may differ in rate.
        samples = chunk.samples
        if self._has_pauses and piece is not self._piece and (self._piece or piece.pause):
            pause = piece.pause * (self._speed if piece.is_pause_given else 1)
            samples = np.concatenate([self._bridge(pause, samples[0]), samples])
        self._piece, self._last = piece, samples[-1]
        self._taken += len(samples)
        start = (self._taken - len(chunk.samples)) / self._speed  # of the model's own samples
        if self._tempo:
            samples = self._tempo.push(samples)
        if samples is not chunk.samples:
            origin = (start - self._given) / self._rate
            words = retimed(chunk.words, origin, self._speed)
            doubts = retimed(chunk.doubts, origin, self._speed)
            chunk = Audio(samples, self._rate, chunk.codes, words, doubts)
        self._given += len(samples)
        return self._release(chunk)

    @property
    def seconds(self) -> float:
        """Where in the speech the next chunk starts."""
        return self._given / self._rate

    def finish(self) -> list[Audio]:
        if self._piece is None:
            return [Audio(np.zeros(int(SILENCE_SECONDS * self._rate), np.float32), self._rate)]
        rest = self._has_pauses * self._piece.rest * self._speed
        samples = self._bridge(rest, 0) if rest else np.zeros(0, np.float32)
        if self._tempo:
            samples = np.concatenate([self._tempo.push(samples), self._tempo.flush()])
        return self._release(Audio(samples, self._rate))

    def _bridge(self, pause: float, first: float) -> Samples:
        silence = np.zeros(int(pause * self._rate), np.float32)
        return np.concatenate([self._last * self._ramp[::-1], silence, first * self._ramp])

    def _release(self, chunk: Audio) -> list[Audio]:
        self._held.append(chunk)
        if not len(chunk.samples):
            return []
        held, self._held = self._held, []
        return held if len(held) == 1 else [Audio.join(held)]
