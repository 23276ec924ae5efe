"""Narration with the real Piper and Whisper, and the command."""

import random
import subprocess
import sys

import numpy as np
import pytest
from support import faults
from support.tools import eventually, run_cli

import tonearm
from tonearm.tasks.narration.checking import Checker
from tonearm.text.pieces import Piece

pytestmark = pytest.mark.slow
VOICE = "en_US-ljspeech-medium"
SENTENCE = "When the rain had stopped we walked home, and the key was under the blue flowerpot."


@pytest.fixture(scope="module")
def piper():
    with tonearm.load(VOICE) as tts:
        yield tts


@pytest.fixture(scope="module")
def whisper():
    with tonearm.load("whisper-base") as model:
        yield model


def test_planted_faults_are_caught_and_a_good_take_passes(piper, whisper):
    draws = np.random.default_rng(0)
    kinds = ["none", *faults.KINDS]
    takes = [(Piece(0, 0, SENTENCE), faults.plant(kind, piper, SENTENCE, draws)) for kind in kinds]
    verdicts = Checker(whisper, "en").check(takes, lambda _: None)
    assert [kind for kind, v in zip(kinds, verdicts, strict=True) if not v.fault] == ["none"]


def test_a_checked_book_says_its_text(piper, whisper, tmp_path):
    book = f"It cost $2.4 million on 3 May at 6:05 pm.\n\n{SENTENCE}".encode()
    report = tonearm.narrate(book, tmp_path / "book.m4b", model=piper, check=whisper, seed=1)
    assert (report.made, report.doubts) == (2, [])
    heard = whisper.transcribe(tmp_path / "book.m4b", language="en").text
    assert "2.4 million" in heard and heard.replace(" ", "").endswith("flowerpot.")


def test_a_run_that_is_killed_again_and_again_gives_the_same_book(piper, tmp_path):
    book, output, folder = tmp_path / "book.md", tmp_path / "a.m4b", tmp_path / "a.pieces"
    book.write_text("".join(f"# Day {n}\n\nIt rained for {n} hours.\n\n" for n in range(2, 12)))
    arguments = ["narrate", book, "-o", output, "-m", VOICE, "--seed", "7", "--no-check"]
    tonearm.narrate(book, tmp_path / "b.m4b", model=piper, check=False, seed=7)
    expected = (tmp_path / "b.m4b").read_bytes()
    for count in sorted(random.Random(0).sample(range(1, 21), 3)):
        with subprocess.Popen([sys.executable, "-m", "tonearm", *arguments]) as run:
            eventually(lambda count=count: len(list(folder.glob("*.wav"))) >= count)
            run.kill()
        assert not output.exists() or output.read_bytes() == expected
    assert run_cli(*arguments).returncode == 0
    assert output.read_bytes() == expected and not list(tmp_path.rglob("*.part"))

    book.write_text(book.read_text().replace("rained for 5", "snowed for 5"))
    assert b"1 made in this run" in run_cli(*arguments).stderr


def test_a_dry_run_shows_what_will_be_said_and_writes_nothing(tmp_path):
    names = tmp_path / "names.txt"
    names.write_text("Vale = Vail\n")
    book = b"CHAPTER IV. THE BOATS\n\nAnn: Dr. Vale paid $3.\n\nCHAPTER V\n\nThe end of the day."
    options = ["--pronunciations", names, "--cast", "Ann=en_US-john-medium", "--title", "Rope"]
    run = run_cli(
        "narrate", "-", "--dry-run", "--device", "cpu", *options, stdin=book, cwd=tmp_path
    )
    assert [line.strip() for line in run.stdout.decode().splitlines() if line] == [
        "Rope",
        "== 1. CHAPTER IV. THE BOATS",
        "1  Narrator: Chapter four.",
        "2  Narrator: [pause 0.3s] The Boats.",
        "3  Ann: [pause 1.2s] Doctor Vail paid three dollars.",
        "== 2. CHAPTER V",
        "4  Narrator: Chapter five.",
        "5  Narrator: [pause 1.2s] The end of the day.",
    ]
    assert list(tmp_path.iterdir()) == [names]
