"""Finding checkpoints, and loading them strictly."""

import json
import shutil
import socket
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from support import tiny
from support.tools import engine_of, shared, voiced, write_hollow

import tonearm
from tonearm.catalog.published import CATALOG
from tonearm.catalog.resolve import resolve
from tonearm.contracts.checkpoint import LoadOptions
from tonearm.contracts.speech import SpeechRequest, Take
from tonearm.models.qwen3_tts import checks, synthesizer
from tonearm.models.qwen3_tts.config import published, read_config
from tonearm.models.qwen3_tts.engine import Engine
from tonearm.tasks import checkpoints, choice
from tonearm.text.tokenizer import QwenTokenizer, StandInTokenizer
from tonearm.weights.stored import MAX_MAPPINGS

CLONE = tonearm.Voice.from_embedding(np.ones(48))


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_the_real_listings_load_with_nothing_missing_or_left_over(variant, tmp_path):
    data = shared("qwen3-tts")
    (tmp_path / "speech_tokenizer").mkdir()
    for name in ("generation_config.json", "speech_tokenizer/config.json"):
        shutil.copyfile(data / "common" / name, tmp_path / name)
    shutil.copyfile(data / "configs" / variant / "config.json", tmp_path / "config.json")
    write_hollow(next(data.glob(f"tensors/{variant}*.tsv")), tmp_path / "model.safetensors")
    write_hollow(
        data / "tensors/speech_tokenizer.tsv", tmp_path / "speech_tokenizer/model.safetensors"
    )

    assert checkpoints.inspect(tmp_path)["model"] == f"Qwen3-TTS {variant.replace('-', ' ')}"
    assert read_config(tmp_path) == published(*tiny.VARIANTS[variant])


def test_the_real_tokenizer_files_give_the_recorded_ids():
    tokenizer = QwenTokenizer(shared("qwen3-tts/common"))
    for case in json.loads(shared("qwen3-tts/golden/token_ids.derived.json").read_bytes()):
        assert tokenizer.encode(f"assistant\n{case['text']}") == case["wrapped_ids"][1:-5]
    assert max(tokenizer.encode("<think> <|im_end|>")) < 151643


def test_the_figures_in_check_are_the_recorded_ones():
    from safetensors.numpy import load_file

    for case in json.loads(shared("qwen3-tts/golden/greedy_frames.json").read_bytes()):
        golden = checks.GOLDEN[tiny.VARIANTS[case["variant"]]]
        request = golden.request
        assert (golden.text, golden.frames) == (case["text"], case["frames"])
        assert (request.voice, request.style) == (case["speaker"], case["instruct"])
        assert (request.feed or "whole") == case["text_feed"]
        assert golden.text_pad == case.get("first4", {}).get("tts_pad_embedding", [])
    codec = load_file(shared("qwen3-tts/golden/codec_decoder.safetensors"))
    assert codec["f4.codes"][0].tolist() == checks.CODEC_CODES
    samples = codec["f4.13-final-clamp"].ravel()[checks.CODEC_PICKS]
    np.testing.assert_allclose(samples, checks.CODEC_SAMPLES, atol=1e-6)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="reads Linux's list of mappings")
def test_a_loaded_file_is_mapped_only_a_few_times(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "copy")
    with tonearm.load(folder, weights="fp32"):
        assert Path("/proc/self/maps").read_text().count(str(folder)) <= 2 * MAX_MAPPINGS


@pytest.mark.parametrize("variant", tiny.VARIANTS)
def test_check_fails_other_weights(checkpoint, variant):
    findings = list(checkpoints.check(checkpoint(variant)))
    assert len(findings) >= 2 and not any(finding.is_ok for finding in findings)


def test_check_passes_weights_that_give_its_figures(checkpoint, tts, monkeypatch):
    key = tiny.VARIANTS["1.7B-CustomVoice"]
    golden, talker = checks.GOLDEN[key], engine_of(tts).networks.talker
    codes = tts.speak(golden.text, voice="vivian", language="en", temperature=0, max_frames=2).codes
    hidden = talker.text_table[engine_of(tts).config.ids.text_pad].float()
    hidden = torch.nn.functional.silu(talker.text_in.weight @ hidden + talker.text_in.bias)
    pad = (talker.text_out.weight @ hidden + talker.text_out.bias)[:4].tolist()
    monkeypatch.setitem(checks.GOLDEN, key, replace(golden, frames=codes.tolist(), text_pad=pad))
    passed = {finding.name for finding in checkpoints.check(checkpoint()) if finding.is_ok}
    assert passed == {"text embedding", "greedy codes"}


HEAD, SNAKE = "talker.codec_head.weight", "decoder.decoder.5.alpha"


@pytest.mark.parametrize("use", [tonearm.load, checkpoints.inspect])
@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("model.safetensors", lambda t: t.pop(HEAD), f"lacks the tensor {HEAD}"),
        ("model.safetensors", lambda t: t.update(extra=torch.ones(1)), "unexpected tensor extra"),
        ("model.safetensors", lambda t: t.update({HEAD: t[HEAD][:5]}), rf"{HEAD} .* \[5, 48\]"),
        ("model.safetensors", lambda t: t.update({HEAD: t[HEAD].char()}), "stored as I8"),
        ("speech_tokenizer/model.safetensors", lambda t: t.pop(SNAKE), f"lacks the tensor {SNAKE}"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(checkpoint, tmp_path, use, name, edit, message):
    with pytest.raises(tonearm.Error, match=message):
        use(tiny.edited(checkpoint(), tmp_path, edit, name))


@pytest.mark.parametrize(
    ("name", "edit", "message"),
    [
        ("model.safetensors", lambda data: data[:-100], "truncated"),
        ("model.safetensors", None, "missing"),
        ("vocab.json", lambda data: data[:50], "Cannot read vocab.json"),
        ("config.json", lambda data: data[:50], "not valid JSON"),
        (
            "config.json",
            lambda data: data.replace(b"head_dim", b"x"),
            "lacks the setting 'head_dim'",
        ),
        ("config.json", lambda data: data.replace(b'"qwen3_tts"', b'"bert"'), "type 'bert'"),
        ("config.json", lambda data: data.replace(b'rs": 2', b'rs": 2000000000'), "layers is 2"),
        ("config.json", lambda data: data.replace(b'im": 16', b'im": "16"'), "head_dim is '16'"),
        ("speech_tokenizer/config.json", None, "No such file"),
    ],
)
def test_a_damaged_file_is_named(checkpoint, tmp_path, name, edit, message):
    path = shutil.copytree(checkpoint(), tmp_path / "copy") / name
    path.write_bytes(edit(path.read_bytes())) if edit else path.unlink()
    with pytest.raises(tonearm.Error, match=message):
        tonearm.load(tmp_path / "copy")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(model="qwen4"), "Unknown model 'qwen4'.*qwen3-tts-0.6b"),
        (dict(model=""), "Unknown model"),
        (dict(weights="fp16"), "choose from bf16, fp32"),
        (dict(device="abacus"), "Unknown device"),
        (dict(device="cuda:99"), "no device 'cuda:99'"),
        (dict(max_batch=0), "from 1 to 4096"),
    ],
)
def test_bad_load_options_are_refused(checkpoint, options, message):
    with pytest.raises(tonearm.Error, match=message):
        tonearm.load(**{"model": checkpoint()} | options)


@pytest.fixture
def offline_hub(checkpoint, tmp_path, monkeypatch):
    """A hub cache that holds the tiny checkpoints under the real names, and no network."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    for variant in tiny.VARIANTS:
        entry = resolve(f"Qwen/Qwen3-TTS-12Hz-{variant}")
        snapshots = tmp_path / f"models--{entry.repo.replace('/', '--')}" / "snapshots"
        snapshots.mkdir(parents=True)
        (snapshots / entry.revision).symlink_to(checkpoint(variant))


def test_a_hub_id_outside_the_catalog_loads_from_the_cache(offline_hub, checkpoint, tmp_path):
    (tmp_path / "models--me--tuned/refs").mkdir(parents=True)
    (tmp_path / "models--me--tuned/refs/main").write_text("a" * 40)
    (tmp_path / "models--me--tuned/snapshots").mkdir()
    (tmp_path / "models--me--tuned/snapshots" / ("a" * 40)).symlink_to(checkpoint())
    with tonearm.load("me/tuned") as tts:
        assert len(tts.speak("Hi.", max_frames=2).codes) == 2
    assert resolve(checkpoints.pull("me/tuned")).variant == resolve("me/tuned").variant == "tuned"


def test_a_checkpoint_is_found_from_its_files_and_despite_a_stray_graph(checkpoint, tmp_path):
    folder = shutil.copytree(checkpoint(), tmp_path / "copy")
    (folder / "export.onnx").touch()
    for path in (folder, folder / "model.safetensors", folder / "config.json"):
        assert (resolve(path).family, resolve(path).folder) == ("qwen3_tts", folder)


def test_a_voice_that_qwens_own_script_fine_tuned_speaks(checkpoint, tmp_path):
    def drop_the_speaker_encoder(tensors):
        for name in [name for name in tensors if name.startswith("speaker_encoder")]:
            del tensors[name]

    folder = tiny.edited(checkpoint("1.7B-Base"), tmp_path, drop_the_speaker_encoder)
    config = json.loads((folder / "config.json").read_bytes()) | {"tts_model_type": "custom_voice"}
    config["talker_config"] |= {"spk_id": {"Mine": 3000}, "spk_is_dialect": {"Mine": False}}
    tiny.write_json(folder / "config.json", config)
    with tonearm.load(folder) as tts:
        assert tts.voices == ["mine"] and len(tts.speak("Hi.", max_frames=2).codes) == 2


def test_a_family_loads_what_each_request_needs_from_disk_with_no_network(offline_hub):
    assert sum(entry.find() is not None for entry in CATALOG) == 5
    clip = tonearm.Voice.from_clip(tonearm.Audio(voiced(1), 24000))
    with tonearm.load("Qwen3-TTS", weights="fp32") as tts:
        assert not any(synthesizer._engine for synthesizer in tts._synthesizers.values())
        for options in ({}, dict(voice="eric", style="calm"), dict(style="low"), dict(voice=clip)):
            assert len(tts.speak("Hi.", max_frames=2, **options).codes) == 2
        kinds = [entry.name.removeprefix("qwen3-tts-1.7b-") for entry in tts._synthesizers]
    assert kinds == ["customvoice", "voicedesign", "base"]


def test_a_designed_voice_is_cloned_to_stay_one_person(offline_hub, monkeypatch):
    # Random weights do not end by themselves, so each piece is cut at eight frames.
    monkeypatch.setattr(Take, "max_frames", property(lambda _: 8, lambda *_: None), raising=False)
    with tonearm.load("qwen3-tts", weights="fp32") as tts:
        audio = tts.speak("One here.\n\nTwo here.", style="low", seed=1)
        sample = tts.speak("One here. Two here.", style="low", seed=1)
        voice = tonearm.Voice.from_codes(sample.codes, "One here. Two here.")
        expected = tts.speak("One here.\n\nTwo here.", voice=voice, seed=1)
    assert len(audio.codes) == 16
    np.testing.assert_array_equal(audio.codes, expected.codes)


def test_a_designed_voices_sample_is_not_rewritten_twice(offline_hub, monkeypatch):
    said, speak = [], Engine.speak

    def noting(engine, take, script):
        said.append((take.piece.text, script.prompt.speaker_prompt.transcript))
        take.max_frames = 8
        return speak(engine, take, script)

    monkeypatch.setattr(Engine, "speak", noting)
    options = dict(style="low", cast={"Ann": "ryan"}, pronunciations={"Who": "Doctor Who"})
    with tonearm.load("qwen3-tts", weights="fp32") as tts:
        tts.speak("Narrator: Warning: Who is here.\n\nRun.", **options)
    sample = "Warning: Doctor Who is here. Run."
    assert said == [(sample, ""), ("Warning: Doctor Who is here.", sample), ("Run.", sample)]


@pytest.mark.parametrize(
    ("card", "text", "options", "expected"),
    [
        ((6, 8), "Hi", {}, "qwen3-tts-1.7b-customvoice"),
        ((24, 8), "Hi", dict(voice=CLONE), "qwen3-tts-1.7b-base"),
        ((4, 8), "Hi", {}, "qwen3-tts-0.6b-customvoice"),
        ((8, 6), "Hi", dict(voice=CLONE), "qwen3-tts-0.6b-base"),
        ((16, 7), "Hi", {}, "qwen3-tts-1.7b-customvoice"),
        ((4, 7), "Hi", {}, "en_US-ljspeech-medium"),
        (None, "Déjà vu", dict(language="English", seed=1, speed=2), "en_US-ljspeech-medium"),
        (None, "Hi", dict(voice="en_gb-cori-HIGH"), "en_GB-cori-high"),
        (None, "Hi", dict(voice=CLONE), "qwen3-tts-0.6b-base"),
        (None, "Hi", dict(style="calm"), "qwen3-tts-1.7b-voicedesign"),
        (None, "Hi", dict(voice="ryan"), "qwen3-tts-0.6b-customvoice"),
        (None, "Hallo", dict(language="de"), "qwen3-tts-0.6b-customvoice"),
        (None, "雨停了。", {}, "qwen3-tts-0.6b-customvoice"),
    ],
)
def test_the_default_model(monkeypatch, card, text, options, expected):
    """A card is its gigabytes and the major number of its capability."""
    monkeypatch.setattr(choice, "has_cuda", lambda: bool(card))
    monkeypatch.setattr("tonearm.runtime.device.choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (card[1], 0))
    monkeypatch.setattr(
        torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=card[0] * 1e9)
    )
    assert choice.default_for(SpeechRequest.parse(options), LoadOptions(), text).name == expected


def test_random_weights_need_no_file_and_make_exactly_the_frames_asked_for(checkpoint, monkeypatch):
    small = read_config(checkpoint())
    monkeypatch.setattr(synthesizer, "published", lambda *_: small)
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    with tonearm.load("qwen3-tts", random_weights=True) as tts:
        tts.speak("Hi.", max_frames=1)
        engine_of(tts).networks.talker.head.bias[small.ids.eos] = 100
        assert len(tts.speak("One.\n\nTwo.", max_frames=7).codes) == 7

    text = "When the rain stopped, we walked home through the afternoon and said nothing at all."
    assert len(StandInTokenizer(1000).encode(text)) / len(text.split()) == pytest.approx(1.3, 0.1)
