"""Writing a checkpoint's folder as one GGUF file, a tensor at a time."""

import math
import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

from numpy.typing import NDArray

from tonearm.weights.gguf.file import (
    ALIGNMENT,
    ARRAY,
    BLOCK_TYPES,
    MAGIC,
    STRING,
    UINT8,
    UINT32,
    UINT64,
)
from tonearm.weights.gguf.layouts import OURS, VERSION


@dataclass(frozen=True)
class Entry:
    name: str  # the path of its file, a slash, and its name there
    shape: tuple[int, ...]
    type_id: int
    encode: Callable[[], Iterable[NDArray[Any]]]  # gives its bytes, in pieces

    @property
    def nbytes(self) -> int:
        block = BLOCK_TYPES[self.type_id]
        return math.prod(self.shape) // block.values * block.size


def encode_package(texts: dict[str, bytes], entries: Sequence[Entry]) -> Iterator[bytes]:
    """The file's bytes, in pieces."""
    header = _header(texts, entries)
    yield header + _padding(len(header))
    for entry in entries:
        yield from (piece.tobytes() for piece in entry.encode())
        yield _padding(entry.nbytes)


def _header(texts: dict[str, bytes], entries: Sequence[Entry]) -> bytes:
    files, data = f"{OURS}.embedded_files", b"".join(texts.values())
    offsets = list(accumulate(map(len, texts.values()), initial=0))
    values = {
        "general.architecture": struct.pack("<I", STRING) + _string(OURS),
        "general.quantization_version": struct.pack("<II", UINT32, 2),
        f"{OURS}.version": struct.pack("<II", UINT32, VERSION),
        f"{OURS}.tensor_names": _strings([entry.name for entry in entries]),
        f"{files}.names": _strings(list(texts)),
        f"{files}.offsets": struct.pack(
            f"<IIQ{len(offsets)}Q", ARRAY, UINT64, len(offsets), *offsets
        ),
        f"{files}.data": struct.pack("<IIQ", ARRAY, UINT8, len(data)) + data,
    }
    parts = [MAGIC, struct.pack("<IQQ", 3, len(entries), len(values))]
    parts += [_string(key) + value for key, value in values.items()]
    offset = 0
    for index, entry in enumerate(entries):
        rank, name = len(entry.shape), _string(f"{OURS}.{index}")
        parts += name, struct.pack(f"<I{rank}QIQ", rank, *entry.shape[::-1], entry.type_id, offset)
        offset += entry.nbytes + len(_padding(entry.nbytes))
    return b"".join(parts)


def _string(text: str) -> bytes:
    encoded = text.encode(errors="replace")
    return struct.pack("<Q", len(encoded)) + encoded


def _strings(texts: Sequence[str]) -> bytes:
    return struct.pack("<IIQ", ARRAY, STRING, len(texts)) + b"".join(map(_string, texts))


def _padding(size: int) -> bytes:
    return bytes(-size % ALIGNMENT)
