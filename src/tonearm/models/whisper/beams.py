"""Beam search's bookkeeping, on the host."""

import numpy as np
from numpy.typing import NDArray


class Beams:
    def __init__(self, width: int, end: int) -> None:
        self._width, self._end = width, end
        self.texts: list[list[int]] = [[] for _ in range(width)]
        self.parents = [0] * width
        self._scores = np.array([0] + [-np.inf] * (width - 1))  # They all start as one.
        self._ended: list[tuple[float, list[int]]] = []

    @property
    def is_done(self) -> bool:
        return len(self._ended) >= self._width

    def extend(self, logprobs: NDArray[np.float32], tokens: NDArray[np.int64]) -> None:
        """Keep the likeliest continuations, from more than `width` for each beam."""
        totals = self._scores[:, None] + logprobs
        kept: list[tuple[float, list[int], int]] = []
        for place in np.argsort(-totals, axis=None, kind="stable"):
            parent, token = int(place) // tokens.shape[1], int(tokens.flat[place])
            score, text = totals.flat[place], [*self.texts[parent], token]
            if token == self._end:
                self._ended.append((score, text))
            else:
                kept.append((score, text, parent))
            if len(kept) == self._width:
                break
        scores, self.texts, self.parents = map(list, zip(*kept, strict=True))
        self._scores = np.array(scores)

    def best(self) -> list[int]:
        """By log-probability a token."""
        texts = self._ended or zip(self._scores, self.texts, strict=True)
        return max(texts, key=lambda scored: scored[0] / len(scored[1]))[1]
