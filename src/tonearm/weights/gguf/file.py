"""Reading one GGUF file. Every count and size in its header is checked before it is used.

The `gguf` package's reader makes an object for each item of an array, which takes it most of a
minute on a file with a tokenizer inside. This one notes where each value is, and reads on demand.
"""

import math
import mmap
import struct
import weakref
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tonearm.errors import Error

MAGIC, ALIGNMENT = b"GGUF", 32
MAX_HEADER, MAX_NAME = 512 << 20, 1024  # bytes
MAX_ENTRIES = 1 << 15  # keys, and tensors
MAX_STRINGS = 1 << 21  # in all arrays together
UINT8, UINT32, STRING, ARRAY, UINT64 = 0, 4, 8, 9, 10  # Types of value.
_NUMBERS = dict(enumerate("BbHhIif?")) | {10: "Q", 11: "q", 12: "d"}
_LAZY_BYTES = 64 << 20


class BlockType(NamedTuple):
    name: str
    values: int
    size: int  # bytes
    plain: str = ""  # NumPy's type, if it needs no decoding. BF16 comes as its bits.


# Q4_1 and Q5_* are here because llama.cpp's 4-bit mixes use them for a few tensors.
BLOCK_TYPES = {
    0: BlockType("F32", 1, 4, "<f4"),
    1: BlockType("F16", 1, 2, "<f2"),
    30: BlockType("BF16", 1, 2, "<u2"),
    8: BlockType("Q8_0", 32, 34),
    2: BlockType("Q4_0", 32, 18),
    3: BlockType("Q4_1", 32, 20),
    6: BlockType("Q5_0", 32, 22),
    7: BlockType("Q5_1", 32, 24),
    12: BlockType("Q4_K", 256, 144),
    13: BlockType("Q5_K", 256, 176),
    14: BlockType("Q6_K", 256, 210),
}
TYPE_IDS = {block.name: number for number, block in BLOCK_TYPES.items()}


@dataclass(frozen=True)
class GgufTensor:
    file: "GgufFile"
    name: str
    shape: tuple[int, ...]  # row-major
    type_id: int
    offset: int  # from the start of the file's data

    @property
    def block(self) -> BlockType:
        if self.type_id not in BLOCK_TYPES:
            from gguf import GGMLQuantizationType

            names = {kind.value: kind.name for kind in GGMLQuantizationType}
            raise Error(
                f"{self.name} in {self.file.path} has the block type "
                f"{names.get(self.type_id, self.type_id)}; tonearm reads {', '.join(TYPE_IDS)}."
            )
        return BLOCK_TYPES[self.type_id]

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) // self.block.values * self.block.size

    def row(self, index: int) -> "GgufTensor":
        """One of the tensors that this one stacks."""
        step = self.nbytes // self.shape[0]
        return replace(self, shape=self.shape[1:], offset=self.offset + index * step)

    def read(self) -> NDArray[Any]:
        """Floats as they are stored, and blocks as fp32."""
        data = self.file.map(self.offset, self.nbytes)
        if self.block.plain:
            # A table stays mapped, so that only the rows in use take memory. Other tensors are
            # copied, because each mapping holds a file descriptor.
            kept = data if self.nbytes >= _LAZY_BYTES else data.copy()
            return kept.view(self.block.plain).reshape(self.shape)
        from gguf import GGMLQuantizationType, dequantize

        rows = data.reshape(math.prod(self.shape[:-1]), -1)
        values = np.empty((len(rows), self.shape[-1]), np.float32)
        step = math.ceil(2**20 / self.shape[-1])  # The decoder holds its output twice.
        for start in range(0, len(rows), step):
            part = slice(start, start + step)
            values[part] = dequantize(rows[part], GGMLQuantizationType(self.type_id))
        return values.reshape(self.shape)


def is_gguf(path: Path) -> bool:
    """By its name, or by its first bytes if it was saved under another."""
    if path.suffix.lower() == ".gguf":
        return not path.is_dir()
    try:
        if not path.is_file():
            return False
        with path.open("rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


class GgufFile:
    """Indexing gives a key's value: a number, a string, a NumPy array or a list of strings."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            if not path.is_file():
                raise Error(f"Cannot read {path}: the file is missing.")
            # It stays open, so that the tensors belong to this header even if it is replaced.
            self._file = path.open("rb")
            weakref.finalize(self, self._file.close)
            if (start := self._file.read(len(MAGIC))) != MAGIC:
                stand_in = "; it is a Git LFS pointer" if start == b"vers" else ""
                raise Error(f"{path} is not a GGUF file{stand_in}.")
            self._header = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        except OSError as error:
            raise Error(f"Cannot read {path}: {error.strerror}.") from error

        cursor = _Cursor(path, self._header, len(MAGIC))
        if (version := cursor.number("I")) not in (2, 3):
            raise Error(f"{path} is GGUF version {version}; tonearm reads little-endian 2 and 3.")
        tensor_count, key_count = cursor.count(MAX_ENTRIES), cursor.count(MAX_ENTRIES)
        self._places: dict[str, int] = {}
        for _ in range(key_count):
            key = cursor.string(MAX_NAME)
            self._places[key] = cursor.position
            cursor.skip_value()
        tensors = [self._read_entry(cursor) for _ in range(tensor_count)]
        self.tensors = {tensor.name: tensor for tensor in tensors}
        if (len(self.tensors), len(self._places)) != (tensor_count, key_count):
            raise cursor.damaged("a name occurs twice")

        alignment = self.get("general.alignment", ALIGNMENT)
        if not isinstance(alignment, int) or alignment <= 0 or alignment % 8:
            raise cursor.damaged("its alignment is not a multiple of 8")
        self._data_start = cursor.position + -cursor.position % alignment
        self._check_places(cursor, alignment)

    def __getitem__(self, key: str) -> Any:
        return _Cursor(self.path, self._header, self._places[key]).value()

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key in self._places else default

    def text(self, key: str) -> str:
        """Empty unless the key holds a string."""
        return value if isinstance(value := self.get(key), str) else ""

    @property
    def architecture(self) -> str:
        return self.text("general.architecture")

    def map(self, offset: int, size: int) -> NDArray[np.uint8]:
        """A private mapping, whose pages go when it is dropped."""
        try:
            return np.asarray(np.memmap(self._file, np.uint8, "c", self._data_start + offset, size))
        except (OSError, ValueError) as error:
            raise Error(f"Cannot read {self.path} ({error}).") from error

    def _read_entry(self, cursor: "_Cursor") -> GgufTensor:
        name, rank = cursor.string(MAX_NAME), cursor.number("I")
        if rank > 4:
            raise cursor.damaged(f"{name!r} has {rank} dimensions")
        shape = [cursor.number("Q") for _ in range(rank)][::-1] or [1]
        return GgufTensor(self, name, tuple(shape), cursor.number("I"), cursor.number("Q"))

    def _check_places(self, cursor: "_Cursor", alignment: int) -> None:
        """A tensor of an unknown type is refused later, if the file is otherwise one for us."""
        end = 0
        known = (tensor for tensor in self.tensors.values() if tensor.type_id in BLOCK_TYPES)
        for tensor in sorted(known, key=lambda tensor: tensor.offset):
            if 0 in tensor.shape or tensor.shape[-1] % tensor.block.values:
                raise cursor.damaged(f"the rows of {tensor.name!r} are not whole blocks")
            if tensor.offset < end or tensor.offset % alignment:
                raise cursor.damaged(f"{tensor.name!r} is misplaced")
            end = tensor.offset + tensor.nbytes
        if end and self._data_start + end > len(self._header):
            raise cursor.damaged(
                f"it has {len(self._header):,} bytes of {self._data_start + end:,}"
            )


class _Cursor:
    def __init__(self, path: Path, data: mmap.mmap, position: int) -> None:
        self._path, self._data, self.position = path, data, position
        self._end, self._strings_left = min(len(data), MAX_HEADER), MAX_STRINGS

    def damaged(self, reason: str) -> Error:
        return Error(f"{self._path} is truncated or damaged: {reason}.")

    def number(self, code: str) -> Any:
        layout = f"<{code}"
        return struct.unpack_from(layout, self._data, self._take(struct.calcsize(layout)))[0]

    def count(self, limit: int) -> int:
        count: int = self.number("Q")
        if count > limit:
            raise self.damaged(f"its header counts {count:,} where {limit:,} is the most")
        return count

    def string(self, limit: int = MAX_HEADER) -> str:
        start = self._take(self.count(limit))
        return self._data[start : self.position].decode(errors="replace")

    def value(self) -> Any:
        kind, count = self._kind()
        if kind == STRING:
            return self.string() if count is None else [self.string() for _ in range(count)]
        if count is not None:
            return np.frombuffer(self._data, f"<{_NUMBERS[kind]}", count, self.position)
        number = self.number(_NUMBERS[kind])
        # The shortest decimal that gives an fp32 value is the one that the config had.
        return float(str(np.float32(number))) if _NUMBERS[kind] == "f" else number

    def skip_value(self) -> None:
        kind, count = self._kind()
        count = 1 if count is None else count
        if kind != STRING:
            self._take(count * struct.calcsize(f"<{_NUMBERS[kind]}"))
            return
        self._strings_left -= count
        if self._strings_left < 0:
            raise self.damaged(f"its header has over {MAX_STRINGS:,} strings")
        # A vocabulary has 300,000 strings, so this loop checks only at its end.
        position, data, length_at = self.position, self._data, struct.Struct("<Q").unpack_from
        try:
            for _ in range(count):
                position += 8 + length_at(data, position)[0]
        except (struct.error, OverflowError):
            position = self._end + 1
        self._take(position - self.position)

    def _kind(self) -> tuple[int, int | None]:
        """A value's type and, if it is an array, its length. As in ggml, arrays do not nest."""
        kind, count = self.number("I"), None
        if kind == ARRAY:
            kind, count = self.number("I"), self.number("Q")
        if kind != STRING and kind not in _NUMBERS:
            raise self.damaged(f"a value has the unknown type {kind}")
        return kind, count

    def _take(self, size: int) -> int:
        start, self.position = self.position, self.position + size
        if self.position > self._end:
            raise self.damaged(f"its header runs past byte {self._end:,}")
        return start
