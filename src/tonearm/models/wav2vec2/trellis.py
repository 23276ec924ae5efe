"""The likeliest path of a known text through letter probabilities, in bounded memory.

Each letter is two states: the blank before it, and itself. The blank before a word is a gap, which
can also absorb speech that the text lacks. From a gap the path can jump over unspoken words.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np
from numpy.typing import NDArray

from tonearm.caches import checked_numba_cache

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
# Only a band of states is searched. It follows the best one, some 170 words from its back.
BAND, BEHIND = 6145, 1536
UNDECIDED = 6000  # frames, two minutes: how long later audio can still change the path
# Costs in nats. A letter that is not there costs about 10.
EXTRA_SPEECH, HESITATION = 3.0, 0.05  # for a frame in a gap, and for a blank one inside a word
INTERRUPTION = 6.0  # for a gap with speech in it, or a "the" would fit as well amid that speech
JUMP, JUMP_PER_STATE = 25.0, 0.5


class Block(NamedTuple):
    first: int  # the band's first state
    steps: NDArray[np.int16]  # [frames, band]: how far back each state's best predecessor lies
    emissions: Floats


class Trellis:
    """Once it is finished, its arrays give each word's frames and its letters' mean probability.

    A word that was jumped over has a start of -1.
    """

    def __init__(self, words: Sequence[Sequence[int]], blank: int, gap: int) -> None:
        self._blank, self._gap = blank, gap
        self._lengths = np.array([len(word) for word in words])
        self._owners = np.repeat(np.arange(len(words), dtype=np.int32), self._lengths)
        self._labels = np.full(2 * len(self._owners) + 1, blank, np.uint32)
        self._labels[1::2] = [label for word in words for label in word]
        self._labels[np.append(0, 2 * self._lengths.cumsum())] = gap
        self._scores = np.full(min(BAND, len(self._labels)), -np.inf)
        self._scores[0] = 0
        self._has_paid = np.zeros(len(self._labels), bool)  # for its interruption, of each gap
        self._blocks: deque[Block] = deque()
        self._first = self._decided = self._reached = 0
        self._peaks = np.zeros(len(self._owners), np.float32)
        self.starts, self.ends = np.full((2, len(words)), -1)

    @property
    def fewest_frames(self) -> int:
        """One for each letter, each gap between words, and each blank between equal letters."""
        letters, between = self._labels[1::2], self._labels[2:-1:2]
        return len(letters) + int(((between == self._gap) | (letters[1:] == letters[:-1])).sum())

    def add(self, log_probabilities: NDArray[np.float32]) -> None:
        emissions = log_probabilities.astype(np.float64)
        silent = np.logaddexp(emissions[:, self._blank], emissions[:, self._gap])
        extra = emissions.max(1) - EXTRA_SPEECH
        emissions[:, self._gap] = np.maximum(silent, extra)
        emissions[:, self._blank] -= HESITATION

        size = len(self._scores)
        room = len(self._labels) - size - self._first
        shift = int(np.clip(self._scores.argmax() - BEHIND, 0, room)) // 2 * 2  # Letters stay odd.
        self._first += shift
        self._scores = np.append(self._scores[shift:], np.full(shift, -np.inf))
        band = slice(self._first, self._first + size)
        labels, has_paid = self._labels[band], self._has_paid[band]
        steps = _advance(self._scores, has_paid, labels, self._gap, emissions, extra > silent)
        self._blocks.append(Block(self._first, steps, emissions))
        if sum(len(block.steps) for block in self._blocks) > UNDECIDED + len(steps):
            self._decide(int(self._scores.argmax()), count=1)

    def finish(self) -> None:
        """End where the score is best once the rest of the text has been jumped over."""
        left = len(self._labels) - 1 - self._first - np.arange(len(self._scores))
        costs = (left > 1) * JUMP + left * JUMP_PER_STATE
        self._decide(int((self._scores - costs).argmax()), len(self._blocks))
        self.confidences = np.bincount(self._owners, self._peaks) / self._lengths

    def _decide(self, place: int, count: int) -> None:
        """Trace the path back from a place in the band, and keep it for the oldest blocks."""
        state, paths = self._first + place, []
        for block in reversed(self._blocks):
            path, place = _trace(block.steps, state - block.first)
            paths.append(path + block.first)
            state = place + block.first
        for _ in range(count):
            path, emissions = paths.pop(), self._blocks.popleft().emissions
            # The path may have changed its mind about what was decided before, which stands.
            (frames,) = np.nonzero((path % 2 == 1) & (path >= self._reached))
            letters, times = path[frames] // 2, self._decided + frames
            np.maximum.at(
                self._peaks, letters, np.exp(emissions[frames, self._labels[path[frames]]])
            )
            words, firsts = np.unique(self._owners[letters], return_index=True)
            self.starts[words] = np.where(self.starts[words] < 0, times[firsts], self.starts[words])
            np.maximum.at(self.ends, self._owners[letters], times + 1)
            self._decided, self._reached = self._decided + len(path), max(self._reached, path[-1])


@checked_numba_cache()(numba.njit(cache=True, nogil=True))
def _advance(
    scores: Floats,
    has_paid: Flags,
    labels: NDArray[np.uint32],
    gap: int,
    emissions: Floats,
    is_speech: Flags,
) -> NDArray[np.int16]:
    """Update `scores` by each frame, and return the step that led to each state."""
    size, (gaps,) = len(scores), np.nonzero(labels == gap)
    steps, before = np.empty((len(emissions), size), np.int16), np.full(size + 2, -np.inf)
    skips = np.full(size, -np.inf)
    for state in range(3, size, 2):
        if labels[state - 1] != gap and labels[state - 2] != labels[state]:
            skips[state] = 0  # Unequal letters need no blank between them.
    for frame in range(len(emissions)):
        # Only jumps depend on each other, so the rest is in loops that can be vectorised.
        for state in range(size):
            before[state + 2] = scores[state]
        for state in range(size):
            own, one_back = before[state + 2], before[state + 1]
            best, two_back = max(own, one_back), before[state] + skips[state]
            scores[state] = max(best, two_back)
            steps[frame, state] = 2 if two_back > best else one_back > own
        start, origin = -np.inf, 0
        for place in gaps:
            jump = start - JUMP_PER_STATE * (place - origin)
            if jump > scores[place]:
                scores[place], steps[frame, place] = jump, place - origin
            if before[place + 2] - JUMP > jump:
                start, origin = before[place + 2] - JUMP, int(place)
            if steps[frame, place]:
                has_paid[place] = False
            if is_speech[frame] and not has_paid[place]:
                scores[place] -= INTERRUPTION
                has_paid[place] = True
        for state in range(size):
            scores[state] += emissions[frame, labels[state]]
    return steps


def _trace(steps: NDArray[np.int16], place: int) -> tuple[NDArray[np.int64], int]:
    """The path that ends at `place`, and the place that it came from."""
    path = np.empty(len(steps), np.int64)
    for frame in reversed(range(len(steps))):
        path[frame] = place
        place -= int(steps[frame, place])
    return path, place
