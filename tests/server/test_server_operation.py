"""Loading and unloading, probes, metrics, and the command's start and end."""

import json
import shutil
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import openai
import pytest
from support.serving import command, refusal, served
from support.tools import eventually, run_cli

from tonearm.catalog.resolve import resolve
from tonearm.server.state import loaded_models

ONE = {"max_frames": 1}


@pytest.fixture
def models(checkpoint):
    return [f"{name}={checkpoint()}" for name in "abc"]


def gigabytes(folder):
    return sum((folder / name).stat().st_size for name in resolve(folder).files) / 1e9


@contextmanager
def hold(server, model):
    """Keeps the model in use, on a text that does not end."""
    with server.socket("/v1/audio/speech/stream") as socket:
        socket.send(json.dumps({"type": "session.config", "model": model}))
        socket.send(json.dumps({"type": "input.text", "text": "A b c d "}))
        socket.recv(), socket.recv()
        yield


def test_models_are_listed_and_described_without_loading_any():
    with served() as server:
        names = [model.id for model in server.openai.models.list()]
        assert {"tts-1", "whisper-1", "qwen3-tts-1.7b-base", "ace-step-turbo"} <= set(names)
        for name in (*names, "openai/whisper-base", "gpt-realtime-2.1-mini"):
            assert server.openai.models.retrieve(name).id == name
        with pytest.raises(openai.NotFoundError):
            server.openai.models.retrieve("nothing")
        speakers = {model["id"] for model in server.http.get("/v1/audio/models").json()["models"]}
        assert "tts-1" in speakers and "whisper-base" not in speakers
        # A request is checked before its model is fetched.
        assert "Unknown voice" in refusal(server.speech(model="tts-1", voice="nobody"))
        refusal(server.http.post("/v1/songs", json={"caption": "waltz", "bpm": 1}))
        assert server.metric("tonearm_model_bytes") == 0
        assert server.metric("tonearm_requests_total", route="/v1/songs", status="400") == 1
        schema = server.http.get("/openapi.json").json()["paths"]["/v1/audio/speech"]["post"]
        assert "input" in schema["requestBody"]["content"]["application/json"]["schema"]["required"]


def test_the_least_recently_used_model_makes_room_unless_it_is_busy(models, checkpoint):
    with served(models=models, memory=2.5 * gigabytes(checkpoint())) as server:
        assert list(map(server.is_loaded, "abc")) == [False, True, True]
        server.speech(model="b", **ONE)
        assert server.speech(model="a", **ONE).status_code == 200
        assert list(map(server.is_loaded, "abc")) == [True, True, False]
        with hold(server, "a"), hold(server, "b"):
            assert "no memory" in refusal(server.speech(model="c", **ONE), 429)
            refusal(server.http.post("/v1/models/a/unload"), 409)
        eventually(server.is_idle)
        assert not server.http.post("/v1/models/a/unload").json()["loaded"]
        assert server.http.post("/v1/models/c/load").json()["loaded"]
        assert "over the budget" in refusal(server.speech(model="qwen3-tts", **ONE), 503)


def test_an_idle_model_unloads_and_comes_back_once_for_all_who_ask(models, monkeypatch):
    loads, load, go = [], loaded_models.load, threading.Event()
    with served(models=models[:2], idle=0.01) as server, hold(server, "a"):
        eventually(lambda: not server.is_loaded("b"))
        assert server.is_loaded("a")
        monkeypatch.setattr(
            loaded_models, "load", lambda *a, **k: loads.append(go.wait()) or load(*a, **k)
        )
        with ThreadPoolExecutor(4) as threads:
            replies = [threads.submit(server.speech, model="b", **ONE) for _ in range(4)]
            eventually(lambda: server.metric("tonearm_active", kind="requests") == 4)
            go.set()
        assert [reply.result().status_code for reply in replies] == [200] * 4
        assert len(loads) == 1


def test_a_model_that_cannot_load_is_a_503_until_it_can(checkpoint, tmp_path):
    weights = shutil.copytree(checkpoint(), tmp_path / "mine") / "model.safetensors"
    with served(models=[str(weights.parent)]) as server:
        server.http.post("/v1/models/mine/unload")
        weights.rename(tmp_path / "away")
        refusal(reply := server.speech(**ONE), 503)
        assert reply.headers["x-should-retry"] == "false"
        (tmp_path / "away").rename(weights)
        assert server.speech(**ONE).status_code == 200


def test_the_command_fails_if_what_it_is_told_to_serve_cannot_be(models):
    run = run_cli("serve", "--port", 0, "-m", models[0], "--voice", "alloy=nobody")
    assert run.returncode == 1 and b"Error: Unknown voice 'nobody'" in run.stderr
    assert b"Traceback" not in run.stderr


def test_a_signal_drains_the_work_in_hand_and_refuses_more(models, tmp_path):
    with command(log := tmp_path / "log", "-m", models[0], "--drain", 600) as server:
        assert server.http.get("/ready").json() == {"status": "ready"}
        with (
            server.socket("/v1/audio/speech/stream") as busy,
            server.socket("/v1/realtime") as idle,
        ):
            busy.send(json.dumps({"type": "session.config", "max_frames": 30}))
            busy.send(json.dumps({"type": "input.text", "text": "A b c d "}))
            busy.recv()
            server.process.send_signal(signal.SIGTERM)
            eventually(lambda: server.http.get("/ready").status_code == 503)
            assert server.http.get("/health").status_code == 200
            assert "shutting down" in refusal(server.speech(**ONE), 503)
            assert len(list(idle)) == 1 and idle.close_code == 1001
            busy.send(json.dumps({"type": "input.done"}))
            assert sum(len(part) for part in busy if isinstance(part, bytes)) == 2 * 30 * 1920
        assert server.process.wait() == 0
    assert "Traceback" not in log.read_text()
