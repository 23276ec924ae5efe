"""Text as it would be said."""

from tonearm.text.normalize.sayer import Diction
from tonearm.text.pieces import SENTENCE_SIZE, Splitter, split


def said(text, language="en", **diction):
    return " ".join(piece.text for piece in split(text, 250, language, Diction(**diction)))


def timed(pieces):
    return [(piece.pause, piece.text) for piece in pieces]


def streamed(text, step=1, language="en"):
    """The pieces of a text that arrives a few characters at a time."""
    splitter = Splitter(SENTENCE_SIZE, language)
    for start in range(0, len(text), step):
        splitter.add(text[start : start + step])
    splitter.add("", is_last=True)
    return splitter.pieces
