"""Telling whose layout a GGUF file has, and unpacking ours, audio.cpp's and acestep.cpp's."""

import json
from collections.abc import Callable, Sequence
from functools import partial
from itertools import pairwise
from pathlib import Path

from tonearm.errors import Error
from tonearm.weights.configs import config_errors
from tonearm.weights.gguf import lfm3
from tonearm.weights.gguf.file import GgufFile
from tonearm.weights.gguf.package import Package, Tensors

OURS, VERSION = "tonearm", 1
RENDERER, PLANNER, TEXT, VAE = (f"acestep-{part}" for part in ("dit", "lm", "text-enc", "vae"))
SILENCE = "silence_latent.pt"
QWEN_ADVICE = (
    "use audio.cpp's, such as audio-cpp/audio.cpp-gguf/Qwen3-TTS-12Hz-1.7B-CustomVoice-GGUF/"
    "qwen3-tts-12hz-1.7b-customvoice-q8_0.gguf, or make one with `tonearm models convert`"
)
_AUDIO_CPP_FILES = {
    "model_weights": "model.safetensors",
    "speech_tokenizer_weights": "speech_tokenizer/model.safetensors",
    "lm_weights": "acestep-5Hz-lm-1.7B/model.safetensors",
    "text_encoder_weights": "Qwen3-Embedding-0.6B/model.safetensors",
    "vae_weights": "vae/diffusion_pytorch_model.safetensors",
} | {
    f"dit_{variant}_{suffix}": f"acestep-v15-{variant.replace('_', '-')}/{name}"
    for variant in ("turbo", "base", "sft", "xl_turbo", "xl_base", "xl_sft")
    for suffix, name in (("weights", "model.safetensors"), ("silence_latent", SILENCE))
}


def open_package(paths: Sequence[Path]) -> Package:
    """One file, or LFM3-Audio's two."""
    file, *others = map(GgufFile, paths)
    with config_errors(file.path):
        check_layout(file)
        if file.architecture == lfm3.BACKBONE:
            return lfm3.unpack(file, *others)
        return _bundle(file) if file.architecture in (OURS, "audiocpp") else _acestep(file)


def check_layout(file: GgufFile) -> None:
    """Fail on a file that no model of ours can start from, and say which would work."""
    kind, path = file.architecture, file.path
    if isinstance(count := file.get("split.count"), int) and count > 1:
        raise Error(f"{path} is one of {count} parts; join them with `llama-gguf-split --merge`.")
    if kind == OURS and str(file.get(f"{OURS}.version")) != str(VERSION):
        raise Error(f"{path} is from another version of tonearm; upgrade tonearm to read it.")
    family = file.text("audiocpp.model_spec.family")  # Early files do not say.
    if family not in ("", "qwen3_tts", "ace_step"):
        raise Error(
            f"{path} is audio.cpp's package of {family[:40]!r}; "
            "tonearm reads its packages of Qwen3-TTS and ACE-Step."
        )
    if kind in (OURS, "audiocpp", lfm3.BACKBONE, RENDERER, PLANNER, TEXT, VAE):
        return
    if kind == "clip" and lfm3.is_mmproj(file):
        raise Error(f"{path} is only LFM3-Audio's mmproj; give the backbone file beside it.")
    if kind in ("qwen3-tts", "qwen3-tts-tokenizer", "qwen3tts"):
        is_qwentts = file.get("qwen3-tts.talker.block_count") is not None
        maker = {"qwen3tts": "llama.cpp", "qwen3-tts": "qwen3-tts.cpp"}.get(kind, "qwentts.cpp")
        maker = "qwentts.cpp" if is_qwentts else maker
        raise Error(f"{path} has {maker}'s layout, which tonearm cannot read; {QWEN_ADVICE}.")
    if kind == "clip":
        raise Error(f"{path} is llama.cpp's mmproj of another model; for Qwen3-TTS, {QWEN_ADVICE}.")
    raise Error(
        f"{path} has the architecture {kind[:40]!r}; tonearm reads Qwen3-TTS and ACE-Step from "
        "audio.cpp, ACE-Step from acestep.cpp, and LiquidAI/LFM3-Audio-2B-GGUF."
    )


def _bundle(file: GgufFile) -> Package:
    """A whole folder in one file. Our layout is audio.cpp's, with paths for its prefixes."""
    kind, tensors = file.architecture, dict[str, Tensors]()
    # ggml limits a tensor's name to 63 bytes, so the true ones are in an array.
    names = file.get(f"{kind}.tensor_names", file.tensors)
    for name, tensor in zip(names, file.tensors.values(), strict=True):
        prefix, _, own = name.rpartition("/")
        tensors.setdefault(_AUDIO_CPP_FILES.get(prefix, prefix), {})[own] = tensor

    key = f"{kind}.embedded_files"
    names = file.get(f"{key}.names", [])
    if (data := file.get(f"{key}.data")) is None:
        contents = [text.encode for text in file.get(f"{key}.contents", [])]
    else:
        offsets = file[f"{key}.offsets"][: len(names) + 1]
        contents = [data[start:end].tobytes for start, end in pairwise(offsets)]
    texts = dict(zip(names, contents, strict=True))
    return Package("tonearm" if kind == OURS else "audio.cpp", [file.path], texts, tensors)


def _acestep(file: GgufFile) -> Package:
    """One part of ACE-Step, with its original names. A renderer's folder is its variant."""
    texts: dict[str, Callable[[], bytes]] = {
        "config.json": partial(str.encode, file["acestep.config_json"]),
        "vocab.json": lambda: json.dumps(
            {token: index for index, token in enumerate(file["tokenizer.ggml.tokens"])}
        ).encode(),
        "merges.txt": lambda: "\n".join(file["tokenizer.ggml.merges"]).encode(),
    }
    weights: Tensors = dict(file.tensors)
    stem = "diffusion_pytorch_model" if file.architecture == VAE else "model"
    tensors, folder = {f"{stem}.safetensors": weights}, ""
    if file.architecture == RENDERER:
        folder = f"{Path(file.text('general.name')).name or 'acestep-v15'}/"
        tensors[SILENCE] = {}
        if weights.pop("silence_latent", None):
            tensors[SILENCE]["silence_latent"] = file.tensors["silence_latent"].read().T
    return Package(
        "acestep.cpp",
        [file.path],
        {folder + name: read for name, read in texts.items()},
        {folder + name: stored for name, stored in tensors.items()},
    )
