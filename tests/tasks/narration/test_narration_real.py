"""Long speech and narration with the real Piper and Whisper, and the command."""

import random
import subprocess
import sys

import jiwer
import numpy as np
import pytest
from support import faults
from support.tools import eventually, run_cli

import tonearm
from tonearm import Audio
from tonearm.audio.loudness import envelope, rms
from tonearm.models.piper.synthesizer import Synthesizer
from tonearm.tasks.checking.checker import Checker, said_words
from tonearm.text.pieces import Piece

pytestmark = pytest.mark.slow
VOICE = "en_US-ljspeech-medium"
SENTENCE = "When the rain had stopped we walked home, and the key was under the blue flowerpot."
PASSAGE = (
    "The last train had left before we reached the station, so we turned back toward the village. "
    "My brother carried the heavy bag, and I carried the lamp. Neither of us said very much. "
    "The road climbed slowly through a wood, crossed a narrow bridge, and came out beside the old "
    "school where our mother used to teach. Somebody had painted the door green since our last "
    "visit. We stopped there for a while to share the bread and cheese that we had saved from "
    "lunch. A dog barked at us from a farm across the valley, and another one answered it. "
    "Then the wind began to rise, and the first drops of water fell on the back of my hand. "
    "We waited under a tree for nearly an hour, telling each other stories about the people who "
    "had lived in those houses when we were children. Most of them had moved to the city long ago. "
    "The baker was still there, and so was the woman who kept the post office, but the doctor had "
    "sold his garden to a stranger. I wondered whether anyone would remember our names in the "
    "morning, or whether we would have to explain ourselves at every door. My brother thought that "
    "it did not matter, because we were only staying until the end of the week, and there was "
    f"plenty of work to keep us busy until then. {SENTENCE} "
)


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


def pitch_of(audio):
    """The median of its loud frames' strongest periods, in Hz."""
    frames = audio.samples[: len(audio.samples) // 1024 * 1024].reshape(-1, 1024)
    frames = frames[frames.std(1) > audio.samples.std()]
    echoes = np.fft.irfft(np.abs(np.fft.rfft(frames, 2048)) ** 2)
    shortest, longest = audio.rate // 400, audio.rate // 70
    return audio.rate / np.median(shortest + echoes[:, shortest:longest].argmax(1))


def test_a_long_line_keeps_its_pace_its_voice_and_its_last_word(piper, whisper):
    sentences = list(piper.stream(PASSAGE * 5, seed=1))
    assert len(PASSAGE.split()) >= 250 and len(PASSAGE * 5) > 6000 and len(sentences) == 70
    first, last = Audio.join(sentences[:14]), Audio.join(sentences[-14:])
    assert first.duration > 60 and last.duration == pytest.approx(first.duration, rel=0.1)
    for minute in (first, last):
        heard = said_words(whisper.transcribe(minute, language="en").text, "en")
        assert jiwer.wer(" ".join(said_words(PASSAGE, "en")), " ".join(heard)) < 0.04
        assert "".join(heard).endswith("flowerpot")
    assert pitch_of(last) == pytest.approx(pitch_of(first), rel=0.05)
    assert np.ptp([20 * np.log10(rms(sentence.samples)) for sentence in sentences]) < 2


def test_fragments_are_gathered_into_one_sentence(piper):
    fragments = ["When the rain stopped,", " we walked home."]
    (chunk,) = piper.stream(iter(fragments), seed=1)
    np.testing.assert_array_equal(chunk.samples, piper.speak("".join(fragments), seed=1).samples)


def test_pauses_are_heard_after_a_heading_and_an_ellipsis_but_not_within_a_name(piper):
    def longest_pause(text):
        audio = piper.speak(text, temperature=0)
        levels = envelope(audio.samples, audio.rate)
        return np.diff(np.flatnonzero(levels > 0.03 * levels.max())).max() / 100

    assert longest_pause("Chapter Two\n\nWe paid.") > 0.6
    assert longest_pause("Well… fine.") > 0.2 > longest_pause("Dr. A. B. Vale paid 3.50.")


def test_markup_is_not_heard_and_symbols_are_a_short_silence(piper, whisper):
    heard = whisper.transcribe(piper.speak("**Done** ✅ and `ready`", seed=1), language="en")
    assert said_words(heard.text, "en") == ["done", "and", "ready"]
    for audio in piper.speak_many(["🙂", "* * *"]):
        assert audio.duration == pytest.approx(0.25, abs=0.001) and not audio.samples.any()
    for text in ("", "   "):
        with pytest.raises(tonearm.Error, match="no text to speak"):
            piper.speak(text)


def test_an_english_voice_refuses_another_language_unless_it_is_told_to_try(piper):
    french = "Le train de nuit part à dix heures, et il arrive dans la matinée."
    for text in (french, iter([french]), "雨停了。"):
        with pytest.raises(tonearm.Error, match="not seem to be in English"):
            piper.speak(text)
    for english in ("Yes.", "This is what they said about the train, and that was that. " * 2):
        good, bad = piper.speak_many([english, french], return_errors=True)
        assert good.duration and "not seem to be in English" in str(bad)
    assert piper.preview(french, language="en")
    assert piper.preview("José Núñez, Ludwig van Beethoven, Zoë de Vries")


def test_a_take_that_swallows_its_last_words_is_made_again(piper, whisper, tmp_path, monkeypatch):
    def swallow(self, request, take, run):
        take.piece = Piece(0, 0, next(texts))
        return say(self, request, take, run)

    say, texts = Synthesizer._say, iter([SENTENCE.replace(" blue flowerpot", ""), SENTENCE])
    monkeypatch.setattr(Synthesizer, "_say", swallow)
    output = tmp_path / "book.wav"
    report = tonearm.narrate(SENTENCE.encode(), output, model=piper, check=whisper, seed=1)
    assert (report.remade, report.doubts) == (1, [])
    assert whisper.transcribe(output, language="en").text.replace(" ", "").endswith("flowerpot.")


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
