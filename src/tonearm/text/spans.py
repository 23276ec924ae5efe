"""Which said words belong to each written word."""

from itertools import pairwise
from typing import NamedTuple


class Span(NamedTuple):
    written: str
    said: list[str]  # never empty


def share(written: str, said: list[str]) -> list[Span]:
    """Divide an expression's said words among its written ones, if there are enough."""
    words = written.split()
    if not 1 < len(words) <= len(said):
        return [Span(written, said)]
    starts = [0]
    for index, (previous, word) in enumerate(pairwise(words), 1):
        first, words_left = starts[-1] + 1, len(words) - index
        places = range(first, len(said) - words_left + 1)
        # A month, a unit or a scale mostly keeps its first letter when it is said.
        alike = [place for place in places if said[place][0].lower() == word[0].lower()]
        if alike:
            starts.append(alike[-1])
        elif word[0].isalpha():
            starts.append(places[-1])
        elif not any(map(str.isdigit, previous)):
            starts.append(first)
        else:
            starts.append(places[(len(places) - 1) // (words_left + 1)])
    bounds = pairwise([*starts, len(said)])
    return [Span(word, said[start:stop]) for word, (start, stop) in zip(words, bounds, strict=True)]
