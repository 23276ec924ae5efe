"""Fixtures that narrate small books with the stand-in voice, in the library and on a server."""

from contextlib import contextmanager

import pytest
from click.testing import CliRunner

import tonearm
from support.books import StandIn
from support.tools import eventually
from tonearm.cli.narrate import narrate as command
from tonearm.contracts.speech import PreparedModel
from tonearm.server.state import loaded_models

KEY = "We looked all morning, and the key was under the blue flowerpot."
BOOK = f"# Rain\n\nIt cost $2 in the end.\n\n{KEY}\n\n# Sun\n\nWe walked home together. [pause 2]"
PLAIN_BOOK = b"Chapter 1\n\nThe boats lay still in the harbour.\n\nChapter 2\n\nWe sailed at dawn."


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
def run(voice, tmp_path, monkeypatch):
    """The command, in the test's folder and with the stand-in voice."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(tonearm.Speaker, "_synthesizer", lambda *_: voice)
    options = ["--no-check", "-m", "en_US-ljspeech-medium"]
    return lambda words: CliRunner().invoke(
        command, [*words.split(), *options], catch_exceptions=False
    )


@pytest.fixture
def model(monkeypatch, tmp_path):
    """On a server, it stands in for both the voice and the check. The data folder is new."""
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    model = StandIn()
    model.close = lambda: None

    def load(name, **options):
        return model if "whisper" in name else model.speaker

    monkeypatch.setattr(model.speaker, "close", lambda: None)
    monkeypatch.setattr(loaded_models, "load", load)
    monkeypatch.setattr(loaded_models, "Speaker", lambda *_: model.speaker)
    return model


@contextmanager
def held_voice(model):
    """Narrations that begin in this block never get a take."""
    model.prepare = lambda *_, **__: PreparedModel(model.rate, 4, False, lambda _: None)
    yield
    del model.prepare


def upload(server, data=PLAIN_BOOK, **fields):
    return server.http.post("/v1/books", files={"file": ("../my_book.txt", data)}, data=fields)


def ended(server, path):
    eventually(lambda: server.http.get(path).json()["status"] not in ("queued", "in_progress"))
    return server.http.get(path).json()


def narrated(server, path, **fields):
    reply = server.http.post(f"{path}/narrate", json={"response_format": "wav"} | fields)
    assert reply.status_code == 202, reply.text
    return ended(server, path)
