"""Kokoro's engine at full size on random weights, which need no download."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
import torch
from support.tools import engine_of, needs_gpu, relative_error

import tonearm
from tonearm.contracts.speech import Take
from tonearm.models.kokoro.clauses import OPENING, opening_parts
from tonearm.models.kokoro.network import open_graph
from tonearm.models.kokoro.spelling import Sentence
from tonearm.runtime import aside
from tonearm.runtime.packed_stage import PackedStage, finished, size_bucket
from tonearm.runtime.stage import Runner

WORDS = "we rowed out past the old pier and waited there for the fog to lift"
TEXTS = ["Yes.", "The kettle is on.", "Go now."]


@pytest.fixture(scope="module")
def kokoro():
    weights = None if torch.cuda.is_available() else "fp32"
    with tonearm.load("kokoro", random_weights=True, weights=weights) as tts:
        yield tts


@pytest.fixture
def batches(monkeypatch):
    """The number of sentences in each launch."""
    sizes, launch = [], PackedStage.launch

    def counted(stage, rows, length):
        sizes.append(len(rows))
        return launch(stage, rows, length)

    monkeypatch.setattr(PackedStage, "launch", counted)
    return sizes


def test_a_sentence_in_a_batch_equals_the_same_sentence_alone(kokoro, batches, monkeypatch):
    alone, engine = [kokoro.speak(text).samples for text in TEXTS], engine_of(kokoro)
    monkeypatch.setattr(engine, "is_batched", True)
    monkeypatch.setattr(Runner, "has_fixed_shapes", True)  # so that there is padding too
    for audio, expected in zip(kokoro.speak_many(TEXTS), alone, strict=True):
        assert relative_error(audio.samples, expected) < 1e-4
    assert batches[-2:] == [3, 3] and engine.pool.in_use == 0


@needs_gpu
@pytest.mark.parametrize("weights", ["bf16", "int8"])
def test_large_batches_change_no_bit_on_a_gpu(weights, batches, monkeypatch):
    monkeypatch.setattr(Take, "can_wait", False)  # Otherwise the host's pace sets the batches.
    words = WORDS.split() * 3
    texts = [" ".join(words[: 1 + count % 44]) + "." for count in range(0, 900, 7)]
    with tonearm.load("kokoro", random_weights=True, weights=weights) as tts:
        for text, audio in zip(texts[::9], list(tts.speak_many(texts))[::9], strict=True):
            assert np.array_equal(tts.speak(text).samples, audio.samples)
    assert max(batches) > 16


def test_a_text_repeats_unless_a_seed_is_given(kokoro):
    plain, again, seeded, same = (kokoro.speak("Yes.", seed=s).samples for s in (None, None, 1, 1))
    assert np.array_equal(plain, again) and np.array_equal(seeded, same)
    assert not np.array_equal(plain, seeded)


def test_random_weights_keep_a_real_pace(kokoro):
    assert 0.8 < kokoro.speak("The kettle is on.").duration < 1.8


def test_a_closed_stream_gives_its_slot_back(kokoro):
    stream = kokoro.stream("Wait for me here, and I will be back before the tide. Then we can go.")
    next(stream)
    stream.close()
    kokoro.speak("No.")
    assert engine_of(kokoro).pool.in_use == 0


def test_sizes_are_few_and_waste_little():
    sizes = {steps: size_bucket(steps) for steps in range(64, 8193)}
    assert len(set(sizes.values())) == 29
    assert all(steps <= size < steps * 1.25 for steps, size in sizes.items())


def sentence_of(phonemes):
    words, start = [], 0
    for word in phonemes.split():
        words.append((word, start, start + len(word.rstrip(",."))))
        start += len(word) + 1
    return Sentence([*map(ord, phonemes)], phonemes, words)


@pytest.mark.parametrize(
    ("phonemes", "slow", "quick"),
    [
        ("ðə kˈɛTᵊl ɪz ˈɔn.", None, None),
        ("wˈAt fɔɹ mi hˈɪɹ, ænd wi wɪl ɡˈO dˈWn tə ðə ʃˈɔɹ təɡˈɛðəɹ.", "hˈɪɹ,", "hˈɪɹ,"),
        ("ði ˈOld fˈɛɹi kɹˈɔst ðə ɹˈɪvəɹ twˈIs ɐ dˈA ɪn ˈɔl wˈɛðəɹz.", "kɹˈɔst", None),
        ("wˈʌn tˈu θɹˈi " * 30 + "fˈɔɹ.", "wˈʌn", None),
    ],
)
def test_a_stream_opens_with_a_short_clause(phonemes, slow, quick):
    for is_slow, last_word in ((True, slow), (False, quick)):
        parts = opening_parts(sentence_of(phonemes), is_slow)
        assert parts == [sentence_of(part.phonemes) for part in parts]
        assert " ".join(part.phonemes for part in parts) == phonemes
        if last_word:
            assert parts[0].phonemes.endswith(last_word) and len(parts[0].ids) < OPENING
        else:
            assert len(parts) == 1


def test_a_stream_is_not_cut_within_a_written_word():
    number = " ".join(["ˈun miʎˈɔn doθθjˈɛntos"] * 3)
    words = [("1200200200", 0, len(number)), ("personas", len(number) + 1, len(number) + 10)]
    sentence = sentence_of(f"{number} peɾsˈonas")._replace(words=words)
    assert opening_parts(sentence, is_slow=True) == [sentence]


def test_a_sentence_is_finished_after_the_executors_have_stopped(monkeypatch):
    monkeypatch.setattr(aside, "_workers", stopped := ThreadPoolExecutor(1))
    stopped.shutdown()
    assert finished(aside.aside(None, lambda: "done")) == "done"


def test_options_that_cannot_apply_are_refused():
    with pytest.raises(tonearm.Error, match="has no KV cache"):
        tonearm.load("kokoro", random_weights=True, kv_cache="bf16")


def test_a_file_that_is_not_the_model_is_named(tmp_path):
    weight = onnx.numpy_helper.from_array(np.ones((40, 40), "f4"), "encoder.other.weight")
    graph = onnx.helper.make_graph([], "other", [], [], [weight])
    other, path = onnx.helper.make_model(graph).SerializeToString(), tmp_path / "model.onnx"
    for data, message in [
        (other, "an ONNX model, but not Kokoro"),
        *((other[:size], "truncated or is not an ONNX model") for size in (0, 1, 50, 6000)),
        (b"<!doctype html><title>Sign in</title>", "truncated or is not an ONNX model"),
        (bytes(10**6), "truncated or is not an ONNX model"),
    ]:
        path.write_bytes(data)
        with pytest.raises(tonearm.Error, match=message):
            open_graph(path)
    with pytest.raises(tonearm.Error, match="Cannot read"):
        open_graph(tmp_path / "absent.onnx")
