"""Plans, transcripts, the catalog and the page, as a client of the API meets them."""

import io
import re

import numpy as np
import pytest
from support.serving import as_file, loaded, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.server.routes import studio, transcript_jobs

OPEN = ("queued", "in_progress")


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))


def ended(server, path):
    eventually(lambda: server.http.get(path).json()["status"] not in OPEN)
    return server.http.get(path).json()


def test_a_plan_is_the_librarys_and_the_catalog_knows_its_model(ace):
    with served(models=[f"music={ace}"], weights="fp32", device="cpu") as server:
        fields = {"caption": "slow waltz", "duration": 10, "seed": 3}
        job = ended(server, server.http.post("/v1/plans", json=fields).headers["location"])
        plan = tonearm.Plan.from_dict(job["outputs"][0]["plan"])
        assert plan == loaded(server, "music").plan(**fields)
        assert "no caption" in refusal(server.http.post("/v1/plans", json={}))

        catalog = server.http.get("/v1/catalog").json()
        model = catalog["models"][0]
        assert (model["id"], model["loaded"], catalog["defaults"]["music"]) == (
            "music",
            True,
            "music",
        )
        assert 0 < model["bytes"] <= sum(path.stat().st_size for path in ace.rglob("*"))
        assert str(ace) not in str(catalog)


def test_of_a_large_recording_only_the_sound_is_queued(monkeypatch):
    file = as_file(tonearm.Audio(np.stack([voiced(3, 48_000)] * 2, 1), 48_000))
    assert transcript_jobs._sounds_of(io.BytesIO(file), None, lambda: None)[0] == [(file, None)]
    monkeypatch.setattr(transcript_jobs, "MAX_CLIP", len(file) // 2)
    [(sound, _)], seconds = transcript_jobs._sounds_of(io.BytesIO(file), None, lambda: None)
    assert len(sound) < len(file) // 2
    assert [read_audio(sound, 60).duration, seconds] == pytest.approx([3, 3])
    monkeypatch.setattr(transcript_jobs, "MAX_CLIP", 1000)
    with pytest.raises(tonearm.Error, match="over the limit"):
        transcript_jobs._sounds_of(io.BytesIO(file), None, lambda: None)


def test_subtitles_take_the_librarys_limits():
    body = {"transcript": {"segments": [{"start": 0, "end": 2, "text": "The tide was out."}]}}
    with served() as server:
        cue = server.http.post("/v1/subtitles", json=body | {"width": 10}).text
        assert cue == "1\n00:00:00,000 --> 00:00:02,000\nThe tide\nwas out.\n\n"
        refusal(server.http.post("/v1/subtitles", json={"transcript": {}}), param="transcript")


def test_the_page_needs_no_key_but_keeps_the_other_guards():
    with served(api_key="sesame") as server:
        reply = server.http.get("/")
        policy = reply.headers["content-security-policy"]
        assert "unsafe" not in policy and re.search("'nonce-(.+?)'", policy)[1] in reply.text
        assert server.http.get("/studio/app.js").headers["content-type"].startswith("text/javas")
        refusal(server.http.get("/studio/%2E%2E/page.py"), 404)
        refusal(server.http.get("/", headers={"host": "elsewhere.example"}), 403)
    for name, text in studio._files().items():
        assert "vendor" in name or not re.search(rb"innerHTML|insertAdjacentHTML|eval\(", text)
