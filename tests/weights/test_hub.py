"""Downloads, against a stand-in for the hub that answers as the real one does."""

import errno
import socket

import numpy as np
import pytest
from huggingface_hub import constants, file_download
from support.hub import stand_in_hub

import tonearm
from tonearm.catalog.published import CATALOG, KOKORO
from tonearm.catalog.resolve import resolve
from tonearm.models.kokoro import voices
from tonearm.tasks import checkpoints, choice
from tonearm.weights import hub


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr("time.sleep", lambda _: None)  # between the client's retries
    with stand_in_hub(tmp_path) as server:
        yield server


def go_offline(monkeypatch):
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, "GatedRepo", "is gated, so accept its terms"),
        (403, "GatedRepo", "is gated, so accept its terms"),
        (401, "RepoNotFound", "does not exist, or is private"),
        (404, "RevisionNotFound", "does not have the revision"),
        (404, "EntryNotFound", r"config.json from \S+: it does not exist\.$"),
        (404, "", r"it does not exist\.$"),
        (401, "", "rejects your token"),
        (403, "", "refused the request with status 403"),
        (503, "", "refused the request with status 503"),
    ],
)
def test_a_refusal_says_what_to_do(server, status, code, message):
    server.refusals = [(status, code)] * 99
    with pytest.raises(tonearm.Error, match=message):
        checkpoints.pull("qwen3-tts-0.6b-base")


@pytest.mark.parametrize("status", [429, 503])
def test_a_busy_hub_is_asked_again(server, status):
    server.refusals = [(status, "")] * 2
    assert (hub.fetch("me/model", "main", ["a.txt"]) / "a.txt").is_file()


def test_a_broken_download_is_never_taken_for_whole_and_keeps_the_finished_files(server):
    model = resolve("qwen3-tts-0.6b-base")
    server.broken = ["model.safetensors"]
    with pytest.raises(tonearm.Error, match=r"model\.safetensors .* did not finish"):
        checkpoints.pull(model.name)
    with pytest.raises(tonearm.Error, match="not whole on this machine"):
        checkpoints.inspect(model.name)
    server.broken, server.sent = [], []
    checkpoints.pull(model.name)
    assert server.sent == ["model.safetensors"] and model.is_here


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (OSError(errno.ENOSPC, "No space left on device"), "not finish .*No space left on device"),
        (RuntimeError("I/O error: No space left\non device"), r"not finish \(I/O error: No space"),
    ],
)
def test_a_full_disk_is_not_blamed_on_the_network(server, monkeypatch, error, message):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(file_download, "http_get", fail)
    with pytest.raises(tonearm.Error, match=message):
        checkpoints.pull("wav2vec2")


def test_offline_mode_is_named(server, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(tonearm.Error, match="HF_HUB_OFFLINE is set"):
        checkpoints.pull("wav2vec2")


@pytest.mark.parametrize("name", ["me/a--b", "me/a..b", "me/model.", "me/a--b-GGUF"])
def test_a_name_that_the_hub_cannot_have_is_refused(server, name):
    with pytest.raises(tonearm.Error, match="not a valid name"):
        tonearm.load(name)


def test_shards_stand_for_a_file(server, monkeypatch):
    index = b'{"weight_map": {"a": "m-1.safetensors", "b": "m-2.safetensors"}}'
    server.files = {"x/m.safetensors": None, "x/m.safetensors.index.json": index}
    folder = hub.fetch("me/model", "main", ["x/m.safetensors"])
    go_offline(monkeypatch)
    assert hub.fetch("me/model", "main", ["x/m.safetensors"]) == folder
    assert len(list(folder.glob("x/m-?.safetensors"))) == 2


def test_another_engines_quantised_copy_is_refused_before_its_weights_are_fetched(server):
    server.files = {"config.json": b'{"model_type": "qwen3_tts", "quantization": {"bits": 8}}'}
    with pytest.raises(tonearm.Error, match="quantised for another engine"):
        tonearm.load("me/Qwen3-TTS-8bit")
    assert server.sent == ["config.json"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("whisper", ["whisper-large-v3-turbo"]),
        ("Qwen3-TTS-0.6B", ["qwen3-tts-0.6b-customvoice", "qwen3-tts-0.6b-base"]),
        ("qwen3-tts-1.7b-base", ["qwen3-tts-1.7b-base"]),
    ],
)
def test_pull_takes_what_the_same_name_would_load(server, monkeypatch, name, expected):
    monkeypatch.setattr(choice, "has_cuda", lambda: True)
    checkpoints.pull(name)
    go_offline(monkeypatch)
    assert [entry.name for entry in CATALOG if entry.is_here] == expected


def test_every_kokoro_voice_works_offline_after_a_pull(server, monkeypatch):
    styles = np.ones((voices.MAX_PHONEMES, voices.STYLE_WIDTH), "<f4").tobytes()
    server.files = {f"voices/{name}.bin": styles for name in voices.PUBLISHED}
    checkpoints.pull("hexgrad/Kokoro-82M")
    go_offline(monkeypatch)
    assert {len(voices.load(KOKORO, name)[1]) for name in voices.PUBLISHED} == {510}
