"""The order in which jobs run, and what is left of them on disk."""

import os
import subprocess
import sys
import tempfile
import threading
from contextlib import closing
from pathlib import Path
from types import SimpleNamespace

import pytest
from support.narration import ended
from support.serving import as_file, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.server import app
from tonearm.server.state import loaded_models
from tonearm.server.state.job_queue import JobQueue
from tonearm.transcripts.transcript import Segment, Transcript

KILLED = """
import os
from tonearm.server.state.job_queue import JobQueue
(jobs := JobQueue(1)).submit("transcript", b"a private recording")
os.kill(os.getpid(), 9)
"""


@pytest.fixture
def release(monkeypatch):
    """A stand-in for Whisper hears a second at once, and anything longer when this is set."""
    release = threading.Event()

    def transcribe(sound, progress, **options):
        while len(sound) > 100_000 and not release.wait(0.01):
            progress(0.1)
        return Transcript([Segment(0, 1, "Private words.")], "en", 1)

    listener = SimpleNamespace(transcribe=transcribe, close=lambda: None)
    monkeypatch.setattr(loaded_models, "load", lambda *_, **__: listener)
    yield release
    release.set()


@pytest.fixture
def temporary(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    return tmp_path


def submit(server, seconds):
    upload = {"file": as_file(tonearm.Audio(voiced(seconds, 8000), 8000))}
    return server.http.post("/v1/transcripts", files=upload).headers["location"]


def holding(folder, words):
    return [p for p in Path(folder).rglob("*") if p.is_file() and words in p.read_bytes()]


def test_a_short_job_waits_for_neither_another_kind_nor_long_ones(release, monkeypatch):
    async def endless(service, order, folder, brake):
        await service.draining.wait()
        return []

    monkeypatch.setitem(app.MAKERS, "narration", endless)
    with served(device="cpu") as server:
        for _ in range(3):
            server.server._job_queue.submit("narration", None)
        long = [submit(server, 40) for _ in range(3)]
        eventually(lambda: server.metric("tonearm_active", kind="jobs") == 4)
        assert ended(server, submit(server, 1))["status"] == "completed"
        statuses = [server.http.get(path).json()["status"] for path in long]
        assert statuses == ["in_progress", "in_progress", "queued"]
        release.set()
        assert [ended(server, path)["status"] for path in long] == ["completed"] * 3


def test_a_shorter_job_overtakes_but_only_by_the_difference(monkeypatch):
    with closing(JobQueue(9)) as board:
        for now, size in ((0, 500), (1, 100), (2, 40), (450, 60)):
            monkeypatch.setattr("time.time", lambda now=now: now)
            board.submit("transcript", size, size=size)
        assert [board.claim()[1] for _ in range(4)] == [40, 100, 500, 60]


def test_a_deleted_transcript_is_gone_from_the_server(release, temporary):
    with served(device="cpu") as server:
        url = ended(server, path := submit(server, 1))["outputs"][0]["url"]
        assert holding(temporary, b"Private words.")
        assert server.http.delete(path).json()["deleted"]
        assert not holding(temporary, b"Private words.") and not holding(temporary, b"WAVE")
        reply = server.http.get(url)
        assert "it was deleted" in refusal(reply, 404)
        assert reply.json()["error"]["code"] == "job_not_found"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGKILL")
def test_a_start_clears_what_a_killed_server_left_and_spares_a_live_one(temporary):
    with closing(JobQueue(1)) as live:
        live.submit("transcript", b"a waiting recording")
        subprocess.run([sys.executable, "-c", KILLED], env=os.environ | {"TMPDIR": str(temporary)})
        assert holding(temporary, b"a private recording")
        with served(device="cpu"):
            assert not holding(temporary, b"a private recording")
        assert live.claim()[1] == b"a waiting recording"
    assert not list(temporary.glob("tonearm-*"))
