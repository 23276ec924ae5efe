"""LFM3-Audio as llama.cpp stores it: a backbone, and an "mmproj" with all that is audio.

Values are as in the safetensors. Names, configs and the tokenizer have to be rebuilt. What no key
gives is fixed in llama.cpp, whose converter refuses a checkpoint that differs.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from tonearm.errors import Error
from tonearm.text.tokenizer import LLAMA_SPLIT, byte_level_spec
from tonearm.weights.gguf.file import GgufFile
from tonearm.weights.gguf.package import Package, Tensors

BACKBONE = "lfm3"
_CODEC, _FFT, _BOOKS = "a.gen.wav.", 1280, 12
_NORMAL, _CONTROL, _USER_DEFINED = 1, 3, 4  # Types of token.
_LAYER = re.compile(r"(.*?blk)\.(\d+)\.(.+)")
_STACKS = {
    "blk": "lfm.model",
    "a.blk": "encoder.lfm.lfm",
    "a.gen.code.blk": "depthformer.model",
    "a.gen.wav.tfm.blk": "decoder.lfm",
}
_LAYER_PARTS = {
    stored: ours
    for ours, *spellings in [
        ("operator_norm", "attn_norm", "ln1"),
        ("ffn_norm", "ffn_norm", "ln2"),
        ("post_operator_norm", "post_attention_norm", "attn_post_norm"),
        ("post_ffn_norm", "post_ffw_norm", "ffn_post_norm"),
        ("feed_forward.w1", "ffn_gate"),
        ("feed_forward.w2", "ffn_down"),
        ("feed_forward.w3", "ffn_up"),
        ("conv.in_proj", "shortconv.in_proj", "conv_pw1"),
        ("conv.conv", "shortconv.conv", "conv_dw"),
        ("conv.out_proj", "shortconv.out_proj", "conv_pw2"),
        ("self_attn.o_proj", "attn_output", "attn_out"),
        *((f"self_attn.{name}_proj", f"attn_{name}") for name in ("q", "k", "v", "gate")),
        *((f"self_attn.{name}_norm", f"attn_{name}_norm") for name in "qk"),
    ]
    for stored in spellings
}
_ENCODER_PARTS = _LAYER_PARTS | {
    "attn_out": "self_attn.out_proj",
    "attn_q_norm": "self_attn.q_layernorm",
    "attn_k_norm": "self_attn.k_layernorm",
}
_MODULES = {
    "token_embd": "lfm.model.embed_tokens",
    "output_norm": "lfm.model.embedding_norm",
    "a.conv1d.0": "encoder.downsample.conv_in",
    "a.conv1d.2": "encoder.downsample.conv_mid",
    "a.conv1d.3": "encoder.downsample.lin_mid",
    "a.conv1d.5": "encoder.downsample.conv_end",
    "a.conv1d.6": "encoder.downsample.lin_end",
    "a.pre_encode.out": "encoder.downsample.lin_out",
    "a.post_ln": "encoder.lfm.lfm.embedding_norm",
    **{f"mm.a.mlp.{index}": f"mlp.model.{index}" for index in (0, 1, 3)},
    "a.gen.code.out_embd": "codebook_embedding",
    "a.gen.code.proj_in": "depth_linear",
    "a.gen.code.mask_embd": "mask_embedding",
    "a.gen.code.output_norm": "depthformer.model.embedding_norm",
    "a.gen.wav.quant.first.out_proj": "quantizer.project_out",
    "a.gen.wav.tfm.in_proj": "from_quantizer",
    "a.gen.wav.tfm.out_proj": "decoder.lin",
    "a.gen.wav.tfm.output_norm": "decoder.lfm.embedding_norm",
}
_STACKED = {
    "a.gen.code.embd.weight": ("embedding", "to_logits"),
    "a.gen.code.head_norm.weight": ("embedding_norm",),
}
_DERIVED = ("rope_freqs.weight", "a.gen.wav.quant.first.codebook.weight")


def is_mmproj(file: GgufFile) -> bool:
    return file.text("clip.audio.projector_type") == "lfm3a"


def unpack(backbone: GgufFile, mmproj: GgufFile) -> Package:
    if mmproj.get("clip.has_vision_encoder"):
        raise Error(f"{mmproj.path} has a vision encoder, like LFM3-Omni; tonearm runs LFM3-Audio.")
    if not is_mmproj(mmproj) or not mmproj.get("clip.has_gen_audio_encoder"):
        raise Error(f"{mmproj.path} is not an mmproj of LFM3-Audio that has audio output.")
    main: Tensors = {}
    codec: Tensors = {"decoder.istft.window": np.hanning(_FFT + 1)[:-1].astype(np.float32)}
    for name, tensor in (backbone.tensors | mmproj.tensors).items():
        if name in _STACKED and tensor.shape[:-1][:1] == (_BOOKS,):
            for book in range(_BOOKS):
                own = (f"depth_embeddings.{book}.{part}.weight" for part in _STACKED[name])
                main |= dict.fromkeys(own, tensor.row(book))
        elif name not in _DERIVED:
            (codec if name.startswith(_CODEC) else main)[_original_name(name)] = tensor
    documents: dict[str, Callable[[], dict[str, Any]]] = {
        "config.json": partial(_config, backbone, mmproj),
        "generation_config.json": partial(_generation_config, mmproj),
        "audio_tokenizer/config.json": partial(_codec_config, mmproj),
        "tokenizer.json": partial(_tokenizer, backbone),
    }
    return Package(
        "llama.cpp",
        [backbone.path, mmproj.path],
        {name: partial(_as_json, make) for name, make in documents.items()},
        {"model.safetensors": main, "audio_tokenizer/model.safetensors": codec},
    )


def _as_json(make: Callable[[], dict[str, Any]]) -> bytes:
    return json.dumps(make()).encode()


def _original_name(name: str) -> str:
    """A name that is not known stays as it is, so that loading reports it."""
    module = name.removesuffix(".weight").removesuffix(".bias")
    original = _MODULES.get(module, module)
    if (match := _LAYER.fullmatch(module)) and match[1] in _STACKS:
        parts = _ENCODER_PARTS if match[1] == "a.blk" else _LAYER_PARTS
        original = f"{_STACKS[match[1]]}.layers.{match[2]}.{parts.get(match[3], match[3])}"
    return original + name.removeprefix(module)


def _shape(file: GgufFile, module: str) -> tuple[int, ...]:
    if not (tensor := file.tensors.get(f"{module}.weight")):
        raise Error(f"{file.path} lacks the tensor {module}.weight.")
    return tensor.shape


def _stack(file: GgufFile, stack: str, eps_key: str) -> dict[str, Any]:
    """Sizes come from the tensors, which unlike keys cannot be larger than the file."""
    layers = [f"{stack}.{index}" for index in range(len(file.tensors))]
    layers = [layer for layer in layers if f"{layer}.ffn_up.weight" in file.tensors]
    attending = [layer for layer in layers if f"{layer}.attn_q.weight" in file.tensors]
    first = attending[0] if attending else f"{stack}.0"
    hidden, width = _shape(file, f"{first}.ffn_up")
    (head_dim,) = _shape(file, f"{first}.attn_q_norm")
    conv = "shortconv.conv" if stack == "blk" else "conv_dw"
    taps = [_shape(file, f"{layer}.{conv}")[-1] for layer in layers if layer not in attending]
    return {
        "layer_types": ["full_attention" if layer in attending else "conv" for layer in layers],
        "hidden_size": width,
        "intermediate_size": hidden,
        "head_dim": head_dim,
        "num_attention_heads": _shape(file, f"{first}.attn_q")[0] // head_dim,
        "num_key_value_heads": _shape(file, f"{first}.attn_k")[0] // head_dim,
        "conv_L_cache": taps[0] if taps else 7,
        "norm_eps": float(file[eps_key]),
        "rope_parameters": {"rope_theta": 1e6},
    }


def _backbone(file: GgufFile) -> dict[str, Any]:
    values = _stack(file, "blk", "lfm3.attention.layer_norm_rms_epsilon")
    kinds = zip(values["layer_types"], file["lfm3.attention.sliding_window_pattern"], strict=True)
    (pairs,) = _shape(file, "rope_freqs")
    turned = int(np.sum(file.tensors["rope_freqs.weight"].read() == 1))  # The others are 1e30.
    full = {
        "rope_theta": float(file["lfm3.rope.freq_base"]),
        "partial_rotary_factor": turned / pairs,
    }
    sliding = {"rope_theta": float(file["lfm3.rope.freq_base_swa"])}
    return values | {
        "layer_types": ["sliding_attention" if slides else kind for kind, slides in kinds],
        "sliding_window": int(file["lfm3.attention.sliding_window"]),
        "rope_parameters": {"full_attention": full, "sliding_attention": sliding},
        "use_sandwich_norm": "blk.0.post_attention_norm.weight" in file.tensors,
        "vocab_size": _shape(file, "token_embd")[0],
    }


def _config(backbone: GgufFile, mmproj: GgufFile) -> dict[str, Any]:
    eps = "attention.layer_norm_epsilon"
    return {
        "model_type": "lfm3_audio",
        "lfm": _backbone(backbone),
        "encoder": {
            "lfm": _stack(mmproj, "a.blk", f"clip.audio.{eps}"),
            "sliding_window": int(mmproj["clip.audio.window_size"]),
            "dim_conv": _shape(mmproj, "a.conv1d.0")[0],
        },
        "depthformer": _stack(mmproj, "a.gen.code.blk", f"clip.gen.audio.{eps}"),
        "codebooks": _BOOKS,
        "audio_vocab_size": _shape(mmproj, "a.gen.code.out_embd")[0] // _BOOKS,
        "maskgit_steps": 3,
        "interleaved_n_text": 6,
        "interleaved_n_audio": 12,
    }


def _generation_config(mmproj: GgufFile) -> dict[str, Any]:
    key = "clip.gen.audio.sampling"
    return {
        "audio_temperature": mmproj.get(f"{key}.temp"),
        "audio_top_k": mmproj.get(f"{key}.top_k"),
        "audio_repetition_penalty": mmproj.get(f"{key}.penalty_repeat"),
        "audio_repetition_window": mmproj.get(f"{key}.penalty_last_n"),
    }


def _codec_config(mmproj: GgufFile) -> dict[str, Any]:
    width, quantiser_width = _shape(mmproj, f"{_CODEC}tfm.in_proj")
    # The file has no encoder.
    return {"encoder_dim": width, "quantizer_dim": quantiser_width, "encoder_conv_dim": 0}


def _tokenizer(file: GgufFile) -> dict[str, Any]:
    tokens = file["tokenizer.ggml.tokens"]
    kinds = list(enumerate(file["tokenizer.ggml.token_type"][: len(tokens)].tolist()))
    size = 1 + max(index for index, kind in kinds if kind == _NORMAL)
    vocabulary = {token: index for index, token in enumerate(tokens[:size])}
    spec = byte_level_spec(vocabulary, file.get("tokenizer.ggml.merges", []), LLAMA_SPLIT)
    spec["model"]["ignore_merges"] = True  # As in its tokenizer.json; GGUF has no key for it.
    added = (index for index, kind in kinds if kind in (_CONTROL, _USER_DEFINED))
    return spec | {"added_tokens": [{"id": index, "content": tokens[index]} for index in added]}
