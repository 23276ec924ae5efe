"""Cutting a stream's first sentence, since none of a sentence is heard until all of it is made."""

import re

from tonearm.models.kokoro.spelling import Sentence

LEAST = 10  # phonemes on each side of a cut
OPENING = 36  # Phonemes that two cores say in a quarter of a second.
GROWTH = 4  # A part is ready before the one before it has been heard, at this many times real time.
_AFTER_PAUSE = re.compile('[,;:.!?…—][)"”]* ')
_BEFORE_WEAK_WORD = re.compile("(?<=ˈ)\\S* (?=[^ˈ ]+ )")  # A phrase opens with one, as a rule.
_SPACE = re.compile(" ")


def opening_parts(sentence: Sentence, is_slow: bool) -> list[Sentence]:
    """Only a device that `is_slow` is worth a cut where the text has no pause."""
    parts, limit = [], OPENING
    while len(sentence.ids) > limit + LEAST and (cut := _cut(sentence, limit, is_slow)):
        first, sentence = _split(sentence, cut)
        parts.append(first)
        if not is_slow:
            break
        limit = max(limit, GROWTH * cut)
    return [*parts, sentence]


def _cut(sentence: Sentence, limit: int, is_slow: bool) -> int:
    """Never within a written word, such as a number, whose time would then end at the cut."""
    inner = {place for _, first, end in sentence.words for place in range(first + 1, end)}
    for kind in (_AFTER_PAUSE, _BEFORE_WEAK_WORD, _SPACE) if is_slow else (_AFTER_PAUSE,):
        ends = [m.end() for m in kind.finditer(sentence.phonemes) if m.end() not in inner]
        if fitting := [end for end in ends if max(LEAST, limit // GROWTH) <= end <= limit]:
            return fitting[-1]
    return 0


def _split(sentence: Sentence, cut: int) -> tuple[Sentence, Sentence]:
    """After the space before `cut`."""
    ids, phonemes, words = sentence
    early = [(text, first, min(end, cut - 1)) for text, first, end in words if first < cut]
    late = [(text, first - cut, end - cut) for text, first, end in words[len(early) :]]
    first = Sentence(ids[: cut - 1], phonemes[: cut - 1], early)
    return first, Sentence(ids[cut:], phonemes[cut:], late)
