"""A tiny ACE-Step `checkpoints` folder in the published layout, with every tensor random."""

import torch
from safetensors.torch import save_file

from support.tiny import Recorder, stack, write_json, write_tokenizer
from tonearm.models.ace_step.config import LanguageConfig, RendererConfig, VaeConfig
from tonearm.models.ace_step.dit import DiT
from tonearm.models.ace_step.encoders import Conditioner, LanguageModel
from tonearm.models.ace_step.vae import Vae
from tonearm.text.tokenizer import QwenTokenizer
from tonearm.weights.tensors import Weights

# Enough merges that a prompt's fixed text leaves room for a caption.
WORDS = """
    Instruction Caption Metas Generate Ġaudio Ġsemantic Ġtokens Ġbased Ġon Ġthe Ġgiven Ġconditions
    Ġtimesignature Ġkeyscale Ġduration Ġseconds Ġmajor Ġminor ĊĊ .Ċ assistant
""".split()  # noqa: SIM905
QWEN3 = {"model_type": "qwen3", "rms_norm_eps": 1e-6, "tie_word_embeddings": True}
RENDERER = stack(32, 4, 2, 16, 1e6) | {
    "model_type": "acestep",
    "rms_norm_eps": 1e-6,
    "sliding_window": 4,
    "num_lyric_encoder_hidden_layers": 2,
    "num_timbre_encoder_hidden_layers": 2,
    "num_attention_pooler_hidden_layers": 2,
    "text_hidden_dim": 24,
    "fsq_input_levels": [8, 8, 8, 5, 5, 5],
}
XL = stack(48, 6, 2, 16, 1e6) | {
    "encoder_hidden_size": 32,
    "encoder_intermediate_size": 64,
    "encoder_num_attention_heads": 4,
    "encoder_num_key_value_heads": 2,
}
VAE = {
    "encoder_hidden_size": 128,
    "decoder_channels": 4,
    "decoder_input_channels": 64,
    "channel_multiples": [1, 1, 2, 2, 4],
    "downsampling_ratios": [2, 4, 4, 6, 10],
    "sampling_rate": 48000,
}


def record(build, seed):
    source = Recorder(torch.float32, seed)
    build(Weights(source, torch.device("cpu"), torch.float32))
    return source.tensors


def write_part(root, name, config):
    (root / name).mkdir(parents=True)
    write_json(root / name / "config.json", config)
    return root / name


def write_language_model(folder, seed):
    tensors = record(lambda w: LanguageModel(w, LanguageConfig.read(folder), 1), seed)
    tensors["embed_tokens.weight"] *= 3  # For logits that differ as much as real ones do.
    if folder.name.endswith("0.6B"):  # Like the 4B planner: with a prefix, and in shards.
        shards = {f"model.{n}": f"model-{len(n) % 2}.safetensors" for n in tensors}
        write_json(folder / "model.safetensors.index.json", {"weight_map": shards, "metadata": {}})
        for shard in set(shards.values()):
            save_file({n: tensors[n[6:]] for n in shards if shards[n] == shard}, folder / shard)
    else:
        save_file(tensors, folder / "model.safetensors")


def write_checkpoints(root, encoder_width=4):
    """Diffusers' VAE can only be as wide as its output, so its tests ask for 128."""
    text = write_part(root, "Qwen3-Embedding-0.6B", {})
    write_tokenizer(text, WORDS)
    first_code = QwenTokenizer(text).size + 26
    write_json(text / "config.json", stack(24, 4, 2, 16, 1e6) | QWEN3 | {"vocab_size": first_code})
    write_language_model(text, seed=0)
    for size, width in (("1.7B", 32), ("0.6B", 16)):
        config = stack(width, 4, 2, 16, 1e6) | QWEN3 | {"vocab_size": first_code + 65535}
        write_language_model(write_part(root, f"acestep-5Hz-lm-{size}", config), seed=1000)

    vae = write_part(root, "vae", VAE | {"encoder_hidden_size": encoder_width})
    tensors = record(lambda weights: Vae(weights, VaeConfig.read(vae)), seed=2000)
    for name in (name for name in tensors if "res_unit" in name and name.endswith("_g")):
        tensors[name] *= 3  # So that a mistake inside a residual unit shows.
    tensors["decoder.conv2.weight_g"] /= 40  # So that nothing clips.
    save_file(tensors, vae / "diffusion_pytorch_model.safetensors")

    silence = torch.randn(1, 64, 15000, generator=torch.Generator().manual_seed(0))
    for variant in ("turbo", "turbo-shift1", "base", "sft", "xl-base"):
        config = RENDERER | {"is_turbo": "turbo" in variant} | (XL if "xl" in variant else {})
        folder = write_part(root, f"acestep-v15-{variant}", config)
        config = RendererConfig.read(folder)
        tensors = record(lambda w, c=config: (DiT(w, c), Conditioner(w, c)), seed=3000)
        save_file(tensors, folder / "model.safetensors")
        torch.save(silence, folder / "silence_latent.pt")
    return root
