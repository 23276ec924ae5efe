"""Saved voices, and making a voice from a real recording."""

import json
import logging
from dataclasses import replace
from difflib import SequenceMatcher
from functools import lru_cache

import numpy as np
import pytest
from click.testing import CliRunner
from support.tools import shared, voiced

import tonearm
from tonearm import Audio, Error, Voice, voices
from tonearm.audio.decode import read_audio
from tonearm.catalog.resolve import resolve
from tonearm.cli import cli
from tonearm.contracts.speech import Take
from tonearm.tasks import choice
from tonearm.tasks.speech import clone_clip, speaker

RATE = 16_000
CLIP = Voice.from_clip(Audio(voiced(1), 24000), "Ah, café.")
slow = pytest.mark.slow


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    """An empty one, beside the session's cache."""
    monkeypatch.setattr(voices, "data_folder", lambda: tmp_path)
    return tmp_path / "voices"


def command(*arguments):
    return CliRunner().invoke(cli, [*map(str, arguments)], catch_exceptions=False).stdout


def test_a_voice_is_saved_listed_replaced_and_removed(store):
    saved = voices.add("Zoë Vale", CLIP, notes="consent 7")
    assert saved is voices.get(" ZOE\u0308 VALE") and saved.text == CLIP.text
    np.testing.assert_allclose(saved.audio.samples, CLIP.audio.samples, atol=1e-4)
    (entry,) = voices.list()
    assert (entry.name, entry.notes) == ("zoë vale", "consent 7")
    assert "Zoë Vale      1.0" in command("voices", "list")

    other = Voice.from_clip(Audio(voiced(2), 24000))
    with pytest.raises(Error, match="already a voice"):
        voices.add("zoë vale", other)
    assert voices.get("zoë vale") is saved
    assert voices.add("zoë vale", other, replace=True).audio.duration == 2
    command("voices", "remove", "Zoë Vale")
    assert not list(store.iterdir())
    for act in (voices.get, voices.remove):
        with pytest.raises(Error, match="no saved voice 'zoë vale'"):
            act("zoë vale")


def test_no_voice_takes_the_name_of_the_default_but_an_old_one_can_be_removed(store):
    with pytest.raises(Error, match="usual voice"):
        voices.add(" Default", CLIP)
    voices.add("Ann", CLIP)
    (store / "ann.json").rename(store / "default.json")
    assert [saved.label for saved in voices.list()] == ["default"]
    voices.remove("Default")
    assert voices.names() == []


def test_a_long_list_is_read_once_and_its_voices_outlast_their_files(monkeypatch):
    monkeypatch.setattr(voices, "_decoded", lru_cache(maxsize=2)(Voice.from_clip))
    for number in range(5):
        voices.add(f"v{number}", replace(CLIP, text=f"Number {number}."))
    assert len(listed := voices.list()) == voices._decoded.cache_info().misses == 5
    voices.remove("v0")
    assert voices.add("renamed", listed[0].voice).text == "Number 0."


@pytest.mark.parametrize(
    "name", ["", "..", "../outside", "a/b", "a\\b", "/tmp/a", "a.b", "a\nb", "a\0", "NUL", "x" * 49]
)
def test_a_name_cannot_leave_the_store(tmp_path, name):
    (tmp_path / "outside.json").write_text("{}")
    for act in (lambda name: voices.add(name, CLIP), voices.get, voices.remove):
        with pytest.raises(Error, match="cannot name a voice"):
            act(name)
    assert voices.resolve(name) == name
    assert [path.name for path in tmp_path.iterdir()] == ["outside.json"]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"version": 2}, "upgrade tonearm"), ({"flac": "AAAA"}, "damaged"), ({"text": 3}, "damaged")],
)
def test_a_damaged_or_newer_voice_is_named_and_hides_no_other(store, caplog, change, message):
    voices.add("a", CLIP)
    (store / "b.json").write_text(json.dumps(json.loads((store / "a.json").read_bytes()) | change))
    with pytest.raises(Error, match=message):
        voices.get("b")
    assert [saved.name for saved in voices.list()] == ["a"] and "b.json" in caplog.text
    voices.remove("b")


def test_a_recording_at_a_studio_rate_is_saved_small_enough_to_read_back():
    saved = voices.add("a", Voice.from_clip(Audio(voiced(1, rate=192_000), 192_000)))
    assert (saved.audio.rate, saved.audio.duration) == (48_000, 1)


def test_a_voice_without_audio_cannot_be_saved():
    with pytest.raises(Error, match="has its audio"):
        voices.add("a", Voice.from_embedding([1.0]))


@pytest.mark.parametrize("variant", ["0.6B-Base", "1.7B-Base"])
def test_a_saved_voice_speaks_by_name_on_either_size(load, variant):
    saved, tts, options = voices.add("me", CLIP), load(variant), dict(seed=1, max_frames=3)
    by_name, by_object = (tts.speak("Hi.", voice=voice, **options) for voice in ("Me", saved))
    np.testing.assert_array_equal(by_name.codes, by_object.codes)


def test_a_designed_voice_is_made_once(load, monkeypatch):
    designer = load("1.7B-VoiceDesign")
    made = voices.design("sailor", "hoarse and slow", speaker=designer, seed=1, max_frames=8)
    (saved,) = voices.list()
    assert saved.description == "hoarse and slow" and made.audio.duration == 0.64
    with tonearm.load("qwen3-tts", device="cpu") as family:
        (role,) = family.roles(speaker.SpeechRequest(voice="sailor")).values()
    assert role.checkpoint.name.endswith("base") and role.request.voice is made
    with pytest.raises(Error, match="give a sentence"):
        voices.design("matrose", "heiser", language="de", speaker=designer)


def test_a_clip_with_no_speech_is_refused_before_a_recogniser_loads(tmp_path, monkeypatch):
    monkeypatch.setattr(
        "tonearm.tasks.speech.cloning.load", lambda *_: pytest.fail("loaded a model")
    )
    hiss = np.random.default_rng(0).normal(0, 0.1, 5 * RATE)
    for samples in (hiss, hiss * 0, 0.3 * np.sin(np.arange(5 * RATE) / 6)):
        Audio(samples.astype("f4"), RATE).save(tmp_path / "clip.wav")
        with pytest.raises(Error, match=r"clip\.wav holds no speech"):
            voices.add("a", tmp_path / "clip.wav")
    assert voices.list() == []


@pytest.mark.parametrize(
    ("text", "heard", "is_same"),
    [
        ("Printed in 1455 by Gutenberg.", "printed in fourteen fifty-five by Gutenburg", True),
        ("Der Zug fährt um zwölf ab.", "Der Zuk fehrt um zwölf ab", True),
        ("雨停了，我们走回家吧。", "雨停了我們走回家吧", True),
        ("We walked home", "We walked home along the river until it was dark", False),
        ("We walked home along the river until it was dark", "We walked home", False),
        ("Seven geese flew south today", "Bring my blue coat upstairs", False),
    ],
)  # fmt: skip
def test_a_transcript_survives_slips_but_not_missing_words(text, heard, is_same):
    assert clone_clip._agree(text, heard) == is_same


def test_a_passage_is_found_among_digits_without_comparing_them_all(monkeypatch):
    def matcher(junk, written, said, **options):
        assert len(written) <= len(said) + 6 * clone_clip.MOST_MISSING
        return SequenceMatcher(junk, written, said, **options)

    monkeypatch.setattr(clone_clip, "SequenceMatcher", matcher)
    passage, digits = "It cost 111 dollars in 1911, and we walked home.", "1" * 99_000
    heard = passage.replace("walked", "worked")
    assert clone_clip._passage(f"{digits} {passage} {digits}", heard) == passage


@pytest.fixture(scope="module")
def listener():
    with tonearm.load("whisper-base") as model:
        yield model


def recording(name):
    rows = shared("audio/speech/transcripts.tsv").read_text("utf-8").splitlines()
    text = next(row.split("\t")[2] for row in rows if row.startswith(name))
    return read_audio(shared(f"audio/speech/{name}"), 600), text


def ends_in_silence(voice):
    samples = voice.audio.samples
    return samples[-voice.audio.rate // 10 :].std() < 0.15 * samples.std()


@slow
def test_a_clean_pair_is_kept_as_it_is(listener):
    audio, text = recording("ls-1998-15444-0001.flac")
    voice = Voice.from_audio(audio, text, listener=listener)
    assert voice.text == text and voice.audio.duration > audio.duration - 0.3
    assert voice.audio.samples.tobytes() in audio.samples.tobytes()


@slow
def test_a_clip_that_is_cut_off_in_a_word_is_ended_at_a_pause(listener, load):
    audio, text = recording("lj-LJ001-0001.flac")
    cut_off = Audio(audio.samples[: int(5.45 * audio.rate)], audio.rate)  # in "most"
    voice = Voice.from_audio(cut_off, text.partition("st if")[0], listener=listener)
    assert voice.text == "Printing, in the only sense with which we are at present concerned,"
    assert 4 < voice.audio.duration < 4.7 and ends_in_silence(voice)
    clone = load("0.6B-Base").speak("Good evening.", voice=voice, max_frames=3)
    assert len(clone.samples) == 3 * 1920  # Its own frames, and none of the reference's.


@slow
def test_half_a_transcript_is_replaced_and_the_user_is_told(listener, caplog):
    audio, text = recording("lj-LJ001-0001.flac")
    with caplog.at_level(logging.INFO):
        voice = Voice.from_audio(audio, text[:66], listener=listener)
    assert "arts and crafts" in voice.text and ends_in_silence(voice)
    assert "was replaced" in caplog.text and "Printing" not in caplog.text


@slow
def test_a_long_recording_gives_a_clean_stretch_and_its_part_of_the_text(listener):
    audio, text = recording("long-lj001.opus")
    samples = audio.resample(RATE).samples[: 90 * RATE].copy()
    samples[: 55 * RATE] += np.random.default_rng(0).normal(0, 0.03, 55 * RATE)
    voice = Voice.from_audio(Audio(samples, RATE), text, listener=listener)
    assert 10 < voice.audio.duration < 20.5 and ends_in_silence(voice)
    assert voice.audio.samples[:RATE].tobytes() in samples[55 * RATE :].tobytes()
    words = listener.align(voice.audio, voice.text).words
    assert voice.text in text and min(words[0].confidence, words[-1].confidence) > 0.05


@slow
def test_the_command_transcribes_a_clip_and_clones_it_by_name(checkpoint, tmp_path):
    clip = shared("audio/formats/say-aac.m4a")
    assert "thought me so silly" in command("voices", "add", "ann", clip)
    speak = ["speak", "Hi.", "-m", checkpoint("0.6B-Base"), "--max-frames", 3, "--seed", 1, "-o"]
    command(*speak, tmp_path / "saved.wav", "--voice", "ann")
    command(*speak, tmp_path / "cloned.wav", "--clone", clip)
    assert all(read_audio(path, 1).duration == 0.24 for path in tmp_path.glob("*.wav"))


@pytest.mark.parametrize("is_live", [True, False])
def test_live_text_and_many_texts_are_cloned_from_one_design(checkpoint, monkeypatch, is_live):
    def tiny(name):
        folder = checkpoint("1.7B-Base" if name.endswith("base") else "1.7B-VoiceDesign")
        return replace(resolve(folder), name=name)

    def two_frames(take, *_, **__):
        take.max_frames = 2
        return 2

    for module in (speaker, choice):
        monkeypatch.setattr(module, "resolve", tiny)
    monkeypatch.setattr(Take, "frame_limit", two_frames)
    with tonearm.load("qwen3-tts", device="cpu") as tts:
        texts = iter(["When the rain stopped, ", "we left.\n\n", "Goodbye."])
        (tts.speak if is_live else tts.speak_many)(texts, style="deep")
        (cloner,) = (model for c, model in tts._synthesizers.items() if c.name.endswith("base"))
        assert cloner._engine is not None
