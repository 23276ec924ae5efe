"""A text to align, whichever model listens: its sentences and words, and their transcript."""

import html
import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tonearm.errors import Error
from tonearm.tasks.cues import one_line
from tonearm.tasks.edges import BLOCK_SECONDS, fill_in
from tonearm.tasks.transcript import Segment, Word
from tonearm.tasks.word_times import WORD
from tonearm.text.pieces import checked_length
from tonearm.text.words import check_text, has_words

LONGEST_SENTENCE = 400  # words
_TIMING = r"(?m:^ *[\d:]+[.,]\d{3} *--> *[\d:]+[.,]\d{3}.*)"
_SUBTITLE_SYNTAX = re.compile(
    rf"""(?m)
      (?:(?<=\n\n).+\n | ^\d+\ *\n)? (?-x:{_TIMING}) \n?    # a cue's name and times
    | (?:\A|(?<=\n\n)) (?:WEBVTT|NOTE|STYLE|REGION) \b.* (?:\n(?!.*-->).+)*
    | </?(?:[biuvc]|font|lang|[\d:.]+) \b[^<>\n]{{0,200}}> | \{{\\an\d\}} | \u2060
    """,
    re.VERBOSE,
)


def checked(text: str) -> str:
    """Of SRT or WebVTT, only the cues' words."""
    checked_length(text)
    check_text(text, keeps_markers=True)
    text = "\n".join(text.removeprefix("\ufeff").splitlines())
    if re.search(_TIMING, text):
        cues = _SUBTITLE_SYNTAX.sub("", text)
        text = html.unescape(re.sub(r"(?<!\n)\n(?![\n-])", " ", cues))
    if not has_words(text):
        raise Error("The text has no words to align.")
    return text


def sentences_of(text: str, language: str) -> Iterator[list[str]]:
    """Each as its words, which keep the space before them. Lines of symbols alone are left out."""
    import sentencex

    # A line that the next one does not continue in lower case is a heading, a verse or a turn.
    unwrapped = re.sub(r"\n[ \t]*(?=(\w))", lambda match: "\n "[match[1].islower()], text)
    for line in unwrapped.split("\n"):
        for sentence in filter(has_words, sentencex.segment(language, one_line(line))):
            words = WORD.findall(sentence.strip())
            for first in range(0, len(words), LONGEST_SENTENCE):
                yield words[first : first + LONGEST_SENTENCE]


def timed_segments(
    sentences: list[list[str]],
    spans: NDArray[np.float64],
    confidences: NDArray[np.float64],
    length: int,
) -> list[Segment]:
    """`spans` and `length` are in blocks. A word that was not heard has no finite span."""
    sizes = np.array([len(word) for words in sentences for word in words])
    fill_in(spans, np.isfinite(spans[:, 0]), sizes, length)
    figures = zip((spans * BLOCK_SECONDS).round(3).tolist(), confidences.tolist(), strict=True)
    segments = []
    for texts in sentences:
        words = tuple(
            Word(start, end, text.strip(), confidence)
            for text, ((start, end), confidence) in zip(texts, figures, strict=False)
        )
        segments.append(Segment(words[0].start, words[-1].end, "".join(texts).strip(), words))
    return segments
