"""Which downloads the server starts, and what it says of them, against a stand-in hub."""

import pytest
from support.hub import publish, stand_in_hub
from support.serving import as_file, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.catalog.resolve import resolve

DESIGN = {"instructions": "A low voice.", "task_type": "VoiceDesign", "max_frames": 2}
DESIGNER, WEIGHTS = "qwen3-tts-1.7b-voicedesign", "model.safetensors"
SONG = dict(caption="slow waltz", duration=10, use_planner=False)


@pytest.fixture
def hub(tmp_path):
    with stand_in_hub(tmp_path) as hub:
        yield hub


@pytest.fixture
def server(hub):
    with served(device="cpu") as server:
        yield server


@pytest.fixture
def designer(hub, checkpoint):
    publish(hub, resolve(DESIGNER), checkpoint("1.7B-VoiceDesign"))


def entry(server, name):
    return next(m for m in server.http.get("/v1/catalog").json()["models"] if m["id"] == name)


def needed(reply):
    assert reply.status_code == 400, reply.text
    error = reply.json()["error"]
    assert error["code"] == "download_needed" and "GB" in error["message"]
    return error["model"], error["bytes"]


def test_a_large_model_that_nobody_named_waits_for_consent(server, hub, designer):
    name, size = needed(server.speech(model="tts-1", **DESIGN))
    assert (name, size) == ("qwen3-tts", 9_064_000_000) and WEIGHTS not in hub.sent
    server.http.headers["x-max-download"] = str(size - 1)
    assert needed(server.speech(model="tts-1", **DESIGN)) == (name, size)
    server.http.headers["x-max-download"] = str(size)
    assert server.speech(model="tts-1", **DESIGN).status_code == 200


def test_a_designed_voices_model_shows_as_loaded_and_can_be_unloaded(server, designer):
    assert server.speech(model="qwen3-tts", **DESIGN).status_code == 200
    assert entry(server, DESIGNER)["loaded"] and entry(server, DESIGNER)["on_disk"]
    assert server.http.post(f"/v1/models/{DESIGNER}/unload").is_success
    assert not entry(server, DESIGNER)["loaded"] and server.metric("tonearm_model_bytes") == 0


def test_a_clients_limit_holds_for_jobs_and_for_defaults(server, hub):
    server.http.headers["x-max-download"] = "1000"
    for path in ("/v1/songs", "/v1/plans"):
        reply = server.http.post(path, json={"caption": "waltz"})
        assert needed(reply) == ("ace-step-turbo", 10_034_000_000)
    upload = {"file": as_file(tonearm.Audio(voiced(1), 24000))}
    for path in ("/v1/transcripts", "/v1/audio/transcriptions"):
        assert needed(server.http.post(path, files=upload))[0] == "whisper-base"
    assert not hub.sent
    server.http.headers["x-max-download"] = "much"
    assert "whole number" in refusal(server.speech())


def test_a_song_is_a_job_while_its_model_downloads(server, hub, ace):
    turbo = resolve("ace-step")
    for part in (turbo, *turbo.needs):
        publish(hub, part, ace / part.subfolder)
    hub.stalled = [turbo.files[1]]
    kept, dropped = (server.http.post("/v1/songs", json=SONG).json()["id"] for _ in range(2))
    eventually(lambda: hub.stalled[0] in hub.sent)
    eventually(lambda: server.http.get(f"/v1/songs/{kept}").json()["stage"] == "loading")
    assert entry(server, turbo.name)["downloading"]
    assert server.http.post(f"/v1/songs/{dropped}/cancel").json()["status"] == "cancelled"
    eventually(lambda: server.metric("tonearm_active", kind="jobs") == 1)
    wrong = server.http.post("/v1/songs", json=SONG | {"guidance": 3})
    hub.go_on.set()
    assert server.song_after(kept, "in_progress")["status"] == "completed"
    assert server.finished_song(wrong)["error"]["param"] == "guidance"


def test_a_failure_is_forgotten_once_the_model_is_pulled_elsewhere(server, hub):
    hub.broken = [WEIGHTS]
    assert server.http.post("/v1/models/wav2vec2/download").status_code == 202
    eventually(lambda: not entry(server, "wav2vec2")["loading"])
    assert "did not finish" in entry(server, "wav2vec2")["error"]
    hub.broken = []
    resolve("wav2vec2").fetch()
    assert entry(server, "wav2vec2")["error"] is None


def test_a_download_does_not_hold_up_a_shutdown(hub):
    hub.stalled = [WEIGHTS]
    with served(device="cpu") as server:
        server.http.post("/v1/models/wav2vec2/download")
        server.http.post("/v1/transcripts", files={"file": as_file(tonearm.Audio(voiced(1), 8000))})
        eventually(lambda: hub.sent.count(WEIGHTS) == 2)
    assert not resolve("wav2vec2").is_here and not resolve("whisper-base").is_here
    hub.go_on.set()
    eventually(lambda: resolve("wav2vec2").is_here and resolve("whisper-base").is_here)
