"""Finding the checkpoint that a name, hub id or path means."""

import os
import re
from dataclasses import replace
from pathlib import Path

from tonearm.catalog import gguf
from tonearm.catalog.published import (
    ACE_PLANNERS,
    ACE_SHARED,
    ALIASES,
    CATALOG,
    KOKORO,
    LFM3_AUDIO,
    MODEL_FILES,
    PIPER_NAME,
    QWEN_FILES,
    QWEN_SERIES,
    RENDERER_FILES,
    WAV2VEC2,
    WHISPER_FILES,
    piper_voice,
)
from tonearm.contracts.checkpoint import Checkpoint
from tonearm.errors import Error
from tonearm.files import PathLike, user_path
from tonearm.weights import hub
from tonearm.weights.configs import read_json
from tonearm.weights.gguf.file import is_gguf

HUB_ID = re.compile(r"[A-Za-z0-9][\w.-]*/[A-Za-z0-9][\w.-]*")
# The families that a config's `model_type` can name, and their files.
MODEL_TYPES = {
    "qwen3_tts": ("qwen3_tts", QWEN_FILES),
    "lfm3_audio": ("lfm3_audio", LFM3_AUDIO.files),
    "acestep": ("ace_step", RENDERER_FILES),
    "qwen3": ("ace_step", MODEL_FILES),
    "whisper": ("whisper", WHISPER_FILES),
    "wav2vec2": ("wav2vec2", WAV2VEC2.files),
    "style_text_to_speech_2": ("kokoro", KOKORO.files),
}


def resolve(model: PathLike) -> Checkpoint:
    """A catalog name wins over a folder of the same name; write `./name` for the folder."""
    if isinstance(model, str):
        name = model.strip().lower()
        for checkpoint in CATALOG:
            # A hub id is pinned too. Where several models share one, it means the first.
            if ALIASES.get(name, name) in (checkpoint.name.lower(), checkpoint.repo.lower()):
                return checkpoint
        if PIPER_NAME.fullmatch(model):
            return piper_voice(model)
    path = user_path(model)
    if str(model) and os.path.exists(path):  # noqa: PTH110 (it takes a name of any length)
        return _local(path)
    if isinstance(model, str) and not os.path.isdir(model.partition("/")[0]):  # noqa: PTH112
        if gguf.is_on_hub(model):
            return gguf.from_hub(model)
        if HUB_ID.fullmatch(model) and not is_gguf(path):
            found = _described(hub.fetch(model, "main", ["config.json"]), model)
            return replace(found, folder=None, repo=model, needs=found.needs and ACE_SHARED)
    if path.suffix.lower() == ".gguf":
        raise Error(f"Cannot read {model}: the file is missing.")
    names = ", ".join([*QWEN_SERIES, *(checkpoint.name for checkpoint in CATALOG)])
    raise Error(f"Unknown model {str(model)!r}; give a path, a hub id or one of {names}.")


def _local(path: Path) -> Checkpoint:
    name, path = str(path), path.absolute()
    if is_gguf(path):
        return gguf.from_path(path)
    if path.name in MODEL_FILES:
        path = path.parent
    graphs = sorted(path.glob("*.onnx")) if path.is_dir() else [path]
    if len(graphs) == 1 and graphs[0].suffix.lower() == ".onnx" and not _holds_weights(path):
        return Checkpoint(
            name, "piper", (f"{graphs[0].name}.json", graphs[0].name), graphs[0].parent
        )
    # ACE-Step's own `checkpoints` folder holds each part in a folder of its own.
    renderers = sorted(
        path.glob("acestep-v15-*/config.json"), key=lambda p: p.parent.name != "acestep-v15-turbo"
    )
    path = renderers[0].parent if renderers else path
    if gguf.holds_gguf(path) and not _holds_weights(path):
        return gguf.from_path(path)
    if not (path / "config.json").is_file():
        raise Error(f"{name} is not a folder with a config.json, a GGUF file or a Piper voice.")
    return _described(path, name)


def _described(path: Path, name: str) -> Checkpoint:
    """By the config.json in a folder."""
    config = read_json(path / "config.json")
    kind = config.get("model_type")
    if str(kind).startswith("lfm3") and (
        "omni" in str(kind) or any("vision" in key for key in config)
    ):
        raise Error(f"{name} is LFM3-Omni, which has other prompts; tonearm runs LFM3-Audio.")
    if str(kind) not in MODEL_TYPES:
        raise Error(f"{name} is a model of type {kind!r}, which tonearm cannot run.")
    if config.get("quantization") or config.get("quantization_config"):
        raise Error(f"{name} is quantised for another engine; use the original, or a GGUF file.")
    return Checkpoint(
        name,
        *MODEL_TYPES[str(kind)],
        path,
        notice=LFM3_AUDIO.notice if kind == "lfm3_audio" else "",
        needs=tuple(_beside(path, part) for part in ACE_SHARED if kind == "acestep"),
    )


def _beside(renderer: Path, part: Checkpoint) -> Checkpoint:
    """The copy of a part that lies beside a renderer's folder, if any. Any planner will do."""
    pattern = "acestep-5Hz-lm-*" if part in ACE_PLANNERS.values() else part.subfolder
    folders = filter(_holds_weights, renderer.parent.glob(pattern))
    found = sorted(folders, key=lambda path: (path.name != part.subfolder, path.name))
    return part.at(found[0]) if found else part


def _holds_weights(folder: Path) -> bool:
    """An interrupted download leaves a folder with none."""
    return any(folder.glob("*.safetensors"))


def resolve_planner(choice: PathLike, renderer: Checkpoint) -> Checkpoint:
    size = str(choice).lower().removeprefix("ace-step-planner-")
    if size not in ACE_PLANNERS:
        planner = resolve(choice)
        if (
            planner.needs
            and planner.gguf_files
            and planner.needs[-1].gguf_files == planner.gguf_files
        ):
            return planner.needs[-1]  # The one inside a whole package.
        if planner.family != "ace_step" or planner.needs:
            raise Error(f"{choice} is not a planner; choose 0.6b, 1.7b, 4b or a planner's path.")
        return planner
    if renderer.gguf_files:
        return gguf.planner_of_size(size, renderer) or ACE_PLANNERS[size]
    local = renderer.folder and renderer.folder.parent / f"acestep-5Hz-lm-{size.upper()}"
    return ACE_PLANNERS[size].at(local) if local and _holds_weights(local) else ACE_PLANNERS[size]
