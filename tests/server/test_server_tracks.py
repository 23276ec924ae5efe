"""Choosing a recording's sound track over HTTP."""

import pytest
from support import tiny_whisper
from support.recordings import RATE, movie
from support.serving import served
from support.tools import eventually, voiced

from tonearm.models.whisper import engine
from tonearm.server.routes import transcript_jobs

FILM = movie([voiced(3, RATE), voiced(1, RATE, 300)], default=1) + bytes(300_000)


@pytest.fixture(scope="module")
def post(tmp_path_factory):
    folder = tiny_whisper.write_checkpoint(tmp_path_factory.mktemp("whisper") / "tiny")
    with pytest.MonkeyPatch.context() as patch, served(models=[str(folder)]) as client:
        patch.setattr(engine, "MAX_TOKENS", 12)

        def post(route, **fields):
            fields |= {"vad": "false", "temperature": "0.1"}
            return client.http.post(f"/v1/{route}", data=fields, files={"file": FILM})

        post.get = client.http.get
        yield post


def test_a_transcription_takes_the_main_track_or_those_asked_for(post):
    main, first, both = (
        post("audio/transcriptions", response_format="verbose_json", track=track)
        for track in ("", "1", "all")
    )
    assert [round(reply.json()["duration"]) for reply in (main, first, both)] == [1, 3, 3]
    assert "not track 1" in str(main.headers) + main.text
    assert {segment["track"] for segment in both.json()["segments"]} == {1, 2}
    for route in ("audio/transcriptions", "transcripts"):
        refusal = post(route, track="3")
        assert refusal.status_code == 400 and "no sound track 3" in refusal.text


@pytest.mark.parametrize("is_large", [False, True])
def test_a_job_takes_every_track_even_if_only_their_sound_is_kept(post, monkeypatch, is_large):
    if is_large:
        monkeypatch.setattr(transcript_jobs, "MAX_CLIP", len(FILM) - 1)
    job = f"/v1/transcripts/{post('transcripts', track='all').json()['id']}"
    eventually(lambda: post.get(job).json()["status"] not in ("queued", "in_progress"))
    assert {s["track"] for s in post.get(f"{job}/content").json()["segments"]} == {1, 2}
