"""Real servers on loopback, in this process or in their own, and clients for them."""

import base64
import io
import json
import re
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import httpx2
import numpy as np
import openai
from openai.types.realtime import RealtimeServerEvent
from prometheus_client.parser import text_string_to_metric_families
from pydantic import TypeAdapter
from websockets.sync.client import connect

from tonearm.audio.clip import Audio
from tonearm.audio.encode import FORMATS, Encoder
from tonearm.server.run import Server
from tonearm.server.settings import Settings

PATIENCE = 300  # seconds; it only ends a test that would otherwise hang
EVENTS = TypeAdapter(RealtimeServerEvent)


class Client:
    def __init__(self, url, key="unused"):
        self.url, self.port = url, int(url.rpartition(":")[2])
        self.http = httpx2.Client(base_url=url, timeout=PATIENCE, trust_env=False)
        self.openai = openai.OpenAI(
            base_url=f"{url}/v1",
            api_key=key,
            max_retries=0,
            http_client=self.http,
            _strict_response_validation=True,
        )

    def speech(self, **fields):
        body = {"input": "Hello there.", "response_format": "pcm"} | fields
        return self.http.post("/v1/audio/speech", json=body)

    def socket(self, path, **options):
        return connect(f"ws{self.url[4:]}{path}", proxy=None, open_timeout=PATIENCE, **options)

    @contextmanager
    def realtime(self, model="gpt-realtime", **query):
        """Every event that it receives is validated against OpenAI's types."""
        options = {"proxy": None, "open_timeout": PATIENCE}
        with self.openai.realtime.connect(
            model=model, extra_query=query, websocket_connection_options=options
        ) as connection:
            connection.parse_event = EVENTS.validate_json
            yield connection

    def metric(self, name, **labels):
        families = text_string_to_metric_families(self.http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        matching = [s for s in samples if s.name == name and labels.items() <= s.labels.items()]
        return sum(sample.value for sample in matching)

    def is_idle(self):
        return not any(self.metric(f"tonearm_{name}") for name in ("active", "slots", "pages"))

    def is_loaded(self, model):
        return self.http.get(f"/v1/models/{model}").json()["loaded"]

    def song_after(self, id, *statuses):
        while (job := self.http.get(f"/v1/songs/{id}").json())["status"] in statuses:
            time.sleep(0.05)
        return job

    def finished_song(self, reply):
        assert reply.status_code == 202, reply.text
        return self.song_after(reply.json()["id"], "queued", "in_progress")


@contextmanager
def served(**settings):
    """On a thread of this process, so that a test can reach into its models."""
    server = Server(Settings(**dict(port=0, drain=0) | settings))
    thread = threading.Thread(target=server.run)
    thread.start()
    client = Client(server.url, settings.get("api_key", "unused"))
    client.server = server
    try:
        while thread.is_alive() and not (server.started and server.replica.is_ready):
            time.sleep(0.02)  # For as long as it takes, since kernels may have to be compiled.
        assert thread.is_alive()
        yield client
    finally:
        client.http.close()
        server.should_exit = True
        thread.join()


@contextmanager
def command(log, *arguments):
    """`tonearm serve`, once it is ready."""
    with log.open("w") as file:
        words = [sys.executable, "-m", "tonearm", "serve", "--port", "0", *map(str, arguments)]
        process = subprocess.Popen(words, stderr=file, stdout=file)
    try:
        while process.poll() is None and "Ready." not in log.read_text():
            time.sleep(0.1)
        assert "Ready." in log.read_text(), log.read_text()
        client = Client(re.search(r"Listening on (\S+)", log.read_text())[1])
        client.process = process
        yield client
    finally:
        process.terminate()
        process.wait(PATIENCE)


def loaded(client, name):
    """The library's object behind one of the server's models."""
    service = client.server.replica
    return service.models._loaded[service.model_names.get(name)].loading.result()


def refusal(reply, status=400, param=None):
    """The message of an error in OpenAI's shape."""
    assert reply.status_code == status, reply.text[:300]
    assert reply.headers["x-request-id"].startswith("req_")
    error = reply.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    assert param is None or error["param"] == param
    return error["message"]


def as_file(audio, format="wav"):
    file = io.BytesIO()
    with Encoder(file, FORMATS[format]) as encoder:
        encoder.write(audio.samples, audio.rate)
    return file.getvalue()


def as_pcm(samples):
    return np.rint(samples * 32768).clip(-32768, 32767).astype("<i2").tobytes()


def from_pcm(data, rate=24000):
    return Audio(np.frombuffer(data, "<i2").astype("f4") / 32768, rate)


def b64(data):
    return base64.b64encode(data).decode()


def server_events(text):
    lines = [line.removeprefix("data: ") for line in text.split("\n\n") if line]
    return [line if line == "[DONE]" else json.loads(line) for line in lines]


def until(connection, *types):
    """A Realtime connection's events, up to the first of one of these types."""
    events = [connection.recv()]
    while events[-1].type not in types:
        assert events[-1].type != "error" or "response.done" in types, events[-1]
        events.append(connection.recv())
    return events


def audio_of(events):
    deltas = (event.delta for event in events if event.type == "response.output_audio.delta")
    return b"".join(map(base64.b64decode, deltas))


def read_aloud(connection, text, **response):
    item = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    connection.response.create(response={"conversation": "none", "input": [item], **response})
