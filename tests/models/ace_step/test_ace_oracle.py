"""Our ACE-Step maths against diffusers and transformers, on tiny checkpoints in fp32."""

import json
import re
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import tiny_ace
from support.tools import relative_error, voiced

import tonearm
from tonearm.kernels import reference
from tonearm.models.ace_step import prompts, rendering
from tonearm.models.ace_step.config import VaeConfig
from tonearm.models.ace_step.vae import Vae
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import Weights

pytestmark = pytest.mark.slow
TOLERANCE = 1e-4
PLAN = tonearm.Plan("slow waltz", "[Verse]\nLa la", 84, 10.2, "F# minor", 3, "fr")
CODES = np.random.default_rng(0).integers(0, 64000, 51).tolist()
RENAMES = {
    r"_attn\.([qkv])_proj": r"_attn.to_\1",
    r"o_proj": "to_out.0",
    r"([qk])_norm": r"norm_\1",
    r"proj_(in|out)\.1": r"proj_\1_conv",
}


@pytest.fixture(autouse=True)
def no_gradients():
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def finish(slices):
    try:
        while True:
            next(slices)
    except StopIteration as stop:
        return stop.value


def part_of(music, name):
    return music._pipeline._residency.use(getattr(music._pipeline.parts, name), lambda part: part)


def oracle_parts(folder):
    """Diffusers' four modules, loaded strictly from a renderer's folder."""
    from diffusers import AceStepTransformer1DModel
    from diffusers.pipelines.ace_step import modeling_ace_step as ace

    values, tensors = json.loads((folder / "config.json").read_text()), {}
    for name, tensor in load_file(folder / "model.safetensors").items():
        for pattern, replacement in RENAMES.items():
            name = re.sub(pattern, replacement, name)
        tensors[name] = tensor
    tensors["encoder.null_condition_emb"] = tensors.pop("null_condition_emb")
    tensors["encoder.silence_latent"] = torch.load(folder / "silence_latent.pt").transpose(1, 2)

    def build(kind, prefix, config, **extra):
        names = kind.__init__.__wrapped__.__code__.co_varnames
        module = kind(**{k: v for k, v in config.items() if k in names} | extra).eval()
        own = {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}
        module.load_state_dict(own)
        return module

    small = tiny_ace.RENDERER
    encoder = build(ace.AceStepConditionEncoder, "encoder.", small)
    if "encoder_hidden_size" in values:  # Diffusers leaves out the token that XL puts first.
        timbre = encoder.timbre_encoder
        timbre.embed_tokens.register_forward_hook(
            lambda _, __, x: torch.cat([timbre.special_token.expand(len(x), 1, -1), x], 1)
        )
    return dict(
        transformer=build(AceStepTransformer1DModel, "decoder.", values),
        condition_encoder=encoder,
        audio_tokenizer=build(ace.AceStepAudioTokenizer, "tokenizer.", small, fsq_dim=32),
        audio_token_detokenizer=build(ace.AceStepAudioTokenDetokenizer, "detokenizer.", small),
    )


def oracle_pipeline(folder):
    from diffusers import AceStepPipeline, FlowMatchEulerDiscreteScheduler
    from tokenizers.processors import TemplateProcessing
    from transformers import Qwen2Tokenizer, Qwen3Model

    text = folder.with_name("Qwen3-Embedding-0.6B")
    end = "<|endoftext|>"
    end_id = len(json.loads((text / "vocab.json").read_text()))
    tokenizer = Qwen2Tokenizer(
        vocab=json.loads((text / "vocab.json").read_text()) | {end: end_id},
        merges=[tuple(line.split()) for line in (text / "merges.txt").read_text().splitlines()],
    )
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing(
        f"$A {end}", special_tokens=[(end, end_id)]
    )
    pipeline = AceStepPipeline(
        vae=None,
        text_encoder=Qwen3Model.from_pretrained(text),
        tokenizer=tokenizer,
        scheduler=FlowMatchEulerDiscreteScheduler(num_train_timesteps=1, shift=1.0),
        **oracle_parts(folder),
    )
    pipeline.set_progress_bar_config(disable=True)
    return pipeline


@pytest.mark.parametrize("has_codes", [False, True], ids=["from words", "from codes"])
@pytest.mark.parametrize(
    ("variant", "options"),
    [("turbo", dict(dcw=False)), ("base", dict(steps=12)), ("xl-base", dict(steps=5, shift=2.0))],
)
def test_the_whole_loop_from_text_to_latents(
    ace, composer, monkeypatch, variant, options, has_codes
):
    latents, decode = [], rendering.Rendering.decode
    monkeypatch.setattr(
        rendering.Rendering,
        "decode",
        lambda job, vae: latents.append(job.latents) or decode(job, vae),
    )
    plan = replace(PLAN, codes=CODES if has_codes else None)
    song = composer(variant).compose(plan, seed=7, use_planner=has_codes, **options)
    settings = song.recipe.settings
    expected = oracle_pipeline(ace / f"acestep-v15-{variant}")(
        prompt=plan.caption,
        lyrics=plan.lyrics,
        audio_duration=10.19,  # It rounds up to a frame, where ACE-Step's own code rounds down.
        vocal_language="fr",
        bpm=84,
        keyscale="F# minor",
        timesignature="3",
        audio_codes="".join(f"<|audio_code_{code}|>" for code in CODES) if has_codes else None,
        num_inference_steps=settings.steps,
        shift=settings.shift,
        guidance_scale=settings.guidance or 1,
        latents=torch.randn(1, 255, 64, generator=torch.Generator().manual_seed(7)),
        output_type="latent",
    ).audios[0]
    assert relative_error(latents[0], expected) < TOLERANCE


@pytest.mark.parametrize("variant", ["turbo", "xl-base"])
def test_each_part_of_the_renderer(ace, variant):
    oracle = oracle_parts(ace / f"acestep-v15-{variant}")
    with tonearm.load(ace / f"acestep-v15-{variant}", device="cpu", weights="fp32") as music:
        conditioner, dit = part_of(music, "conditioner"), part_of(music, "dit")

    caption, lyrics, timbre = torch.randn(1, 9, 24), torch.randn(1, 21, 24), torch.randn(1, 40, 64)
    ones = [torch.ones(x.shape[:2], dtype=torch.long) for x in (caption, lyrics)]
    condition, _ = oracle["condition_encoder"](
        caption, ones[0], lyrics, ones[1], timbre, torch.tensor([0])
    )
    ours = conditioner(reference, conditioner.voice(reference, lyrics, timbre[0]), caption)
    assert relative_error(ours, condition) < TOLERANCE

    x, context, time = torch.randn(1, 31, 64), torch.randn(1, 31, 128), torch.tensor([0.3])
    expected = oracle["transformer"](x, time, time, condition, context).sample
    ours = dit(reference, x[0], context[0], 0.3, dit.remember(reference, condition, False))
    assert relative_error(ours, expected) < TOLERANCE

    latents = 3 * torch.randn(1, 1000, 64)
    quantised, codes = oracle["audio_tokenizer"].tokenize(latents)
    assert len(codes.unique()) > 100
    assert torch.equal(conditioner.codes.encode(reference, latents[0]), codes.flatten().long())
    expected = oracle["audio_token_detokenizer"](quantised)[0]
    assert (
        relative_error(conditioner.codes.decode(reference, codes.flatten()), expected) < TOLERANCE
    )


def test_the_vae_in_tiles_equals_one_pass_in_both_directions(tmp_path):
    from diffusers import AutoencoderOobleck

    folder = tiny_ace.write_checkpoints(tmp_path, encoder_width=128) / "vae"
    path = folder / "diffusion_pytorch_model.safetensors"
    oracle = AutoencoderOobleck(**tiny_ace.VAE).eval()
    oracle.load_state_dict(load_file(path))
    vae = Vae(
        Weights(SafetensorsFile(path), torch.device("cpu"), torch.float32), VaeConfig.read(folder)
    )
    vae.tile = 12

    latents = torch.randn(37, 64)
    expected = oracle.decode(latents.T[None]).sample[0].T
    assert (
        finish(vae.decode(reference, latents)) - expected
    ).abs().max() < TOLERANCE * expected.std()
    samples = torch.from_numpy(np.stack([voiced(1.2, 48000, pitch) for pitch in (140, 200)], 1))
    expected = oracle.encode(samples.T[None]).latent_dist.parameters[0].T
    assert (
        finish(vae.encode(reference, samples)) - expected
    ).abs().max() < TOLERANCE * expected.std()


@pytest.mark.parametrize("size", ["1.7B", "0.6B"])
@pytest.mark.parametrize("negative", ["NO USER INPUT", "drums " * 120], ids=["short", "long"])
def test_greedy_guided_codes_are_those_of_transformers(ace, size, negative):
    from transformers import AutoModelForCausalLM

    folder = ace / f"acestep-5Hz-lm-{size}"
    with tonearm.load(ace, planner=size, weights="fp32") as music:
        plan = music.plan(PLAN, temperature=0, plan_guidance=3.0, negative_prompt=negative)
        writer = music._pipeline.parts.prompts
    metadata = dict(bpm=84, duration=10, key="F# minor", time_signature=3)
    guided = writer.song(PLAN) + writer.reasoning(metadata)
    unguided = writer.chat(prompts.FROM_CODES, negative.strip()) + writer.reasoning({})

    oracle, fed = (
        AutoModelForCausalLM.from_pretrained(folder),
        [writer.first_code + c for c in plan.codes],
    )
    wanted, free = (
        oracle(torch.tensor([prompt + fed[:-1]]), logits_to_keep=len(fed)).logits[0]
        for prompt in (guided, unguided)
    )
    logits = (free + 3 * (wanted - free))[:, writer.first_code :][:, :64000]
    assert len(plan.codes) == 51 and list(plan.codes) == logits.argmax(1).tolist()
