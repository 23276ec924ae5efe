"""Transcription of whole recordings and of audio that is still arriving."""

import numpy as np
import pytest
import torch
from support.tiny_lfm import MARKS, Script
from support.tools import engine_of, relative_error, voiced

import tonearm
from tonearm.models.lfm3_audio import features, recognition
from tonearm.models.lfm3_audio.features import Clip, LiveClips

RATE = 16_000


def dictate(assistant, text, end):
    engine = engine_of(assistant)
    Script(engine, dict(enumerate([*engine.prompts.tokenizer.encode(text), end])))


def chunks(samples, size):
    return [tonearm.Audio(samples[n : n + size], RATE) for n in range(0, len(samples), size)]


def test_long_audio_is_cut_at_pauses_and_silence_is_skipped(assistant):
    dictate(assistant, "Word", MARKS.im_end)
    seconds = [24, 0.5, 20, 70, 3]
    parts = [voiced(length, RATE) * (n % 2 == 0) for n, length in enumerate(seconds)]
    transcript = assistant.transcribe(np.concatenate(parts), vad=False)
    assert transcript.text == "Word Word Word" and transcript.duration == 117.5
    edges = [time for segment in transcript.segments for time in (segment.start, segment.end)]
    assert edges == pytest.approx([0, 24, 24.5, 44.5, 114.5, 117.5], abs=0.04)


def test_silence_gives_no_words(assistant):
    samples = np.zeros(3 * RATE, "f4")
    assert assistant.transcribe(tonearm.Audio(samples, RATE)).text == ""
    assert list(assistant.listen(chunks(samples, 5000))) == list(assistant.listen([])) == []


def test_a_transcript_that_never_ends_is_an_error(assistant):
    with pytest.raises(tonearm.Error, match="did not stop transcribing"):
        assistant.transcribe(tonearm.Audio(voiced(1), 24000), vad=False)


@pytest.mark.parametrize("length", [300, 15_600, 15_601, 50_000])
@pytest.mark.parametrize("size", [137, 20_000])
def test_live_features_equal_those_of_the_whole(length, size):
    samples, live = voiced(4, RATE)[:length], LiveClips(12)
    clips = [clip for chunk in chunks(samples, size) for clip in live.add(chunk.samples, False)]
    clips += live.add(samples[:0], True)
    joined = np.concatenate([clip.features[8:] for clip in clips])
    np.testing.assert_allclose(joined, Clip.of(samples).features[8:], atol=1e-5)


def test_live_embeddings_equal_those_of_the_whole_across_restarts(assistant, monkeypatch):
    monkeypatch.setattr(recognition, "CHUNKS_IN_CONTEXT", 3)
    monkeypatch.setattr(features, "ENCODER_POSITIONS", 300)
    dictate(assistant, " a", MARKS.text_end)
    samples, clips, add = voiced(26.3, RATE), [], LiveClips.add

    def add_and_keep(*args):
        clips.extend(new := add(*args))
        return new

    monkeypatch.setattr(LiveClips, "add", add_and_keep)
    assert "".join(assistant.listen(chunks(samples, 7001))) == " ".join("a" * 28)
    assert any(clip.warm_up for clip in clips)

    chat = assistant.chat(speech=False, max_tokens=1)
    list(chat.send(tonearm.Audio(samples, RATE)))
    (whole,) = chat._conversation._turns[0].clips.values()
    assert relative_error(torch.cat([clip.embeddings for clip in clips]), whole.embeddings) < 1e-5


def test_live_text_does_not_depend_on_how_the_audio_arrives(assistant, monkeypatch):
    samples = np.concatenate([np.zeros(2 * RATE, "f4"), voiced(2.5, RATE)])
    whole = list(assistant.listen(chunks(samples, len(samples))))
    assert len(whole) == 3 and list(assistant.listen(chunks(samples, 333))) == whole

    monkeypatch.setattr(engine_of(assistant).places, "resume", lambda *_: 0)
    assert list(assistant.listen(chunks(samples, 333))) == whole


def test_a_listener_that_leaves_frees_its_place_at_once(assistant):
    dictate(assistant, " a", MARKS.text_end)
    texts = assistant.listen(chunks(voiced(4, RATE), 5000))
    assert next(texts) == "a" and engine_of(assistant).places.idle
    texts.close()
    assistant._model.jobs.settle()
    assert not engine_of(assistant).places.idle
