"""The audio around a render: the source as the model sees it, and the result put back into it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Audio, Samples
from tonearm.contracts.music import SongRequest
from tonearm.contracts.song_plan import MAX_SECONDS
from tonearm.errors import Error
from tonearm.models.ace_step.config import FRAME_SAMPLES, FRAMES_PER_SECOND, RATE

REFERENCE_PIECE = 10 * RATE
LONGEST_FADE, SHORTEST_FADE = 0.05, 0.01  # seconds


@dataclass(frozen=True)
class Canvas:
    audio: Audio  # At the source's own rate, with any added silence.
    spans: list[tuple[float, float]]  # The seconds to make anew; none means everything.

    @staticmethod
    def of(source: Audio, request: SongRequest) -> "Canvas":
        if request.span and request.span[1] > source.duration + 1 / FRAMES_PER_SECOND:
            raise Error(
                f"The span ends at {request.span[1]:g} s, past the source's "
                f"{source.duration:.2f} s; extend the source to make it longer."
            )
        added = [round((seconds or 0) * source.rate) for seconds in (request.before, request.after)]
        audio = (
            Audio(np.pad(source.samples, [added, [0, 0]]), source.rate) if any(added) else source
        )
        if audio.duration > MAX_SECONDS:
            raise Error(
                f"The song would last {audio.duration:g} s, over the limit of {MAX_SECONDS} s."
            )
        start = added[0] / source.rate
        spans = [(0, start), (start + source.duration, audio.duration)]
        if request.span:
            return Canvas(audio, [request.span])
        return Canvas(audio, [span for span, length in zip(spans, added, strict=True) if length])

    @property
    def frames(self) -> int:
        return math.ceil(len(self.audio.samples) * FRAMES_PER_SECOND / self.audio.rate)

    def model_samples(self) -> Samples:
        return _fitted(self.audio.resample(RATE).samples, self.frames * FRAME_SAMPLES).clip(-1, 1)

    def mask(self, frames: int) -> NDArray[np.bool_]:
        """By frame, whether it is made anew."""
        mask = np.full(frames, not self.spans)
        for span in self.spans:
            start, end = (int(FRAMES_PER_SECOND * edge + 1e-6) for edge in span)
            start = min(start, self.frames - 1)
            end = self.frames if span[1] >= self.audio.duration else max(end, start + 1)
            mask[start:end] = True
        return mask

    def finish(self, rendered: Samples, request: SongRequest) -> Audio:
        """The source's rate and length, and outside the spans and their fades, its very samples.

        A song can take a gigabyte, so this works in place, and may overwrite `rendered`.
        """
        rate, original = self.audio.rate, self.audio.samples
        new = _fitted(Audio(rendered, RATE).resample(rate).samples, len(original))
        new.clip(-1, 1, out=new)
        if not self.spans:
            return Audio(new, rate)
        fade = max(SHORTEST_FADE, LONGEST_FADE * (1 - (request.repaint_strength or 0))) * rate
        done = 0
        for span in self.spans:
            start, end = (round(edge * rate) for edge in span)
            before, after = max(0, start - int(fade)), min(len(new), end + int(fade))
            at = np.r_[before : min(start, len(new)), end:after]
            share = (1 - np.maximum(start - at, at + 1 - end) / (fade + 1)).clip(0, 1)[:, None]
            new[at] = share * new[at] + (1 - share) * original[at]
            new[done:before], done = original[done:before], after
        new[done:] = original[done:]
        return Audio(new, rate)


def reference_samples(reference: Audio, seed: int) -> Samples:
    """Ten seconds from each third of the reference, which is looped if it is short."""
    samples = reference.resample(RATE).samples
    third = math.ceil(3 * REFERENCE_PIECE / len(samples)) * len(samples) // 3
    offsets = np.random.default_rng(seed).integers(third - REFERENCE_PIECE + 1, size=3)
    places = np.add.outer(third * np.arange(3) + offsets, np.arange(REFERENCE_PIECE))
    pieces: Samples = samples[places.ravel() % len(samples)]
    return pieces.clip(-1, 1)


def _fitted(samples: Samples, length: int) -> Samples:
    missing = length - len(samples)
    return np.pad(samples, [(0, missing), (0, 0)]) if missing > 0 else samples[:length]
