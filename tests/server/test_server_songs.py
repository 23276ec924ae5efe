"""Songs as jobs on a tiny ACE-Step, and the board that holds any kind of job."""

import threading
from contextlib import closing

import numpy as np
import pytest
from click.testing import CliRunner
from support.serving import as_file, b64, loaded, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.cli import cli
from tonearm.contracts.music import SongRequest
from tonearm.errors import ModelError
from tonearm.models.ace_step import rendering
from tonearm.server.errors import Refusal
from tonearm.server.state import job_queue
from tonearm.tasks.music.song import Recipe

QUICK = dict(caption="slow waltz", duration=10, use_planner=False, seed=1)
SOURCE = tonearm.Audio(np.stack([voiced(4, 48000, pitch) for pitch in (110, 170)], 1), 48000)


@pytest.fixture(scope="module")
def server(ace, checkpoint):
    with served(models=[f"music={ace}", f"{checkpoint()}"], weights="fp32", max_jobs=3) as client:
        yield client


def submit(server, **fields):
    return server.http.post("/v1/songs", json=QUICK | fields)


def samples(server, output):
    reply = server.http.get(output["url"])
    assert (reply.headers["content-type"], len(reply.content)) == (
        output["media_type"],
        output["bytes"],
    )
    return read_audio(reply.content, 60, is_stereo=True).samples


@pytest.fixture
def endless(monkeypatch):
    """Songs stay in their diffusion, a slice at a time, until this is set."""
    release, diffuse = threading.Event(), rendering.diffuse

    def dawdle(*arguments):
        share = 0.0
        while not release.wait(0.005):
            yield (share := share + 1e-6)
        return (yield from diffuse(*arguments))

    monkeypatch.setattr(rendering, "diffuse", dawdle)
    yield release
    release.set()


def test_a_song_is_the_librarys_and_its_record_makes_it_again(server):
    fields = {"prompt": "slow waltz", "audio_duration": 10, "key_scale": "f#m", "batch_size": 2}
    reply = server.http.post("/v1/songs", json=fields | {"seed": 7, "audio_format": "flac"})
    assert reply.headers["location"] == f"/v1/songs/{reply.json()['id']}"
    job = server.finished_song(reply)
    assert (job["status"], job["progress"], job["error"]) == ("completed", 1, None)
    expected = loaded(server, "music").compose_many(
        "slow waltz", duration=10, key="f#m", seed=7, takes=2
    )
    for output, song in zip(job["outputs"], expected, strict=True):
        assert (output["seed"], output["model"]) == (song.seed, "music")
        assert np.abs(samples(server, output) - song.samples).max() < 1e-5

    again = {"plan": output["plan"], "seed": output["seed"], "response_format": "flac"}
    (remade,) = server.finished_song(server.http.post("/v1/songs", json=again))["outputs"]
    assert np.array_equal(samples(server, remade), samples(server, output))
    assert job in server.http.get("/v1/songs").json()["data"]
    refusal(server.http.get(f"/v1/songs/{job['id']}/content?index=2"), 404)
    assert server.http.delete(f"/v1/songs/{job['id']}").json()["deleted"]
    refusal(server.http.get(output["url"]), 404)


@pytest.mark.parametrize(
    ("variant", "expected"),
    [
        ("turbo", (8, 3, None, True)),
        ("turbo-shift1", (8, 1, None, True)),
        ("base", (50, 1, 7, False)),
        ("sft", (50, 1, 7, False)),
    ],
)
def test_defaults_come_from_the_checkpoint_on_every_interface(
    ace, composer, tmp_path, variant, expected
):
    folder, order = ace / f"acestep-v15-{variant}", dict(caption="waltz", duration=10, seed=1)
    settings = composer(variant).compose(**order).recipe.settings
    assert (settings.steps, settings.shift, settings.guidance, settings.dcw) == expected

    arguments = ["compose", "waltz", "--duration", "10", "--seed", "1", "-m", str(folder)]
    CliRunner().invoke(cli, [*arguments, "-o", str(tmp_path / "a.wav")], catch_exceptions=False)
    assert Recipe.load(tmp_path / "a.wav").settings == settings
    with served(models=[f"music={folder}"], weights="fp32") as server:
        (output,) = server.finished_song(server.http.post("/v1/songs", json=order))["outputs"]
    assert SongRequest.parse(output["settings"]) == settings


def test_uploads_are_repainted_and_covered(server):
    fields = {"caption": "drums", "span": "1.5:2.5", "seed": "1", "response_format": "flac"}
    upload = {"repaint": ("blob", as_file(SOURCE, "flac"))}
    (output,) = server.finished_song(server.http.post("/v1/songs", data=fields, files=upload))[
        "outputs"
    ]
    changed = np.abs(samples(server, output) - SOURCE.samples).max(1) > 1e-5
    assert changed[72000:120000].mean() > 0.9
    assert not changed[:24000].any() and not changed[-24000:].any()
    cover = {"caption": "drums", "cover": b64(as_file(SOURCE, "mp3"))}
    (output,) = server.finished_song(server.http.post("/v1/songs", json=cover))["outputs"]
    assert len(samples(server, output)) == pytest.approx(4 * 48000, rel=0.03)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"caption": ""}, "no caption"),
        ({"duration": 5}, "from 10 to 600"),
        ({"guidance": 3}, "turbo model has no guidance"),
        ({"caption": "word " * 5000}, "caption"),
        ({"takes": 99}, "takes"),
        ({"plan": {"caption": 3}, "caption": None}, "must be a string"),
        ({"reference": b64(b"Dear diary")}, "not audio"),
        ({"src_audio": "a.wav"}, "name of its task"),
        (
            {
                "repaint": b64(as_file(SOURCE)),
                "span": [8, 9],
                "duration": None,
                "use_planner": None,
            },
            "span",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_mistake_is_refused_before_it_is_queued(server, fields, words):
    assert words in refusal(submit(server, **fields))


def test_jobs_report_queue_and_cancel_while_speech_goes_on(server, endless):
    first, second, third = (submit(server).json()["id"] for _ in range(3))
    refusal(submit(server), 429)
    eventually(lambda: server.http.get(f"/v1/songs/{first}").json()["stage"] == "rendering")
    assert server.http.get(f"/v1/songs/{third}").json()["status"] == "queued"
    assert "in_progress" in refusal(server.http.get(f"/v1/songs/{first}/content"))
    assert len(server.speech(max_frames=20).content) == 2 * 20 * 1920

    assert server.http.post(f"/v1/songs/{first}/cancel").json()["status"] == "cancelled"
    assert server.song_after(third, "queued")["status"] == "in_progress"
    server.http.delete(f"/v1/songs/{second}")
    eventually(lambda: server.metric("tonearm_jobs_total", status="cancelled") == 2)
    endless.set()
    assert server.song_after(third, "in_progress")["status"] == "completed"
    eventually(server.is_idle)


def test_a_song_that_fails_says_so(server, monkeypatch):
    def fail(*arguments):
        raise ModelError("It broke.")

    monkeypatch.setattr(rendering, "diffuse", fail)
    job = server.finished_song(submit(server))
    assert (job["status"], job["error"]["message"], job["outputs"]) == ("failed", "It broke.", [])


def test_a_silent_workers_job_goes_to_another_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(job_queue, "SILENT_SECONDS", -1)
    with closing(job_queue.JobQueue(1)) as jobs:
        id = jobs.submit("book", {"text": "Once"})["id"]
        (lost, order), (second, _) = jobs.claim(), jobs.claim()
        assert order == {"text": "Once"}
        jobs.finish(lost, [{"bytes": 0}])
        assert not jobs.report(lost) and jobs.report(second, "reading", 0.5)
        assert jobs.view("book", id)["progress"] == 0.5
        assert jobs.claim() and not jobs.claim()
        assert jobs.view("book", id)["status"] == "failed"


def test_old_jobs_and_replies_are_forgotten(monkeypatch):
    monkeypatch.setattr(job_queue, "MAX_KEPT_JOBS", 1)
    monkeypatch.setattr(job_queue, "MAX_KEPT_REPLIES", 1)
    with closing(job_queue.JobQueue(1)) as jobs:
        ids = [jobs.cancel("book", jobs.submit("book", None)["id"])["id"] for _ in range(2)]
        jobs.keep_reply("old", 1), jobs.keep_reply("new", 2), jobs.claim()
        assert (jobs.reply("old"), jobs.reply("new")) == (None, 2)
        assert [path.name for path in jobs._path().iterdir()] == ids[1:]
        with pytest.raises(Refusal, match="expired"):
            jobs.view("book", ids[0])
