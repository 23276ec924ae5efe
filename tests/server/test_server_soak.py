"""2,000 mixed requests, among which clients leave, cancel and err, and models fail."""

import gc
import http.client
import json
import random
from concurrent.futures import ThreadPoolExecutor

import httpx2
import psutil
import pytest
from support import tiny
from support.serving import as_file, audio_of, b64, loaded, read_aloud, refusal, served, until
from support.tools import engine_of, eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.errors import ModelError
from tonearm.runtime.cpu_tape import TapeRunner

pytestmark = pytest.mark.slow
REQUESTS, WARM_UP, CLIENTS = 2000, 500, 8
POISON = "Poisoned"
SAID = as_file(tonearm.Audio(voiced(0.5), 24000))


def sentence(draw):
    return " ".join(draw.choices(["one", "river", "Tuesday", "42", "of"], k=draw.randint(1, 12)))


def speaks(server, draw):
    format = draw.choice(["pcm", "pcm", "wav", "mp3", "opus", "flac"])
    frames = draw.randint(1 + (format == "mp3"), 4)  # FFmpeg cannot always tell a shorter MP3.
    reply = server.speech(input=sentence(draw), max_frames=frames, response_format=format)
    assert reply.status_code == 200, reply.text
    data = reply.content
    seconds = len(data) / 48000 if format == "pcm" else read_audio(data, 9).duration
    assert seconds == pytest.approx(0.08 * frames, abs=0.075)


def speaks_in_events(server, draw):
    reply = server.speech(input=sentence(draw), max_frames=2, stream_format="sse")
    assert reply.text.endswith("data: [DONE]\n\n")


def leaves(server, draw):
    path, body = "/v1/audio/speech", {"input": sentence(draw), "max_frames": 500}
    if draw.random() < 0.2:
        path, body = "/v1/chat/completions", chat(draw, 500) | {"stream": True}
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", path, json.dumps(body))
    if draw.random() < 0.5:
        assert connection.getresponse().read(1)
    connection.close()


def errs(server, draw):
    mistake = draw.choice([{"voice": "nobody"}, {"speed": 0}, {"ref_audio": "AAAA"}, {"input": ""}])
    refusal(server.speech(**mistake))


def meets_a_failure(server, draw):
    try:
        refusal(server.speech(input=f"{POISON} {sentence(draw)}", max_frames=50), 500)
    except httpx2.RemoteProtocolError:
        return  # It came after the first audio.


def chat(draw, limit):
    messages = [{"role": "user", "content": sentence(draw)}]
    return {"messages": messages, "modalities": ["audio"], "max_tokens": limit}


def chats(server, draw):
    reply = server.http.post("/v1/chat/completions", json=chat(draw, 2))
    assert reply.json()["choices"][0]["message"]["audio"]["data"]


def cancels_a_response(server, draw):
    with server.realtime() as connection:
        if draw.random() < 0.5:
            read_aloud(connection, sentence(draw))
        else:
            connection.response.create(response={"instructions": sentence(draw)})
        assert audio_of(until(connection, "response.output_audio.delta"))
        if draw.random() < 0.7:  # Otherwise it hangs up.
            connection.response.cancel()
            until(connection, "response.done")


def stops_writing(server, draw):
    with server.socket("/v1/audio/speech/stream") as socket:
        socket.send(json.dumps({"type": "input.text", "text": "Some words, and some more, and "}))
        socket.recv(), socket.recv()


def composes(server, draw):
    fields = {
        "caption": "waltz",
        "cover": b64(as_file(tonearm.Audio(voiced(1), 24000))),
        "steps": 2,
    }
    reply = server.http.post("/v1/songs", json=fields)
    if draw.random() < 0.5:
        assert server.finished_song(reply)["status"] == "completed"
    assert server.http.delete(f"/v1/songs/{reply.json()['id']}").status_code == 200


def transcribes(server, draw):
    reply = server.http.post(
        "/v1/audio/transcriptions", files={"file": SAID}, data={"model": "talker"}
    )
    assert reply.json()["usage"]["seconds"] == 0.5


MIX = {
    speaks: 50,
    speaks_in_events: 10,
    leaves: 12,
    errs: 8,
    meets_a_failure: 8,
    chats: 3,
    cancels_a_response: 3,
    stops_writing: 2,
    transcribes: 3,
    composes: 0.5,
}


def never_end(tensors):
    tensors["talker.codec_head.weight"][2150] = 0


def poison(engine, monkeypatch):
    deliver = engine._deliver

    def fail_midway(slot, take, *rest):
        emit, kind = take.emit, ModelError if take.seed % 2 else RuntimeError

        def fail(chunk, seconds):
            if take.seconds >= take.seed % 3 * 0.08:
                raise kind("Injected.")
            emit(chunk, seconds)

        if POISON in take.piece.text:
            take.emit = fail
        return deliver(slot, take, *rest)

    monkeypatch.setattr(engine, "_deliver", fail_midway)


def test_no_good_request_fails_and_nothing_is_left_behind(
    checkpoint, lfm, ace, monkeypatch, caplog, tmp_path
):
    endless = tiny.edited(checkpoint(), tmp_path, never_end)
    caplog.set_level("CRITICAL", "tonearm")  # Or the records that pytest keeps would be the leak.
    caplog.set_level("CRITICAL", "uvicorn")
    with served(models=[f"tiny={endless}", f"talker={lfm}", f"{ace}"]) as server:
        poison(engine_of(loaded(server, "tiny")), monkeypatch)

        def one(seed):
            draw = random.Random(seed)
            draw.choices(list(MIX), MIX.values())[0](server, draw)

        def objects_after(seeds):
            with ThreadPoolExecutor(CLIENTS) as clients:
                list(clients.map(one, seeds))
            eventually(server.is_idle)  # Every request has ended, and every slot and page is free.
            for runner in [each for each in gc.get_objects() if type(each) is TapeRunner]:
                runner.forget()  # Its few tapes are of whichever batches happened to come last.
            gc.collect()
            count = len(gc.get_objects())
            print(
                f"{seeds.stop}: {psutil.Process().memory_info().rss / 1e6:.0f} MB, {count} objects"
            )
            return count

        warm = objects_after(range(WARM_UP))
        assert objects_after(range(WARM_UP, REQUESTS)) - warm < REQUESTS - WARM_UP
        assert server.metric("tonearm_requests_total", status="500") > 100
        assert server.metric("tonearm_requests_total", status="499") > 100
