"""A checkpoint is asked where its voice comes from, whatever its folder is called."""

import shutil

import pytest
from support.serving import served

import tonearm

STYLE = "A calm, low voice."


@pytest.fixture(scope="module")
def renamed(checkpoint, tmp_path_factory):
    home = tmp_path_factory.mktemp("renamed")
    names = {"1.7B-VoiceDesign": "mine", "0.6B-Base": "other", "1.7B-CustomVoice": "base-design"}
    return {name: shutil.copytree(checkpoint(kind), home / name) for kind, name in names.items()}


def test_each_kind_is_known_by_its_config(renamed):
    sources = {}
    for name, folder in renamed.items():
        with tonearm.load(folder) as tts:
            sources[name] = tts.voice_source
    assert sources == {"mine": "description", "other": "reference", "base-design": "preset"}


def test_a_book_refuses_a_model_that_would_change_its_voice(renamed, tmp_path):
    with pytest.raises(tonearm.Error, match="every piece another voice"):
        tonearm.narrate(b"Go.\n\nStop.", tmp_path / "a.wav", model=renamed["mine"], style=STYLE)


def test_the_server_designs_with_the_model_that_can(renamed):
    fields = dict(input="Hi.", instructions=STYLE, task_type="VoiceDesign", max_frames=2)
    with served(models=[f"{name}={folder}" for name, folder in renamed.items()]) as server:
        assert server.speech(**fields, model="mine").status_code == 200
        assert server.speech(**fields, model="tts-1").status_code == 200
        assert "cannot design a voice" in server.speech(**fields, model="base-design").text
