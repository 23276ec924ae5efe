import os
import random
from functools import cache
from importlib import import_module

import pytest
import torch

# Triton reads this when it is imported. Without a GPU its interpreter runs the kernels.
if not torch.cuda.is_available():
    os.environ.setdefault("TRITON_INTERPRET", "1")

from support import tiny, tiny_ace, tiny_lfm

import tonearm


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    os.environ["TONEARM_HOME"] = str(tmp_path_factory.mktemp("home"))


@pytest.fixture(autouse=True)
def same_luck(monkeypatch):
    """Requests with no seed still differ from each other, but not from one run to the next."""
    monkeypatch.setattr("secrets.randbits", random.Random(0).getrandbits)


@pytest.fixture(autouse=True)
def unchecked_noise(monkeypatch):
    """Tiny checkpoints say no words, so the check would only make every take again."""
    for family in ("qwen3_tts", "lfm3_audio"):
        monkeypatch.setattr(
            f"tonearm.models.{family}.synthesizer.Synthesizer.may_skip_words", False
        )


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """Gives the folder of a variant's tiny checkpoint. Tests must not change it."""

    @cache
    def folder(variant="1.7B-CustomVoice"):
        return tiny.write_checkpoint(tmp_path_factory.mktemp("tiny") / variant, variant)

    return folder


@pytest.fixture(scope="session")
def ending(checkpoint, tmp_path_factory):
    """A checkpoint whose end code scores high often enough to be drawn."""

    def favour_the_end(tensors):
        tensors["talker.codec_head.weight"][2150] *= 3

    return tiny.edited(checkpoint(), tmp_path_factory.mktemp("ending"), favour_the_end)


@pytest.fixture
def load(checkpoint):
    """Loads a tiny checkpoint in fp32, and closes it after the test."""
    speakers = []

    def load(variant="1.7B-CustomVoice", **options):
        speakers.append(tonearm.load(checkpoint(variant), **{"weights": "fp32"} | options))
        return speakers[-1]

    yield load
    for speaker in speakers:
        speaker.close()


@pytest.fixture
def tts(load):
    return load()


@pytest.fixture(scope="session")
def ace(tmp_path_factory):
    """A tiny ACE-Step `checkpoints` folder. Tests must not change it."""
    return tiny_ace.write_checkpoints(tmp_path_factory.mktemp("ace") / "checkpoints")


@pytest.fixture(scope="session")
def composer(ace):
    """Gives a variant's tiny model in fp32, loaded once."""

    @cache
    def load(variant="turbo"):
        return tonearm.load(ace / f"acestep-v15-{variant}", weights="fp32")

    return load


@pytest.fixture
def music(composer):
    return composer()


@pytest.fixture(scope="session")
def lfm(tmp_path_factory):
    """A tiny LFM3-Audio checkpoint. Tests must not change it."""
    return tiny_lfm.write_checkpoint(tmp_path_factory.mktemp("lfm") / "LFM3-Audio")


@pytest.fixture
def assistant(lfm):
    with tonearm.load(lfm, weights="fp32") as model:
        yield model


@pytest.fixture(params=["cuda"] if torch.cuda.is_available() else ["cuda", "cpu"])
def fast(request):
    """Each back end of kernels that runs here."""
    torch.manual_seed(0)
    if request.param == "cuda":
        pytest.importorskip("triton")
    return import_module(f"tonearm.kernels.{request.param}")
