"""What a narration may replace or remove, and what it does when its kept files are damaged."""

import json
import shutil

import pytest
from support import narration as fixtures
from support.narration import BOOK, KEY

import tonearm
from tonearm import Error

narrate, run, voice = fixtures.narrate, fixtures.run, fixtures.voice
LONGER = f"{BOOK}\n\n# Snow\n\nThe roads were closed for a week."
CUES = "1\n00:00:01,000 --> 00:00:02,000\nThe tide was out.\n"


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def holds(folder, words):
    return any(words.encode() in path.read_bytes() for path in folder.rglob("*") if path.is_file())


def test_a_users_file_with_an_old_chapters_name_is_not_removed(narrate, tmp_path):
    narrate(LONGER, out := "out/")
    (folder := tmp_path / out).rename(tmp_path / "elsewhere")
    folder.mkdir()
    (folder / "03.mp3").write_text("mine")
    (notice,) = narrate(BOOK, out).notices
    assert (folder / "03.mp3").read_text() == "mine" and "also holds 03.mp3" in notice


def test_a_chapter_that_is_gone_is_removed_with_its_subtitles_unless_edited(narrate, tmp_path):
    narrate(f"{LONGER}\n\n# Hail\n\nIt broke the glass.", "out/", subtitles="srt")
    with (tmp_path / "out" / "04.mp3").open("ab") as chapter:
        chapter.write(b"a tag")
    narrate(BOOK, "out/", subtitles="srt")
    kept = ["01.mp3", "01.srt", "02.mp3", "02.srt", "04.mp3", "04.srt"]
    assert sorted(contents(tmp_path / "out")) == kept


@pytest.mark.parametrize("name", ["01.mp3", "02.vtt"])
def test_a_users_file_in_a_chapters_place_is_refused_first(narrate, voice, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(Error, match=rf"{name} is kept.*--overwrite"):
        narrate(BOOK, "out", subtitles="vtt")
    assert contents(tmp_path / "out") == {name: b"mine"} and not voice.said
    narrate(BOOK, "out", subtitles="vtt", overwrite=True)
    assert (tmp_path / "out" / name).read_bytes() != b"mine"


def test_a_file_that_appears_during_the_run_is_kept_with_the_older_chapters(narrate, tmp_path):
    narrate(BOOK, "out")
    before = contents(tmp_path / "out")
    with pytest.raises(Error, match=r"03\.mp3 is kept"):
        narrate(LONGER, "out", progress=lambda _: (tmp_path / "out/03.mp3").write_text("mine"))
    assert contents(tmp_path / "out") == before | {"03.mp3": b"mine"}


def test_corrected_subtitles_are_kept_unless_their_name_is_typed(narrate, tmp_path):
    narrate(subtitles="srt")
    narrate(LONGER, subtitles="srt")
    (path := tmp_path / "book.srt").write_text(path.read_text().replace("roads", "lanes"))
    with pytest.raises(Error, match=r"book\.srt is kept"):
        narrate(subtitles="srt")
    assert "lanes" in path.read_text()
    narrate(subtitles=path)
    assert "lanes" not in path.read_text()


def test_a_book_that_is_moved_with_its_pieces_can_still_be_edited(narrate, tmp_path):
    (tmp_path / "a").mkdir()
    narrate(LONGER, "a/out", subtitles="srt")
    (tmp_path / "a").rename(tmp_path / "b")
    assert narrate(BOOK.replace("blue", "red"), "b/out", subtitles="srt").made == 1
    assert sorted(contents(tmp_path / "b/out")) == ["01.mp3", "01.srt", "02.mp3", "02.srt"]


def test_a_folder_from_before_receipts_is_known_by_its_kept_copies(narrate, tmp_path):
    narrate(LONGER, "out", subtitles="srt")
    parts = tmp_path / "out.pieces" / "chapters-mp3"
    shutil.rmtree(parts.parent / "receipts")
    (parts / "keys.json").unlink()
    (parts / "placed").mkdir()
    for number, part in enumerate(sorted(parts.glob("*.encoded")), 1):
        part.rename(part.with_stem(part.stem.partition("-")[0]))
        (parts / "placed" / f"0{number}.mp3").touch()
    assert narrate(BOOK, "out", subtitles="srt").made == 0
    assert sorted(path.name for path in tmp_path.glob("out/*.mp3")) == ["01.mp3", "02.mp3"]


@pytest.mark.parametrize(
    "words",
    [
        "talk.srt -o talk.mp3 --subtitles srt",
        "talk.srt -o talk.mp3 --subtitles srt --overwrite",
        "talk.srt -o other.mp3 --subtitles ./talk.srt",
        "talk.srt -o link.mp3",
        "talk.srt -o book.mp3 --pronunciations book.vtt --subtitles vtt --overwrite",
    ],
)
def test_an_input_is_never_written_over(run, tmp_path, words):
    (tmp_path / "talk.srt").write_text(CUES)
    (tmp_path / "book.vtt").write_text("tide = tied")
    (tmp_path / "link.mp3").hardlink_to(tmp_path / "talk.srt")
    before = contents(tmp_path)
    with pytest.raises(Error, match="would overwrite the input"):
        run(words)
    assert contents(tmp_path) == before


def test_the_library_spares_its_input_too(voice, tmp_path):
    (book := tmp_path / "talk.srt").write_text(CUES)
    with pytest.raises(Error, match="would overwrite the input"):
        tonearm.narrate(book, tmp_path / "talk.mp3", model=voice.speaker, subtitles=book)
    assert book.read_text() == CUES


DAMAGE = {
    "emptied": lambda data: b"",
    "cut": lambda data: data[: len(data) // 2],
    "zeroed": lambda data: data[:2000] + bytes(500) + data[2500:],
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("output", ["book.m4b", "book.flac", "book/"])
def test_damaged_parts_are_encoded_again(narrate, tmp_path, output, damage):
    def book():
        return [path.read_bytes() for path in sorted(tmp_path.glob(pattern))]

    pattern = f"{output}*" if output.endswith("/") else output
    narrate(output=output)
    expected = book()
    for part in tmp_path.rglob("*.encoded"):
        part.write_bytes(DAMAGE[damage](part.read_bytes()))
    assert narrate(output=output).made == 0
    assert book() == expected and all(expected)


def test_damaged_takes_are_made_again_in_the_same_run(narrate, tmp_path):
    narrate(check=False)
    for take in sorted(tmp_path.glob("*/*.wav"))[:3]:
        take.write_bytes(DAMAGE["zeroed"](take.read_bytes()))
    report = narrate(output="book.wav")
    assert report.made == 3 and "were damaged" in report.notices[0]
    narrate(output="fresh.wav")
    assert (tmp_path / "book.wav").read_bytes() == (tmp_path / "fresh.wav").read_bytes()


@pytest.mark.parametrize("value", [None, "9", -1, 0.5, [], {}])
def test_a_journal_line_with_any_wrong_value_costs_at_most_its_piece(narrate, tmp_path, value):
    narrate(KEY, "book.wav")
    journal, book = tmp_path / "book.pieces/journal.jsonl", tmp_path / "book.wav"
    line, expected = json.loads(journal.read_text()), book.read_bytes()
    for damaged in [value, *(line | {name: value} for name in line)]:
        journal.write_text(json.dumps(damaged))
        assert narrate(KEY, "book.wav").made <= 1
        assert book.read_bytes() == expected, damaged


def test_pieces_of_removed_text_are_counted_and_can_be_pruned(narrate, tmp_path):
    assert narrate().unused.size == 0
    pieces, edited = tmp_path / "book.pieces", BOOK.replace(KEY, "")
    size = (pieces / narrate().pieces[2].file).stat().st_size
    unused = narrate(edited).unused
    assert (unused.pieces, unused.size) == (1, size) and holds(pieces, "flowerpot")
    report = narrate(edited, prune=True)
    assert (report.pruned, report.unused.size) == (unused, 0) and not holds(pieces, "flowerpot")
    assert len(list(pieces.glob("*.wav"))) == 4 and narrate(edited).made == 0


def test_pruning_keeps_what_another_output_uses_until_that_is_gone(narrate, tmp_path):
    narrate(output="book.MP3", voice="b")
    assert narrate(prune=True).pruned.size == 0
    assert narrate(output="book.MP3", voice="b").made == 0
    (tmp_path / "book.MP3").unlink()
    assert narrate(prune=True).pruned.pieces == 5
    assert not (tmp_path / "book.pieces" / "book-mp3").exists()


def test_nothing_is_pruned_beside_an_output_whose_pieces_are_not_known(narrate, tmp_path):
    narrate(output="book.mp3", voice="b")
    (tmp_path / "book.pieces/book-mp3/keys.json").write_text("[")
    report = narrate(prune=True)
    assert report.pruned.pieces == 0 and "which ones book.mp3 was made from" in report.notices[0]


def test_the_command_says_how_much_is_unused(run, tmp_path, caplog):
    caplog.set_level("INFO")
    (tmp_path / "book.md").write_text(BOOK)
    run("book.md -o book.m4b")
    assert "--prune" not in caplog.text
    (tmp_path / "book.md").write_text(BOOK.replace(KEY, ""))
    run("book.md -o book.m4b")
    assert "1 piece, 0.1 MB" in caplog.text and "--prune" in caplog.text
    run("book.md -o book.m4b --prune")
    assert "Removed from book.pieces: 1 piece" in caplog.text


def test_a_redo_changes_only_its_own_place_of_words_that_come_twice(narrate):
    book = f"{KEY}\n\nThen it rained.\n\n{KEY}\n\n{KEY}"
    before = [piece.file for piece in narrate(book).pieces]
    assert before[0] == before[2] == before[3]
    after = [piece.file for piece in narrate(book, redo=[3]).pieces]
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, True, False, True]
    report = narrate(f"A new opening.\n\n{book}", prune=True)
    assert (report.made, [piece.file for piece in report.pieces[1:]]) == (1, after)
    again = [piece.file for piece in narrate(book, redo=[3]).pieces]
    assert [old == new for old, new in zip(after, again, strict=True)] == [True, True, False, True]
