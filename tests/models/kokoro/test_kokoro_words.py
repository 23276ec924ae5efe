"""Kokoro's own word times, against the aligner's."""

import json

import numpy as np
import pytest
from support import kokoro
from support.serving import served

import tonearm
from tonearm import Audio

pytestmark = pytest.mark.slow
TEXT = (
    "When the rain had stopped, we walked home along the river. Dr. Vale paid $25 for 3 tickets "
    "on the 21st.\n\nIs it true? Nobody knew, and the key was still under the blue flowerpot."
)


@pytest.fixture(scope="module")
def tts():
    with tonearm.load(kokoro.folder()) as model:
        yield model


@pytest.fixture(scope="module")
def aligner():
    with tonearm.load("wav2vec2") as model:
        yield model


def mean_error(audio, aligner):
    assert [word.text for word in audio.words] == TEXT.split()
    pairs = zip(audio.words, aligner.align(audio, TEXT).words, strict=True)
    return np.mean([abs(ours.start - heard.start) for ours, heard in pairs])


@pytest.mark.parametrize(
    ("voice", "speed"), [("af_heart", 1), ("am_michael", 1.25), ("bf_emma", 0.8)]
)
def test_words_start_within_50_ms_of_where_they_are_heard(tts, aligner, voice, speed):
    assert mean_error(tts.speak(TEXT, voice=voice, speed=speed, words=True), aligner) < 0.05
    assert not tts._listeners._models


def test_so_do_those_of_a_stream_that_opens_with_a_clause(tts, aligner):
    chunks = list(tts.stream(TEXT, words=True))
    assert 0 < len(chunks[0].words) < 11 and mean_error(Audio.join(chunks), aligner) < 0.05


def test_the_captioned_route_speaks_with_kokoro_unless_it_is_told_otherwise():
    with served(models=[f"kokoro={kokoro.folder()}"], device="cpu") as server:
        reply = server.http.post("/dev/captioned_speech", json={"input": "Hello, $5 world!"})
        lines = map(json.loads, reply.text.splitlines())
        assert [w["word"] for n in lines for w in n["timestamps"]] == ["Hello,", "$5", "world!"]
        assert not server.is_loaded("wav2vec2")
