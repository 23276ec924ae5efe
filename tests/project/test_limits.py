"""The manual's limits at their real sizes: work up to one is bounded, and more is refused."""

import tracemalloc
import wave
from contextlib import contextmanager

import numpy as np
import pytest
from support.books import epub_members, zipped
from support.serving import as_file
from support.tools import engine_of, shared, voiced

import tonearm
from tonearm import Audio, Error, Voice
from tonearm.audio.clip import to_pcm
from tonearm.audio.decode import read_audio

RATE = 16_000
PAST = {
    "2,000": dict(style="a" * 2001),
    "from 1 to 8192": dict(max_frames=8193),
    "100": dict(cast={f"P{number}": "ryan" for number in range(101)}),
    "at most 20,000": dict(pronunciations={f"w{number}": "a" for number in range(20_001)}),
    "1 to 100 characters": dict(pronunciations={"a": "b" * 101}),
}


@contextmanager
def holding_under(megabytes):
    """Of Python's objects and NumPy's arrays. PyTorch's tensors are not traced."""
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * 1e6
    finally:
        tracemalloc.stop()


def hum(seconds):
    return Audio(np.tile(voiced(1, RATE), seconds), RATE)


@pytest.mark.parametrize("limit", PAST)
def test_speech_settings_past_their_limits_are_refused(tts, limit):
    with pytest.raises(Error, match=limit):
        tts.preview("Hi.", **PAST[limit])


def test_many_texts_wait_their_turn_in_the_same_few_slots(tts):
    audios = tts.speak_many(["Hi there."] * 200, max_frames=1)
    assert [len(audio.codes) for audio in audios] == [1] * 200
    assert 0 < engine_of(tts).pool.slots.size <= 8


def test_the_longest_clip_is_cloned_and_longer_transcripts_are_refused(load):
    voice = Voice.from_clip(hum(120), "the " * 1000)
    assert len(load("0.6B-Base").speak("Hi.", voice=voice, max_frames=1).codes) == 1
    for make, limit in ((Voice.from_clip, 4000), (Voice.from_audio, 200_000)):
        with pytest.raises(Error, match=f"limit of {limit:,}"):
            make(hum(1), "a" * (limit + 1))


def test_a_book_has_at_most_5000_chapters_and_50000_files():
    chapter = b"# A day\n\nIt rained.\n\n"
    assert len(tonearm.read_book(chapter * 5000).chapters) == 5000
    with pytest.raises(Error, match="5,000 chapters"):
        tonearm.read_book(chapter * 5001)
    with pytest.raises(Error, match="50,000 files"):
        tonearm.read_book(zipped(epub_members() | {str(n): "" for n in range(50_000)}))


def test_a_song_has_at_most_32_takes_and_ten_minutes_of_source(music):
    with pytest.raises(Error, match="from 1 to 32"):
        music.compose_many("pop", takes=33)
    for role in ("cover", "reference"):
        with pytest.raises(Error, match="between 1 and 600 seconds"):
            music.compose("pop", **{role: hum(601)})


def test_takes_at_a_high_rate_may_hold_no_more_than_those_at_48_khz(music):
    source = Audio(voiced(1, 192_000), 192_000)
    music.check("pop", extend=source, after=149, takes=32)
    with pytest.raises(Error, match="each of 32 takes is limited to 150 seconds"):
        music.check("pop", extend=source, after=150, takes=32)


def test_a_repaint_holds_its_source_its_result_and_little_else(music):
    source = Audio(np.stack([voiced(10, 192_000)] * 2, 1), 192_000)
    file, options = as_file(source), dict(span=(2, 3), steps=1)
    music.compose("pop", repaint=file, **options)  # Loading takes memory too.
    with holding_under(2.5 * source.samples.nbytes / 1e6):
        music.compose("pop", repaint=file, **options)


@pytest.mark.slow
def test_the_longest_source_is_repainted_in_a_few_copies_of_it(music):
    source = hum(600)
    with holding_under(600):
        song = music.compose("pop", repaint=source, span=(590, 600), steps=1)
    changed = np.flatnonzero(song.samples[:, 0] != source.samples) / RATE
    assert [changed[0], changed[-1]] == pytest.approx([590, 600], abs=0.06)


@pytest.mark.slow
def test_a_text_to_align_is_limited_in_length():
    with pytest.raises(Error, match="limit of 5,000,000"):
        tonearm.align(hum(1), "a" * 5_000_001)
    with pytest.raises(Error, match="too short for its text of 200,000 words"):
        tonearm.align(hum(1), "1" * 200_000, language="en")


@pytest.mark.slow
def test_six_hours_are_transcribed_on_time_in_the_memory_of_minutes(tmp_path):
    said = read_audio(shared("audio/speech/lj-LJ001-0008.flac"), 9).resample(8000)
    path, starts = tmp_path / "day.wav", [5, 600, 7800, 6 * 3600]
    with wave.open(str(path), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        for start in starts:
            file.writeframes(bytes(2 * (8000 * start - file.tell())) + to_pcm(said.samples))
    with tonearm.load("whisper-base") as model:
        model.transcribe(said)  # Compiling the kernels takes memory too.
        with holding_under(100):
            cues = model.transcribe(path).cues()
    path.unlink()
    assert [cue.start for cue in cues] == pytest.approx(starts, abs=0.3)
    assert all(cue.end - cue.start < said.duration + 0.5 for cue in cues)
