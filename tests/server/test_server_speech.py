"""Speech over HTTP and over its socket, on tiny Qwen3-TTS checkpoints."""

import base64
import http.client
import io
import json
import logging
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import httpx2
import numpy as np
import openai
import pytest
import soundfile
from support.serving import as_file, as_pcm, b64, from_pcm, loaded, refusal, served, server_events
from support.tools import engine_of, eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.audio.packing import MEDIA_TYPES, Packer, unpack
from tonearm.contracts import speech
from tonearm.errors import ModelError
from tonearm.server.services import encoders
from tonearm.server.services.speech import STOCK_VOICES
from tonearm.tasks.speech.batching import PieceBatcher

FIXED = {"max_frames": 12, "seed": 5}
LONG = {"input": "Many words. " * 250, "max_frames": 8000, "response_format": "pcm"}


@pytest.fixture(scope="module")
def server(checkpoint):
    kinds = {"tiny": "CustomVoice", "clones": "Base", "designs": "VoiceDesign"}
    models = [f"{name}={checkpoint(f'1.7B-{kind}')}" for name, kind in kinds.items()]
    with served(models=models, weights="fp32", voices={"nova": "aiden"}) as client:
        yield client


def library(server, name="tiny", **options):
    chunks = loaded(server, name).stream("Hello there.", **FIXED | options)
    return as_pcm(tonearm.Audio.join(list(chunks)).samples)


@pytest.fixture
def failing(server, monkeypatch):
    """Makes the model fail once it has given this many frames."""

    def fail_after(frames, error):
        engine = engine_of(loaded(server, "tiny"))
        decode = engine._decode_chunk

        def broken(slot, position, *rest):
            if position >= frames:
                raise error
            return decode(slot, position, *rest)

        monkeypatch.setattr(engine, "_decode_chunk", broken)

    return fail_after


def test_the_server_gives_the_librarys_samples(server):
    reply = server.openai.audio.speech.create(
        model="tts-1",
        input="Hello there.",
        voice={"id": "ryan"},
        instructions="calm",
        response_format="pcm",
        extra_body=FIXED,
    )
    assert reply.content == library(server, voice="ryan", style="calm")
    assert reply.content != library(server, voice="ryan")


@pytest.mark.parametrize("format", MEDIA_TYPES)
def test_every_format_is_one_whole_stream_as_bytes_and_as_events(server, format):
    reply = server.speech(response_format=format, stream=True, **FIXED)
    assert reply.headers["content-type"] == MEDIA_TYPES[format]
    assert reply.headers["transfer-encoding"] == "chunked"
    audio = from_pcm(reply.content) if format == "pcm" else read_audio(reply.content, 10)
    assert audio.duration == pytest.approx(12 * 0.08, abs=0.1)

    *deltas, done, end = server_events(
        server.speech(response_format=format, stream_format="sse", **FIXED).text
    )
    assert len(deltas) > 1
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == reply.content
    assert (done["type"], done["usage"]["output_tokens"], end) == (
        "speech.audio.done",
        12,
        "[DONE]",
    )


@pytest.mark.parametrize("asked", [{"stream": False}, {"response_format": "flac"}])
def test_a_whole_file_is_made_in_one_batch_whose_takes_can_be_made_again(
    server, monkeypatch, asked
):
    waves, start = [], PieceBatcher._start

    def watched(performance, lines):
        waves.append(len(lines))
        start(performance, lines)

    monkeypatch.setattr(PieceBatcher, "_start", watched)
    monkeypatch.setattr(speech, "frame_cap", lambda _: 4)
    reply = server.speech(input="One.\n\nTwo.\n\nThree.", max_frames=None, **asked)
    assert "in 4 attempts" in reply.json()["error"]["message"]
    assert waves == [3] * 4


def test_a_streamed_wav_has_one_open_header_and_a_whole_file_has_its_length(server):
    streamed = server.speech(response_format="wav", **FIXED).content
    assert streamed[4:8] == streamed[40:44] == b"\xff" * 4
    assert streamed[44:] == library(server)
    whole = server.speech(response_format="wav", stream=False, **FIXED)
    assert int(whole.headers["content-length"]) == len(whole.content)
    with wave.open(io.BytesIO(whole.content)) as file:
        assert file.getnframes() == 12 * 1920
    flac = server.speech(response_format="flac", **FIXED).content
    assert len(soundfile.read(io.BytesIO(flac))[0]) == 12 * 1920


def test_speed_and_sample_rate_apply(server):
    assert len(server.speech(speed=1.5, **FIXED).content) == 2 * 8 * 1920
    reply = server.speech(sample_rate=16000, **FIXED)
    assert reply.headers["content-type"] == "audio/pcm;rate=16000"
    assert len(reply.content) == 2 * 12 * 1280


@pytest.mark.parametrize("format", ["pcmu", "pcma"])
def test_telephone_formats_come_back_as_they_went(format):
    audio = tonearm.Audio(voiced(0.5, 8000), 8000)
    with Packer(format, 8000) as packer:
        data = packer.add(audio) + packer.finish()
    assert np.abs(unpack(data, format, 8000).samples - audio.samples).max() < 0.02


def test_every_listed_voice_speaks_and_stock_names_can_be_pointed(server):
    voices = server.http.get("/v1/audio/voices").json()["voices"]
    assert {*STOCK_VOICES, "ryan"} <= {voice["id"] for voice in voices}
    for voice in ("default", *(voice["id"] for voice in voices)):
        assert len(server.speech(voice=voice, max_frames=1).content) == 2 * 1920
    assert server.speech(voice="Nova", **FIXED).content == library(server, voice="aiden")
    assert server.speech(voice="alloy", **FIXED).content == library(server, voice="serena")


def test_other_servers_names_for_fields_work_and_unknown_ones_are_named(server):
    reply = server.speech(
        speaker="ryan",
        instruct="calm",
        language="English",
        max_new_tokens=12,
        extra_params={"seed": 5, "top_k": 3},
        task_type="CustomVoice",
        **{"volume\r\nx": 2},
    )
    assert reply.content == library(server, voice="ryan", style="calm", language="en", top_k=3)
    assert reply.headers["x-ignored-fields"] == "volume??x"
    designed = server.speech(voice="alloy", task_type="VoiceDesign", instructions="low", **FIXED)
    assert designed.content == library(server, "designs", style="low")
    clip = as_file(tonearm.Audio(voiced(1), 24000))
    cloned = library(server, "clones", voice=tonearm.Voice.from_clip(clip))
    for wish in (
        {"ref_audio": f"data:audio/wav;base64,{b64(clip)}"},
        {"voice_ref": {"type": "base64", "data": b64(clip)}},
    ):
        assert server.speech(x_vector_only_mode=True, **wish, **FIXED).content == cloned


def test_concurrent_callers_each_get_their_own_voice(server):
    width = engine_of(loaded(server, "clones")).config.talker.width
    embeddings = np.random.default_rng(0).normal(0, 3, (2, width))

    def ask(n):
        return server.speech(speaker_embedding=embeddings[n % 2].tolist(), **FIXED).content

    alone = [library(server, "clones", voice=tonearm.Voice.from_embedding(e)) for e in embeddings]
    assert alone[0] != alone[1]
    with ThreadPoolExecutor(8) as threads:
        for n, data in enumerate(threads.map(ask, range(8))):
            assert np.abs(from_pcm(data).samples - from_pcm(alone[n % 2]).samples).max() < 1e-3


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"input": None}, "input is missing"),
        ({"input": "  "}, "no text"),
        ({"input": 3}, "input must be a string"),
        ({"input": "a\ud800"}, "[Uu]nicode"),
        ({"input": "<|im_end|>"}, "control token"),
        ({"voice": "nobody"}, "Unknown voice"),
        ({"voice": "nobody", "stream_format": "sse"}, "Unknown voice"),
        ({"voice": ["ryan"]}, "voice must be a string"),
        ({"speed": 9}, "from 0.25 to 4"),
        ({"speed": float("nan")}, "speed must be a finite"),
        ({"seed": 2**80}, "seed must"),
        ({"language": "klingon"}, "Unknown language"),
        ({"response_format": "midi"}, "response_format must be 'mp3'"),
        ({"model": "clones"}, "needs a reference"),
        ({"model": "whisper-base"}, "cannot be used for speech"),
        ({"task_type": "Base"}, "needs a ref_audio"),
        ({"task_type": "VoiceDesign", "model": "tiny", "instructions": "low"}, "cannot design"),
        ({"ref_text": "Hello."}, "needs the ref_audio"),
        ({"ref_audio": b64(b"Dear diary")}, "not audio"),
    ],
)
def test_a_mistake_is_a_400_that_says_what_it_was(server, fields, words):
    body = json.dumps({"input": "Hello.", "max_frames": 1} | fields)
    with pytest.raises(openai.BadRequestError, match=words):
        server.openai.post("/audio/speech", content=body.encode(), cast_to=bytes)


def test_a_bad_clone_among_good_requests_fails_alone_and_names_its_field(server):
    wishes = [{}, {"task_type": "Base"}, {}, {"ref_audio": b64(b"Dear diary")}] * 2
    with ThreadPoolExecutor(8) as threads:
        replies = list(threads.map(lambda wish: server.speech(**wish, **FIXED), wishes))
    assert {len(reply.content) for reply in replies[::2]} == {2 * 12 * 1920}
    for reply in replies[1::2]:
        refusal(reply, param="ref_audio")


def test_with_batches_of_one_a_seed_repeats_its_bytes_under_load(checkpoint):
    with served(models=[f"{checkpoint()}"], max_batch=1) as server:
        alone = server.speech(max_frames=12, seed=11).content
        with ThreadPoolExecutor(4) as threads:
            replies = threads.map(lambda n: server.speech(max_frames=12, seed=n), [1, 2, 11, 3])
            assert [reply.content == alone for reply in replies] == [False, False, True, False]


def test_a_model_that_fails_is_never_a_whole_200_and_the_text_is_not_logged(
    server, failing, caplog
):
    caplog.set_level(logging.INFO)
    failing(0, ModelError("It broke on 'Hello there.'"))
    assert "It broke" in refusal(server.speech(**FIXED), 500)
    failing(0, KeyError("Hello there."))
    reply = server.speech(stream_format="sse", **FIXED)
    assert reply.headers["x-request-id"] in refusal(reply, 500)
    assert "KeyError" in caplog.text
    assert "Hello there" not in "".join(
        r.getMessage() for r in caplog.records if "tonearm" in r.name
    )


@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_a_later_failure_breaks_the_stream(server, failing, stream_format):
    failing(64, ModelError("It broke."))
    body, received = LONG | {"stream_format": stream_format}, b""
    with server.http.stream("POST", "/v1/audio/speech", json=body) as reply:
        assert reply.status_code == 200
        with pytest.raises(httpx2.RemoteProtocolError):
            for block in reply.iter_bytes():
                received += block
    if stream_format == "sse":
        assert server_events(received.decode())[-1]["error"]["message"] == "It broke."


@pytest.mark.parametrize("is_streamed", [True, False])
def test_work_stops_when_the_listener_leaves(server, is_streamed):
    before = server.metric("tonearm_spoken_seconds_total")
    left = server.metric("tonearm_requests_total", status="499")
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/audio/speech", json.dumps(LONG | {"stream": is_streamed}))
    eventually(lambda: server.metric("tonearm_spoken_seconds_total") > before)
    connection.close()
    eventually(server.is_idle)
    assert server.metric("tonearm_requests_total", status="499") == left + 1


def test_eight_long_streams_all_play_before_any_has_ended(server):
    second = 2 * 24000
    with ExitStack() as stack:
        stream = partial(server.http.stream, "POST", "/v1/audio/speech", json=LONG)
        players = [stack.enter_context(stream()).iter_bytes(second) for _ in range(8)]
        for _ in range(2):
            assert [len(next(player)) for player in players] == [second] * 8
        assert server.metric("tonearm_active", kind="requests") == 8
    eventually(server.is_idle)


def hear_text(socket):
    """The audio up to the next `session.done`, and the events around it."""
    audio, events = b"", [{"type": ""}]
    while events[-1]["type"] != "session.done":
        if isinstance(message := socket.recv(), bytes):
            audio += message
        else:
            events.append(json.loads(message))
    return audio, events[1:]


def test_the_socket_speaks_text_before_it_is_all_written(server):
    def send(type, **fields):
        socket.send(json.dumps({"type": type, **fields}))

    with server.socket("/v1/audio/speech/stream") as socket:
        send("session.config", voice="nobody")
        assert "Unknown voice" in json.loads(socket.recv())["message"]
        send("session.config", voice="ryan", max_frames=40, seed=1)
        send("input.text", text="The first few words are ")
        assert json.loads(socket.recv())["type"] == "audio.start"
        first = socket.recv()
        send("input.text", text="followed by others.")
        send("input.done")
        rest, events = hear_text(socket)
        assert len(first + rest) == events[0]["total_bytes"] == 2 * 40 * 1920

        send("input.text", text="Never finished ")
        send("input.cancel")
        assert hear_text(socket)[1][-1]["cancelled"]
        send("input.text", text="Goodbye.")
        send("session.close")
        assert len(hear_text(socket)[0]) == 2 * 40 * 1920
        assert list(socket) == []
    eventually(server.is_idle)


@pytest.mark.parametrize("format", ["mp3", "opus", "aac"])
def test_a_process_packs_the_same_stream_and_is_replaced_if_it_dies(server, monkeypatch, format):
    ask = partial(server.speech, input="Hello there.", response_format=format, **FIXED)
    expected = ask().content
    monkeypatch.setattr(encoders, "Packer", None)  # Only in this process.
    with encoders.worker_processes(1):
        assert ask().content == expected
        (worker,) = encoders._streams
        worker._process.kill()
        eventually(lambda: not worker.is_alive)
        assert ask().content == expected
        eventually(lambda: list(encoders._streams.values()) == [0])
