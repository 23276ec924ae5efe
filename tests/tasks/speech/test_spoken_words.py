"""The times of spoken words: a model's own, and the aligner's."""

import json

import numpy as np
import pytest
from support.speaking import PIPER, Tones
from support.tools import run_cli

import tonearm
from tonearm import Audio, Error, notices
from tonearm.audio.loudness import envelope

TEXT = "It cost $25 in all. [pause 1] Dr. Vale paid **twice**.\n\nWe went home."
WRITTEN = [
    "It",
    "cost",
    "$25",
    "in",
    "all.",
    "Dr.",
    "Vale",
    "paid",
    "twice.",
    "We",
    "went",
    "home.",
]
SAID = [1, 1, 2, *[1] * 9]  # how many words each is said as


@pytest.fixture
def tones():
    return Tones().speaker


@pytest.fixture(scope="module")
def piper():
    with tonearm.load(PIPER) as tts:
        yield tts


def texts(words):
    return [word.text for word in words]


def assert_on_their_tones(audio, counts, tolerance):
    edges = np.flatnonzero(np.diff(envelope(audio.samples, audio.rate) > 0.15)) + 1
    tones, lasts = edges.reshape(-1, 2) / 100, np.cumsum(counts) - 1
    assert len(tones) == sum(counts)
    expected = np.c_[tones[lasts - counts + 1, 0], tones[lasts, 1]]
    np.testing.assert_allclose([(w.start, w.end) for w in audio.words], expected, atol=tolerance)


@pytest.mark.parametrize(("speed", "tolerance"), [(1, 0.011), (0.5, 0.06), (2, 0.04)])
def test_written_words_lie_on_their_sound_whole_or_streamed(tones, speed, tolerance):
    options = dict(words=True, speed=speed)
    streams = (tones.stream(text, **options) for text in (TEXT, iter(TEXT)))
    for audio in (tones.speak(TEXT, **options), *(Audio.join(list(s)) for s in streams)):
        assert texts(audio.words) == WRITTEN
        assert_on_their_tones(audio, SAID, tolerance)
        assert audio.resample(8000).words == audio.words


def test_a_cast_of_two_rates_keeps_its_times(tones):
    audio = tones.speak("Ann: Come in.\nBob: I will.", cast={"Ann": "low", "Bob": "x"}, words=True)
    assert texts(audio.words) == ["Come", "in.", "I", "will."]
    assert_on_their_tones(audio, [1] * 4, 0.011)


def test_each_of_many_texts_has_its_own_words_and_only_if_asked(tones):
    many = tones.speak_many(["Go nginx.", "🙂", "No."], words=True, pronunciations={"nginx": "n x"})
    assert [texts(audio.words) for audio in many] == [["Go", "nginx."], [], ["No."]]
    assert_on_their_tones(many[0], [1, 2], 0.011)
    assert not tones.speak(TEXT).words


def test_subtitles_are_written_beside_the_speech(tones, tmp_path):
    tones.speak_to(tmp_path / "a.wav", TEXT, subtitles=tmp_path / "a.srt")
    cues = [cue.split("\n") for cue in (tmp_path / "a.srt").read_text().strip().split("\n\n")]
    assert [cue[2] for cue in cues] == [
        "It cost $25 in all.",
        "Dr. Vale paid twice.",
        "We went home.",
    ]
    assert cues[1][1] == "00:00:04,120 --> 00:00:05,920"
    tones.speak_to(tmp_path / "a.wav", "Part One\n\nWe left.", subtitles=tmp_path / "a.VTT")
    assert (tmp_path / "a.VTT").read_text().split("\n")[3::3] == ["Part One", "We left."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(subtitles="a.doc"), r"ends in \.srt, \.vtt or \.json"),
        (dict(subtitles="missing/a.srt"), "missing"),
        (dict(words="yes"), "must be true or false"),
        (dict(aligner="wav2vec2"), "ask for words too"),
        (dict(words=True, aligner="kokoro"), "need a wav2vec2 or whisper model"),
    ],
)
def test_bad_requests_are_refused_before_any_work(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    voice = Tones()
    with pytest.raises(Error, match=message):
        voice.speaker.speak_to("a.wav", TEXT, **options)
    assert not voice.takes and not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_voice_without_durations_is_timed_by_the_aligner(piper):
    audio = piper.speak(TEXT, seed=1, words=True, speed=1.25)
    assert texts(audio.words) == WRITTEN
    assert np.array_equal(audio.samples, piper.speak(TEXT, seed=1, speed=1.25).samples)
    expected = tonearm.align(audio, " ".join(WRITTEN)).words
    assert (
        np.mean([abs(a.start - b.start) for a, b in zip(audio.words, expected, strict=True)]) < 0.03
    )

    chunks = list(piper.stream(TEXT, seed=1, words=True))
    assert [len(chunk.words) for chunk in chunks] == [5, 4, 3]
    assert all(0 <= w.start < w.end <= chunk.duration for chunk in chunks for w in chunk.words)


@pytest.mark.slow
def test_symbols_phonemes_and_dashes_keep_their_spelling(piper):
    text = "Salt & pepper — a well-known widget, 3.5% of J. R. R. Tolkien's—so what?"
    audio = piper.speak(text, seed=1, words=True, pronunciations={"widget": "/ˈwɪdʒɪt/"})
    assert "".join(texts(audio.words)) == text.replace(" ", "")
    times = [time for word in audio.words for time in (word.start, word.end)]
    assert np.diff(times).min() > -1e-6 and times[-1] <= audio.duration


@pytest.mark.slow
def test_the_command_writes_subtitles_and_never_over_its_input(tmp_path):
    (tmp_path / "a.srt").write_text(cues := "1\n00:00:01,000 --> 00:00:02,000\nIt cost $25.\n")
    speak = ["speak", "-f", "a.srt", "-m", PIPER, "--subtitles"]
    assert (
        b"would overwrite the input" in run_cli(*speak, "a.srt", "-o", "a.wav", cwd=tmp_path).stderr
    )
    assert b"name its file with -o" in run_cli(*speak, "b.srt", cwd=tmp_path).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [cues]
    run_cli(*speak, "a.json", "-o", "a.mp3", cwd=tmp_path, check=True)
    (segment,) = json.loads((tmp_path / "a.json").read_text())["segments"]
    assert [word["text"] for word in segment["words"]] == ["It", "cost", "$25."]


@pytest.mark.slow
@pytest.mark.parametrize("frames", [4, 30])
@pytest.mark.parametrize("text", ["When the rain stopped, we left.", "雨停了。我们回家吧。"])
def test_noise_that_cannot_be_aligned_still_has_every_word_in_order(tts, text, frames):
    with notices.collected() as told:
        audio = Audio.join(list(tts.stream(text, seed=1, max_frames=frames, words=True)))
    assert told == [f"The times of the words in {text!r} are only a guess."]
    assert "".join(texts(audio.words)) == text.replace(" ", "")
    assert np.array_equal(audio.codes, tts.speak(text, seed=1, max_frames=frames).codes)
    starts = [word.start for word in audio.words]
    assert starts == sorted(starts) and audio.words[-1].end <= audio.duration + 1e-6
