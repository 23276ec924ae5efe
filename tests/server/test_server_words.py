"""Word times and the check of whole speech on the server, with the real Piper and its listeners."""

import base64
import io
import json

import pytest
from support.serving import from_pcm, loaded, refusal, served, server_events
from support.speaking import PIPER, let_piper_slip

from tonearm.audio.decode import read_audio
from tonearm.server.routes import captioned_speech
from tonearm.server.state import loaded_models

pytestmark = pytest.mark.slow
TEXT = "It cost $25 in all. Dr. Vale paid twice."
WIRE = "You must never touch the red wire."
SAME = dict(model=PIPER, input=TEXT, seed=1)


@pytest.fixture(scope="module")
def server():
    with served(device="cpu") as client:
        yield client


@pytest.fixture(scope="module")
def expected(server):
    """Each word with its start and end."""
    events = server_events(server.speech(**SAME, words=True, stream_format="sse").text)
    words = [word for event in events[:-2] for word in event["words"]]
    return [(word["word"], word["start"], word["end"]) for word in words]


def captioned(server, **fields):
    return server.http.post("/dev/captioned_speech", json=SAME | fields)


def stamps(reply):
    return [(word["word"], word["start_time"], word["end_time"]) for word in reply["timestamps"]]


def test_events_time_words_from_the_start_with_an_aligner_that_the_server_holds(server, expected):
    assert [word for word, _, _ in expected] == TEXT.split()
    times = [time for _, *both in expected for time in both]
    duration = from_pcm(server.speech(**SAME).content).duration
    assert times == sorted(times) and duration - 0.4 < times[-1] <= duration
    assert server.is_loaded("wav2vec2") and not loaded(server, PIPER)._listeners._models
    assert "words" not in server.speech(**SAME, stream_format="sse").text
    assert "sse" in refusal(server.speech(**SAME, words=True), param="words")


@pytest.mark.parametrize("format", ["mp3", "opus", "pcm"])
def test_captioned_speech_streams_a_line_for_each_chunk(server, expected, format):
    reply = captioned(server, response_format=format)
    lines = list(map(json.loads, reply.text.splitlines()))
    assert len(lines) > 1 and all(set(n) == {"audio", "audio_format", "timestamps"} for n in lines)
    assert [word for line in lines for word in stamps(line)] == expected
    assert lines[0]["audio_format"] == f"audio/{format.replace('mp3', 'mpeg')}"
    data = b"".join(base64.b64decode(line["audio"]) for line in lines)
    audio = from_pcm(data) if format == "pcm" else read_audio(io.BytesIO(data), 60)
    assert audio.duration == pytest.approx(expected[-1][2], abs=0.4)


def test_captioned_speech_is_one_object_when_it_is_not_streamed(server, expected, monkeypatch):
    monkeypatch.setattr(captioned_speech, "MEGABYTE", 1000)
    whole = dict(stream=False, response_format="wav")
    reply = captioned(server, **whole).json()
    assert stamps(reply) == expected and reply["audio_format"] == "audio/wav"
    assert base64.b64decode(reply["audio"], validate=True) == server.speech(**SAME, **whole).content
    assert captioned(server, return_timestamps=False, **whole).json()["timestamps"] is None
    assert "no text" in refusal(captioned(server, input=" "))


def test_the_socket_sends_words_before_their_audio(server, expected):
    with server.socket("/v1/audio/speech/stream") as socket:
        socket.send(json.dumps({"type": "session.config", "model": PIPER, "words": True}))
        socket.send(json.dumps({"type": "input.text", "text": TEXT}))
        socket.send(json.dumps({"type": "input.done"}))
        messages = list(iter(lambda: "session.done" in str(m := socket.recv()) or m, True))
    events = [json.loads(message) for message in messages if isinstance(message, str)]
    assert [word["word"] for event in events for word in event.get("words", [])] == TEXT.split()
    assert json.loads(messages[1])["type"] == "audio.words"


def test_whole_speech_is_checked_and_its_doubts_are_in_the_headers(server, monkeypatch):
    slips, request = [], SAME | dict(input=WIRE, stream=False)
    asked, slip = let_piper_slip(monkeypatch, slips), WIRE.replace("never ", "")
    slips[:] = [slip]
    assert "x-doubts" not in server.speech(**request).headers and len(asked) == 2
    assert server.is_loaded("whisper-base")

    slips[:] = [slip] * 4
    reply = server.speech(**request)
    end = pytest.approx(from_pcm(reply.content).duration, abs=0.002)
    doubt = {"start": 0, "end": end, "fault": "loses or adds a negation"}
    assert json.loads(reply.headers["x-doubts"]) == [doubt]
    assert reply.headers["x-doubt-count"] == "1" and WIRE in reply.headers["x-notices"]

    slips[:] = [slip] * 4
    *_, done, _ = server_events(server.speech(**request, stream_format="sse").text)
    assert done["doubts"] == [doubt | {"text": WIRE, "heard": slip}]

    for unchecked in ({"check": False}, {"stream": True}):
        slips[:], asked[:] = [slip] * 4, []
        assert "x-doubts" not in server.speech(**request | unchecked).headers and len(asked) == 1
    assert "stream cannot be checked" in refusal(server.speech(**SAME, check=True))


def test_whole_speech_says_so_if_whisper_cannot_be_loaded(monkeypatch):
    def load(model, **options):
        if model != PIPER:
            raise loaded_models.Error("The hub cannot be reached.")
        return real(model, **options)

    real = loaded_models.load
    monkeypatch.setattr(loaded_models, "load", load)
    let_piper_slip(monkeypatch, [])
    with served(device="cpu") as server:
        reply = server.speech(**SAME, stream=False)
        assert reply.status_code == 200 and "is not checked" in reply.headers["x-notices"]
        assert "reached" in refusal(server.speech(**SAME, stream=False, check=True), 503)


def test_an_english_whisper_leaves_another_language_unchecked(server, monkeypatch):
    let_piper_slip(monkeypatch, [])
    request = SAME | dict(stream=False)
    assert "x-notices" not in server.speech(**request).headers
    monkeypatch.setattr(loaded(server, "whisper-base"), "languages", ("en",))
    monkeypatch.setattr("tonearm.server.services.listeners.shared_language", lambda roles: "de")
    assert "can check only English" in server.speech(**request).headers["x-notices"]
    assert "can check only English" in refusal(server.speech(**request, check=True), param="check")
