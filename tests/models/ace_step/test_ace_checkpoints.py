"""ACE-Step's files: the real layouts, existing installs, the hub's cache, and adapters."""

import json
import lzma
import shutil
import socket

import numpy as np
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save_file
from support import tiny
from support.tiny import write_json
from support.tools import shared, write_hollow

import tonearm
from tonearm.catalog.published import ACE_PLANNERS
from tonearm.catalog.resolve import resolve, resolve_planner
from tonearm.models.ace_step import checks, config
from tonearm.models.ace_step.encoders import LanguageModel
from tonearm.models.ace_step.planner import Planner
from tonearm.models.ace_step.vae import Vae
from tonearm.tasks import checkpoints
from tonearm.text.tokenizer import QwenTokenizer
from tonearm.weights.lora import Adapter

QUICK = dict(duration=10, use_planner=False, seed=1)


@pytest.mark.parametrize(
    ("size", "parameters"), [("2b", 2_393_872_518), ("xl", 4_987_310_726)], ids=["2B", "XL"]
)
def test_the_real_listings_load_with_nothing_missing_or_left_over(tmp_path, size, parameters):
    data = shared("ace-step")
    for name, listing, weights in [
        ("acestep-v15-turbo", f"dit-{size}", "model"),
        ("acestep-5Hz-lm-1.7B", "lm-1.7B", "model"),
        ("Qwen3-Embedding-0.6B", "text-encoder", "model"),
        ("vae", "vae", "diffusion_pytorch_model"),
    ]:
        (tmp_path / name).mkdir()
        shutil.copyfile(data / "published" / name / "config.json", tmp_path / name / "config.json")
        write_hollow(
            data / f"derived/tensors-{listing}.tsv", tmp_path / name / f"{weights}.safetensors"
        )
    renderer, text = tmp_path / "acestep-v15-turbo", tmp_path / "Qwen3-Embedding-0.6B"
    shutil.copyfile(
        data / "published/acestep-v15-turbo/silence_latent.pt", renderer / "silence_latent.pt"
    )
    if size == "xl":
        shutil.copyfile(data / "derived/config-xl-turbo.json", renderer / "config.json")
    for name in ("vocab.json", "merges.txt"):
        packed = (data / f"published/acestep-5Hz-lm-1.7B/{name}.xz").read_bytes()
        (text / name).write_bytes(lzma.decompress(packed))

    facts = checkpoints.inspect(tmp_path)
    counts = {k: int(v.split()[0].replace(",", "")) for k, v in facts.items() if "parameters" in v}
    assert counts.pop("renderer") + counts.pop("condition encoder") == parameters
    assert counts == {"planner": 1_854_243_840, "text encoder": 595_776_512, "VAE": 168_695_426}
    assert config.RendererConfig.read(renderer) == config.RendererConfig.published(
        True, size == "xl"
    )
    assert config.LanguageConfig.read(text) == config.TEXT_ENCODER
    assert config.LanguageConfig.read(tmp_path / "acestep-5Hz-lm-1.7B") == config.PLANNERS["1.7b"]
    assert config.VaeConfig.read(tmp_path / "vae") == config.VaeConfig()


@pytest.mark.parametrize(("size", "parameters"), [("0.6B", "662,884,352"), ("4B", "4,189,554,176")])
def test_the_other_planners_listings_fit_their_built_in_sizes(tmp_path, size, parameters):
    write_hollow(shared(f"ace-step/derived/tensors-lm-{size}.tsv"), tmp_path / "model.safetensors")
    stack = config.PLANNERS[size.lower()].transformer
    values = json.loads(shared("ace-step/published/acestep-5Hz-lm-1.7B/config.json").read_text())
    values |= dict(hidden_size=stack.width, intermediate_size=stack.mlp_width)
    values |= dict(num_hidden_layers=stack.layers, num_attention_heads=stack.heads)
    write_json(tmp_path / "config.json", values)
    assert checkpoints.inspect(tmp_path)["planner"] == f"{parameters} parameters"


def test_the_figures_in_check_are_the_recorded_ones():
    recorded = json.loads(shared("ace-step/golden/real_weight_probes.json").read_text())["stages"]
    for variant, projection in checks.TIME_PROJECTIONS.items():
        stages = {
            name: stage["first4"] for name, stage in recorded[f"acestep-v15-{variant}"].items()
        }
        stages["text_hidden"][1] = None
        assert stages["tproj"] == projection and checks.SHARED.items() <= stages.items()


def test_check_fails_other_weights(ace):
    findings = list(checkpoints.check(ace))
    assert len(findings) == 7 and not any(finding.is_ok for finding in findings)


def test_check_passes_parts_that_answer_as_the_real_ones_do(ace, monkeypatch):
    def returning(function):
        def slices(*arguments):
            yield 0
            return function(*arguments)

        return slices

    # What acestep.cpp got on a CPU, from the same weights as the figures in the check.
    hidden, kept = torch.tensor([3.704526, 2.436253, 0.222853, -13.131872]), []
    monkeypatch.setattr(LanguageModel, "encode", lambda *_: hidden)
    monkeypatch.setattr(Vae, "encode", returning(lambda _, __, x: kept.append(x) or x))
    monkeypatch.setattr(Vae, "decode", returning(lambda *_: kept[0]))
    tempo = iter(QwenTokenizer(ace / "Qwen3-Embedding-0.6B").encode(" 84\ncaption"))
    monkeypatch.setattr(Planner, "_ask", lambda *_: (yield from ()) or next(tempo))
    passed = [finding.name for finding in checkpoints.check(ace) if finding.is_ok]
    assert passed == ["text encoder", "planner", "VAE"]


@pytest.mark.parametrize("use", [tonearm.load, checkpoints.inspect])
@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda t: t.pop("decoder.norm_out.weight"), "lacks the tensor decoder.norm_out"),
        (lambda t: t.update(extra=torch.ones(1)), "unexpected tensor extra"),
        (lambda t: t.update({"decoder.extra": torch.ones(1)}), "unexpected tensor decoder.extra"),
    ],
)
def test_a_tensor_that_does_not_fit_is_named(ace, tmp_path, use, edit, message):
    with pytest.raises(tonearm.Error, match=message):
        use(tiny.edited(ace, tmp_path, edit, "acestep-v15-turbo/model.safetensors"))


def test_nothing_in_the_silence_file_is_run(ace, tmp_path):
    folder = shutil.copytree(ace, tmp_path / "copy")
    torch.save(tmp_path, folder / "acestep-v15-turbo/silence_latent.pt")
    with pytest.raises(tonearm.Error, match=r"silence_latent\.pt is missing or damaged"):
        tonearm.load(folder)


def test_models_in_the_hub_cache_load_by_name_with_no_network(ace, music, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("used the network"))
    for entry, folder in (
        (resolve("ace-step"), ace),
        (ACE_PLANNERS["4b"], ace / "acestep-5Hz-lm-0.6B"),
    ):
        snapshots = tmp_path / f"models--{entry.repo.replace('/', '--')}" / "snapshots"
        snapshots.mkdir(parents=True)
        (snapshots / entry.revision).symlink_to(folder)
    assert resolve("ACE-Step/Ace-Step1.5").is_here and not resolve("ace-step-base").is_here
    with tonearm.load("ace-step", planner="4B", weights="fp32") as named:
        assert (
            named.model["planner"] == "ace-step-planner-4b" and named.plan("a", duration=10).codes
        )
        expected = music.compose("pop", **QUICK).samples
        np.testing.assert_array_equal(named.compose("pop", **QUICK).samples, expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(model="ace-step-planner-4b"), "only a planner"),
        (dict(planner="qwen3-tts"), "not a planner"),
        (dict(lora_strength=0.5), "no lora has no lora_strength"),
        (dict(model="qwen3-tts", lora="x"), "speech model has no lora"),
    ],
)
def test_bad_load_options_are_refused(ace, options, message):
    with pytest.raises(tonearm.Error, match=message):
        tonearm.load(**{"model": ace} | options)


MODULE = "layers.1.cross_attn.k_proj"
FLAT = f"lycoris_{MODULE.replace('.', '_')}"
RANDOM = torch.Generator().manual_seed(0)
DOWN, UP, SMALL, LEFT, RIGHT, SIZE = (
    torch.randn(shape, generator=RANDOM)
    for shape in [(4, 32), (32, 4), (4, 2), (8, 3), (3, 16), (32, 1)]
)
KRON, ALPHA = torch.kron(SMALL, LEFT @ RIGHT), torch.tensor(6.0)
ADAPTERS = {
    "PEFT": (
        {
            f"base_model.model.{MODULE}.lora_A.default.weight": DOWN,
            f"base_model.model.{MODULE}.lora_B.weight": UP,
        },
        lambda w: w + 0.5 * 16 / 4 * UP @ DOWN,
    ),
    "PEFT with DoRA": (
        {
            f"base_model.model.{MODULE}.lora_A.weight": DOWN,
            f"base_model.model.{MODULE}.lora_B.weight": UP,
            f"base_model.model.{MODULE}.lora_magnitude_vector": SIZE[:, 0],
        },
        lambda w: (w + SIZE * torch.nn.functional.normalize(w + 16 / 4 * UP @ DOWN)) / 2,
    ),
    "ComfyUI": (
        {
            f"diffusion_model.{MODULE}.{part}": t
            for part, t in [("lora_down.weight", DOWN), ("lora_up.weight", UP), ("alpha", ALPHA)]
        },
        lambda w: w + 0.5 * 6 / 4 * UP @ DOWN,
    ),
    "LoKr": (
        {
            f"{FLAT}.lokr_w1": SMALL,
            f"{FLAT}.lokr_w2_a": LEFT,
            f"{FLAT}.lokr_w2_b": RIGHT,
            f"{FLAT}.alpha": ALPHA,
        },
        lambda w: w + 0.5 * 6 / 3 * KRON,
    ),
    "LoKr with DoRA": (
        {
            f"{FLAT}.lokr_w1": SMALL,
            f"{FLAT}.lokr_w2": LEFT @ RIGHT,
            f"{FLAT}.alpha": ALPHA,
            f"{FLAT}.dora_scale": SIZE,
        },
        lambda w: (w + (w + KRON) * SIZE / (w + KRON).norm(dim=1, keepdim=True)) / 2,
    ),
}


@pytest.mark.parametrize("kind", ADAPTERS)
def test_an_adapter_equals_merging_it_by_hand(ace, music, tmp_path, kind):
    tensors, merge = ADAPTERS[kind]
    path = tmp_path / ("adapter_model.safetensors" if "PEFT" in kind else "style.safetensors")
    save_file(tensors, path)
    write_json(tmp_path / "adapter_config.json", {"lora_alpha": 16, "r": 4})
    name = f"decoder.{MODULE}.weight"
    merged = tiny.edited(
        ace,
        tmp_path,
        lambda t: t.update({name: merge(t[name])}),
        "acestep-v15-turbo/model.safetensors",
    )
    lora = dict(lora=tmp_path if kind == "PEFT" else path, lora_strength=0.5)
    with (
        tonearm.load(ace, weights="fp32", **lora) as adapted,
        tonearm.load(merged, weights="fp32") as by_hand,
    ):
        ours, expected, plain = (
            m.compose("pop", **QUICK).samples for m in (adapted, by_hand, music)
        )
    assert np.abs(ours - expected).max() < 1e-4 < np.abs(plain - expected).max() / 10


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (
            {f"{MODULE}.lora_A.weight": torch.ones(4, 48), f"{MODULE}.lora_B.weight": UP},
            "another model size",
        ),
        (
            {"layers.30.mlp.up_proj.lora_A.weight": DOWN},
            "layers_30_mlp_up_proj, which this model lacks",
        ),
        ({"weight": DOWN}, "not part of a LoRA"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused(ace, tmp_path, tensors, message):
    save_file(tensors, tmp_path / "style.safetensors")
    with pytest.raises(tonearm.Error, match=message):
        tonearm.load(ace, lora=tmp_path / "style.safetensors")


def test_a_lokr_on_a_convolution_changes_only_what_it_learnt(tmp_path):
    weight, taps = (torch.randn(shape, generator=RANDOM) for shape in [(32, 6, 2), (8, 3, 2)])

    def merged(name, **parts):
        save_file({f"lycoris_proj_in_1.{k}": v for k, v in parts.items()}, tmp_path / name)
        return Adapter(tmp_path / name, 1).merge("proj_in_1", weight)

    size = weight.flatten(1).norm(dim=1).view(-1, 1, 1)
    untrained = merged("new", lokr_w1=SMALL, lokr_w2=torch.zeros_like(taps), dora_scale=size)
    torch.testing.assert_close(untrained, weight)
    trained = merged("trained", lokr_w1=SMALL, lokr_w2=taps)
    torch.testing.assert_close(trained, weight + torch.kron(SMALL[..., None], taps))


@pytest.mark.parametrize("inner", ["adapter", "final", "final/adapter"])
def test_an_adapter_is_found_in_a_trainers_output(tmp_path, inner):
    (tmp_path / inner).mkdir(parents=True)
    save_file(ADAPTERS["PEFT"][0], tmp_path / inner / "adapter_model.safetensors")
    write_json(tmp_path / inner / "adapter_config.json", {"lora_alpha": 4})
    merged = Adapter(tmp_path, 1).merge(MODULE.replace(".", "_"), torch.zeros(32, 32))
    torch.testing.assert_close(merged, UP @ DOWN)


def test_a_planners_folder_with_no_weights_is_passed_over(ace, tmp_path):
    folder = shutil.copytree(ace, tmp_path / "copy")
    (folder / "acestep-5Hz-lm-1.7B/model.safetensors").unlink()
    renderer = resolve(folder)
    assert renderer.needs[-1].folder == folder / "acestep-5Hz-lm-0.6B"
    assert resolve_planner("1.7b", renderer) == ACE_PLANNERS["1.7b"]
