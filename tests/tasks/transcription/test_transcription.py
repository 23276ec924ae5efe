"""Transcription as users meet it: packing, bad input, the command, and real speech."""

import csv
import io
import json
import os
import re
import threading
from functools import cache

import av
import jiwer
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given, settings
from hypothesis import strategies as st
from support import tiny_whisper
from support.tools import run_cli, shared, voiced

import tonearm
from tonearm import Audio, Error
from tonearm.audio import decode, sources
from tonearm.cli import cli
from tonearm.models.whisper import engine
from tonearm.tasks import checkpoints
from tonearm.transcripts.recording import Sound
from tonearm.vad import windows
from tonearm.vad.windows import FRAME, PADDING, SHORTEST, Window, pack

RATE = 16_000
SAID = "you don't mean that you thought me so silly"
QUICK = ["--no-vad", "--temperature", "0", "--weights", "fp32"]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.lists(st.integers(1, 120), min_size=2, max_size=16), st.integers(1, 300))
def test_packing_keeps_all_speech_in_order_however_it_arrives(lengths, block):
    speech = np.repeat(np.arange(len(lengths)) % 2, lengths).astype("f4")
    places = np.arange(len(speech))
    whole = Window(np.outer(places, np.ones(FRAME, "f4")), places, speech)
    packed = list(pack((whole[n : n + block] for n in places[::block]), 3))
    kept = [int(place) for window in packed for place in window.places]
    assert kept == sorted(set(kept)) == [p for w in pack([whole], 3) for p in w.places]
    assert all(len(w.samples) <= 3 * RATE and (w.frames[:, 0] == w.places).all() for w in packed)
    spoken = [p for a, b in windows.runs(speech > 0) if b - a >= SHORTEST for p in range(a, b)]
    assert set(spoken) <= set(kept)
    assert all(np.abs(np.array(spoken) - place).min() <= PADDING for place in kept)


def test_windows_are_full_end_in_pauses_and_know_their_times():
    speech = np.tile(np.repeat([1, 0], [100, 400]), 12).astype("f4")
    whole = Window(np.zeros((len(speech), FRAME), "f4"), np.arange(len(speech)), speech)
    first, second = pack([whole], 30)
    assert len(first.samples) > 26 * RATE and not first.is_voiced[-5:].any()
    assert second.time(np.argmax(second.is_voiced) * 0.032) == pytest.approx(7 * 500 * 0.032)
    join = (100 + PADDING) * 0.032
    assert first.span(join - 0.5, join)[1] == pytest.approx(join) and first.time(join) > 15


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tiny_whisper.write_checkpoint(tmp_path_factory.mktemp("whisper") / "tiny")


@pytest.fixture
def tiny(folder, monkeypatch):
    monkeypatch.setattr(engine, "MAX_TOKENS", 12)
    with tonearm.load(folder, weights="fp32") as model:
        yield model


@pytest.fixture
def run(tiny, folder, tmp_path, monkeypatch):
    """Runs the command in a folder that holds a.wav, and b/a.flac with other sound."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "b").mkdir()
    Audio(voiced(1), 24_000).save("a.wav")
    Audio(voiced(2, pitch=300), 24_000).save("b/a.flac")
    command = ["transcribe", "-m", str(folder), *QUICK]
    return lambda *arguments, **options: CliRunner().invoke(cli, [*command, *arguments], **options)


def piped(data):
    reading, writing = os.pipe()

    def write():
        with os.fdopen(writing, "wb") as file:
            file.write(data)

    threading.Thread(target=write, daemon=True).start()
    return os.fdopen(reading, "rb")


def test_every_kind_of_input_gives_the_same_transcript(tiny, tmp_path):
    pcm, path = (voiced(1, RATE) * 32_767).astype("i2"), tmp_path / "named-wrongly.mp3"
    Audio(pcm / np.float32(32_767), RATE).save(tmp_path / "a.wav")
    (tmp_path / "a.wav").rename(path)
    samples, data = decode.read_audio(path, 2).samples, path.read_bytes()
    arrays = [samples, np.stack([samples] * 2, 1), (samples * 32_768).astype("i2")]
    with piped(data) as pipe:
        inputs = [path, str(path), data, io.BytesIO(data), pipe, Audio(samples, RATE), *arrays]
        first, *rest = tiny.transcribe_many(inputs, vad=False, temperature=0)
    assert first.text and first.duration == 1 and all(other == first for other in rest)


def test_an_mp4_with_its_index_at_the_end_can_be_piped(tmp_path, monkeypatch):
    Audio(voiced(20), 24_000).save(tmp_path / "a.m4a")
    with piped((tmp_path / "a.m4a").read_bytes()) as pipe:
        assert decode.read_audio(pipe, 30).duration == pytest.approx(20, abs=0.1)
    monkeypatch.setattr(sources, "MAX_PIPED_BYTES", 100)
    with piped(bytes(200)) as pipe, pytest.raises(Error, match="limit of 4 GB"):
        decode.read_audio(pipe, 30)


def test_joined_and_cut_files_give_the_sound_that_they_hold(tmp_path):
    for name, rate in (("a.mp3", 24_000), ("b.mp3", 16_000), ("c.flac", 16_000)):
        Audio(voiced(4, rate), rate).save(tmp_path / name)
    first, second, flac = (path.read_bytes() for path in sorted(tmp_path.iterdir()))
    assert decode.read_audio(first + second, 30).duration == pytest.approx(8, abs=0.3)
    assert decode.read_audio(flac[: len(flac) // 2], 30).duration == pytest.approx(2, abs=0.4)


def write_film(path, seconds_with_sound=()):
    with av.open(path, "w") as container:
        picture = container.add_stream("mpeg4", rate=5, width=16, height=16)
        if seconds_with_sound:
            sound = container.add_stream("pcm_f32le", rate=RATE, layout="mono")
        for frame in (av.VideoFrame(16, 16, "yuv420p"), None):
            container.mux(picture.encode(frame))
        for second in seconds_with_sound:
            frame = av.AudioFrame.from_ndarray(np.ones((1, RATE), "f4"), "flt", "mono")
            frame.rate, frame.pts = RATE, second * RATE
            container.mux(sound.encode(frame))


def test_sound_that_starts_late_or_has_gaps_stays_in_step_with_its_picture(tmp_path):
    write_film(tmp_path / "film.mkv", [2, 3, 7, 5000])
    samples = decode.read_audio(tmp_path / "film.mkv", 30).samples
    assert samples.reshape(-1, RATE).mean(1).tolist() == [0, 0, 1, 1, 0, 0, 0, 1, 1]


def test_bad_inputs_name_their_file_and_spare_the_others(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr("tonearm.transcripts.recording.MAX_SECONDS", 5)
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.mp3").write_text("Buy milk.\n" * 100)
    (tmp_path / "list.wav").write_text("ffconcat version 1.0\nfile good.wav\n")
    (tmp_path / "list.m3u8").write_text("#EXTM3U\n#EXTINF:1,\ngood.wav\n#EXT-X-ENDLIST\n")
    write_film(tmp_path / "film.mp4")
    Audio(voiced(1), 24_000).save("good.wav")
    Audio(voiced(9), 24_000).save("long.flac")
    cases = [
        ("empty.wav", "empty.wav is empty"),
        ("notes.mp3", "notes.mp3 is not audio"),
        ("list.wav", "list.wav is not audio"),
        ("list.m3u8", "list.m3u8 is not audio"),
        ("film.mp4", "film.mp4 has no sound track"),
        ("long.flac", "long.flac is longer than the limit of 5 seconds"),
        ("missing.wav", "missing.wav: No such file"),
        (".", "Is a directory"),
        (np.zeros(0), "holds no sound"),
        (np.full(9, np.nan), "not finite"),
        (np.zeros((2, RATE)), r"shaped \[samples\]"),
        (Audio(np.zeros(9), 0), "sample rate"),
        (None, "not NoneType"),
    ]
    inputs = [*(audio for audio, _ in cases), "good.wav"]
    *errors, good = tiny.transcribe_many(inputs, return_errors=True, vad=False, temperature=0)
    assert good.text
    for error, (_, message) in zip(errors, cases, strict=True):
        assert isinstance(error, Error) and re.search(message, str(error))
    with pytest.raises(Error, match="is empty"):
        tiny.transcribe_many(inputs)


def test_a_long_file_is_refused_before_any_of_it_is_decoded(tmp_path):
    Audio(np.zeros(60 * 8000, "f4"), 8000).save(tmp_path / "a.flac")
    with pytest.raises(Error, match="limit of 30 seconds"):
        next(decode.read_chunks(tmp_path / "a.flac", 30))


def test_reading_stays_a_few_windows_ahead_and_progress_only_rises(folder, monkeypatch):
    monkeypatch.setattr(engine, "MAX_TOKENS", 12)
    read, shares, samples = [], [], Sound.samples
    monkeypatch.setattr(Sound, "samples", lambda s: (read.append(1) or x for x in samples(s)))
    with tonearm.load(folder, weights="fp32", max_batch=1) as model:
        long = np.tile(voiced(8, RATE), 400)
        segments = model.segments(long, vad=False, temperature=0, progress=shares.append)
        while next(segments).end < 60:
            pass
        segments.close()
    assert len(read) < 40 and shares == sorted(shares) and 0 < shares[-1] < 0.1


def test_the_command_prints_text_or_writes_the_format_that_is_named(run, tmp_path):
    text = run("a.wav").stdout
    assert text.strip() and run("-", input=(tmp_path / "a.wav").read_bytes()).stdout == text
    assert run("a.wav", "b/a.flac").stdout.startswith(f"==> a.wav <==\n{text}==> b/a.flac <==\n")
    assert json.loads(run("a.wav", "--words").stdout)["segments"][0]["words"]
    assert not json.loads(run("a.wav", "--format", "json").stdout)["segments"][0]["words"]
    assert run("a.wav", "-o", "out.VTT").stdout == ""
    assert (tmp_path / "out.VTT").read_text("utf-8").startswith("WEBVTT\n\n00:")


def test_a_batch_writes_each_good_file_under_a_name_of_its_own(run, tmp_path):
    (tmp_path / "bad.wav").touch()
    (tmp_path / "A-2.wav").write_bytes((tmp_path / "a.wav").read_bytes())
    result = run("a.wav", "bad.wav", "b/a.flac", "A-2.wav", "-o", "new/out", "--format", "json")
    assert result.exit_code == 1 and "1 of the 4 files" in str(result.exception)
    written = {p.name: json.loads(p.read_bytes())["duration"] for p in tmp_path.glob("new/out/*")}
    assert written == {"a.json": 1, "a-3.json": 2, "A-2.json": 1}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("a.wav --language xx", "Unknown language 'xx'"),
        ("a.wav --format doc", "Unknown format"),
        ("a.wav -o out.doc", "Cannot tell the format"),
        ("a.wav -o a.wav --format txt", "would overwrite the input"),
        ("a.wav -o missing/a.srt", "Cannot write"),
        ("a.wav --words --format txt", "no place for word times"),
        ("a.wav --width 30", "is for srt and vtt"),
        ("a.wav b/a.flac -o one.srt", "need a folder"),
        ("a.wav b/a.flac --format srt", "need a folder"),
        ("- -", "once"),
        ("a.wav --live -o a.srt", "--live prints"),
        ("a.wav -m ace-step", "cannot transcribe"),
        ("a.wav -m lfm3-audio", "has no temperature setting"),
    ],
)
def test_the_command_refuses_what_cannot_apply(run, arguments, message):
    assert message in str(run(*arguments.split()).exception)


@pytest.fixture(scope="module")
def base():
    shared("audio/speech")
    with tonearm.load("whisper-base") as model:
        yield model


@cache
def speech(name):
    return np.concatenate(list(Sound(shared(f"audio/speech/{name}")).samples()))


def reference(*names):
    with shared("audio/speech/transcripts.tsv").open(encoding="utf-8") as file:
        rows = {row[0]: row[2] for row in csv.reader(file, delimiter="\t", quoting=csv.QUOTE_NONE)}
    return " ".join(rows[name] for name in names)


def plain(text):
    return " ".join(re.findall(r"[\w']+", text.lower()))


def silence(seconds):
    return np.zeros(int(seconds * RATE), "f4")


@pytest.mark.slow
def test_every_format_gives_its_words(base):
    paths = sorted(shared("audio/formats").glob("say*"))
    assert len(paths) == 15
    assert {plain(transcript.text) for transcript in base.transcribe_many(paths)} == {SAID}


@pytest.mark.slow
def test_no_reader_vanishes_from_a_long_file(base):
    transcript = base.transcribe(shared("audio/speech/long-three-readers.mp3"), words=True)
    with shared("audio/speech/long-three-readers.segments.tsv").open() as file:
        for clip in csv.DictReader(file, delimiter="\t"):
            own = [w for w in transcript.words if float(clip["start"]) < w.end < float(clip["end"])]
            assert len(own) >= 0.6 * len(clip["text"].split())
    assert all(c.end - c.start <= 7.001 and not c.start < 65 < c.end for c in transcript.cues())


@pytest.mark.slow
def test_speech_that_the_model_leaps_over_is_heard_again(base, monkeypatch):
    names = ["lj-LJ001-0004.flac", "ls-1688-142285-0003.flac", "lj-LJ001-0001.flac"]
    clips, hear, deaf = [speech(name) for name in names], engine.Engine.hear, []

    def leap(self, order):
        """The first pass cannot hear the middle clip."""
        samples = order.samples.copy()
        if not deaf:
            deaf.append(True)
            samples[len(clips[0]) :][: len(clips[1])] = 0
        return hear(self, engine.Order(samples, order.request))

    monkeypatch.setattr(engine.Engine, "hear", leap)
    text = plain(base.transcribe(np.concatenate(clips)).text)
    assert deaf and all(
        text.count(words) == 1 for words in ("block books", "account of himself", "exhibition")
    )


@pytest.mark.slow
def test_silence_hum_and_music_give_no_words_and_times_do_not_drift(base):
    said, hum = speech("ls-1688-142285-0002.flac"), np.sin(np.arange(180 * RATE) * 0.02, dtype="f4")
    parts = [silence(5), said, 0.1 * hum, speech("lj-LJ001-0008.flac"), silence(1800), said]
    inputs = [np.concatenate(parts), silence(60), shared("audio/music/vibe-ace.ogg")]
    spoken, *wordless = base.transcribe_many(inputs)
    assert [(t.text, t.language) for t in wordless] == [("", None)] * 2
    assert [plain(s.text) for s in spoken.segments] == [SAID, "has never been surpassed", SAID]
    starts = np.cumsum([len(part) for part in parts])[::2] / RATE + [0.2, 0, 0.2]
    np.testing.assert_allclose([cue.start for cue in spoken.cues()], starts, atol=0.2)


@pytest.mark.slow
def test_the_language_is_that_of_most_of_the_speech(base):
    german = [part for n in "012012" for part in (speech(f"fleurs-de-00{n}.ogg"), silence(0.5))]
    greeting = speech("fleurs-fr-000.ogg")[: 4 * RATE]
    transcript = base.transcribe(np.concatenate([greeting, silence(1), *german]))
    assert transcript.language == "de"
    music = np.concatenate(list(Sound(shared("audio/music/vibe-ace.ogg")).samples()))
    parts = [np.resize(music, 35 * RATE), greeting, silence(1), *german]
    assert base.transcribe(np.concatenate(parts)).language == "de"
    wanted = plain(reference("fleurs-de-000.ogg"))
    opening = " ".join(segment.text for segment in transcript.segments if 4 < segment.end < 30)
    assert len(set(wanted.split()) & set(plain(opening).split())) > 0.6 * len(set(wanted.split()))


def joined(*names):
    return np.concatenate([part for name in names for part in (speech(name), silence(0.5))])


@pytest.mark.slow
@pytest.mark.parametrize(
    "turns",
    [
        {"fleurs-de-001.ogg": "de", "fleurs-fr-000.ogg": "fr"},
        {"fleurs-de-001.ogg": "de", "ls-1688-142285-0004.flac": "en", "fleurs-fr-002.ogg": "fr"},
        {"ls-1688-142285-0000.flac": "en", "fleurs-de-001.ogg": "de"},
        {"ls-3005-163389-0000.flac": "en", "fleurs-de-000.ogg": "de", "fleurs-de-001.ogg": "de"},
        {"fleurs-en-003.ogg": "en", "fleurs-ja-1837.flac": "ja", "lj-LJ001-0004.flac": "en"},
    ],
)
def test_each_turn_of_a_mixed_recording_is_written_in_its_own_language(base, turns):
    segments, start = base.transcribe(joined(*turns)).segments, 0
    for name, language in turns.items():
        end = start + len(joined(name)) / RATE
        own = [s for s in segments if start < (s.start + s.end) / 2 < end]
        assert {segment.language for segment in own} == {language}
        assert jiwer.cer(plain(reference(name)), plain(" ".join(s.text for s in own))) < 0.3
        start = end


@pytest.mark.slow
def test_a_mixed_recording_has_the_language_that_is_named_or_else_the_most_spoken(base):
    audio = joined("fleurs-de-001.ogg", "ls-1688-142285-0000.flac")
    assert base.transcribe(audio).language == "en"
    assert {s.language for s in base.transcribe(audio, language="de").segments} == {"de"}


@pytest.mark.slow
def test_an_accent_is_not_taken_for_a_change_of_language(base):
    audio = joined(*(f"ls-2033-164914-000{n}.flac" for n in (1, 2, 4)))
    assert base.transcribe(audio).text == base.transcribe(audio, language="en").text


@pytest.mark.slow
def test_translation_a_prompt_and_beams(base):
    german = speech("fleurs-de-000.ogg")
    translated = base.transcribe(german, translate=True, beam_size=3)
    assert translated.language == "de" and " the " in translated.text.lower()
    opening = speech("long-three-readers.mp3")[: int(4.5 * RATE)]
    assert "Helstone" not in base.transcribe(opening).text
    assert "Helstone" in base.transcribe(opening, prompt="Margaret Hale of Helstone.").text


@pytest.mark.slow
def test_live_text_follows_the_audio_closely(base, monkeypatch):
    monkeypatch.setattr("tonearm.models.whisper.live.PATIENCE", 0)  # As on a fast machine.
    names = ["lj-LJ001-0004.flac", "ls-1688-142285-0002.flac"]
    first = speech(names[0])
    audio, fed = np.concatenate([first, silence(4), speech(names[1])]), []
    chunks = (fed.append(n) or audio[n : n + 1600] for n in range(0, len(audio), 1600))
    told = [(fed[-1], text) for text in base.listen(chunks)]
    early = "".join(text for place, text in told if place < len(first) + 1.2 * RATE)
    assert plain(early).endswith("printed book") and told[0][0] < len(first)
    assert jiwer.wer(plain(reference(*names)), plain("".join(text for _, text in told))) < 0.15


@pytest.mark.slow
def test_a_known_text_is_aligned_across_windows_and_a_wrong_one_is_exposed(base):
    names = [f"fleurs-de-00{n}.ogg" for n in range(3)]
    text, edges = reference(*names), np.cumsum([0, *(len(speech(n)) / RATE for n in names)])
    aligned = base.align(np.concatenate([speech(name) for name in names]), text)
    assert aligned.text == text and aligned.language == "de"
    owners = np.repeat(range(3), [len(reference(name).split()) for name in names])
    assert (np.searchsorted(edges, [word.end for word in aligned.words]) - 1 == owners).all()
    wrong = base.align(speech(names[0]), reference(names[1]))
    assert wrong.confidence < 0.3 and aligned.confidence > 0.5
    with pytest.raises(Error, match="too short for its text"):
        base.align(speech(names[0]), text * 3)


@pytest.mark.slow
def test_the_command_reads_a_pipe_whole_or_live(base):
    data = shared("audio/formats/say-piped-no-length.wav").read_bytes()
    for options in ([], ["--live"]):
        result = run_cli("transcribe", "-", "-m", "whisper-base", *options, stdin=data)
        assert result.returncode == 0 and plain(result.stdout.decode()) == SAID


@pytest.mark.slow
def test_check_hears_a_spoken_sentence():
    findings = {finding.name: finding.is_ok for finding in checkpoints.check("whisper-base")}
    assert findings == {"marker ids": True, "round trip": True}
