"""Sources of tensors that are stored in files."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tonearm.errors import Error
from tonearm.weights.configs import INDEX_SUFFIX, shard_names
from tonearm.weights.tensors import RandomTensors, Shape, Source

FLOAT_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
}


class SafetensorsFile:
    """One file, or the shards that its index names. `keep` picks the tensors that concern us."""

    def __init__(self, path: Path, keep: Callable[[str], bool] = lambda _: True) -> None:
        self.path = path
        index = path.with_name(path.name + INDEX_SUFFIX)
        shards = shard_names(index) if index.is_file() and not path.exists() else [path.name]
        self.paths = [path.with_name(shard) for shard in shards]
        files = [_open(shard) for shard in self.paths]
        self._files = {name: file for file in files for name in filter(keep, file.keys())}
        self.shapes = {n: tuple(file.get_slice(n).get_shape()) for n, file in self._files.items()}
        self._unread = set(self.shapes)

    def has(self, name: str) -> bool:
        return name in self.shapes

    def tensor(self, name: str) -> Tensor:
        tensor: Tensor = self._files[name].get_tensor(name)
        return tensor

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        if name not in self.shapes:
            raise Error(f"{self.path} lacks the tensor {name}.")
        if self.shapes[name] != shape:
            raise Error(
                f"{name} in {self.path} has shape {list(self.shapes[name])}, "
                f"but the model's config needs {list(shape)}."
            )
        stored_type = self._files[name].get_slice(name).get_dtype()
        if stored_type not in FLOAT_TYPES:
            raise Error(f"{name} in {self.path} is stored as {stored_type}, not as floats.")
        self._unread.discard(name)
        if device.type == "meta":
            return torch.empty(shape, dtype=FLOAT_TYPES[stored_type], device=device)
        return self.tensor(name).to(device)

    def finish(self) -> None:
        if self._unread:
            others = f" and {len(self._unread) - 1} more" if len(self._unread) > 1 else ""
            raise Error(f"{self.path} has the unexpected tensor {min(self._unread)}{others}.")


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise Error(f"{path} is truncated or is not a safetensors file ({error}).") from error
    except OSError as error:
        raise Error(f"Cannot read {path}: the file is missing or unreadable.") from error


def open_sources(folder: Path | None, names: Sequence[str]) -> list[Source]:
    """A checkpoint's files, or random tensors in their place if there is no folder."""
    return [
        SafetensorsFile(folder / name) if folder else RandomTensors(torch.bfloat16)
        for name in names
    ]
