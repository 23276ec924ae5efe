"""A GGUF model as the folder that it was made from, so that one loader serves both."""

import errno
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from numpy.typing import NDArray

from tonearm.weights.configs import config_errors
from tonearm.weights.gguf.file import GgufTensor

Tensors = dict[str, GgufTensor | NDArray[Any]]


@dataclass(frozen=True, eq=False)
class Package:
    """A `Place` in that folder."""

    layout: str
    paths: list[Path]  # the GGUF files
    texts: dict[str, Callable[[], bytes]]  # by path
    tensors: dict[str, Tensors]  # by the path of the file that held them
    inner: str = ""

    def __str__(self) -> str:
        return str(self.paths[0] / self.inner)

    def __truediv__(self, name: str) -> "Package":
        return replace(self, inner=str(PurePosixPath(self.inner, name)))

    def read_bytes(self) -> bytes:
        if not self.texts:  # audio.cpp can leave them beside the file.
            return (self.paths[0].parent / self.inner).read_bytes()
        if self.inner not in self.texts:
            raise FileNotFoundError(errno.ENOENT, "the GGUF file lacks it")
        with config_errors(self.paths[0]):
            return self.texts[self.inner]()

    def block_sizes(self) -> Counter[str]:
        """Bytes of tensors, by block type."""
        stored = (tensor for file in self.tensors.values() for tensor in file.values())
        sizes = Counter[str]()
        for tensor in {tensor for tensor in stored if isinstance(tensor, GgufTensor)}:
            sizes[tensor.block.name] += tensor.nbytes
        return sizes
