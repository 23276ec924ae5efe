"""A text to align, whichever model listens: its sentences and words, and their transcript."""

import re
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from tonearm.errors import Error
from tonearm.text.pieces import checked_length
from tonearm.text.subtitles import cue_texts
from tonearm.text.words import check_text, has_words
from tonearm.transcripts.cues import WORD, join, one_line
from tonearm.transcripts.recording import Sound
from tonearm.transcripts.transcript import Segment, Transcript, Word
from tonearm.transcripts.word_edges import BLOCK_SECONDS, fill_in
from tonearm.vad.windows import runs

LONGEST_SENTENCE = 400  # words
DOUBTFUL = 0.5  # A text whose confidence is lower is probably not what is said.
UNHEARD = 5  # Words in a row. Fewer may be only a misreading.


def checked(text: str) -> str:
    """Of SRT or WebVTT, only the cues' words."""
    checked_length(text)
    check_text(text, keeps_markers=True)
    if (cues := cue_texts(text)) is None:
        text = "\n".join(text.removeprefix("\ufeff").splitlines())
    else:  # A cue's line that starts with a dash is another speaker's.
        text = "\n\n".join(re.sub(r"\n(?!-)", " ", cue) for cue in cues)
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


def judged(segments: list[Segment], language: str, sound: Sound) -> Transcript:
    """Their transcript, with a notice if the text is not what is said."""
    found = Transcript(segments)
    words, confidence = found.words, found.confidence or 0
    is_unheard = np.array([not word.confidence for word in words])
    if confidence < DOUBTFUL:
        sound.tell(
            f"The text does not seem to be what is said: its confidence is only {confidence:.2f}."
        )
    elif unheard := [words[a:b] for a, b in runs(is_unheard) if b - a >= UNHEARD]:
        first = join(word.text for word in unheard[0][:UNHEARD])
        sound.tell(
            f"{sum(map(len, unheard))} words of the text were not heard, so their times are made "
            f"up: first {first!r}, at {int(unheard[0][0].start)} s."
        )
    return sound.transcript(segments, language)
