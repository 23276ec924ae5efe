"""Word times beside music, which the detector can take for a voice."""

import numpy as np
import pytest
from support.tools import shared

import tonearm
from tonearm.transcripts.recording import Sound

RATE = 16_000


@pytest.mark.slow
@pytest.mark.parametrize("seconds", [9, 19])
def test_a_sentence_between_pieces_of_music_keeps_its_times(seconds):
    music, speech = (
        np.concatenate(list(Sound(shared(f"audio/{name}")).samples()))
        for name in ("music/vibe-ace.ogg", "speech/ls-6930-75918-0000.wav")
    )
    music = music[: seconds * RATE]
    with tonearm.load("whisper-base") as model:
        mixed = model.transcribe(np.concatenate([music, speech, music]), words=True).words
    alone = tonearm.align(speech, "Concord returned to its place amidst the tents.").words
    assert mixed[0].start - seconds == pytest.approx(alone[0].start, abs=0.15)
    assert mixed[-1].end - seconds == pytest.approx(alone[-1].end, abs=0.15)
