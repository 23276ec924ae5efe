"""Fixtures that narrate small books with the stand-in voice, in the library and on a server."""

import pytest

import tonearm
from support.books import StandIn
from tonearm.server import residents

KEY = "We looked all morning, and the key was under the blue flowerpot."
BOOK = f"# Rain\n\nIt cost $2 in the end.\n\n{KEY}\n\n# Sun\n\nWe walked home together. [pause 2]"


@pytest.fixture
def voice():
    return StandIn()


@pytest.fixture
def narrate(voice, tmp_path):
    def narrate(book=BOOK, output="book.m4b", **options):
        book = book.encode() if isinstance(book, str) else book
        options = dict(model=voice.speaker, check=voice, seed=1) | options
        return tonearm.narrate(book, f"{tmp_path}/{output}", **options)

    return narrate


@pytest.fixture
def model(monkeypatch):
    """On a server, it stands in for both the voice and the check."""
    model = StandIn()
    model.close = lambda: None

    def load(name, **options):
        return model if "whisper" in name else model.speaker

    monkeypatch.setattr(model.speaker, "close", lambda: None)
    monkeypatch.setattr(residents, "load", load)
    monkeypatch.setattr(residents, "Speaker", lambda *_: model.speaker)
    return model
