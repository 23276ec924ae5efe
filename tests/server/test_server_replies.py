"""What the server says of a client's input, and to whom."""

import json
import logging
import socket

import numpy as np
import pytest
from support.recordings import movie, tone
from support.serving import as_file, b64, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.catalog.published import DEFAULT_PIPER


@pytest.fixture(scope="module")
def server(checkpoint, tmp_path_factory):
    models = [DEFAULT_PIPER, f"many={checkpoint()}", f"clones={checkpoint('1.7B-Base')}"]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TONEARM_HOME", str(tmp_path_factory.mktemp("home")))
        with served(models=models, device="cpu", weights="fp32", wyoming_port=0) as client:
            yield client


@pytest.mark.parametrize(
    ("fields", "param", "message"),
    [
        ({"span": [1]}, "span", "The value of span must have more items."),
        ({"span": "1:soon"}, "span", "Each item of span must be a number."),
        ({"span": [1, 2, 3]}, "span", "The value of span must have at most 2 items."),
        ({"time_signature": [3]}, "time_signature", "The value of time_signature must be a whole"),
        ({"use_planner": "perhaps"}, "use_planner", "The value of use_planner must be true or"),
        ({"bpm": 1}, "bpm", "The value of bpm must be a whole number from 30 to 300, not 1."),
        ({"cover": "me.wav"}, "cover", "The value of cover must be an upload, base64 or a data"),
    ],
)
def test_a_wrong_value_is_a_sentence_that_names_its_field(server, fields, param, message):
    reply = server.http.post("/v1/songs", json={"caption": "waltz"} | fields)
    assert refusal(reply, param=param).startswith(message)


def test_a_wrong_query_or_route_is_a_sentence_too(server):
    reply = server.http.get("/v1/songs/any/content?index=first")
    assert refusal(reply, param="index") == "The value of index must be a whole number."
    assert "no such route" in refusal(server.http.get("/v1/speech"), 404)


def test_a_guess_about_a_book_reaches_its_client_and_not_the_log(server, caplog):
    caplog.set_level(logging.DEBUG, "tonearm")
    text = "Le café était fermé, et la fenêtre était déjà brisée à côté. ".encode("cp1252") * 9
    reply = server.http.post("/v1/books", files={"file": ("secret diary.txt", text)})
    assert "1252" in " ".join(reply.json()["notices"])
    eventually(lambda: "POST /v1/books 201" in caplog.text)
    assert "secret" not in caplog.text and "1252" not in caplog.text


def test_every_request_that_clones_a_damaged_clip_is_told(server):
    clip = as_file(tonearm.Audio(voiced(8), 24000), "flac")
    fields = {"ref_audio": b64(clip[: 2 * len(clip) // 3]), "x_vector_only_mode": True}
    for _ in range(2):
        reply = server.speech(model="clones", max_frames=1, **fields)
        assert reply.is_success, reply.text
        assert "cut short" in json.loads(reply.headers["x-notices"])[0]


def test_a_voice_lists_the_languages_that_it_accepts(server):
    def languages(**query):
        return server.http.get("/v1/audio/languages", params=query).json()["languages"]

    assert languages() == languages(voice=DEFAULT_PIPER) == ["en"]
    assert languages(model="kokoro", voice="hf_alpha") == ["hi"]
    many = languages(model="many", voice="ryan")
    assert {"en", "zh", "de"} <= set(many)
    for language in many:
        assert server.speech(model="many", voice="ryan", language=language, max_frames=1).is_success
    refusal(server.http.get("/v1/audio/languages?model=many&voice=nobody"), param="voice")


@pytest.mark.parametrize(("track", "pitches"), [("", [440]), ("1", [220]), ("all", [220, 440])])
def test_a_conversion_is_the_sound_that_is_transcribed(server, track, pitches):
    film = movie([tone(220, 3), tone(440, 2)], default=1)
    reply = server.http.post("/v1/audio/conversions", files={"file": film}, data={"track": track})
    assert reply.headers["content-type"] == "audio/mpeg"
    sound = read_audio(reply.content, 60)
    assert sound.duration == pytest.approx(3 if 220 in pitches else 2, abs=0.05)
    spectrum = np.abs(np.fft.rfft(sound.samples[sound.rate // 2 :][: sound.rate]))
    assert np.flatnonzero(spectrum > spectrum.max() / 2).tolist() == pitches
    refusal(server.http.post("/v1/audio/conversions", files={"file": b"Dear diary"}), param="file")


def test_wyoming_requests_are_counted_and_logged_and_a_failure_closes(server, caplog):
    caplog.set_level(logging.INFO, "tonearm")
    with socket.create_connection(server.server.wyoming_listener.getsockname()) as connection:
        for voice in (DEFAULT_PIPER, "secret"):
            event = {"type": "synthesize", "data": {"text": "Hi.", "voice": {"name": voice}}}
            connection.sendall(f"{json.dumps(event)}\n".encode())
        answer = connection.makefile("rb").read()
    assert answer.index(b'"audio-stop"') < answer.index(b'"error"')
    for status in ("200", "400"):
        assert (
            server.metric("tonearm_requests_total", route="wyoming/synthesize", status=status) == 1
        )
        assert f"WYOMING synthesize {status}" in caplog.text
    assert "secret" not in caplog.text
    eventually(server.is_idle)
