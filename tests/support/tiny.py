"""Tiny Qwen3-TTS checkpoints in the published layout, with every tensor random.

Our loader names the tensors; the oracle's strict load and the real listings confirm the names.
"""

import json
import shutil

import torch
from safetensors.torch import load_file, save_file

from tonearm.models.qwen3_tts.config import published, read_config
from tonearm.models.qwen3_tts.networks import WEIGHT_FILES, Networks
from tonearm.weights.tensors import RandomTensors

VARIANTS = {
    "0.6B-Base": ("0b6", "base"),
    "1.7B-Base": ("1b7", "base"),
    "0.6B-CustomVoice": ("0b6", "custom_voice"),
    "1.7B-CustomVoice": ("1b7", "custom_voice"),
    "1.7B-VoiceDesign": ("1b7", "voice_design"),
}
# The characters that stand for bytes in a byte-level vocabulary.
BYTES = [chr(code) for code in (*range(33, 127), *range(161, 173), *range(174, 324))]
# "Ġ" is a space. Punctuation joins what follows it in two of these, as in the real vocabulary.
WORDS = ["assistant", "user", "Ġthe", "Ġand", "ing", "Ġrain", "...", "?!"]
CONTROL_TOKENS = ["<|im_start|>", "<|im_end|>", "<tts_pad>", "<tts_text_bos>", "<tts_text_eod>"]


class Recorder(RandomTensors):
    def __init__(self, dtype, seed):
        super().__init__(dtype, seed)
        self.tensors = {}

    def read(self, name, shape, device):
        self.tensors[name] = super().read(name, shape, torch.device("cpu"))
        return self.tensors[name].to(device)


def write_checkpoint(folder, variant):
    (folder / "speech_tokenizer").mkdir(parents=True)
    ids = write_tokenizer(folder)
    write_json(folder / "config.json", main_config(*VARIANTS[variant], ids))
    write_json(folder / "generation_config.json", {"do_sample": True, "max_new_tokens": 8192})
    write_json(folder / "speech_tokenizer/config.json", codec_config())
    sources = Recorder(torch.bfloat16, seed=0), Recorder(torch.float32, seed=10_000)
    Networks(read_config(folder), sources, torch.device("cpu"), torch.float32)
    for source, name in zip(sources, WEIGHT_FILES, strict=True):
        save_file(source.tensors, folder / name)

    # Only the oracle reads these.
    write_json(folder / "preprocessor_config.json", {"processor_class": "Qwen3TTSProcessor"})
    features = {"feature_extractor_type": "EncodecFeatureExtractor", "sampling_rate": 24000}
    write_json(folder / "speech_tokenizer/preprocessor_config.json", features)
    return folder


def edited(original, parent, edit, name="model.safetensors"):
    """A copy of a checkpoint, after `edit` has changed the tensors of one file."""
    folder = shutil.copytree(original, parent / original.name)
    tensors = {key: tensor.clone() for key, tensor in load_file(original / name).items()}
    edit(tensors)
    save_file(tensors, folder / name)
    return folder


def write_json(path, values):
    path.write_text(json.dumps(values))


def write_tokenizer(folder, words=WORDS):
    tokens, merges = list(BYTES), []
    for word in words:
        for end in range(2, len(word) + 1):
            if word[:end] not in tokens:
                tokens.append(word[:end])
                merges.append(f"{word[: end - 1]} {word[end - 1]}")
    ids = {token: index for index, token in enumerate(tokens + CONTROL_TOKENS)}
    write_json(folder / "vocab.json", {token: ids[token] for token in tokens})
    (folder / "merges.txt").write_text("\n".join(merges) + "\n", "utf-8")
    added = {ids[token]: {"content": token, "special": True} for token in CONTROL_TOKENS}
    settings = {"tokenizer_class": "Qwen2Tokenizer", "added_tokens_decoder": added}
    specials = dict.fromkeys(["eos_token", "pad_token", "unk_token"], "<|im_end|>")
    write_json(folder / "tokenizer_config.json", settings | specials)
    return ids


def stack(width, heads, kv_heads, head_dim, theta):
    return {
        "num_hidden_layers": 2,
        "hidden_size": width,
        "intermediate_size": 2 * width,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "head_dim": head_dim,
        "rope_theta": theta,
    }


def main_config(size, kind, ids):
    real, width = published(size, kind), 48 if size == "1b7" else 32
    dialects = {"eric": "sichuan_dialect", "dylan": "beijing_dialect"} if real.dialects else {}
    predictor = stack(32, 4, 2, 16, 1e6) | {"vocab_size": 2048, "num_code_groups": 16}
    talker = stack(width, 4, 2, 16, 1e6) | {
        "rms_norm_eps": 1e-6,
        "rope_scaling": {"interleaved": True, "mrope_section": [4, 2, 2], "rope_type": "default"},
        "code_predictor_config": predictor | {"rms_norm_eps": 1e-6},
        "text_hidden_size": 16,
        "text_vocab_size": len(ids),
        "vocab_size": 3072,
        "num_code_groups": 16,
        "spk_id": real.speakers,
        "spk_is_dialect": {name: dialects.get(name, False) for name in real.speakers},
        "codec_language_id": real.languages | {d: real.dialects[n] for n, d in dialects.items()},
        "codec_pad_id": 2148,
        "codec_bos_id": 2149,
        "codec_eos_token_id": 2150,
        "codec_think_id": 2154,
        "codec_nothink_id": 2155,
        "codec_think_bos_id": 2156,
        "codec_think_eos_id": 2157,
    }
    names = ["im_start", "im_end", "tts_pad", "tts_bos", "tts_eos"]
    config = {f"{name}_token_id": ids[t] for name, t in zip(names, CONTROL_TOKENS, strict=True)}
    if kind == "base":
        config["speaker_encoder_config"] = {
            "enc_dim": width,
            "enc_channels": [16, 16, 16, 16, 48],
            "enc_attention_channels": 8,
            "enc_se_channels": 8,
        }
    return config | {
        "model_type": "qwen3_tts",
        "tokenizer_type": "qwen3_tts_tokenizer_12hz",
        "tts_model_size": size,
        "tts_model_type": kind,
        "talker_config": talker,
    }


def codec_config():
    decoder = stack(16, 4, 4, 8, 1e4) | {
        "rms_norm_eps": 1e-5,
        "sliding_window": 72,
        "latent_dim": 32,
        "codebook_dim": 16,
        "decoder_dim": 64,
        "upsample_rates": [8, 5, 4, 3],
        "upsampling_ratios": [2, 2],
    }
    encoder = stack(16, 2, 2, 8, 1e4) | {
        "norm_eps": 1e-5,
        "sliding_window": 250,
        "num_filters": 4,
        "codebook_dim": 8,
        "vector_quantization_hidden_dimension": 8,
        "upsample_groups": 16,
        "num_quantizers": 32,
        "upsampling_ratios": [8, 6, 5, 4],
    }
    return {
        "model_type": "qwen3_tts_tokenizer_12hz",
        "output_sample_rate": 24000,
        "decode_upsample_rate": 1920,
        "decoder_config": decoder,
        "encoder_config": encoder,
    }
