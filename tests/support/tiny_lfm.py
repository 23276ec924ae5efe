"""A tiny LFM3-Audio checkpoint in the published layout, and a way to dictate its replies."""

from dataclasses import fields

import torch
from safetensors.torch import save_file

from support.tiny import BYTES, Recorder, write_json
from tonearm.kernels.ops import Draw
from tonearm.models.lfm3_audio.config import read_config
from tonearm.models.lfm3_audio.networks import WEIGHT_FILES, Networks
from tonearm.models.lfm3_audio.prompts import SPELLINGS, Markers
from tonearm.models.lfm3_audio.stages import TEXT_SALT

NAMES = [SPELLINGS.get(field.name, f"<|{field.name}|>") for field in fields(Markers)]
MARKS = Markers(*range(256, 256 + len(NAMES)))
END, WINDOW = 2016, 24


def write_checkpoint(folder):
    (folder / "audio_tokenizer").mkdir(parents=True)
    write_json(folder / "tokenizer.json", tokenizer())
    write_json(folder / "config.json", main_config())
    sampling = {"temperature": 1.0, "top_k": 128, "repetition_penalty": 1.1}
    generation = {f"audio_{name}": value for name, value in sampling.items()}
    write_json(folder / "generation_config.json", generation | {"audio_repetition_window": 4096})
    codec = {"encoder_dim": 32, "encoder_conv_dim": 16, "quantizer_dim": 16, "decoder_window": 30}
    codec |= {"fsq_levels": [8, 7, 6, 6], "stft_n_fft": 1280, "stft_hop_length": 320}
    write_json(folder / "audio_tokenizer/config.json", codec)

    main, codec = sources = Recorder(torch.bfloat16, 0), Recorder(torch.bfloat16, 10_000)
    Networks(read_config(folder), sources, torch.device("cpu"), torch.float32)
    codec.tensors["decoder.istft.window"] = torch.hann_window(1280)
    # A tied head would repeat its input, and markers and the end code would end replies at random.
    main.tensors["lfm.model.embed_tokens.weight"][256:] *= 0.01
    for book in range(12):
        table = main.tensors[f"depth_embeddings.{book}.embedding.weight"]
        table[END] *= 0.01
        main.tensors[f"depth_embeddings.{book}.to_logits.weight"] = table.clone()
    for source, name in zip(sources, WEIGHT_FILES, strict=True):
        save_file(source.tensors, folder / name)
    return folder


def tokenizer():
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    vocabulary = {byte: index for index, byte in enumerate(BYTES)}
    return {
        "version": "1.0",
        "added_tokens": [{"id": 256 + n, "content": name} for n, name in enumerate(NAMES)],
        "pre_tokenizer": byte_level | {"use_regex": True},
        "decoder": byte_level | {"use_regex": True},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": []},
    }


def stack(pattern, width, **rest):
    kinds = {"c": "conv", "f": "full_attention", "w": "sliding_attention"}
    return rest | {
        "layer_types": [kinds[kind] for kind in pattern],
        "num_hidden_layers": len(pattern),
        "hidden_size": width,
        "intermediate_size": 96,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "norm_eps": 1e-5,
        "conv_bias": False,
    }


def main_config():
    rope = {"rope_type": "default", "rope_theta": 1e6}
    ropes = {
        "full_attention": rope | {"partial_rotary_factor": 0.5},
        "sliding_attention": rope | {"rope_theta": 1e4},
    }
    lfm3 = {"model_type": "lfm3", "conv_L_cache": 7, "head_dim": 16, "sliding_window": WINDOW}
    backbone = stack("cfcwc", 48, **lfm3, rope_parameters=ropes, use_sandwich_norm=True)
    depth = stack("ff", 32, **lfm3, rope_parameters={"full_attention": rope}, vocab_size=1)
    adjusted = {"block_auto_adjust_ff_dim": True, "block_multiple_of": 16}
    encoder = stack("cff", 64, **adjusted, rope_parameters=rope, block_ffn_dim_multiplier=1.0)
    encoder |= {"model_type": "lfm2", "conv_L_cache": 3, "vocab_size": 2}
    return {
        "model_type": "lfm3_audio",
        "lfm": backbone | {"vocab_size": 256 + len(NAMES), "tie_word_embeddings": True},
        "depthformer": depth | {"use_sandwich_norm": False},
        "encoder": {"dim_conv": 8, "dim_out": 64, "sliding_window": 32, "lfm": encoder},
        "codebooks": 12,
        "audio_vocab_size": END + 1,
        "maskgit_steps": 3,
        "interleaved_n_text": 6,
        "interleaved_n_audio": 12,
    }


class Script:
    """Stands in for an engine's ops, and overrules some draws.

    `tokens` maps the number of a reply's token to what it must be. The audio ends when the reply
    has as many frames as the first of `ends`, which is then used up.
    """

    def __init__(self, engine, tokens=None, ends=()):
        self.ops = getattr(engine.stages.ops, "ops", engine.stages.ops)
        self.tokens, self.ends, engine.stages.ops = tokens or {}, list(ends), self

    def __getattr__(self, name):
        return getattr(self.ops, name)

    def sample(self, logits, draws, salt, out, *rest, **options):
        self.ops.sample(logits, draws, salt, out, *rest, **options)
        for row, step in enumerate(draws[:, Draw.STEP].tolist()):
            if salt == TEXT_SALT:
                out[row] = self.tokens.get(step, out[row])
            elif self.ends[:1] == [step]:
                out[row] = END
                self.ends.pop(0)
