"""A model refuses every setting that it does not list, even one that is newer than it is."""

from dataclasses import dataclass

import pytest

import tonearm
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest


@dataclass(frozen=True)
class LaterRequest(SpeechRequest):
    emotion: str | None = None


@pytest.mark.parametrize("model", ["qwen3-tts", "lfm3-audio", "kokoro"])
def test_a_new_setting_is_refused_by_a_family_that_does_not_know_it(model):
    checkpoint = resolve(model)
    options = LoadOptions(random_weights=True)
    synthesizer = checkpoint.module("synthesizer").Synthesizer(checkpoint, options)
    assert synthesizer.check(LaterRequest(seed=1)) in ("auto", "en")
    with pytest.raises(tonearm.Error, match="has no emotion setting"):
        synthesizer.check(LaterRequest(emotion="glad"))
