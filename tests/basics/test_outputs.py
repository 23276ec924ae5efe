"""Which paths may be written or removed."""

import os
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from tonearm import Error
from tonearm.cli import cli
from tonearm.files import cache_folder
from tonearm.outputs import EditedError, KeptError, Outputs


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))
    (tmp_path / "work" / "sub").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "work")
    Path("in.wav").write_text("sound")


def write_chosen(path, text, origin="", **options):
    outputs = Outputs(**options)
    outputs.chosen(path, origin)
    with outputs.write(path) as file:
        file.write(text.encode())


@pytest.mark.parametrize("claim", [Outputs.typed, Outputs.chosen])
@pytest.mark.parametrize("name", ["in.wav", "sub/../in.wav", "no/../in.wav", "soft", "hard"])
def test_an_input_is_refused_under_any_name_even_if_forced(claim, name):
    Path("soft").symlink_to("in.wav")
    os.link("in.wav", "hard")
    with pytest.raises(Error, match=r"overwrite the input in\.wav"):
        claim(Outputs([None, b"bytes", "absent", "in.wav"], overwrite=True), name)


def test_open_files_and_standard_input_are_inputs(monkeypatch):
    with Path("in.wav").open("rb") as file:
        with pytest.raises(Error, match=r"the input in\.wav"):
            Outputs([file]).typed("in.wav")
        monkeypatch.setattr("sys.stdin", file)
        with pytest.raises(Error, match="standard input"):
            Outputs(["-"]).typed("in.wav")


@pytest.mark.parametrize("second", ["a.srt", "./A.SRT", "link/../a.srt"])
def test_two_outputs_never_share_a_path(second):
    Path("link").symlink_to("sub")
    outputs = Outputs()
    outputs.typed("a.srt")
    with pytest.raises(Error, match="Two outputs"):
        outputs.chosen(second)


@pytest.mark.parametrize(
    "line",
    [
        "narrate book.txt -o book.mp3 --subtitles srt --subtitles vtt",
        "narrate book.txt -o book --format mp3 --format flac",
        "speak -f a.txt -f b.txt",
        "transcribe in.wav --track 1 --track 2",
        "compose pop -o a.flac --lyrics a.txt --lyrics b.txt",
    ],
)
def test_a_second_file_format_or_track_is_refused_rather_than_dropped(line):
    assert "only once" in str(CliRunner().invoke(cli, line.split()).exception)


@pytest.mark.parametrize(
    "line",
    ["speak Hi -o a.wav --subtitles", "transcribe in.wav -o", "align in.wav a -o", "compose a -o"],
)
def test_a_models_own_files_are_inputs(line):
    Path("voice.onnx").write_text("weights")
    Path("voice.onnx.json").write_text("settings")
    result = CliRunner().invoke(cli, f"{line} voice.onnx.json -m voice.onnx".split())
    assert "overwrite the input" in str(result.exception)


def test_a_typed_name_is_replaced():
    outputs = Outputs()
    outputs.typed("in.wav")
    with outputs.write("in.wav") as file:
        file.write(b"new")
    assert Path("in.wav").read_text() == "new"


def test_a_songs_recipe_is_not_replaced_by_another_kind_of_file():
    Path("in.wav.json").write_text('{"format": "tonearm transcript"}')
    Outputs().typed("in.wav.json")
    Path("in.wav.json").write_text('{"format": "tonearm recipe"}')
    with pytest.raises(KeptError, match="recipe"):
        Outputs().typed("in.wav.json")


def test_a_chosen_name_replaces_our_own_file_even_after_its_folder_moves():
    write_chosen("sub/a.txt", "one")
    shutil.move("sub", "moved")
    write_chosen("moved/a.txt", "two")
    assert [path.read_text() for path in Path("moved").iterdir()] == ["two"]


@pytest.mark.parametrize("name", ["edited", "renamed", "other", "in.wav", "dangling"])
def test_any_other_file_is_kept_unless_forced(name):
    write_chosen("edited", "one")
    write_chosen("other", "one", origin="another recording")
    shutil.copy("edited", "renamed")
    Path("edited").write_text("two")
    Path("dangling").symlink_to("nowhere")
    with pytest.raises(KeptError, match="--overwrite"):
        write_chosen(name, "new")
    assert not Outputs().remove(name) and os.path.lexists(name)
    write_chosen(name, "new", overwrite=True)
    assert Path(name).read_text() == "new"


def test_an_edit_is_told_from_a_clash_even_once_the_cache_is_cleared():
    write_chosen("a.txt", "one", origin="first")
    shutil.rmtree(cache_folder(), ignore_errors=True)
    write_chosen("a.txt", "two", origin="first")
    Path("a.txt").write_text("corrected")
    with pytest.raises(EditedError):
        write_chosen("a.txt", "two", origin="first")
    write_chosen("a.txt", "three", origin="second", overwrite=True)
    with pytest.raises(KeptError, match="a file of your own"):
        write_chosen("a.txt", "two", origin="first")


def test_a_file_that_appears_during_the_work_is_kept():
    outputs = Outputs()
    outputs.chosen("sub/a.txt")
    with pytest.raises(KeptError), outputs.write("sub/a.txt"):
        Path("sub/a.txt").write_text("mine")
    assert [path.read_text() for path in Path("sub").iterdir()] == ["mine"]


def test_our_own_file_is_removed_unless_it_is_an_input():
    write_chosen("a.txt", "one")
    assert not Outputs(["a.txt"]).remove("a.txt")
    assert Outputs().remove("a.txt") and not Path("a.txt").exists()


def test_an_output_is_written_where_no_receipt_can_be():
    write_chosen("a.txt", "one", receipts=Path("in.wav"))
    assert Path("a.txt").read_text() == "one"
