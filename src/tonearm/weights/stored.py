"""Sources of tensors that are stored in files, whatever their format."""

import math
import pickle
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from tonearm.errors import Error
from tonearm.folder import Folder
from tonearm.weights.configs import INDEX_SUFFIX, shard_names
from tonearm.weights.gguf.file import GgufTensor
from tonearm.weights.gguf.package import Package
from tonearm.weights.tensors import RandomTensors, Shape, Source

Keep = Callable[[str], bool]  # Picks the tensors that concern us.
MAX_MAPPINGS = 8  # of one file
FLOAT_TYPES = {
    "F64": torch.float64,
    "F32": torch.float32,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
}


class StoredTensors(ABC):
    """`path` is its place in a checkpoint, and `paths` are the files on disk that it reads."""

    def __init__(self, path: Folder, paths: list[Path], shapes: dict[str, Shape]) -> None:
        self.path, self.paths, self.shapes, self._unread = path, paths, shapes, set(shapes)

    @abstractmethod
    def tensor(self, name: str) -> Tensor: ...

    @abstractmethod
    def dtype(self, name: str) -> torch.dtype: ...

    def has(self, name: str) -> bool:
        return name in self.shapes

    def count(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        if name not in self.shapes:
            raise Error(f"{self.path} lacks the tensor {name}.")
        if not self._fits(self.shapes[name], shape):
            raise Error(
                f"{name} in {self.path} has shape {list(self.shapes[name])}, "
                f"but the model's config needs {list(shape)}."
            )
        dtype = self.dtype(name)
        self._unread.discard(name)
        if device.type == "meta":
            return torch.empty(shape, dtype=dtype, device=device)
        return self._placed(name, device).reshape(shape)

    def finish(self) -> None:
        if self._unread:
            others = f" and {len(self._unread) - 1} more" if len(self._unread) > 1 else ""
            raise Error(f"{self.path} has the unexpected tensor {min(self._unread)}{others}.")

    def _placed(self, name: str, device: torch.device) -> Tensor:
        return self.tensor(name).to(device)

    def _fits(self, stored: Shape, wanted: Shape) -> bool:
        return stored == wanted


class SafetensorsFile(StoredTensors):
    """One file, or the shards that its index names."""

    def __init__(self, path: Path, keep: Keep = lambda _: True) -> None:
        index = path.with_name(path.name + INDEX_SUFFIX)
        shards = shard_names(index) if index.is_file() and not path.exists() else [path.name]
        files = self._files = {shard: _open(shard) for shard in map(path.with_name, shards)}
        self._shards = {
            n: shard for shard, file in files.items() for n in filter(keep, file.keys())
        }
        slices = {name: files[shard].get_slice(name) for name, shard in self._shards.items()}
        self._types = {name: part.get_dtype() for name, part in slices.items()}
        super().__init__(path, list(files), {n: tuple(s.get_shape()) for n, s in slices.items()})

    def tensor(self, name: str) -> Tensor:
        # With a mapping of its own, a tensor that is kept does not keep the others' pages. Some
        # systems charge each mapping as the whole file, so only the largest tensors keep theirs.
        tensor: Tensor = _open(shard := self._shards[name]).get_tensor(name)
        return tensor if tensor.nbytes * MAX_MAPPINGS > shard.stat().st_size else tensor.clone()

    def _placed(self, name: str, device: torch.device) -> Tensor:
        if device.type == "cpu":
            return self.tensor(name)
        tensor: Tensor = self._files[self._shards[name]].get_tensor(name)
        return tensor.to(device)

    def dtype(self, name: str) -> torch.dtype:
        if self._types[name] not in FLOAT_TYPES:
            raise Error(f"{name} in {self.path} is stored as {self._types[name]}, not as floats.")
        return FLOAT_TYPES[self._types[name]]


def _open(path: Path) -> Any:
    try:
        return safe_open(path, "pt")
    except SafetensorError as error:
        raise Error(f"{path} is truncated or is not a safetensors file ({error}).") from error
    except OSError as error:
        raise Error(f"Cannot read {path}: the file is missing or unreadable.") from error


class TorchFile(StoredTensors):
    """One tensor from `torch.save`, named after its file."""

    def __init__(self, path: Path) -> None:
        try:
            stored = torch.load(path, map_location="cpu", weights_only=True)
        except (OSError, EOFError, RuntimeError, pickle.UnpicklingError) as error:
            raise Error(f"{path} is missing or damaged.") from error
        if not isinstance(stored, Tensor):
            raise Error(f"{path} does not hold one tensor.")
        self._tensor = stored.detach().float()
        super().__init__(path, [path], {path.stem: tuple(stored.shape)})

    def tensor(self, name: str) -> Tensor:
        return self._tensor

    def dtype(self, name: str) -> torch.dtype:
        return torch.float32


class PackedTensors(StoredTensors):
    """From GGUF. Blocks are decoded to fp32 as each tensor is read."""

    def __init__(self, path: Package, keep: Keep) -> None:
        self._tensors = {n: t for n, t in path.tensors.get(path.inner, {}).items() if keep(n)}
        self._types = {
            name: stored.block.name if isinstance(stored, GgufTensor) else "F32"
            for name, stored in self._tensors.items()
        }
        super().__init__(path, path.paths, {n: t.shape for n, t in self._tensors.items()})

    def tensor(self, name: str) -> Tensor:
        stored = self._tensors[name]
        values = stored.read() if isinstance(stored, GgufTensor) else stored
        tensor = torch.from_numpy(values)
        tensor = tensor.view(torch.bfloat16) if values.dtype == np.uint16 else tensor
        return tensor.to(self.dtype(name))

    def dtype(self, name: str) -> torch.dtype:
        return FLOAT_TYPES.get(self._types[name], torch.float32)

    @property
    def fewest_bits(self) -> int:
        return min((int(kind[1]) for kind in self._types.values() if kind[0] == "Q"), default=16)

    def _fits(self, stored: Shape, wanted: Shape) -> bool:
        """Writers of GGUF drop and add axes of size 1."""
        return [size for size in stored if size != 1] == [size for size in wanted if size != 1]


def open_tensors(path: Folder, keep: Keep = lambda _: True) -> StoredTensors:
    if isinstance(path, Package):
        return PackedTensors(path, keep)
    assert isinstance(path, Path)
    return TorchFile(path) if path.suffix == ".pt" else SafetensorsFile(path, keep)


def open_sources(folder: Folder | None, names: Sequence[str]) -> list[Source]:
    """A checkpoint's files, or random tensors in their place if there is no folder."""
    return [open_tensors(folder / n) if folder else RandomTensors(torch.bfloat16) for n in names]
