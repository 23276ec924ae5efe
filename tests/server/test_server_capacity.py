"""A server at the edges of what it takes: a large upload, a full disk and a full voice store."""

import shutil
import struct
import sys

import psutil
import pytest
from support.narration import ended
from support.serving import as_file, command, from_pcm, refusal, served
from support.tools import eventually, voiced

import tonearm
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.files import data_folder
from tonearm.server.routes.voices import MAX_SAVED
from tonearm.server.settings import MAX_CLIP

pytestmark = pytest.mark.slow
SAID = "The harbour was quiet in the morning."


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))


def write_large_wav(path, speech):
    """Over the limit of what is held whole: stereo at 192 kHz, silent until the speech ends it."""
    rate, width = 192_000, 8
    ending = speech.resample(rate).samples.repeat(2).astype("<f4").tobytes()
    size = MAX_CLIP + len(ending)
    format = struct.pack("<IHHIIHH", 16, 3, 2, rate, rate * width, width, 32)
    with path.open("wb") as file:
        file.write(b"RIFF%sWAVEfmt %s" % (struct.pack("<I", size + 36), format))
        file.write(b"data" + struct.pack("<I", size))
        file.seek(MAX_CLIP, 1)
        file.write(ending)
    return MAX_CLIP / rate / width


def test_an_upload_over_256_mb_is_transcribed_but_refused_as_a_sample(tmp_path):
    with served(models=[DEFAULT_PIPER, "whisper-tiny"], device="cpu") as server:
        speech = from_pcm(server.speech(input=SAID, seed=1).content)
        start = write_large_wav(path := tmp_path / "large.wav", speech)
        with path.open("rb") as file:
            reply = server.http.post("/v1/transcripts", files={"file": file})
            job = ended(server, reply.headers["location"])
            (segment,) = server.http.get(job["outputs"][0]["url"]).json()["segments"]
            assert "quiet in the morning" in segment["text"]
            assert segment["start"] == pytest.approx(start, abs=0.5)
            reply = server.http.post("/v1/audio/voices", files={"file": file}, data={"name": "me"})
            assert "256 MB" in refusal(reply, 413)


@pytest.mark.skipif(sys.platform != "linux", reason="limits another process's files")
def test_a_full_disk_is_named_and_the_server_works_again_after_it(tmp_path, monkeypatch):
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(temporary))
    short, long = (as_file(tonearm.Audio(voiced(seconds), 24000)) for seconds in (3, 30))
    requests = [
        ("/v1/audio/conversions", {"files": {"file": short + short}}),
        ("/v1/audio/transcriptions", {"files": {"file": long}}),  # The upload itself waits on disk.
        ("/v1/transcripts", {"files": {"file": short}}),
        ("/v1/books", {"files": {"file": ("book.txt", f"{SAID}\n\n".encode() * 2000)}}),
        ("/v1/audio/speech", {"json": {"input": SAID, "response_format": "flac"}}),
        ("/v1/audio/speech", {"json": {"input": SAID, "response_format": "pcm", "stream": False}}),
    ]
    with command(log := tmp_path / "log", "-m", DEFAULT_PIPER, "--device", "cpu") as server:
        process = psutil.Process(server.process.pid)
        process.rlimit(psutil.RLIMIT_FSIZE, (16_000, psutil.RLIM_INFINITY))
        for path, body in requests:
            message = refusal(server.http.post(path, **body), 507)
            assert message == "The server cannot write to its disk: File too large."
        assert server.speech().status_code == 200  # A stream needs no disk.
        eventually(server.is_idle)
        assert not list(temporary.glob("*/files/*"))
        assert not server.http.get("/v1/books").json()["data"]
        process.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY,) * 2)
        assert all(server.http.post(path, **body).is_success for path, body in requests[3:])
    assert "could not write" in log.read_text() and "Traceback" not in log.read_text()


def test_a_thousand_saved_voices_are_listed_and_speak_and_one_more_is_refused(checkpoint):
    sample = tonearm.Audio(voiced(4), 24000)
    tonearm.voices.add("voice 0", tonearm.Voice.from_clip(sample, "Some words."))
    first = data_folder() / "voices" / "voice 0.json"
    for number in range(1, MAX_SAVED):
        shutil.copy(first, first.with_stem(f"voice {number}"))
    with served(models=[f"{checkpoint('1.7B-Base')}"], weights="fp32") as server:
        listed = server.http.get("/v1/audio/voices").json()["voices"]
        assert sum(voice["type"] == "audio_sample" for voice in listed) == MAX_SAVED
        assert server.speech(voice="voice 999", max_frames=1).status_code == 200
        assert len(refusal(server.speech(voice="voice 1000"))) < 500
        upload = {"files": {"file": as_file(sample)}, "data": {"name": "one more"}}
        assert "1,000" in refusal(server.http.post("/v1/audio/voices", **upload), 413)
        assert server.http.delete("/v1/audio/voices/voice 7").json()["deleted"]
        assert len(server.http.get("/v1/audio/voices").json()["voices"]) == len(listed) - 1
    shutil.rmtree(first.parent)
