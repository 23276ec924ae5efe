"""Writing a model as one quantised GGUF file, which holds all that it needs."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from gguf import GGMLQuantizationType, quantize
from numpy.typing import NDArray

from tonearm.catalog.gguf import PLANNER_FOLDER
from tonearm.catalog.published import ACE_TEXT, ACE_VAE
from tonearm.catalog.resolve import resolve, resolve_planner
from tonearm.contracts.checkpoint import Checkpoint
from tonearm.errors import Error, unknown
from tonearm.files import PathLike, check_writable, user_path
from tonearm.outputs import Outputs
from tonearm.tasks.loading import sized
from tonearm.weights.configs import read_file
from tonearm.weights.gguf.file import BLOCK_TYPES, TYPE_IDS
from tonearm.weights.gguf.writer import Entry, encode_package
from tonearm.weights.stored import FLOAT_TYPES, StoredTensors, open_tensors

BLOCKS = {"int8": "Q8_0", "int4": "Q4_0"}
_LAYER = r"layers\.\d+\.(self_attn|cross_attn|mlp|conv|feed_forward)\.\w+\.weight"
# For each family, the tensors that may have 4 bits, and those that need 8. Codecs, VAEs, speaker
# encoders and tables of which few rows are read match neither, and stay as they are.
_QUANTISED = {
    "qwen3_tts": (
        rf"model\.safetensors/talker\..*{_LAYER}",
        r"model\.safetensors/talker\..*(head|lm_head\.\d+|linear_fc\d|mtp_projection)\.weight",
    ),
    # A planner breaks below 8 bits, and acestep.cpp keeps the text encoder there too.
    "ace_step": (
        rf".*/decoder\.{_LAYER}",
        rf".*{_LAYER}|{PLANNER_FOLDER}.*embed_tokens\.weight|.*time_proj\.weight",
    ),
    # As in the published files, only the backbone's layers go down to 4 bits.
    "lfm3_audio": (
        rf"model\.safetensors/lfm\..*{_LAYER}",
        rf"model\.safetensors/(.*{_LAYER}|(lfm\.model\.embed_tokens|depth_linear)\.weight)",
    ),
    "whisper": (
        r".*layers\.\d+\.(\w+_attn\.\w+|fc\d)\.weight",
        r".*(embed_tokens|proj_out)\.weight",
    ),
}


def convert(
    model: PathLike,
    output: PathLike,
    *,
    weights: str = "int8",
    planner: PathLike | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> Path:
    """Write `output`, which appears only when it is whole. `planner` is the one ACE-Step gets."""
    if weights.lower() not in BLOCKS:
        raise unknown("weights", weights, BLOCKS)
    path = user_path(output)
    if path.suffix.lower() != ".gguf":
        raise Error(f"Cannot write {output}: end its name in .gguf.")
    check_writable(output)  # before any download
    checkpoint = _with_planner(resolve(sized(model, None)), planner)
    parts = (checkpoint, *checkpoint.needs)
    outputs = Outputs(file for part in parts for file in part.paths_in(part.fetch()))
    outputs.typed(output)
    checkpoint.module("checks").inspect(checkpoint)  # What would not load is not written.

    texts, entries = _contents(checkpoint, BLOCKS[weights.lower()])
    total = sum(entry.nbytes for entry in entries)
    with outputs.write(output) as file:
        for piece in encode_package(texts, entries):
            file.write(piece)
            progress(min(1, file.tell() / total))
    return path


def _with_planner(checkpoint: Checkpoint, planner: PathLike | None) -> Checkpoint:
    if checkpoint.family not in _QUANTISED:
        raise Error(
            f"{checkpoint.name} has no GGUF form; Qwen3-TTS, ACE-Step, LFM3-Audio and Whisper do."
        )
    if checkpoint.family == "ace_step" and not checkpoint.needs:
        raise Error(f"{checkpoint.name} is only a planner; convert a model with it as its planner.")
    if planner is None:
        return checkpoint
    if not checkpoint.needs:
        raise Error(f"{checkpoint.name} has no planner.")
    return replace(checkpoint, needs=(*checkpoint.needs[:-1], resolve_planner(planner, checkpoint)))


def _contents(checkpoint: Checkpoint, block: str) -> tuple[dict[str, bytes], list[Entry]]:
    texts, entries = {}, []
    for folder, part in zip(_folders(checkpoint), (checkpoint, *checkpoint.needs), strict=True):
        source = part.open()
        for name in part.files:
            inner = PurePosixPath(folder, PurePosixPath(name).relative_to(part.subfolder))
            if inner.suffix not in (".safetensors", ".pt"):
                texts[str(inner)] = read_file(source / name)
                continue
            stored = open_tensors(source / name)
            entries += [_entry(stored, str(inner), n, part.family, block) for n in stored.shapes]
    return texts, entries


def _folders(checkpoint: Checkpoint) -> list[str]:
    """Where the model, and then each part that it needs, goes in the file."""
    if not checkpoint.needs:
        return [""]
    planner = checkpoint.needs[-1]
    size = re.search(r"-(0\.6|1\.7|4)b\b", f"{planner.variant} {Path(planner.name).name.lower()}")
    variant = re.sub(r"ace-step-|acestep-v15-", "", checkpoint.variant)
    planner_folder = PLANNER_FOLDER + (size[0].upper() if size else "")
    return [f"acestep-v15-{variant}", ACE_TEXT.subfolder, ACE_VAE.subfolder, planner_folder]


def _entry(stored: StoredTensors, file: str, name: str, family: str, block: str) -> Entry:
    shape, path, (narrow, wide) = stored.shapes[name], f"{file}/{name}", _QUANTISED[family]
    kind = {torch.float16: "F16", torch.bfloat16: "BF16"}.get(stored.dtype(name), "F32")
    if len(shape) == 2 and shape[1] % BLOCK_TYPES[TYPE_IDS[block]].values == 0:
        kind = block if re.fullmatch(narrow, path) else "Q8_0" if re.fullmatch(wide, path) else kind
    return Entry(path, shape, TYPE_IDS[kind], partial(_encode, stored, name, kind))


def _encode(stored: StoredTensors, name: str, kind: str) -> Iterator[NDArray[Any]]:
    for part in stored.tensor(name).flatten().split(1 << 16):
        if kind in FLOAT_TYPES:
            yield part.to(FLOAT_TYPES[kind]).view(torch.uint8).numpy()
            continue
        # A block's scale is fp16, and would hide such a value.
        if not part.abs().max() <= torch.finfo(torch.float16).max:
            raise Error(f"{name} in {stored.path} has values that are not finite, or are huge.")
        yield quantize(part.float().numpy(), GGMLQuantizationType[kind])
