"""Which tracks `transcribe` hears, and which files it and `align` write or keep."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import tiny_whisper
from support.recordings import RATE, movie
from support.tools import voiced

import tonearm
from tonearm import Audio, Error, notices
from tonearm.cli import cli
from tonearm.models.lfm3_audio import recognition
from tonearm.models.whisper import engine
from tonearm.transcripts.known_text import checked
from tonearm.transcripts.transcript import Segment, Transcript

QUICK = {"vad": False, "temperature": 0}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whisper.write_checkpoint(tmp_path_factory.mktemp("whisper") / "tiny")


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.setattr(engine, "MAX_TOKENS", 12)
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))
    (tmp_path / "work" / "b").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    Audio(voiced(1), 24_000).save("a.wav")
    Audio(voiced(2, pitch=300), 24_000).save("b/a.flac")
    Path("two.mkv").write_bytes(movie([voiced(3, RATE), voiced(1, RATE, 300)], default=1))


@pytest.fixture
def model(folder):
    with tonearm.load(folder, weights="fp32") as loaded:
        yield loaded


@pytest.fixture
def run(folder):
    command = ["transcribe", "-m", str(folder), "--no-vad", "--temperature=0", "--weights=fp32"]
    return lambda line: CliRunner().invoke(cli, [*command, *line.split()])


def names(folder):
    return sorted(path.name for path in Path(folder).iterdir())


def test_the_library_takes_the_main_track_any_other_or_all(model):
    main, first, both = (model.transcribe("two.mkv", track=t, **QUICK) for t in (None, 1, "all"))
    assert (round(main.duration), round(first.duration), round(both.duration)) == (1, 3, 3)
    assert "Only track 2" in main.notices[0] and not first.notices and not both.notices
    for number, own in ((1, first), (2, main)):
        texts = [s.text for s in both.segments if s.track == number]
        assert texts and texts == [s.text for s in own.segments]
    assert list(model.segments("two.mkv", track="all", **QUICK)) == both.segments


def test_a_caller_hears_that_a_file_holds_no_speech(model):
    Audio(np.zeros(RATE, "f4"), RATE).save("quiet.wav")
    with notices.collected() as told:
        assert not list(model.segments("quiet.wav"))
        assert list(model.segments("a.wav", **QUICK))
        model.transcribe_many(["missing.wav"], return_errors=True)
    assert told == [*model.transcribe("quiet.wav").notices] == ["No speech was found in quiet.wav."]


def test_the_command_takes_tracks(run):
    segments = json.loads(run("two.mkv --track ALL --format json").stdout)["segments"]
    assert {segment["track"] for segment in segments} == {1, 2}
    assert "track" not in json.loads(run("two.mkv --track 1 --format json").stdout)["segments"][0]
    assert run("a.wav --track all").stdout == run("a.wav").stdout


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("two.mkv --track 3", "has no sound track 3, only track 1"),
        ("two.mkv --track 0", "a number from 1, or all"),
        ("two.mkv --track 1 --live", "leave out --track"),
        ("a.wav --format srt --format txt -o a.vtt", "none of the formats"),
        ("a.wav --format json --format txt --width 30 -o out", "is for srt and vtt"),
    ],
)
def test_the_command_refuses(run, line, message):
    assert message in str(run(line).exception)


def test_every_format_is_written(run):
    assert run("a.wav --format srt --format txt --width 30 -o out").exit_code == 0
    assert names("out") == ["a.srt", "a.txt"]
    assert run("a.wav --format srt,json -o out/talk.json").exit_code == 0
    assert Path("out/talk.srt").read_text("utf-8").startswith("1\n00:")
    assert json.loads(Path("out/talk.json").read_bytes())["duration"] == 1
    srt, txt = (run(f"a.wav --format {format}").stdout for format in ("srt", "txt"))
    assert run("a.wav --format srt --format txt").stdout == f"==> srt <==\n{srt}==> txt <==\n{txt}"


def test_a_second_run_replaces_its_own_files_but_keeps_corrections(run, caplog):
    line = "a.wav b/a.flac -o out --format txt"
    run(line)
    first, second = Path("out/a.txt").read_bytes(), Path("out/a-2.txt").read_bytes()
    assert run(line).exit_code == 0
    Path("out/a.txt").write_text("corrected")
    Path("out/a-2.txt").unlink()
    assert run(line).exit_code == 0
    assert "a.txt is kept" in caplog.text and Path("out/a.txt").read_text() == "corrected"
    assert Path("out/a-2.txt").read_bytes() == second
    assert run(f"{line} --overwrite").exit_code == 0 and Path("out/a.txt").read_bytes() == first


def test_a_recording_whose_transcript_was_corrected_is_not_heard_again(run, monkeypatch):
    run("a.wav -o out")
    Path("out/a.txt").write_text("corrected")
    monkeypatch.setattr(tonearm, "load", lambda *_, **__: pytest.fail("loaded a model for nothing"))
    assert run("a.wav -o out").exit_code == 0


def test_without_receipts_only_a_file_that_would_change_is_a_failure(run):
    run("a.wav -o out")
    shutil.rmtree("../home/receipts")
    assert run("a.wav -o out").exit_code == 0
    shutil.rmtree("../home/receipts")
    Path("out/a.txt").write_text("mine")
    assert "1 transcript was not written" in str(run("a.wav -o out").exception)
    assert names("out") == ["a.txt"] and Path("out/a.txt").read_text() == "mine"


def test_align_writes_one_format_to_the_very_name_that_is_given(monkeypatch):
    monkeypatch.setattr(tonearm, "align", lambda *_, **__: Transcript([Segment(0, 1, "Hello")]))
    Path("said.txt").write_text("Hello")
    line = "align a.wav said.txt --format srt -o times"
    assert CliRunner().invoke(cli, line.split()).exit_code == 0
    assert Path("times").read_text("utf-8").startswith("1\n00:")


def test_lfm3_audio_takes_tracks_too(assistant, monkeypatch):
    # A tiny model never stops writing.
    monkeypatch.setattr(recognition, "transcribe", lambda _, clips, *__: ["Hello."] * len(clips))
    main, both = (assistant.transcribe("two.mkv", track=t, vad=False) for t in (None, "all"))
    assert (round(main.duration), round(both.duration)) == (1, 3)
    assert "Only track 2" in main.notices[0] and not both.notices
    assert {segment.track for segment in both.segments} == {1, 2}


def test_the_transcript_of_another_recording_with_that_stem_is_kept(run, monkeypatch):
    run("a.wav -o out --format json")
    assert "was not written" in str(run("b/a.flac -o out --format json").exception)
    assert json.loads(Path("out/a.json").read_bytes())["duration"] == 1
    monkeypatch.chdir(shutil.copytree(".", "../moved"))
    assert run("a.wav -o out --format json").exit_code == 0


def test_no_transcript_is_written_over_an_input(run, model):
    sound = shutil.copy("a.wav", "a.txt")
    assert "overwrite the input" in str(run("a.txt -o . --overwrite").exception)
    with pytest.raises(Error, match="overwrite the input"):
        model.transcribe(sound, **QUICK).save(sound)
    line = "align a.wav a.txt -o a.srt --format srt --format txt"
    assert "overwrite the input" in str(CliRunner().invoke(cli, line.split()).exception)
    assert Path(sound).read_bytes() == Path("a.wav").read_bytes()


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r\r\n"])
@pytest.mark.parametrize("times", ["00:00:01,000 --> 00:00:02,500", "0:0:1,0 --> 0:0:2,5"])
def test_only_the_words_of_subtitles_are_aligned(times, end):
    text = f"1\n{times}\n<i>Room</i>\n101.\n\n2\n{times}\n- Yes?\n- No.\n".replace("\n", end)
    assert checked(text) == "Room 101.\n\n- Yes?\n- No."
