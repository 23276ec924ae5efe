"""Tiny checkpoints in other programs' GGUF layouts, written with the `gguf` package."""

import json
import re
from itertools import accumulate

import gguf
import numpy as np
import torch
from gguf import GGMLQuantizationType as Type
from gguf import GGUFValueType as Value
from safetensors.torch import load_file

from tonearm.models.lfm3_audio.config import read_config


def write(path, architecture, values=None, tensors=None, *, hollow=False):
    """A tensor is a torch tensor, or raw bytes and their type. If `hollow`, it is only a shape."""
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in (values or {}).items():
        if isinstance(value, np.ndarray):
            writer.add_key_value(key, value.tolist(), Value.ARRAY, Value[value.dtype.name.upper()])
        elif isinstance(value, bytes):
            writer.add_array(key, value)
        else:
            writer.add_key_value(key, value, Value.get_type(value))
    for name, tensor in (tensors or {}).items():
        if hollow:
            writer.add_tensor_info(name, tensor, np.float32, 4 * int(np.prod(tensor)))
        elif isinstance(tensor, tuple):
            writer.add_tensor(name, tensor[0], raw_dtype=tensor[1])
        elif tensor.dtype == torch.bfloat16:
            writer.add_tensor(name, tensor.view(torch.uint16).numpy(), raw_dtype=Type.BF16)
        else:
            writer.add_tensor(name, tensor.contiguous().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if hollow:
        writer.write_ti_data_to_file()
        (file,) = writer.fout
        file.truncate(file.tell() + sum(4 * int(np.prod(s)) + 32 for s in tensors.values()) + 32)
    else:
        writer.write_tensors_to_file()
    writer.close()
    return path


def tensors_in(folder):
    return {n: t for path in folder.glob("*.safetensors") for n, t in load_file(path).items()}


def as_ggml_writes(tensor):
    """With no leading axes of size 1."""
    while tensor.ndim > 1 and len(tensor) == 1:
        tensor = tensor[0]
    return tensor


def audio_cpp(path, root, sources, *, embed=True):
    tensors = {f"{prefix}/{n}": t for prefix, own in sources.items() for n, t in own.items()}
    values = {"audiocpp.tensor_names": list(tensors)}
    files = sorted(p for p in root.rglob("*.*") if p.suffix in (".json", ".txt"))
    if embed:
        contents, key = [file.read_bytes() for file in files], "audiocpp.embedded_files"
        values[f"{key}.names"] = [file.relative_to(root).as_posix() for file in files]
        values[f"{key}.offsets"] = np.array([0, *accumulate(map(len, contents))], np.uint64)
        values[f"{key}.data"] = b"".join(contents)
    stored = {
        name if len(name) < 64 else f"_audiocpp.{index}": as_ggml_writes(tensor)
        for index, (name, tensor) in enumerate(tensors.items())
    }
    return write(path, "audiocpp", values, stored)


def audio_cpp_qwen(path, folder, **options):
    sources = {
        "model_weights": tensors_in(folder),
        "speech_tokenizer_weights": tensors_in(folder / "speech_tokenizer"),
    }
    return audio_cpp(path, folder, sources, **options)


def audio_cpp_ace(path, root, variant):
    silence = {"silence_latent": torch.load(root / "acestep-v15-turbo/silence_latent.pt")}
    sources = {
        "lm_weights": tensors_in(root / "acestep-5Hz-lm-1.7B"),
        "text_encoder_weights": tensors_in(root / "Qwen3-Embedding-0.6B"),
        "vae_weights": tensors_in(root / "vae"),
    }
    for name in ("turbo", "base"):  # Its converter insists on both.
        is_real = name == variant
        real = tensors_in(root / f"acestep-v15-{name}")
        sources[f"dit_{name}_weights"] = real if is_real else {"stand_in": torch.ones(1)}
        sources[f"dit_{name}_silence_latent"] = silence
    return audio_cpp(path, root, sources)


def acestep_cpp(output, root):
    """A file for each folder. They are F32, so that they equal their sources."""
    kinds = {"acestep-5Hz": "lm", "acestep-v15": "dit", "Qwen3": "text-enc", "vae": "vae"}
    for folder in root.iterdir():
        kind = next(kind for start, kind in kinds.items() if folder.name.startswith(start))
        config = (folder / "config.json").read_text()
        values = {"general.name": folder.name, "acestep.config_json": config}
        tensors = {name: as_ggml_writes(tensor) for name, tensor in tensors_in(folder).items()}
        if kind == "lm":
            tensors = {f"model.{n.removeprefix('model.')}": t for n, t in tensors.items()}
        if kind == "dit":
            tensors["silence_latent"] = torch.load(folder / "silence_latent.pt")[0].T
        if kind == "text-enc":
            values["tokenizer.ggml.tokens"] = list(json.loads((folder / "vocab.json").read_text()))
            merges = (folder / "merges.txt").read_text("utf-8").splitlines()
            values["tokenizer.ggml.merges"] = merges
        write(output / f"{folder.name}-F32.gguf", f"acestep-{kind}", values, tensors)
    return output


def lfm3_values(config, tokens, types):
    """The keys of a backbone, and of its mmproj."""
    backbone = {
        "lfm3.attention.layer_norm_rms_epsilon": 1e-5,
        "lfm3.attention.sliding_window": config.backbone.window,
        "lfm3.attention.sliding_window_pattern": [kind == "w" for kind in config.backbone.kinds],
        "lfm3.rope.freq_base": 1e6,
        "lfm3.rope.freq_base_swa": 1e4,
        "tokenizer.ggml.tokens": tokens,
        "tokenizer.ggml.token_type": np.array(types, np.int32),
    }
    mmproj = {
        "clip.audio.projector_type": "lfm3a",
        "clip.has_gen_audio_encoder": True,
        "clip.audio.window_size": 32,
        "clip.audio.attention.layer_norm_epsilon": 1e-5,
        "clip.gen.audio.attention.layer_norm_epsilon": 1e-5,
        "clip.gen.audio.sampling.penalty_repeat": 1.1,
    }
    return backbone, mmproj


def renamed(name, rules):
    for pattern, replacement in (rule.split(">") for rule in rules.split()):
        name = re.sub(pattern, replacement, name)
    return name


LAYERS = r"""
    feed_forward.w1>ffn_gate feed_forward.w2>ffn_down feed_forward.w3>ffn_up layernorm>norm
    self_attn\.(q|k|v|gate)_proj>attn_\1 self_attn\.(._norm)>attn_\1
"""
BACKBONE = r"""
    lfm.model.embed_tokens>token_embd lfm.model.embedding_norm>output_norm lfm.model.layers>blk
    post_operator_norm>post_attention_norm operator_norm>attn_norm post_ffn>post_ffw
    self_attn.o_proj>attn_output (\d)\.conv>\1.shortconv
"""
MMPROJ = r"""
    post_operator_norm>attn_post_norm post_ffn_norm>ffn_post_norm operator_norm>ln1 ffn_norm>ln2
    conv.in_proj>conv_pw1 conv\.conv>conv_dw conv.out_proj>conv_pw2 self_attn.o(ut)?_proj>attn_out
    encoder.downsample.lin_out>a.pre_encode.out encoder.downsample>a.conv1d
    conv_in>0 conv_mid>2 lin_mid>3 conv_end>5 lin_end>6 mlp.model>mm.a.mlp
    encoder.lfm.lfm.embedding_norm>a.post_ln encoder.lfm.lfm>a depthformer.model>a.gen.code
    codebook_embedding>a.gen.code.out_embd depth_linear>a.gen.code.proj_in
    mask_embedding>a.gen.code.mask_embd quantizer.project_out>a.gen.wav.quant.first.out_proj
    from_quantizer>a.gen.wav.tfm.in_proj decoder.lin>a.gen.wav.tfm.out_proj
    decoder.lfm>a.gen.wav.tfm embedding_norm>output_norm layers>blk
"""


def llama_cpp_lfm3(output, folder):
    tensors = tensors_in(folder) | {
        name: tensor
        for name, tensor in tensors_in(folder / "audio_tokenizer").items()
        if name.startswith(("decoder.l", "from_quantizer", "quantizer.project_out"))
    }
    backbone, mmproj = {"rope_freqs.weight": torch.tensor([1.0] * 4 + [1e30] * 4)}, {}
    for name, tensor in tensors.items():
        tensor = tensor.squeeze() if re.search(r"conv\.conv|lin_out", name) else tensor
        if name.startswith("lfm."):
            backbone[renamed(name, LAYERS + BACKBONE)] = tensor
        elif not name.startswith("depth_embeddings"):
            mmproj[renamed(name, LAYERS + MMPROJ)] = tensor
    for stored, own in (("embd", "embedding"), ("head_norm", "embedding_norm")):
        books = [tensors[f"depth_embeddings.{book}.{own}.weight"] for book in range(12)]
        mmproj[f"a.gen.code.{stored}.weight"] = torch.stack(books)

    spec = json.loads((folder / "tokenizer.json").read_text())
    plain, added = list(spec["model"]["vocab"]), [t["content"] for t in spec["added_tokens"]]
    types = [1] * len(plain) + [4 if "think" in token else 3 for token in added]
    values = lfm3_values(read_config(folder), plain + added, types)
    write(output / "mmproj-LFM3-Audio-2B-Q8_0.gguf", "clip", values[1], mmproj)
    return write(output / "LFM3-Audio-2B-Q4_0.gguf", "lfm3", values[0], backbone)
