"""LFM3-Audio's files: the published layout, and what is refused."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from support.tiny import edited
from support.tools import run_cli, shared, write_hollow

import tonearm
from tonearm.models.lfm3_audio.config import PUBLISHED, read_config
from tonearm.models.lfm3_audio.features import Clip, log_mel
from tonearm.models.lfm3_audio.prompts import VOICES, Markers
from tonearm.tasks import checkpoints


def test_the_published_configs_are_the_built_in_ones():
    assert read_config(shared("lfm3-audio/LFM3-Audio-2B")) == PUBLISHED


def test_the_published_layout_loads_with_nothing_missing_or_left_over(tmp_path, lfm):
    folder = shutil.copytree(
        shared("lfm3-audio/LFM3-Audio-2B"), tmp_path / "model", copy_function=shutil.copyfile
    )
    for path in (folder, folder / "audio_tokenizer"):
        path.chmod(0o755)
    shutil.copy(lfm / "tokenizer.json", folder)
    headers = json.loads(shared("lfm3-audio/safetensors_headers.json").read_text())
    for name in ("model.safetensors", "audio_tokenizer/model.safetensors"):
        lines = [f"{key}\t{dtype}\t{shape}" for key, (dtype, shape) in headers[name].items()]
        (tmp_path / "listing").write_text("\n".join(["heading", *lines]))
        write_hollow(tmp_path / "listing", folder / name)
    run = run_cli("models", "inspect", folder)
    assert run.returncode == 0, run.stderr
    assert b"24 layers of width 2048" in run.stdout and b"commercial" in run.stdout


def test_marker_ids_and_front_end_lengths_are_the_recorded_ones():
    golden = json.loads(shared("lfm3-audio/golden.json").read_text())
    assert Markers.find(golden["special_ids"]) == Markers()
    for case in golden["front_end_lengths"]:
        samples = np.zeros(case["samples"], "f4")
        assert len(log_mel(samples)) == case["mel_frames"]
        assert Clip.of(samples).tokens == case["audio_tokens"]


def test_there_are_38_voices():
    assert len(VOICES) == 38


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda tensors: tensors.pop("mask_embedding"), "lacks the tensor mask_embedding"),
        (lambda tensors: tensors.update(extra=tensors["mask_embedding"] + 1), "tensor extra"),
    ],
)
def test_loading_is_strict(lfm, tmp_path, edit, message):
    with pytest.raises(tonearm.Error, match=message):
        tonearm.load(edited(lfm, tmp_path, edit))


def test_the_codec_loads_under_either_of_its_published_spellings(lfm, tmp_path, assistant):
    def respell(tensors):
        for old, new in (("frontend.", "_frontend."), ("quantizer.", "quantizer.fsq.")):
            for name in [name for name in tensors if name.startswith(old)]:
                tensors[name.replace(old, new)] = tensors.pop(name)

    folder = edited(lfm, tmp_path, respell, "audio_tokenizer/model.safetensors")
    config = folder / "audio_tokenizer/config.json"
    config.write_text(json.dumps({"model": json.loads(config.read_text())}))
    with tonearm.load(folder, weights="fp32") as model:
        ours, usual = (each.speak("Hi.", max_frames=3, seed=1) for each in (model, assistant))
        np.testing.assert_array_equal(ours.samples, usual.samples)
        np.testing.assert_array_equal(model.encode(ours), assistant.encode(ours))


def test_speech_is_sampled_as_the_card_says_unless_the_checkpoint_says_otherwise(lfm, tmp_path):
    folder = shutil.copytree(lfm, tmp_path / "model")
    (folder / "generation_config.json").write_text('{"audio_top_k": 5}')
    assert read_config(folder).audio_sampling == replace(PUBLISHED.audio_sampling, top_k=5)


def test_check_fails_other_weights(lfm):
    findings = list(checkpoints.check(lfm))
    names = ["marker ids", "prompt ids", "greedy codes", "round trip"]
    assert [finding.name for finding in findings] == names
    assert not any(finding.is_ok for finding in findings)


def test_omni_is_refused(lfm, tmp_path):
    folder = shutil.copytree(lfm, tmp_path / "omni")
    config = json.loads((folder / "config.json").read_text()) | {"model_type": "lfm3_omni"}
    (folder / "config.json").write_text(json.dumps(config))
    with pytest.raises(tonearm.Error, match="Omni"):
        tonearm.load(folder)
