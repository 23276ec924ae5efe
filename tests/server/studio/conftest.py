"""The studio in each browser, on real Piper and Whisper and on tiny checkpoints of the rest."""

import threading
from contextlib import closing

import numpy as np
import pytest
from support.browser import BROWSERS, EACH_BROWSER, Tab
from support.serving import from_pcm, served
from support.studio import SAID

import tonearm
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.server.threads import CancellableProgress


@pytest.fixture(scope="package")
def server(checkpoint, ace, lfm, tmp_path_factory):
    kinds = {"tiny": "CustomVoice", "clones": "Base", "designs": "VoiceDesign"}
    tiny = [f"{name}={checkpoint(f'1.7B-{kind}')}" for name, kind in kinds.items()]
    models = [DEFAULT_PIPER, "whisper-tiny", "wav2vec2", *tiny, f"music={ace}", f"talker={lfm}"]

    def limited(method):
        """A tiny model never stops by itself."""

        def call(self, text, **options):
            is_tiny = self._checkpoint.family == "qwen3_tts"
            return method(self, text, **{"max_frames": 15} | options if is_tiny else options)

        return call

    tonearm.load(lfm, weights="fp32").close()  # Kernels may compile for longer than `served` waits.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TONEARM_HOME", str(tmp_path_factory.mktemp("studio")))
        for name in ("astream", "speak"):
            patch.setattr(tonearm.Speaker, name, limited(getattr(tonearm.Speaker, name)))
        with served(models=models, weights="fp32", device="cpu") as client:
            yield client


@pytest.fixture(scope="package")
def said(server):
    return from_pcm(server.speech(input=SAID, seed=1).content)


@pytest.fixture(params=EACH_BROWSER)
def browser(request, said, tmp_path_factory):
    """Its microphone says the same over and over, with pauses.

    Each test has its own, because headless Firefox can hang after about ten profiles.
    """
    path = tmp_path_factory.mktemp("microphone") / "said.wav"
    tonearm.Audio(np.pad(said.samples, (said.rate // 2, 2 * said.rate)), said.rate).save(path)
    with BROWSERS[request.param](path) as browser:
        yield browser


@pytest.fixture
def tab(browser, server):
    with closing(Tab(browser, server.url)) as tab:
        yield tab


@pytest.fixture
def held(monkeypatch):
    """Jobs wait at their first step of real work, until this is set."""
    release, tell = threading.Event(), CancellableProgress.__call__

    def wait(self, *told):
        tell(self, *told)
        is_working = len(told) == 2 and told[0] != "loading"
        while is_working and not release.wait(0.01):
            tell(self, *told)

    monkeypatch.setattr(CancellableProgress, "__call__", wait)
    yield release
    release.set()
