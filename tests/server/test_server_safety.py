"""Who may ask, what they may name, and how much. Every address here is a server started here."""

import asyncio
import gc
import http.client
import http.server
import json
import logging
import socket
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import numpy as np
import pytest
from support.serving import PATIENCE, as_file, b64, refusal, served
from support.tools import eventually, run_cli, voiced
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

import tonearm
from tonearm.contracts.speech import PreparedModel
from tonearm.models.qwen3_tts.synthesizer import Synthesizer
from tonearm.server import run
from tonearm.server.errors import Refusal
from tonearm.server.http import context
from tonearm.server.http.sockets import MAX_UNTRANSCRIBED
from tonearm.server.routes import books, wyoming
from tonearm.server.settings import MAX_JSON, MAX_MESSAGE, MEGABYTE, Settings
from tonearm.server.state.access import Access
from tonearm.server.state.replica import AT_ONCE

SOCKETS = ["/v1/realtime", "/v1/audio/speech/stream"]
FRIEND, STRANGER = "https://friend.example", "https://stranger.example"


@pytest.fixture(scope="module")
def server(checkpoint):
    limits = dict(max_text=500, max_upload=1, max_requests=3, max_sockets=2)
    allowed = dict(allowed_origins=[FRIEND], allowed_hosts=["speech.example"])
    with served(models=[f"tiny={checkpoint()}"], weights="fp32", **limits, **allowed) as client:
        yield client


def refused_socket(server, path, **options):
    with pytest.raises(InvalidStatus) as caught:
        server.socket(path, **options)
    assert json.loads(caught.value.response.body)["error"]["message"]
    return caught.value.response.status_code


def begin_upload(server, length):
    connection = http.client.HTTPConnection("127.0.0.1", server.port)
    connection.request("POST", "/v1/audio/speech", b"{", {"content-length": str(length)})
    return connection


def test_it_listens_on_loopback_and_other_addresses_need_a_key_or_a_flag(server):
    assert server.server.listener.getsockname()[0] == "127.0.0.1"
    for unsafe in (
        {"host": "0.0.0.0"},
        {"host": ""},
        {"host": "::", "api_key": " "},
        {"host": "0.0.0.0", "api_key": "k", "wyoming_port": 1},
        {"allowed_origins": ["*"]},
    ):
        with pytest.raises(tonearm.Error, match="key"):
            Settings(**unsafe)
    assert Settings(host="0.0.0.0", api_key="k") != Settings(host="0.0.0.0", trust_network=True)


def test_the_command_explains_a_port_in_use_and_a_bad_setting(server):
    assert b"Error: Cannot listen" in run_cli("serve", "--port", server.port).stderr
    assert b"Error: The --max-text" in run_cli("serve", "--max-text", 0).stderr
    with pytest.raises(tonearm.Error, match="Unknown device"), served(device="abacus"):
        pass


def test_a_foreign_host_is_refused(server):
    for host in ("stranger.example", "localhost.stranger.example", "a@localhost", "[", ""):
        refusal(server.http.get("/v1/models", headers={"host": host}), 403)
    for host in ("localhost:8000", "LOCALHOST", "[::1]:1", "speech.example:443"):
        assert server.http.get("/v1/models", headers={"host": host}).status_code == 200
    for path in SOCKETS:
        sock = socket.create_connection(("127.0.0.1", server.port))
        with pytest.raises(InvalidStatus, match="403"):
            connect(f"ws://stranger.example{path}", sock=sock)


def test_a_trusted_network_still_refuses_names_that_a_page_could_point_at_it():
    access = Access(Settings(host="0.0.0.0", trust_network=True))
    scope = {"path": "/v1/models", "method": "GET"}
    access.check(scope, {"host": "192.0.2.7:8000"})
    with pytest.raises(Refusal, match="allow-host"):
        access.check(scope, {"host": "stranger.example:8000"})


@pytest.mark.parametrize("origin", [STRANGER, "null", "http://127.0.0.1:1", f"{FRIEND}.org"])
def test_a_foreign_page_cannot_drive_it(server, origin):
    headers = {"origin": origin, "content-type": "text/plain"}
    reply = server.http.post("/v1/audio/speech", content='{"input": "Hi."}', headers=headers)
    assert "allow-origin" in refusal(reply, 403)
    assert "access-control-allow-origin" not in reply.headers
    assert [refused_socket(server, path, origin=origin) for path in SOCKETS] == [403, 403]


def test_its_own_pages_and_allowed_ones_can(server):
    assert server.http.get("/v1/models", headers={"origin": server.url}).status_code == 200
    asking = {"origin": FRIEND, "access-control-request-method": "POST"}
    reply = server.http.options("/v1/audio/speech", headers=asking)
    assert reply.headers["access-control-allow-origin"] == FRIEND
    with server.socket("/v1/realtime", origin=FRIEND) as connection:
        assert json.loads(connection.recv())["type"] == "session.created"
    eventually(server.is_idle)


@pytest.mark.parametrize("open_lists", [False, True])
def test_a_key_guards_everything_but_the_probes(open_lists):
    with served(api_key="sésame", open_lists=open_lists) as server:
        wrong, right = ({"authorization": f"Bearer {key}".encode()} for key in ("sé", "sésame"))
        paths = server.http.get("/openapi.json", headers=right).json()["paths"]
        assert len(paths) > 15
        for path, methods in paths.items():
            is_open = path in ("/health", "/ready")
            is_list = open_lists and path in ("/v1/audio/voices", "/v1/audio/models")
            for method in methods:
                status = server.http.request(method, path, headers=wrong).status_code
                assert status == (200 if is_open or (is_list and method == "get") else 401)
        assert [refused_socket(server, path) for path in SOCKETS] == [401, 401]


def test_a_browser_gives_its_key_as_a_subprotocol():
    with served(api_key="sesame") as server:
        protocols = ["realtime", "openai-insecure-api-key.sesame"]
        with server.socket("/v1/realtime", subprotocols=protocols) as connection:
            assert connection.subprotocol == "realtime"
        assert refused_socket(server, "/v1/realtime", subprotocols=[protocols[1] + "!"]) == 401


def test_a_request_can_name_no_path_address_or_repository(
    server, checkpoint, tmp_path, monkeypatch
):
    asked = []

    class Mock(http.server.BaseHTTPRequestHandler):
        def handle(self):
            asked.append(self.client_address)

    monkeypatch.setattr("tonearm.weights.hub.fetch", lambda *wish: asked.append(wish))
    (path := tmp_path / "voice.wav").write_bytes(as_file(tonearm.Audio(voiced(1), 24000)))
    with http.server.HTTPServer(("127.0.0.1", 0), Mock) as mock:
        threading.Thread(target=mock.serve_forever).start()
        try:
            url = f"http://127.0.0.1:{mock.server_port}/voice.wav"
            for place in (str(path), path.as_uri(), url, {"type": "path", "path": str(path)}):
                refusal(server.speech(ref_audio=place), param="ref_audio")
                refusal(server.speech(voice=place))
                for route, name in (("audio/transcriptions", "file"), ("songs", "cover")):
                    refusal(server.http.post(f"/v1/{route}", json={name: place}), param=name)
            for model in (str(checkpoint()), "someone/model", "xx_XX-other-low", url, "~"):
                refusal(server.speech(model=model), 404, "model")
                refusal(server.http.post("/v1/songs", json={"model": model, "caption": "a"}), 404)
                assert refused_socket(server, f"/v1/realtime?model={model}") == 404
                refusal(server.http.post(f"/v1/models/{model}/load"), 404)
            refusal(server.speech(voice="xx_XX-other-low"), 404)
        finally:
            mock.shutdown()
    assert not asked


@pytest.mark.parametrize(
    ("content", "type"),
    [
        (b"", "application/json"),
        (b"[1]", "application/json"),
        (b"\xff\xfe{", "application/json"),
        (b"[" * 100_000, "application/json"),
        (b'{"seed": ' + b"9" * 10_000 + b"}", "application/json"),
        (b"input=Hello", "application/x-www-form-urlencoded"),
        (b"Hello", "multipart/form-data"),
        (b"Hello", "multipart/form-data; boundary=x"),
        (b"--x\r\nname\r\n\r\n--x--", "multipart/form-data; boundary=x"),
    ],
    ids=range(9),
)
def test_a_broken_body_is_a_400_on_every_route(server, content, type):
    audio = ["speech", "transcriptions", "translations", "alignments", "voices"]
    for route in ("chat/completions", "songs", *(f"audio/{name}" for name in audio)):
        refusal(server.http.post(f"/v1/{route}", content=content, headers={"content-type": type}))


def test_unknown_routes_and_methods_have_the_same_errors(server):
    refusal(server.http.get("/v1/nothing"), 404)
    refusal(server.http.get("/v1/audio/speech"), 405)
    refusal(server.http.get("/v1/songs/a/content?index=x"), param="index")


def test_past_a_size_the_answer_is_413(server):
    assert "500 characters" in refusal(server.speech(input="a" * 501), 413, "input")
    assert "values" in refusal(server.speech(speaker_embedding=[0] * 200_001), 413)
    silence = b64(as_file(tonearm.Audio(np.zeros(8000 * 130, "f4"), 8000), "flac"))
    assert "120 seconds" in refusal(server.speech(ref_audio=silence, x_vector_only_mode=True), 413)
    upload = {"file": bytes(2**20)}
    assert "1 MB" in refusal(server.http.post("/v1/audio/transcriptions", files=upload), 413)
    # With no length stated, and with one that is stated but never sent.
    blocks = (b" " * 2**20 for _ in range(MAX_JSON // 2**20 + 1))
    refusal(server.http.post("/v1/audio/speech", content=blocks), 413)
    with closing(begin_upload(server, 10**12)) as connection:
        assert connection.getresponse().status == 413
    with server.socket("/v1/audio/speech/stream") as connection:
        connection.send(json.dumps({"type": "input.text", "text": "a" * 501}))
        assert json.loads(connection.recv())["error"]["code"] == "too_large"
        with pytest.raises(ConnectionClosedError):
            connection.send(" " * (MAX_MESSAGE + 1))
            connection.recv()
    eventually(server.is_idle)


def test_past_a_count_the_answer_is_429_until_there_is_room(server):
    eventually(server.is_idle)
    with ExitStack() as stack:
        for _ in range(3):
            stack.enter_context(closing(begin_upload(server, 100)))
        for path in SOCKETS:
            stack.enter_context(server.socket(path))
        eventually(lambda: server.metric("tonearm_active") == 5)
        refusal(reply := server.speech(max_frames=1), 429)
        assert reply.headers["retry-after"] == "1"
        assert refused_socket(server, SOCKETS[0]) == 429
        assert server.http.get("/ready").status_code == 200
    eventually(server.is_idle)
    assert server.speech(max_frames=1).status_code == 200


def test_a_client_that_stalls_loses_its_place(server, monkeypatch):
    monkeypatch.setattr(context, "STALL_SECONDS", 0.05)
    with closing(begin_upload(server, 100)) as connection:
        assert connection.getresponse().status == 408


@pytest.mark.parametrize(
    "sent", [b"", b"GET /health HT", b"GET /health HTTP/1.1\r\nhost: localhost\r\n\r\nGET /"]
)
def test_a_connection_that_brings_no_request_is_closed(server, monkeypatch, sent):
    monkeypatch.setattr(server.server.config, "timeout_keep_alive", 0.2)
    with server.socket(SOCKETS[1]) as other, closing(begin_upload(server, 2)) as upload:
        with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
            connection.sendall(sent)
            assert connection.makefile("rb").read().count(b"200 OK") == sent.count(b"localhost")
        upload.send(b"}")
        assert b"input is missing" in upload.getresponse().read()
        other.send("{}")
        assert "Unknown message" in other.recv()


@pytest.mark.parametrize(
    ("part", "most"), [((None, "a"), 255), (("a.wav", b"a"), 8)], ids=["fields", "files"]
)
def test_a_form_has_a_limited_number_of_parts(server, part, most):
    def ask(count):
        parts = [("text", (None, "Hi.")), *((f"extra{n}", part) for n in range(count))]
        return refusal(server.http.post("/v1/audio/alignments", files=parts))

    assert "Too many" not in ask(most) and "Too many" in ask(most + 1)


def test_headers_have_a_limit(server):
    with socket.create_connection(("127.0.0.1", server.port), PATIENCE) as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\ncookie: ".ljust(MEGABYTE + 1, b"a"))
        assert b"limit of 1 MB" in connection.makefile("rb").read()


def test_uploads_are_read_a_few_at_a_time_and_a_refused_one_is_let_go_at_once(monkeypatch):
    held, release = [], threading.Event()

    def refuse(*_):
        held.append(weakref.ref(large := np.zeros(1)))
        release.wait()
        raise tonearm.Error(f"It has {len(large)} page.")

    def upload(_):
        return refusal(server.http.post("/v1/books", files={"file": b"Hi."}))

    monkeypatch.setattr(books, "read_book", refuse)
    with served() as server, ThreadPoolExecutor(AT_ONCE + 3) as pool, ExitStack() as stack:
        stack.callback(release.set)
        stack.callback(gc.enable)
        gc.disable()  # A server that is not busy can go for hours without a collection.
        replies = pool.map(upload, range(AT_ONCE + 3))
        eventually(lambda: server.metric("tonearm_active") == AT_ONCE + 3)
        eventually(lambda: len(held) == AT_ONCE)
        release.set()
        assert list(replies) == ["It has 1 page."] * (AT_ONCE + 3)
        eventually(lambda: not any(large() is not None for large in held))


def test_a_large_json_body_is_read_like_a_small_one(server):
    body = {"file": b64(b"It rained.".ljust(MEGABYTE)), "title": "Rain"}
    form = {"content-type": "application/x-www-form-urlencoded"}  # as `curl -d` sends it
    book = server.http.post("/v1/books", content=json.dumps(body), headers=form).json()
    assert (book["title"], book["characters"]) == ("Rain", 10)
    assert server.http.delete(f"/v1/books/{book['id']}").json()["deleted"]


@pytest.mark.parametrize("large", [{"instructions": "a" * 501}, {"metadata": {"a": "b" * 501}}])
def test_a_response_that_would_wait_holds_no_more_than_a_text(server, large):
    with server.socket("/v1/realtime?model=tiny") as connection:
        connection.send(json.dumps({"type": "response.create", "response": large}))
        _, answer = (json.loads(connection.recv()) for _ in range(2))
    assert (answer["error"]["code"], answer["error"]["param"]) == (
        "too_large",
        f"response.{min(large)}",
    )


def test_wyoming_reads_no_further_while_recordings_wait(monkeypatch):
    waiting = []

    async def transcribe(client, *_):
        await asyncio.sleep(0.01)
        waiting.append(len(client._hearing.tasks))

    monkeypatch.setattr(wyoming._Client, "_transcribe", transcribe)
    with served(wyoming_port=0) as server:
        address = server.server.wyoming_listener.getsockname()
        with socket.create_connection(address) as connection:
            connection.sendall(b'{"type": "audio-start"}\n{"type": "audio-stop"}\n' * 30)
            eventually(lambda: len(waiting) == 30)
    assert max(waiting) <= MAX_UNTRANSCRIBED + 1


@pytest.fixture
def flooding(monkeypatch):
    def flood(takes):
        for take in takes:
            for _ in range(200):
                take.emit(chunk)

    chunk = tonearm.Audio(np.zeros(24_000 * 4, "f4"), 24_000)
    monkeypatch.setattr(Synthesizer, "prepare", lambda *_: PreparedModel(24_000, 1, False, flood))
    monkeypatch.setattr(context, "STALL_SECONDS", 0.2)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux has the setting.")
def test_a_client_that_never_reads_again_loses_its_connection(checkpoint, request, monkeypatch):
    monkeypatch.setattr(run, "UNREAD_SECONDS", 1)
    with served(models=[str(checkpoint())], weights="fp32") as server:
        request.getfixturevalue("flooding")
        with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
            body = json.dumps({"input": "Hello.", "response_format": "pcm"})
            connection.request("POST", "/v1/audio/speech", body)
            with connection.getresponse() as reply:
                assert reply.status == 200
                eventually(lambda: not server.server.server_state.connections)


def test_a_client_that_stops_reading_loses_its_place(server, flooding):
    with closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        body = json.dumps({"input": "Hello.", "response_format": "pcm"})
        connection.request("POST", "/v1/audio/speech", body)
        reply = connection.getresponse()
        assert reply.status == 200
        eventually(server.is_idle)
        with pytest.raises(http.client.IncompleteRead):
            reply.read()


def test_a_slow_model_is_not_taken_for_a_stalled_client(server, monkeypatch):
    def dawdle(takes):
        takes[0].emit(tonearm.Audio(np.zeros(100, "f4"), 24_000))
        threading.Timer(0.7, takes[0].finish).start()

    monkeypatch.setattr(Synthesizer, "prepare", lambda *_: PreparedModel(24_000, 1, False, dawdle))
    monkeypatch.setattr(context, "STALL_SECONDS", 0.2)
    assert server.speech(response_format="pcm").content == bytes(200)


def test_nothing_that_a_client_wrote_reaches_the_log_or_the_metrics(server, caplog, monkeypatch):
    monkeypatch.setattr("tonearm.contracts.speech.frame_cap", lambda _: 4)
    caplog.set_level(logging.INFO, "tonearm")
    secret = "xyzzy"
    # The tiny model runs away, which is retried and then told in words that quote the text.
    assert secret in refusal(server.speech(input=secret, stream=False, seed=1), 500)
    server.speech(input=secret, instructions=secret, max_frames=1)
    server.speech(voice=secret)
    server.http.get(f"/v1/songs/{secret}?{secret}")
    server.http.request(secret.upper(), f"/{secret}")
    eventually(server.is_idle)
    assert "POST /v1/audio/speech 200" in caplog.text
    assert secret not in (caplog.text + server.http.get("/metrics").text).lower()
