"""Narration with a stand-in voice and recogniser: retries, resuming, and the files it writes."""

import errno
import json
import os
import re
from dataclasses import replace

import av
import numpy as np
import psutil
import pytest
from support import narration as fixtures
from support.books import epub_members, picture, zipped
from support.narration import BOOK, KEY

import tonearm
from tonearm import Error, Narration, read_book
from tonearm.audio.decode import read_audio
from tonearm.audio.loudness import levelled
from tonearm.contracts import speech
from tonearm.runtime.job import Job
from tonearm.tasks import choice
from tonearm.tasks.narration import encoding, timeline
from tonearm.tasks.speech import speaker as speech_task

narrate, voice = fixtures.narrate, fixtures.voice


def paragraphs(count):
    return "\n\n".join(f"This is line {n}." for n in range(count)).encode()


def decibels(samples):
    return 10 * np.log10(np.mean(np.square(samples))), 20 * np.log10(np.abs(samples).max())


def assert_shop_loudness(samples):
    loudness, peak = decibels(samples)
    assert -23 < loudness < -18 and peak < -3


def test_an_m4b_has_its_chapters_cover_tags_and_every_piece_in_its_place(
    narrate, tmp_path, monkeypatch
):
    monkeypatch.setattr(timeline, "SECTION_SIZE", 20)
    book = zipped(epub_members())
    report = narrate(book, subtitles=tmp_path / "book.srt")
    with av.open(tmp_path / "book.m4b") as file:
        assert (file.metadata["title"], file.metadata["artist"]) == ("Salt & Rope", "Ann Vale")
        marks = [(c["metadata"]["title"], c["start"] * c["time_base"]) for c in file.chapters()]
        assert bytes(next(file.demux(file.streams.video[0]))) == picture()
    assert marks == [(c.title, pytest.approx(c.start, abs=0.001)) for c in report.chapters]

    audio = read_audio(tmp_path / "book.m4b", 100)
    assert audio.duration == pytest.approx(report.duration, abs=0.001)
    narrate(book, "book.wav")
    exact = read_audio(tmp_path / "book.wav", 100).samples
    assert np.corrcoef(audio.samples, exact)[0, 1] > 0.95
    for chapter in report.chapters:
        assert_shop_loudness(audio.samples[int(chapter.start * 16000) : int(chapter.end * 16000)])
    for piece in report.pieces:
        start = round(piece.start * 16000)
        assert not exact[start - 800 : start].any() and exact[start : start + 800].any()
    subtitles = (tmp_path / "book.srt").read_text()
    assert f"{report.pieces[-1].start:06.3f}".replace(".", ",") in subtitles


@pytest.mark.parametrize("format", [None, "m4a", "opus", "flac"])
def test_a_folder_gets_a_file_a_chapter_named_by_number(narrate, tmp_path, format):
    narrate(zipped(epub_members()), "out", format=format)
    names = [f"0{number}.{format or 'mp3'}" for number in (1, 2, 3)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out", "out.pieces"]
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == names
    with av.open(tmp_path / "out" / names[0]) as file:
        assert (file.metadata | file.streams[0].metadata)["title"] == "../../The Harbour"
    for name in names:
        assert_shop_loudness(read_audio(tmp_path / "out" / name, 100).samples)

    (tmp_path / "out" / "07.mp3").write_text("mine")
    narrate(BOOK, "out/", format=format)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == [*names[:2], "07.mp3"]


def test_a_chapter_that_must_be_copied_appears_whole_or_not_at_all(narrate, tmp_path, monkeypatch):
    def refuse(*_):
        full.append(True)
        raise FileExistsError  # As on Windows.

    def sync(_):
        if full:
            raise OSError(28, "No space left on device")

    narrate(BOOK, "out")
    full, before = [], {path: path.read_bytes() for path in (tmp_path / "out").iterdir()}
    monkeypatch.setattr("os.rename", refuse)
    monkeypatch.setattr("os.fsync", sync)
    with pytest.raises(Error, match="No space"):
        narrate(BOOK, "out", speed=1.5)
    assert {path: path.read_bytes() for path in (tmp_path / "out").iterdir()} == before


@pytest.mark.parametrize("scale", [0.01, 1])
def test_a_quiet_or_peaky_take_is_brought_to_the_same_loudness(scale):
    samples = np.random.default_rng(0).normal(0, 0.03, 48_001).astype("f4")
    samples[5000::9000] = 1
    loudness, peak = decibels(levelled(scale * samples * 2, 16000, -20, -5))
    assert peak <= -4.999 and loudness == pytest.approx(-20 if scale == 1 else -34, abs=1)


def test_subtitles_show_what_was_written_and_speed_makes_nothing_again(narrate, voice, tmp_path):
    usual, fast = narrate(), narrate(speed=2, subtitles=tmp_path / "book.vtt")
    assert fast.made == 0 and "It cost $2 in the end." in (tmp_path / "book.vtt").read_text()
    assert "It cost two dollars in the end." in voice.said
    for slow, quick in zip(usual.pieces, fast.pieces, strict=True):
        assert quick.end - quick.start == pytest.approx((slow.end - slow.start) / 2, abs=0.001)
    assert read_audio(tmp_path / "book.m4b", 99).duration == pytest.approx(fast.duration, abs=0.001)


@pytest.mark.parametrize(
    "fault",
    [KEY[:-20], KEY.replace("all morning, and ", ""), f"We looked all morning, {KEY}", None],
    ids=["stops early", "skips", "repeats", "runs away"],
)
def test_a_faulty_take_is_made_again(narrate, voice, fault):
    voice.slip = lambda text, attempt: fault if (text, attempt) == (KEY, 0) else text
    report = narrate()
    assert (report.made, report.remade, report.doubts) == (5, 1, [])
    assert (report.pieces[2].takes, report.pieces[2].heard) == (2, KEY)


def test_the_best_of_bad_takes_is_kept_reported_and_can_be_redone(voice, tmp_path):
    cuts = [KEY[:13], KEY[:43], KEY[:21], KEY[:29], KEY]
    voice.slip = lambda text, attempt: cuts[attempt] if text == KEY else text
    narration = Narration(BOOK.encode(), tmp_path / "book.m4b", voice.speaker, check=voice)
    assert [piece.takes for piece in narration.report().pieces] == [0] * 5
    assert not list(tmp_path.iterdir())
    (doubt,) = narration.run().doubts
    assert (doubt.number, doubt.fault, doubt.heard, doubt.takes) == (3, "stops early", KEY[:43], 4)
    assert narration.audio(3).duration == pytest.approx(doubt.end - doubt.start)
    (noted,) = json.loads((narration.folder / "report.json").read_text())["doubts"]
    assert noted["start"] == doubt.start > 2

    assert narration.run().made == 0
    report = narration.run(redo=[3])
    assert (report.made, report.doubts, report.pieces[2].takes) == (1, [], 5)
    assert len(list(narration.folder.glob("*.wav"))) == 5
    with pytest.raises(Error, match="piece must be a whole number from 1 to 5"):
        narration.run(redo=[6])


def test_a_slip_of_the_brief_hearing_costs_no_take(narrate, voice):
    voice.skim = lambda text: KEY[:29] if text == KEY else text
    report = narrate()
    assert (report.remade, report.doubts, report.pieces[2].heard) == (0, [], KEY)


def test_names_and_the_recognisers_slips_cause_no_endless_retries(narrate, voice):
    slips = {"Queequeg": "Quick wig", "two dollars": "$2", "Siobhan": "Shivon", KEY: KEY[:29]}
    voice.mishear = lambda text: next(
        (text.replace(*s) for s in slips.items() if s[0] in text), text
    )
    report = narrate(f"{BOOK}\n\nThen Queequeg rose.\n\nSiobhan!")
    assert [piece.takes for piece in report.pieces] == [1, 1, 2, 1, 1, 1, 1]
    assert [piece.text for piece in report.doubts] == [KEY]


def test_a_piece_that_always_runs_away_fails_the_book_and_the_rest_is_kept(
    narrate, voice, tmp_path
):
    voice.slip = lambda text, attempt: None if text == KEY else text
    with pytest.raises(tonearm.RunawayError, match="missing the end of piece 3, 'We looked"):
        narrate(check=False)
    assert not (tmp_path / "book.m4b").exists()
    assert narrate(BOOK.replace("morning", "day"), check=False).made == 1


def test_after_a_stop_and_an_edit_only_what_is_missing_or_changed_is_made(narrate, voice, tmp_path):
    def stop(progress):
        if progress.done >= 200:
            raise KeyboardInterrupt

    book, options = paragraphs(300), dict(output="book.wav", check=False)
    with pytest.raises(KeyboardInterrupt):
        narrate(book, progress=stop, **options)
    assert [path.name for path in tmp_path.iterdir()] == ["book.pieces"]
    kept, told = len(list(tmp_path.glob("*/*.wav"))), []
    assert 200 <= kept <= len(voice.said) <= 220

    voice.said.clear()
    report = narrate(book.replace(b"line 12.", b"an edit."), progress=told.append, **options)
    assert report.made == len(voice.said) == 300 - kept + 1 and voice.said[0] == "This is an edit."
    assert [step.share for step in told] == sorted(step.share for step in told)
    assert (told[-1].done, told[-1].share, told[-1].seconds_left) == (300, 1, 0)


def test_a_torn_journal_and_lost_or_damaged_pieces_still_give_the_same_book(narrate, tmp_path):
    narrate()
    expected, pieces = (tmp_path / "book.m4b").read_bytes(), sorted(tmp_path.glob("*/*.wav"))
    journal = tmp_path / "book.pieces" / "journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-30])
    pieces[0].unlink()
    pieces[1].write_bytes(pieces[1].read_bytes()[:999])
    assert narrate().made in (2, 3)
    assert (tmp_path / "book.m4b").read_bytes() == expected

    pieces[2].write_bytes(bytes(pieces[2].stat().st_size))
    assert narrate(output="book.flac").made == 1


def test_pieces_from_a_newer_tonearm_are_refused_and_left_alone(narrate, tmp_path):
    narrate()
    journal = tmp_path / "book.pieces" / "journal.jsonl"
    journal.write_text(journal.read_text().replace('"version": 1', '"version": 2'))
    with pytest.raises(Error, match=r"book\.pieces has format version 2"):
        narrate()
    assert len(list(tmp_path.glob("*/*.wav"))) == 5


def test_pieces_are_kept_by_settings_and_checked_later_without_being_made_again(narrate, voice):
    assert (narrate(check=False).made, voice.heard) == (5, 0)
    assert (narrate().made, voice.heard) == (0, 5)
    assert narrate(seed=2).made == narrate(temperature=0.5).made == narrate(voice="b").made == 5
    assert narrate(pronunciations={"flowerpot": "flower pot"}).made == 1
    assert narrate().made == 0


@pytest.mark.parametrize(
    ("model", "voice_name", "file"),
    [
        (dict(files=("a.onnx",)), None, "a.onnx"),
        (dict(files=("config.json",), gguf_files=("a.gguf",)), None, "a.gguf"),
        (dict(files=("model.safetensors",)), None, "model-00002-of-00002.safetensors"),
        (dict(family="kokoro", folder=None), "AF_mine", "kokoro/af_mine.bin"),
        (dict(family="kokoro"), "af_mine", "voices/af_mine.bin"),
    ],
)
def test_pieces_are_made_again_if_a_models_file_changes_under_its_name(
    narrate, voice, tmp_path, monkeypatch, model, voice_name, file
):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    voice.speaker._checkpoint = replace(voice.speaker._checkpoint, **{"folder": tmp_path} | model)
    (tmp_path / file).parent.mkdir(exist_ok=True)
    (tmp_path / file).write_text("first")
    assert [narrate(voice=voice_name).made for _ in range(2)] == [5, 0]
    (tmp_path / file).write_text("another")
    assert narrate(voice=voice_name).made == 5


def test_pieces_that_were_stored_with_no_stamp_are_kept(narrate, voice, tmp_path):
    files = dict(folder=tmp_path, files=("config.json",), gguf_files=("a.gguf",))
    voice.speaker._checkpoint = replace(voice.speaker._checkpoint, **files)
    (tmp_path / "a.gguf").write_text("first")
    narrate()
    (journal,) = tmp_path.rglob("journal.jsonl")
    unstamped, count = re.subn(r', "stamp": "\w+"', "", journal.read_text())
    journal.write_text(unstamped)
    assert (count, narrate().made) == (5, 0)


@pytest.mark.parametrize("output", ["book.m4b", "book/"])
def test_processes_encode_the_same_book_as_threads(narrate, tmp_path, monkeypatch, output):
    monkeypatch.setattr(timeline, "SECTION_SIZE", 20)
    monkeypatch.setattr(encoding, "spare_cores", lambda: 0)
    narrate(output=output)
    encoded = {path: path.read_bytes() for path in tmp_path.rglob("*.encoded")}
    for path in encoded:
        path.unlink()
    monkeypatch.setattr(encoding, "spare_cores", lambda: 2)
    monkeypatch.setattr(encoding, "MAX_THREADS", 1)
    monkeypatch.setattr(encoding, "Encoder", None)  # Only in this process.
    narrate(output=output)
    assert len(encoded) > 1 and all(path.read_bytes() == data for path, data in encoded.items())
    assert not any("tonearm.workers" in p.cmdline() for p in psutil.Process().children())
    monkeypatch.setattr(encoding, "Worker", None)  # Parts that are kept need no process.
    assert narrate(output=output).made == 0


def test_a_folders_name_may_have_a_full_stop(narrate, tmp_path):
    narrate(output="Mr. Oak")
    assert sorted(path.name for path in (tmp_path / "Mr. Oak").iterdir()) == ["01.mp3", "02.mp3"]


def test_a_full_disk_is_an_error_that_keeps_the_pieces_and_the_old_book(
    narrate, tmp_path, monkeypatch
):
    narrate("An old book.")
    old, calls, fsync = (tmp_path / "book.m4b").read_bytes(), iter(range(999)), os.fsync

    def fill(descriptor):
        if next(calls) >= 3:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        fsync(descriptor)

    with monkeypatch.context() as patch, pytest.raises(Error, match="No space left on device"):
        patch.setattr(os, "fsync", fill)
        narrate()
    assert (tmp_path / "book.m4b").read_bytes() == old and not list(tmp_path.rglob("*.part"))
    assert narrate().made in (2, 3)


def test_a_second_run_on_one_output_is_refused(narrate):
    def intrude(_):
        with pytest.raises(Error, match=r"Another run is already narrating .*book\.m4b"):
            narrate()
        refusals.append(1)

    refusals = []
    assert narrate(progress=intrude).made == 5 and refusals


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(book="Ann: Hi.\nBob: No.", cast={"Ann": "a"}), "speaker 'Bob' has no voice"),
        (dict(output="book.pdf"), "Unknown format 'pdf'"),
        (dict(format="mp3"), "format is for a folder"),
        (dict(output="missing/book.m4b"), "Cannot write"),
        (dict(subtitles="book.doc"), "Subtitles are srt or vtt"),
        (dict(book="Das ist nicht die Sprache, und sie ist schön."), "not seem to be in English"),
        (dict(max_frames=9), "has no max_frames setting"),
        (dict(check="qwen3-tts"), "needs a Whisper model"),
        (dict(redo=[1], temperature=0), "the same again"),
    ],
)
def test_a_bad_request_is_refused_before_anything_is_made(narrate, tmp_path, options, message):
    with pytest.raises(Error, match=message):
        narrate(**options)
    assert not list(tmp_path.iterdir())


def test_each_chapters_file_can_have_its_own_subtitles(narrate, tmp_path):
    narrate(output="out", format="wav", subtitles="srt")
    first, second = ((tmp_path / "out" / f"0{n}.srt").read_text() for n in (1, 2))
    assert "flowerpot" in first and "flowerpot" not in second
    assert second.startswith("1\n00:00:00,")


def test_a_cover_that_is_no_picture_is_left_out(narrate, caplog):
    narrate(replace(read_book(b"Some words."), cover=b"<svg/>"))
    assert "cover is left out" in caplog.text


def test_a_designed_voice_is_made_once_for_the_book_and_its_edits(
    checkpoint, tmp_path, monkeypatch
):
    def tiny(name):
        variant = {"voicedesign": "1.7B-VoiceDesign", "base": "1.7B-Base"}[name.split("-")[-1]]
        return replace(speech_task.resolve(checkpoint(variant)), name=name)

    monkeypatch.setattr(choice, "resolve", tiny)
    monkeypatch.setattr(
        speech.Take, "frame_limit", lambda take, *_: setattr(take, "max_frames", 8) or 8
    )
    options = dict(model="qwen3-tts", weights="fp32", style="low", check=False)
    assert tonearm.narrate(b"One.\n\nTwo.", tmp_path / "book.wav", **options).made == 2
    files = set(tmp_path.glob("*/*.wav"))
    assert tonearm.narrate(b"New.\n\nTwo.", tmp_path / "book.wav", **options).made == 1
    assert len(files) == 3 and len(set(tmp_path.glob("*/*.wav")) - files) == 1


def test_a_books_takes_and_their_checks_are_background_work(narrate, voice):
    def note(text, *_):
        can_wait.append(Job(lambda: None, size=1).can_wait)
        return text

    can_wait, voice.slip, voice.mishear = [], note, note
    narrate()
    assert can_wait == [True] * 10 and not Job(lambda: None, size=1).can_wait
