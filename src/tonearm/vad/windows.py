"""Packing a recording's speech into full windows, which remember where each part came from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from tonearm.audio.clip import Samples
from tonearm.audio.pauses import SILENCE, row_loudness
from tonearm.vad.silero import FRAME, RATE, Scorer

FRAME_SECONDS = FRAME / RATE
# Lower than Silero's own 0.5: a model can ignore noise, but cannot hear what was cut out.
VOICED = 0.3
# In frames: the shortest speech, what is kept on each side of it, and the pause to look for.
SHORTEST, PADDING, PAUSE = 3, 16, 15
BLOCK = 256  # frames
LEVEL = 0.2


@dataclass(frozen=True, eq=False)
class Window:
    """Frames of 32 ms at 16 kHz, in order but not always adjacent."""

    frames: Samples = field(default_factory=lambda: np.zeros((0, FRAME), np.float32))
    places: NDArray[np.int64] = field(default_factory=lambda: np.zeros(0, np.int64))
    speech: Samples = field(default_factory=lambda: np.zeros(0, np.float32))  # probabilities

    def __len__(self) -> int:
        return len(self.places)

    def __getitem__(self, which: slice | NDArray[np.bool_]) -> "Window":
        return Window(self.frames[which], self.places[which], self.speech[which])

    @staticmethod
    def join(*windows: "Window") -> "Window":
        columns = zip(*(vars(window).values() for window in windows), strict=True)
        return Window(*map(np.concatenate, columns))

    @property
    def samples(self) -> Samples:
        return self.frames.reshape(-1)

    @property
    def is_voiced(self) -> NDArray[np.bool_]:
        return self.speech >= VOICED

    def levelled(self) -> Samples:
        """Its samples, with the speech at one loudness. Whisper mishears more of quiet speech."""
        voiced = row_loudness(self.frames)[self.is_voiced]
        level = float(np.sqrt(np.square(voiced).mean())) if len(voiced) else LEVEL
        return self.samples * (LEVEL / max(level, SILENCE / 10))

    def time(self, seconds: float) -> float:
        """In the recording, of a time in the window."""
        frame = min(max(int(seconds / FRAME_SECONDS + 1e-6), 0), len(self) - 1)
        return seconds + int(self.places[frame] - frame) * FRAME_SECONDS

    def span(self, start: float, end: float) -> tuple[float, float]:
        """The same of a word. It keeps its length, so that it spans no sound that was cut out."""
        return round(self.time(start), 3), round(self.time(start) + end - start, 3)

    def best_cut(self, first: int, last: int) -> int:
        """The frame between these that lies deepest in a pause, or failing that, is quietest."""
        loudness = row_loudness(self.frames)
        costs = self.speech + loudness / (loudness.max() + SILENCE)
        costs = np.convolve(np.pad(costs, PAUSE // 2, "edge"), np.hanning(PAUSE + 2)[1:-1], "valid")
        lateness = np.linspace(0, 0.5, last - first)  # Of equal pauses, the last fills the window.
        return first + int((costs[first:last] - lateness).argmin())


def scored(chunks: Iterable[Samples], vad: bool = True, block: int = BLOCK) -> Iterator[Window]:
    """Every frame, at least `block` at a time. Without `vad`, all but silence counts as speech."""
    scorer, place = Scorer(), 0
    for samples in _blocks(chunks, block):
        frames = samples.reshape(-1, FRAME)
        speech = (row_loudness(frames) >= SILENCE / 10).astype(np.float32)
        if vad and speech.any():
            speech = scorer.add(samples)
        yield Window(frames, place + np.arange(len(frames)), speech)
        place += len(frames)


def pack(blocks: Iterable[Window], seconds: float) -> Iterator[Window]:
    """Speech and the sound beside it, in windows of at most `seconds` that end in pauses."""
    longest, waiting = int(seconds / FRAME_SECONDS), [Window()]
    for block in _near_speech(blocks):
        waiting += [block] if len(block) else []
        if sum(map(len, waiting)) <= longest:
            continue
        held = Window.join(*waiting)
        while len(held) > longest:
            cut = held[: longest + PAUSE].best_cut(2 * longest // 3, longest + 1)
            window, held = held[:cut], held[cut:]
            if window.is_voiced.any():
                yield window
        waiting = [held]
    if (held := Window.join(*waiting)).is_voiced.any():
        yield held


def runs(flags: NDArray[np.bool_]) -> list[list[int]]:
    """The start and stop of each run of true flags."""
    edges: list[list[int]] = (
        np.flatnonzero(np.diff(flags, prepend=False, append=False)).reshape(-1, 2).tolist()
    )
    return edges


def _blocks(chunks: Iterable[Samples], frames: int) -> Iterator[Samples]:
    held, count = list[Samples](), 0
    for chunk in chunks:
        held.append(chunk)
        count += len(chunk)
        if count >= frames * FRAME:
            whole, rest = np.split(np.concatenate(held), [count - count % FRAME])
            held, count = [rest], len(rest)
            yield whole
    if count:
        yield np.pad(np.concatenate(held), (0, -count % FRAME))


def _near_speech(blocks: Iterable[Window]) -> Iterator[Window]:
    reach = PADDING + SHORTEST  # How far off a frame can decide whether another is kept.
    held, done = Window(), 0

    def kept(stop: int) -> Window:
        is_near = np.zeros(len(held), bool)
        for start, end in runs(held.is_voiced):
            if end - start >= SHORTEST:
                is_near[max(start - PADDING, 0) : end + PADDING] = True
        return held[done:stop][is_near[done:stop]]

    for block in blocks:
        held = Window.join(held, block)
        if len(held) > 2 * reach:
            yield kept(len(held) - reach)
            held, done = held[-2 * reach :], reach
    yield kept(len(held))
