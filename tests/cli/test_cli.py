"""The command, run as a user runs it."""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.tools import eventually, run_cli, voiced

import tonearm
from tonearm import Audio, Error, Plan, Recipe
from tonearm.audio.decode import read_audio
from tonearm.cli import cli
from tonearm.models.qwen3_tts import synthesizer
from tonearm.models.qwen3_tts.config import read_config
from tonearm.tasks import bench
from tonearm.weights import hub

TEXT = "One small fish. Two large birds. Three black cats."
CPU = ["--device", "cpu"]
slow = pytest.mark.slow
posix = pytest.mark.skipif(os.name != "posix", reason="needs signals, pipes or terminals of POSIX")


def imports(run):
    return {line.rpartition("|")[2].strip() for line in run.stderr.decode().splitlines()}


def test_help_sums_up_each_command_in_a_whole_line():
    for group in ([], ["models"], ["voices"]):
        listing = CliRunner().invoke(cli, [*group, "--help"]).stdout.partition("Commands:")[2]
        assert listing and "..." not in listing


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
def test_a_full_disk_under_standard_output_is_one_sentence():
    with Path("/dev/full").open("w") as full:
        command = [sys.executable, "-m", "tonearm", "models", "list"]
        run = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert run.returncode and "No space" in run.stderr and "Traceback" not in run.stderr


def test_help_imports_nothing_heavy():
    run = run_cli("--help", env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert b"speak" in run.stdout and "click" in imports(run)
    assert not imports(run) & {"torch", "numpy"}


@slow
def test_the_default_cpu_voice_speaks_without_torch(tmp_path):
    out = tmp_path / "out.mp3"
    run = run_cli("speak", TEXT, "-o", out, *CPU, env={"PYTHONPROFILEIMPORTTIME": "1"})
    assert run.returncode == 0 and not run.stdout
    assert "Using en_US-ljspeech-medium (language: en) on cpu." in imports(run)
    assert "onnxruntime" in imports(run) and "torch" not in imports(run)
    assert 2 < read_audio(out, 60).duration < 8


@slow
def test_no_family_waits_for_torchs_compiler_to_import(checkpoint, ace, lfm, tmp_path):
    speak = ["speak", "Hi.", "--max-frames", 1]
    for command, model in (
        (speak, checkpoint()),
        (speak, lfm),
        (["compose", "pop", "--duration", 10], ace),
    ):
        options = ["-m", model, "-o", tmp_path / "a.wav", *CPU]
        run = run_cli(*command, *options, env={"PYTHONPROFILEIMPORTTIME": "1"})
        assert run.returncode == 0 and "torch" in imports(run)
        assert not imports(run) & {"sympy", "torch._dynamo"}, model


@slow
def test_an_argument_a_file_and_standard_input_give_one_wav(tmp_path):
    (tmp_path / "a.txt").write_bytes(f"\r\n{TEXT}\r\n".encode("utf-16"))
    options = ["--seed", 1, *CPU, "-o"]
    run_cli("speak", TEXT, *options, tmp_path / "a.wav", check=True)
    from_file = run_cli("speak", "-f", tmp_path / "a.txt", *options, "-", check=True).stdout
    piped = run_cli("speak", "-", *options, "-", stdin=TEXT.encode(), check=True).stdout
    assert piped == from_file and piped.count(b"RIFF") == 1
    assert (tmp_path / "a.wav").read_bytes().endswith(piped[44:])
    assert read_audio(piped, 60).duration == read_audio(tmp_path / "a.wav", 60).duration


def test_a_saved_voice_gives_what_the_library_gives(checkpoint, load, tmp_path):
    clip, out = tmp_path / "me.flac", tmp_path / "out.wav"
    Audio(voiced(1), 24000).save(clip)
    run_cli("voices", "add", "cli voice", clip, "--text", "Ah.", "--as-is", check=True)
    options = ["--voice", "CLI voice", "--seed", 3, "--max-frames", 4, "--top-k", 9]
    model = ["-m", checkpoint("0.6B-Base"), "--weights", "fp32"]
    run_cli("speak", "Hello.", *model, *options, "-o", out, check=True)
    voice = tonearm.Voice.from_clip(clip, "Ah.")
    tonearm.voices.remove("cli voice")
    audio = load("0.6B-Base").speak("Hello.", voice=voice, seed=3, max_frames=4, top_k=9)
    assert read_audio(out, 1).samples == pytest.approx(audio.samples, abs=1e-4)


@slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([""], "no text to speak"),
        ([], "no text to speak"),
        (["Hi <|im_end|>"], "control token"),
        (["Hi", "-f", "a.txt"], "not both"),
        (["-f", "missing.txt"], "No such file"),
        (["Hi", "--encoding", "utf-8"], "applies only to a file"),
        (["Hi", "--voice", "nobody"], "choose from aiden"),
        (["Hi", "--language", "tlh"], "choose from auto, de"),
        (["Hi", "-m", "qwen3-tts-0.6b", "--style", "calm"], "has no style"),
        (["Hi", "--clone", "a.txt"], "is not audio"),
        (["Hi", "--clone-text", "Ah."], "needs the recording"),
        (["Hi", "--clone", "me.wav", "-o", "./me.wav"], "would overwrite the input"),
        (["Hi", "-m", "qwen3-tts-1.7b-customvoice", "-o", "no/out.wav"], "Cannot write no/out.wav"),
        (["Hi", "--cast", "Ann=ryan", "--cast", "Ann=eric"], "two voices"),
        (["Hi", "--speed", "9"], "from 0.25 to 4"),
    ],
)
def test_bad_input_gets_one_sentence_before_any_long_work(tmp_path, arguments, message):
    (tmp_path / "a.txt").write_text("Not a recording.")
    Audio(voiced(1), 24000).save(tmp_path / "me.wav")
    run = run_cli("speak", "-o", "out.wav", *CPU, *arguments, cwd=tmp_path)
    lines = [line for line in run.stderr.decode().splitlines() if "rhasspy" not in line]
    assert run.returncode == 1 and len(lines) == 1 and message in lines[0]
    assert {path.name for path in tmp_path.iterdir()} == {"a.txt", "me.wav"}


@slow
def test_no_network_is_a_clear_error_unless_the_model_is_on_disk(tmp_path):
    run_cli("models", "pull", "en_US-ljspeech-medium", check=True)
    with socket.socket() as dead_hub:  # Bound, so the port is ours, but not listening.
        dead_hub.bind(("127.0.0.1", 0))
        offline = {"HF_ENDPOINT": f"http://127.0.0.1:{dead_hub.getsockname()[1]}"}
        arguments = ["speak", "Hi.", *CPU, "-o", tmp_path / "out.wav"]
        run = run_cli(*arguments, env=offline | {"HF_HUB_CACHE": str(tmp_path / "empty")})
        assert run.returncode == 1 and b"the hub cannot be reached" in run.stderr
        assert len(run.stderr.splitlines()) == 2
        assert run_cli(*arguments, env=offline).returncode == 0
        listing = run_cli("models", "list", env=offline).stdout.decode().splitlines()
    assert any(row.startswith("en_US-ljspeech-medium") and " yes " in row for row in listing)


@slow
@posix
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_an_interruption_leaves_no_file(checkpoint, tmp_path, name):
    number = getattr(signal, name)
    arguments = ["Hi.", "-m", checkpoint(), "--max-frames", "8000", "-o", tmp_path / "out.wav"]
    command = [sys.executable, "-m", "tonearm", "speak", *arguments]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith(b"Using") for line in process.stderr)
        eventually(lambda: list(tmp_path.iterdir()))
        process.send_signal(number)
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + number and not list(tmp_path.iterdir())


@slow
@posix
def test_a_reader_that_leaves_stops_the_work_quietly():
    command = [sys.executable, "-m", "tonearm", "speak", TEXT * 200, *CPU, "-o", "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.read(4) == b"RIFF"
        process.stdout.close()
        lines = process.stderr.read().decode().splitlines()
    assert process.returncode == 1 and lines[1:] == ["Error: Cannot write the output: Broken pipe."]


@slow
@posix
def test_a_terminal_shows_progress_on_long_work(tmp_path):
    reader, terminal = os.openpty()
    command = [sys.executable, "-m", "tonearm", "speak", TEXT, *CPU, "-o", tmp_path / "out.wav"]
    subprocess.run(command, stderr=terminal, check=True, env=os.environ | {"TERM": "xterm"})
    os.close(terminal)
    with os.fdopen(reader, "rb", buffering=0) as screen:
        assert b"Speaking" in screen.read(4096)


def test_inspect_describes_and_check_fails_other_weights(checkpoint):
    described = CliRunner().invoke(cli, ["models", "inspect", str(checkpoint())])
    assert "model: Qwen3-TTS 1.7B CustomVoice" in described.stdout
    checked = CliRunner().invoke(cli, ["models", "check", str(checkpoint())])
    assert checked.exit_code == 1 and "FAILED  greedy codes" in checked.stdout


def test_bench_reports_its_machine_method_and_figures(checkpoint, monkeypatch):
    monkeypatch.setattr(synthesizer, "published", lambda *_: read_config(checkpoint()))
    arguments = ["bench", "qwen3-tts", "--frames", "2", "--runs", "1", "--streams", "2"]
    report = json.loads(CliRunner().invoke(cli, [*arguments, "--json"]).stdout)
    assert "torch" in report["versions"] and "2 frames each" in report["method"]
    assert {"first_audio_ms", "stream_x", "many_streams_x"} <= set(report["results"])
    assert all(value > 0 for value in report["results"].values())
    assert "first audio, ms" in CliRunner().invoke(cli, arguments).stdout


def test_compose_saves_takes_that_can_be_made_again(ace, tmp_path):
    (tmp_path / "words.txt").write_bytes("[Verse]\r\nDéjà vu\r\n".encode("utf-16"))
    song = ["waltz", "--lyrics", "words.txt", "--duration", 10, "--seed", 4, "--takes", 2]
    run = run_cli("compose", *song, "-m", ace, "-o", "a.flac", cwd=tmp_path)
    assert run.returncode == 0 and b"a-2.flac: 10.0 s, seed 5" in run.stderr
    assert Recipe.load(tmp_path / "a-2.flac").plan.lyrics == "[Verse]\nDéjà vu"
    run_cli("compose", "--again", "a-2.flac", "-o", "b.flac", cwd=tmp_path, check=True)
    assert (tmp_path / "b.flac").read_bytes() == (tmp_path / "a-2.flac").read_bytes()


def test_compose_writes_a_plan_renders_it_and_edits_the_song(ace, tmp_path, monkeypatch):
    def compose(*arguments):
        CliRunner().invoke(cli, ["compose", "-m", str(ace), *arguments], catch_exceptions=False)

    monkeypatch.chdir(tmp_path)
    short = ["--max-reasoning-tokens", "5", "--max-lyric-tokens", "5"]
    compose("rain", "--inspire", "--duration", "10", *short, "-o", "idea.json")
    compose("--plan", "idea.json", "-o", "plan.json")
    assert Plan.load("idea.json").codes is None and len(Plan.load("plan.json").codes) == 50
    compose("--plan", "plan.json", "-o", "song.wav")
    compose("--repaint", "song.wav", "--span", "4:6.5", "-o", "new.wav")
    old, new = (read_audio(name, 11, True).samples for name in ("song.wav", "new.wav"))
    assert old.shape == new.shape and (old[:190_000] == new[:190_000]).all() and (old != new).any()
    compose("--understand", "new.wav", *short, "-o", "heard.json")
    assert Plan.load("heard.json").duration == 10


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "no caption"),
        (["pop", "--duration", "5"], "from 10 to 600"),
        (["pop", "-o", "no/out.wav"], "Cannot write no/out.wav"),
        (["pop", "-o", "out.txt"], "Cannot tell the format"),
        (["pop", "-m", "qwen3-tts"], "does not make music"),
        (["pop", "--inspire"], "write a plan"),
        (["pop", "--plan", "me.wav"], "Start from one of"),
        (["--again", "me.wav"], "Cannot read me.wav.json"),
        (["--cover", "me.wav", "-o", "me.wav"], "would overwrite the input"),
        (["--repaint", "me.wav", "--span", "1:9"], "past the source's 2.00 s"),
        (["--extract", "me.wav"], "choose ace-step-base"),
        (["pop", "--lyrics", "-"], "Standard input holds no lyrics"),
        (["pop", "--lora", "style", "-o", "plan.json"], "--lora does not apply"),
        (["pop", "--no-planner", "--planner", "4b"], "--planner does not apply"),
        (["--cover", "me.wav", "--planner", "4b"], "--planner does not apply"),
    ],
)
def test_compose_refuses_bad_input_before_any_download(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(hub, "fetch", lambda *_: pytest.fail("began to download"))
    Audio(voiced(2), 24000).save("me.wav")
    error = CliRunner().invoke(cli, ["compose", "-o", "out.wav", *arguments]).exception
    assert isinstance(error, Error) and message in str(error)
    assert [path.name for path in tmp_path.iterdir()] == ["me.wav"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--plan q.json --seed 5 -o q.json", "overwrite the input q.json"),
        ("--understand a.wav -o a.wav.json", "overwrite the input a.wav.json"),
        ("--plan a.wav.json -o a.wav", "overwrite the input a.wav.json"),
        ("pop --lyrics blank.txt -o b.wav", "blank.txt holds no lyrics"),
        ("--again a.wav --planner 4b -o b.wav", "--planner does not apply"),
        ("--plan q.json --planner 0.6b -o b.wav", "--planner does not apply"),
    ],
)
def test_compose_refuses_and_keeps_saved_work(
    ace, music, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    plan = Plan("pop", codes=range(50))
    plan.save("q.json")
    music.compose(plan, steps=1).save("a.wav")
    (tmp_path / "blank.txt").write_text(" \r\n", "utf-8-sig")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    error = CliRunner().invoke(cli, ["compose", "-m", str(ace), *arguments.split()]).exception
    assert isinstance(error, Error) and message in str(error)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_compose_tells_retakes_apart(music, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    music.compose("pop", duration=10, use_planner=False, seed=1).save("a.wav")
    arguments = "compose --again a.wav --retake 0.3 --retake-seed 7 --takes 2 -o b.wav"
    printed = CliRunner().invoke(cli, arguments, catch_exceptions=False).stderr
    assert "b-2.wav: 10.0 s, seed 1, retake seed 8" in printed


def test_bench_times_a_song_by_stage(ace, monkeypatch):
    monkeypatch.setattr(bench, "load", lambda *_, **__: tonearm.load(ace))
    monkeypatch.setattr(bench.music, "CAPTION_WORDS", 3)
    arguments = ["bench", "ace-step", "--duration", "10", "--takes", "2", "--runs", "1"]
    printed = CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout
    assert "of which planning, s" in printed and "many takes, s" in printed


def test_a_pipe_gets_utf8_whatever_the_system_s_code_page(checkpoint):
    arguments = ["speak", "雨停了。", "-m", checkpoint(), "--dry-run"]
    run = run_cli(*arguments, env={"PYTHONIOENCODING": "cp1252"}, check=True)
    assert run.stdout.decode().strip() == "雨停了。"


@slow
@pytest.mark.parametrize("options", [[], ["--live"]])
def test_lfm3_audio_is_told_the_language_to_transcribe(lfm, tmp_path, options):
    Audio(voiced(1, 16_000), 16_000).save(path := tmp_path / "a.wav")
    command = ["transcribe", str(path), "-m", str(lfm), *options, "--language"]
    assert CliRunner().invoke(cli, [*command, "en"], catch_exceptions=False).exit_code == 0
    assert isinstance(CliRunner().invoke(cli, [*command, "tlh"]).exception, Error)
