"""The check of whole speech, with a stand-in voice and with faults planted in Piper's."""

import io
import threading
from collections import defaultdict

import numpy as np
import pytest
from click.testing import CliRunner
from support.books import StandIn
from support.speaking import PIPER, Tones, let_piper_slip
from support.tools import eventually

import tonearm
from tonearm import Error, notices
from tonearm.cli import cli
from tonearm.models.qwen3_tts.synthesizer import Synthesizer as Qwen
from tonearm.tasks.speech import listeners

KEY = "We looked all morning, and the key was under the blue flowerpot."
TEXT = f"It rained all night. {KEY} Then we went in."
WIRE = "You must never touch the red wire."
CUTS = [KEY[:13], KEY[:43], KEY[:21], KEY[:29]]


@pytest.fixture
def voice(monkeypatch):
    """It is also the default Whisper."""
    voice = StandIn()
    voice.close = lambda: None
    monkeypatch.setattr(listeners, "load", lambda *_, **__: voice)
    return voice


@pytest.fixture(scope="module")
def piper():
    with tonearm.load(PIPER) as tts:
        yield tts


def slipping(*takes):
    """What the first takes of `KEY` say."""
    return lambda text, attempt: takes[attempt] if text == KEY and attempt < len(takes) else text


def test_good_speech_is_heard_once_and_is_the_same_as_unchecked(voice):
    audio = voice.speaker.speak(TEXT, seed=1)
    assert (voice.heard, len(voice.said), audio.doubts) == (3, 3, ())
    assert np.array_equal(audio.samples, voice.speaker.speak(TEXT, seed=1, check=False).samples)


@pytest.mark.parametrize("faults", [[KEY[:-20]], [None, KEY[20:]], [KEY[20:], None]])
def test_a_faulty_take_is_made_again(voice, faults):
    expected = voice.speaker.speak(TEXT, check=False).duration
    voice.slip, voice.said = slipping(*faults), []
    audio = voice.speaker.speak(TEXT)
    assert (audio.duration, audio.doubts) == (expected, ())
    assert voice.said.count(KEY) == len(faults) + 1


@pytest.mark.parametrize("speed", [1, 2])
def test_the_best_of_bad_takes_is_kept_with_its_doubt(voice, speed):
    first = voice.speaker.speak("It rained all night.").duration
    voice.slip = slipping(*CUTS)
    with notices.collected() as told:
        (doubt,) = voice.speaker.speak(TEXT, speed=speed).doubts
    assert (doubt.text, doubt.fault, doubt.heard) == (KEY, "stops early", CUTS[1])
    assert doubt.start == pytest.approx((first + 0.22) / speed, abs=0.001)
    assert doubt.end - doubt.start == pytest.approx(43 / 16 / speed, abs=0.07)
    assert told == [
        f"The speech stops early at {doubt.start:.1f} s: {KEY!r} was heard as {CUTS[1]!r}."
    ]


def test_files_batches_and_arriving_text_are_checked_too(voice, tmp_path):
    voice.slip = lambda text, attempt: KEY[:20] if text == KEY else text
    tts = voice.speaker
    assert [len(audio.doubts) for audio in tts.speak_many(["All is well.", TEXT])] == [0, 1]
    for doubts in (
        tts.speak_to(tmp_path / "a.wav", TEXT),
        tts.speak_to(io.BytesIO(), TEXT),
        tts.speak(iter(TEXT)).doubts,
    ):
        assert [doubt.text for doubt in doubts] == [KEY]


def test_a_piece_that_always_runs_away_is_still_an_error_after_four_takes(voice):
    voice.slip = slipping(*[None] * 9)
    with pytest.raises(tonearm.RunawayError, match="4 attempts"):
        voice.speaker.speak(TEXT)
    assert voice.said.count(KEY) == 4


def test_what_turns_the_check_off(voice):
    voice.speaker.speak(TEXT, check=False)
    voice.speaker.speak(TEXT, max_frames=100)
    list(voice.speaker.stream(TEXT))
    voice.may_skip_words = False
    voice.speaker.speak(TEXT)
    assert not voice.heard
    voice.speaker.speak(TEXT, check=True)
    assert voice.heard == 3


def test_a_check_that_cannot_be_had_is_refused(voice):
    with pytest.raises(Error, match="A stream cannot be checked"):
        voice.speaker.stream(TEXT, check=True)
    with pytest.raises(Error, match="max_frames cuts cannot be checked"):
        voice.speaker.speak(TEXT, check=True, max_frames=9)
    for other in ("wav2vec2", 0):
        with pytest.raises(Error, match="The check needs a whisper model"):
            voice.speaker.speak(TEXT, check=other)
    assert not voice.said


def test_without_whisper_speech_says_that_it_is_unchecked_unless_the_check_was_asked_for(
    voice, monkeypatch
):
    def offline(*_, **__):
        raise Error("The hub cannot be reached.")

    monkeypatch.setattr(listeners, "load", offline)
    with notices.collected() as told:
        assert voice.speaker.speak(TEXT).duration
    assert told == ["The speech is not checked, so it may lack words. The hub cannot be reached."]
    with pytest.raises(Error, match="cannot be reached"):
        voice.speaker.speak(TEXT, check=True)


@pytest.mark.parametrize(
    ("text", "takes_differ", "expected"),
    [
        ("Chapter three.", True, ["Chapter three.", "Chapter three"] * 2),
        ("Chapter three", False, ["Chapter three", "Chapter three."]),
        ("Is it you there?", True, ["Is it you there?"] * 4),
        (KEY, True, [KEY] * 4),
        (KEY, False, [KEY, KEY[:-1]]),
    ],
)
def test_a_retake_changes_what_it_can(voice, text, takes_differ, expected):
    voice.takes_differ = takes_differ
    voice.slip = lambda text, _: f"{text} {'and so on ' * len(voice.said)}for evermore"
    assert voice.speaker.speak(text).doubts and voice.said == expected


def test_stopping_ends_the_checks_threads_and_takes(ending, voice, monkeypatch):
    def interrupt(share):
        raise KeyboardInterrupt

    monkeypatch.setattr(Qwen, "may_skip_words", True)
    voice._texts = defaultdict(lambda: "Hm.")
    with tonearm.load(ending, weights="fp32") as tts:
        assert tts.speak("One fish swam by.", seed=4).doubts
        with pytest.raises(KeyboardInterrupt):
            tts.speak(f"{KEY}\n\n" * 9, progress=interrupt)
        eventually(lambda: "tonearm-listener" not in [t.name for t in threading.enumerate()])


def test_short_requests_outrank_long_ones_and_a_streams_pieces_keep_their_order():
    voice = Tones()
    voice.speaker.speak(TEXT * 9)
    long, voice.takes = voice.takes, []
    voice.speaker.speak("Yes, I will.")
    assert all(take.can_wait and voice.takes[0].rank(0) < take.rank(0) for take in long)
    voice.takes = []
    list(voice.speaker.stream(f"{KEY} {KEY} It is all over."))
    assert voice.takes[1].size < voice.takes[2].size


@pytest.mark.slow
@pytest.mark.parametrize(
    ("text", "slip"),
    [
        (KEY, KEY.replace(" blue flowerpot", "")),
        (KEY, KEY.replace("all morning, and ", "")),
        (KEY, f"We looked all morning, {KEY}"),
        (WIRE, WIRE.replace("never ", "")),
        ("Please do not open the door.", "Please do open the door."),
        ("We need 15 more chairs.", "We need forty more chairs."),
    ],
)
def test_a_fault_in_real_speech_is_found_and_mended(piper, monkeypatch, text, slip):
    asked = let_piper_slip(monkeypatch, [slip])
    assert not piper.speak(text, seed=1).doubts and len(asked) == 2


@pytest.mark.slow
def test_the_command_prints_what_is_still_doubtful(monkeypatch, tmp_path, caplog):
    def speak(*options):
        caplog.clear()
        asked = let_piper_slip(monkeypatch, [WIRE.replace("never ", "")] * 4)
        arguments = ["speak", WIRE, "-m", PIPER, "--seed", "1", "-o", str(tmp_path / "a.wav")]
        result = CliRunner().invoke(cli, [*arguments, *options])
        monkeypatch.undo()
        assert result.exit_code == 0
        return len(asked), "loses or adds a negation at 0.0 s" in result.stderr + caplog.text

    assert speak() == (2, True)
    assert speak("--no-check") == (1, False)
