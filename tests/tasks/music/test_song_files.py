"""Plans that were edited, and the files that `compose` must keep."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
from click.testing import CliRunner
from support.tools import STORED

from tonearm import Error, Plan, notices
from tonearm.cli import cli

PLAN = Plan("waltz", "La la", 84, 10, "F# minor", 3, "fr", codes=range(50))


@pytest.fixture(autouse=True)
def song(music, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    music.compose(PLAN, steps=1, seed=1).save("w.flac")


@pytest.fixture
def compose(ace):
    command = ["compose", "-m", str(ace), "--weights", "fp32"]
    return lambda line: CliRunner().invoke(cli, [*command, *line.split()])


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def edit(path, **changes):
    document = json.loads(Path(path).read_bytes())
    document.get("plan", document).update(changes)
    Path(path).write_text(json.dumps(document))


@pytest.mark.parametrize("change", [{"lyrics": "Oh"}, {"bpm": 99}, {"duration": 12}], ids=str)
def test_an_edited_plan_is_planned_again(music, change):
    PLAN.save("plan.json")
    edit("plan.json", **change)
    expected = music.plan(replace(PLAN, codes=None, **change), seed=1)
    for edited in (Plan.load("plan.json"), replace(PLAN, **change)):
        with notices.collected() as told:
            assert music.compose(edited, seed=1, steps=1).plan == expected
        assert "planned again" in told[0]
    edit("w.flac.json", **change)
    with pytest.raises(Error, match="melody no longer fits"):
        music.remake("w.flac")


def test_codes_stay_through_edits_that_leave_them_fitting(music):
    PLAN.save("plan.json")
    edit("plan.json", caption="polka", lyrics="La  la\r\n", bpm=84.0, key="f#m")
    assert not Plan.load("plan.json").has_stale_codes
    assert not replace(PLAN, bpm=99, codes=range(1, 51)).has_stale_codes
    assert not replace(PLAN, bpm=99, planned_for=None).has_stale_codes
    heard = music.understand(list(range(50)), max_reasoning_tokens=5, max_lyric_tokens=5)
    assert heard.bpm and not heard.has_stale_codes


def test_a_version_1_plan_keeps_its_codes_and_is_checked_from_then_on():
    with notices.collected() as told:
        Plan.load(STORED / "plan.json").save("plan.json")
    assert "If you have changed them" in told[0] and not Plan.load("plan.json").has_stale_codes
    edit("plan.json", bpm=99)
    assert Plan.load("plan.json").has_stale_codes


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--again w.flac --retake 0.9 -o w.flac --overwrite", "overwrite the input"),
        ("--again w.flac.json -o ./w.flac", "overwrite the input"),
        ("polka -o w.flac.json", "recipe of the song beside it"),
        ("polka -o mine.flac", "mine.flac.json is kept"),
        ("polka --takes 2 -o take.flac", "take-2.flac is kept"),
    ],
)
def test_compose_keeps_inputs_and_files_that_are_not_its_own(compose, line, message):
    for name in ("mine.flac.json", "take-2.flac"):
        Path(name).write_text("mine")
    before = contents()
    assert message in str(compose(line).exception) and contents() == before


def test_compose_replaces_its_own_takes_and_any_others_when_forced(compose):
    line = "polka --no-planner --duration 10 --steps 1 --takes 2 -o take.flac"
    Path("take-2.flac").write_text("mine")
    assert compose(f"{line} --seed 1 --overwrite").exit_code == 0
    before = Path("take-2.flac").read_bytes()
    assert compose(f"{line} --seed 5").exit_code == 0
    assert b"mine" != before != Path("take-2.flac").read_bytes()


def test_the_library_keeps_inputs_and_edited_recipes(music):
    before = contents()
    for made in (music.remake("w.flac", retake=0.9), music.compose("pop", cover="w.flac", steps=1)):
        with pytest.raises(Error, match="overwrite the input"):
            made.save("w.flac", overwrite=True)
    with pytest.raises(Error, match="recipe of the song beside it"):
        PLAN.save("w.flac.json")
    assert contents() == before
    other = music.compose(PLAN, steps=1, seed=2)
    other.save("w.flac")
    edit("w.flac.json", caption="mine")
    with pytest.raises(Error, match="is kept"):
        other.save("w.flac")
    other.save("w.flac", overwrite=True)
    assert Plan.load("w.flac.json") == PLAN
