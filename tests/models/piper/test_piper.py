"""Piper on its real weights, with Whisper as the listener."""

import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest
from huggingface_hub import hf_hub_download
from support.tools import shared

import tonearm
from tonearm.audio.decode import read_audio
from tonearm.audio.encode import FORMATS
from tonearm.catalog.published import DEFAULT_PIPER
from tonearm.catalog.resolve import resolve
from tonearm.files import cache_folder
from tonearm.models.piper.loading import open_session
from tonearm.models.piper.session import open_graph
from tonearm.tasks import checkpoints

pytestmark = pytest.mark.slow
TEXT = "One small fish. Two large birds. Three black cats."


@pytest.fixture(scope="module")
def piper():
    with tonearm.load(DEFAULT_PIPER) as tts:
        yield tts


@pytest.fixture(scope="module")
def listener():
    """A function from audio to its normalised words, and the normaliser."""
    from transformers import WhisperForConditionalGeneration, WhisperProcessor
    from transformers.models.whisper.english_normalizer import EnglishTextNormalizer

    name = "openai/whisper-base"
    processor = WhisperProcessor.from_pretrained(name)
    model = WhisperForConditionalGeneration.from_pretrained(name)
    with open(hf_hub_download(name, "normalizer.json"), "rb") as file:  # noqa: PTH123
        normalise = EnglishTextNormalizer(json.load(file))

    def hear(audio):
        inputs = processor(audio.resample(16000).samples, sampling_rate=16000, return_tensors="pt")
        ids = model.generate(inputs.input_features, language="en", task="transcribe", num_beams=1)
        return normalise(processor.batch_decode(ids, skip_special_tokens=True)[0])

    return hear, normalise


def test_a_listener_understands_real_text(piper, listener):
    import jiwer

    hear, normalise = listener
    rows = shared("audio/speech/transcripts.tsv").read_text("utf-8").splitlines()
    texts = [row.split("\t")[2] for row in rows if row.startswith("fleurs-en")]
    heard = [hear(audio) for audio in piper.speak_many(texts, seed=0)]
    error_rate = jiwer.wer([normalise(text) for text in texts], heard)
    print(f"WER {error_rate:.1%}")
    assert len(texts) == 10 and error_rate <= 0.06


@pytest.mark.parametrize("extension", FORMATS)
def test_the_last_word_survives_every_format(piper, listener, tmp_path, extension):
    text, path = "Count with me: **blue**, green, violet. ✅", tmp_path / f"out.{extension}"
    piper.speak_to(path, text, seed=1, speed=1.2)
    audio = read_audio(path, 60)
    assert listener[0](audio).strip() == "count with me blue green violet"
    assert audio.duration == pytest.approx(piper.speak(text, seed=1).duration / 1.2, abs=0.1)


def test_a_seed_repeats_alone_under_load_streamed_and_live(piper):
    expected = piper.speak(TEXT, seed=11).samples
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda seed: piper.speak(TEXT, seed=seed), [11, 12, None, 11]))
    assert [np.array_equal(r.samples, expected) for r in results] == [True, False, False, True]
    for text in (TEXT, iter(TEXT)):
        chunks = list(piper.stream(text, seed=11))
        assert len(chunks) == 3
        np.testing.assert_array_equal(tonearm.Audio.join(chunks).samples, expected)


@pytest.mark.parametrize("name", [DEFAULT_PIPER, "en_US-john-medium", "en_GB-cori-high"])
def test_without_noise_the_speech_is_that_of_piper_tts(name):
    from piper import PiperVoice, SynthesisConfig

    peer = PiperVoice.load(resolve(name).fetch() / resolve(name).files[1])
    text, quiet = "Good evening, everyone.", SynthesisConfig(noise_scale=0, noise_w_scale=0)
    (expected,) = peer.synthesize(text, quiet)
    with tonearm.load(name) as tts:
        ours = tts.speak(text, temperature=0).samples
    np.testing.assert_allclose(ours / np.abs(ours).max(), expected.audio_float_array, atol=1e-3)
    assert 0.2 < np.abs(ours).max() <= 0.9001
    assert all(finding.is_ok for finding in checkpoints.check(name))


def test_a_speaker_reaches_the_vocoder_whatever_the_nodes_are_called(tmp_path):
    model = onnx.load(resolve(DEFAULT_PIPER).fetch() / resolve(DEFAULT_PIPER).files[1])
    graph, random = model.graph, np.random.default_rng(0)
    embedding = next(tensor for tensor in graph.initializer if tensor.name == "sid")
    embedding.name = "phonemes"  # The export of a single speaker gives this the spare name.
    next(node for node in graph.node if "sid" in node.input).input[0] = "phonemes"
    for name, shape in (("speakers", (2, 16, 1)), ("projection", (256, 16, 1))):
        weights = random.normal(0, 0.2, shape).astype(np.float32)
        graph.initializer.append(onnx.numpy_helper.from_array(weights, name))
    graph.input.append(onnx.helper.make_tensor_value_info("sid", onnx.TensorProto.INT64, [1]))
    at, first = next((i, n) for i, n in enumerate(graph.node) if n.name == "/dec/conv_pre/Conv")
    out, first.output[0] = first.output[0], "plain"
    graph.node.insert(at + 1, onnx.helper.make_node("Add", ["plain", "bias"], [out]))
    graph.node.insert(0, onnx.helper.make_node("Conv", ["speaker", "projection"], ["bias"]))
    graph.node.insert(0, onnx.helper.make_node("Gather", ["speakers", "sid"], ["speaker"]))
    names = [name for node in graph.node for name in node.output if name != "output"]
    numbers = {name: str(i) for i, name in enumerate(names)}
    for node in graph.node:
        node.name = ""
        node.input[:] = [numbers.get(name, name) for name in node.input]
        node.output[:] = [numbers.get(name, name) for name in node.output]
    onnx.save(model, path := tmp_path / "voice.onnx")

    ours, published = open_session(path), open_graph(path, threads=1)
    for speaker, count in ((0, 1), (0, 60), (1, 60)):
        inputs = {
            "input": np.arange(count)[None],
            "input_lengths": np.array([count]),
            "scales": np.array([0, 1, 0], np.float32),
            "sid": np.array([speaker]),
        }
        samples = ours.run(inputs | {"noise": np.ones(1, np.float32)})
        np.testing.assert_allclose(samples, published.run(None, inputs)[0].ravel(), atol=1e-4)


def test_live_text_in_another_script_is_refused(piper):
    with pytest.raises(tonearm.Error, match="only English"):
        piper.speak(iter(["你好，世界。"]))


def test_brackets_stay_text(piper, listener):
    assert (
        listener[0](piper.speak("Open the [[green door]] now.", seed=1))
        == "open the green door now"
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(style="whisper"), "has no style"),
        (dict(temperature=20), "at most 2"),
        (dict(top_k=5), "has no top_k"),
        (dict(language="de"), "choose from auto, en"),
        (dict(voice="ryan"), f"choose from {DEFAULT_PIPER}"),
        (dict(voice=tonearm.Voice.from_embedding([1.0])), "cannot clone"),
    ],
)
def test_what_piper_cannot_do_is_refused(piper, options, message):
    with pytest.raises(tonearm.Error, match=message):
        piper.speak("Hello.", **options)


def test_a_voice_in_a_folder_survives_a_damaged_cache_and_never_uses_a_stale_one(piper, tmp_path):
    for name in resolve(DEFAULT_PIPER).files:
        graph = tmp_path / name.rpartition("/")[2]
        shutil.copyfile(resolve(DEFAULT_PIPER).fetch() / name, graph)
    expected = piper.speak("Hello.", seed=1).samples
    for source in (tmp_path, graph):
        with tonearm.load(source) as tts:
            np.testing.assert_array_equal(tts.speak("Hello.", seed=1).samples, expected)
        for cached in cache_folder().glob("piper/*/*.onnx"):
            cached.write_bytes(b"damaged")
    assert checkpoints.inspect(tmp_path)["languages"] == "en"
    graph.write_bytes(graph.read_bytes()[:100_000])
    with pytest.raises(tonearm.Error, match="truncated"):
        tonearm.load(graph)


def test_only_piper_needs_the_phonemiser(monkeypatch, load):
    monkeypatch.setitem(sys.modules, "piper", None)
    assert len(load().speak("Hello.", max_frames=2).codes) == 2
    with pytest.raises(tonearm.Error, match="piper-tts"):
        tonearm.load(DEFAULT_PIPER)


def test_dashes_and_ellipses_are_pauses_and_an_initial_is_a_letter(piper):
    def said(text):
        return piper.speak(text, temperature=0, normalize=False).samples.tobytes()

    assert said("Well… fine.") == said("Well—fine.") == said("Well, fine.") != said("Well fine.")
    assert said("John A Vale") != said("John a Vale")
