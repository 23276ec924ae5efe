"""Seeing what a book will say, and what it will not, before any of it is made."""

import json

import pytest
from click.testing import CliRunner
from support import narration as fixtures
from support.books import epub_members, zipped
from support.narration import narrated, upload
from support.serving import served

import tonearm
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.cli.narrate import narrate as command
from tonearm.contracts.checkpoint import LoadOptions

narrate, run, voice = fixtures.narrate, fixtures.run, fixtures.voice
SHOUTED = "IT WAS LATE WHEN THEY TOLD US the news.\n\nShe joined the US Navy in 1918."


@pytest.fixture
def epub(tmp_path):
    (tmp_path / "book.epub").write_bytes(book := zipped(epub_members()))
    return book


def test_a_dry_run_prints_what_the_voice_is_then_given(run, voice, tmp_path):
    (tmp_path / "book.txt").write_text(SHOUTED)
    printed = run("book.txt --dry-run").stdout
    assert not voice.said and [path.name for path in tmp_path.iterdir()] == ["book.txt"]
    run("book.txt -o book.wav")
    assert len(voice.said) == 2 and all(f" {text}\n" in printed for text in voice.said)
    assert "told us" in printed.lower() and "TOLD US" not in printed and "US Navy" in printed


@pytest.mark.parametrize("words", ["--dry-run", "-o book.wav"])
def test_the_command_counts_what_is_left_out(run, epub, caplog, words):
    caplog.set_level("INFO")
    assert "A note" not in run(f"book.epub {words}").stdout
    assert "page number: 1" in caplog.text and "--left-out" in caplog.text


@pytest.mark.parametrize("words", ["--left-out", "--left-out --dry-run"])
def test_the_command_lists_what_is_left_out(run, epub, words):
    printed = run(f"book.epub {words}").stdout
    left_out = tonearm.read_book(epub).left_out
    assert left_out and all(f": {' '.join(entry.text.split())}\n" in printed for entry in left_out)
    assert "== Left out as page number: 1\nChapter 1, after “" in printed


def test_the_report_and_its_file_hold_what_is_left_out(narrate, epub, tmp_path):
    report = narrate(epub)
    notes = json.loads((tmp_path / "book.pieces" / "report.json").read_text())
    assert notes["left_out_counts"] == report.left_out_counts
    assert sum(report.left_out_counts.values()) == len(report.left_out)
    assert "A note." in [entry["text"] for entry in notes["left_out"]]


def test_phonemes_need_a_dry_run(run, epub):
    with pytest.raises(tonearm.Error, match="only with --dry-run"):
        run("book.epub -o book.wav --phonemes")


def test_a_voice_that_reads_letters_has_no_phonemes_to_show(tts, tmp_path):
    with pytest.raises(tonearm.Error, match="reads letters"):
        tonearm.Narration(b"Hello there.", tmp_path / "book.wav", tts).phonemes()


@pytest.mark.slow
def test_the_library_the_command_and_the_server_show_the_same_phonemes(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    (book := tmp_path / "book.txt").write_text(SHOUTED)
    with tonearm.Speaker(DEFAULT_PIPER, LoadOptions()) as tts:
        phonemes = tonearm.Narration(book, tmp_path / "book.wav", tts).phonemes()
        assert phonemes == tts.phonemes(SHOUTED) and "nˈeɪvi" in phonemes[1]
    printed = CliRunner().invoke(command, f"{book} --dry-run --phonemes -m {DEFAULT_PIPER}").stdout
    assert [line.strip(" /") for line in printed.splitlines() if "/" in line] == phonemes
    with served(device="cpu") as server:
        path = upload(server, SHOUTED.encode()).headers["location"]
        reply = server.http.post(f"{path}/chapters/1/dry-run", json={"phonemes": True})
        assert [piece["phonemes"] for piece in reply.json()["pieces"]] == phonemes
        assert not server.is_loaded(DEFAULT_PIPER)


@pytest.mark.slow
def test_what_a_real_voice_says_of_a_text_reaches_the_client_and_not_the_log(
    tmp_path, monkeypatch, caplog
):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    caplog.set_level("DEBUG", "tonearm")
    with served(device="cpu") as server:
        path = upload(server, "They played 東京 by Yuki for us.".encode()).headers["location"]
        book = narrated(server, path, check=False)
    assert book["status"] == "completed" and "東京" in " ".join(book["notices"])
    assert not any(word in caplog.text for word in ("東京", "Yuki", "my_book"))


@pytest.mark.slow
def test_a_change_of_alphabet_is_told_once_before_anything_is_made(tmp_path, caplog):
    with tonearm.Speaker(DEFAULT_PIPER, LoadOptions()) as tts:
        book = "They played 東京 by Yuki for us.".encode()
        narration = tonearm.Narration(book, tmp_path / "book.wav", tts, check=False)
        (notice,) = narration.report().notices
        assert "'東京' is said as" in notice
        assert narration.run().notices == (notice,) and caplog.text.count(notice) == 1


def test_a_heading_is_subtitled_as_it_was_written(narrate, voice, tmp_path):
    book = "# IV. THE LONG WAY. AND THE SEA\n\nWe left.\n\n# Chapter Ⅴ\n\nWe came home."
    written = [piece.written for piece in narrate(book, subtitles="srt").pieces]
    assert " ".join(written) == " ".join(book.replace("#", "").split()) and len(written) > 4
    assert "IV. THE LONG WAY." in (tmp_path / "book.srt").read_text()
    assert "The Long Way." in " ".join(voice.said)
