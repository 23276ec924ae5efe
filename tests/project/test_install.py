"""One install of the wheel does everything, with only its own dependencies and no other program."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import urllib.request
import venv
from importlib.metadata import Distribution, distribution
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from support.tools import ROOT, eventually

import tonearm
from tonearm.audio.decode import read_audio

pytestmark = pytest.mark.slow
TEXT = "The boats lay still, and the tide was out."
PIP = [sys.executable, "-m", "pip", "--quiet"]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wheel")
    subprocess.run([*PIP, "wheel", "--no-deps", "--wheel-dir", folder, ROOT], check=True)
    return next(folder.glob("*.whl"))


def dependencies(package, found, extras=()):
    for wanted in map(Requirement, package.requires or ()):
        applies = not wanted.marker or any(
            wanted.marker.evaluate({"extra": extra}) for extra in ("", *extras)
        )
        if applies and (name := canonicalize_name(wanted.name)) not in found:
            found[name] = distribution(name)
            dependencies(found[name], found, wanted.extras)
    return found


@pytest.fixture(scope="module")
def install(wheel, tmp_path_factory):
    """A new environment's folders. Its dependencies are links to ours, to spare the download."""
    root = tmp_path_factory.mktemp("env")
    venv.create(root, symlinks=os.name == "posix")
    paths = sysconfig.get_paths("venv", {"base": root, "platbase": root})
    options = ["--no-deps", "--no-compile", "--ignore-installed"]
    subprocess.run([*PIP, "--python", root, "install", *options, wheel], check=True)
    packages = Path(paths["purelib"])
    for package in dependencies(Distribution.at(next(packages.glob("*.dist-info"))), {}).values():
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (packages / name).exists():
                (packages / name).symlink_to(package.locate_file(name))
    return Path(paths["scripts"]), packages


@pytest.fixture
def start(install, tmp_path, monkeypatch):
    """Starts the installed command, with nothing else on the PATH."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(install[0]))
    for name in ("PYTHONPATH", "NUMBA_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    assert not any(map(shutil.which, ("cc", "gcc", "cl", "ffmpeg", "espeak-ng")))

    def start(*arguments, **streams):
        words = [shutil.which("tonearm"), *map(str, arguments), "--device", "cpu"]
        return subprocess.Popen(words, **streams)

    return start


@pytest.fixture
def run(start):
    def run(*arguments, status=0):
        with start(*arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
            printed = process.stdout.read().decode(errors="replace")
        assert process.returncode == status and "Traceback" not in printed, printed
        return printed

    return run


def test_the_wheel_holds_the_whole_package_and_its_licences(wheel):
    names = ZipFile(wheel).namelist()
    files = (path for path in (ROOT / "src/tonearm").rglob("[!.]*") if path.is_file())
    expected = {
        path.relative_to(ROOT / "src").as_posix() for path in files if path.suffix != ".pyc"
    }
    ours = {name for name in names if ".dist-info/" not in name}
    assert ours == {name for name in expected if "__pycache__" not in name}
    licences = [name.partition(".dist-info/licenses/")[2] for name in names if name not in ours]
    assert "LICENSE" in licences and any("wavesurfer" in name for name in licences)


def test_it_speaks_transcribes_narrates_and_composes(run, ace):
    run("speak", TEXT, "--seed", 1, "-o", "said.mp3")
    printed = run("transcribe", "said.mp3")
    assert "tide was out" in printed and "Compiling" in printed
    Path("book.md").write_text(f"# The harbour\n\n{TEXT}")
    assert "Compiling" not in run("narrate", "book.md", "-o", "book.m4b")
    assert read_audio("book.m4b", 60).duration > 2
    run("compose", "waltz", "-m", ace, "--duration", 10, "-o", "song.flac")
    assert read_audio("song.flac", 60).duration == pytest.approx(10)


def test_it_serves_speech_and_the_studio(start):
    log, client = Path("log"), urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with log.open("w") as file, start("serve", "--port", 0, stderr=file) as server:
        try:
            eventually(lambda: "Ready." in log.read_text() or server.poll() is not None)
            assert "Ready." in log.read_text(), log.read_text()
            url = re.search(r"Listening on (\S+)", log.read_text())[1]
            assert b"studio/app.js" in client.open(url).read()
            assert client.open(f"{url}/studio/app.js").headers.get_content_subtype() == "javascript"
            body = json.dumps({"model": "tts-1", "voice": "alloy", "input": TEXT}).encode()
            assert read_audio(client.open(f"{url}/v1/audio/speech", body).read(), 60).duration > 2
        finally:
            server.terminate()


def test_only_piper_and_kokoro_need_the_gpl_phonemiser(run, install, checkpoint, lfm, request):
    with tonearm.load("en_US-ljspeech-medium") as tts:
        tts.speak(TEXT, seed=1).save("said.wav")
    link = install[1] / "piper"
    hidden = link.rename(link.with_name("uninstalled"))
    request.addfinalizer(lambda: hidden.rename(link))

    for model in ("en_US-ljspeech-medium", "kokoro"):
        assert "piper-tts" in run("speak", TEXT, "-m", model, "-o", "a.wav", status=1)
    clone = ["-m", checkpoint("0.6B-Base"), "--clone", "said.wav"]  # Whisper listens to that.
    run("speak", "It cost $5.", *clone, "--max-frames", 4, "-o", "clone.wav")
    run("chat", "Hello.", "-m", lfm, "--max-tokens", 6, "--max-frames", 4, "-o", ".")
    assert all(read_audio(name, 60).duration for name in ("clone.wav", "reply-1.wav"))
