"""The GGUF reader: its values and blocks, and files that are damaged."""

import random
import struct
import tracemalloc
from contextlib import suppress

import gguf
import numpy as np
import pytest
import torch
from gguf import GGMLQuantizationType as Type
from support.tiny_gguf import write

from tonearm import Error
from tonearm.weights.gguf import file as reader
from tonearm.weights.gguf.file import BLOCK_TYPES, GgufFile

VALUES = {
    "text": "déjà 雨",
    "count": 7,
    "eps": 1e-5,
    "flag": True,
    "words": ["a", "", "Ġthe"],
    "bytes": b"\x00\xff",
    "offsets": np.array([0, 2**40], np.uint64),
}


@pytest.fixture
def sample(tmp_path):
    blocks = gguf.quantize(np.ones((2, 32), "f4"), Type.Q8_0)
    tensors = {"plain": torch.arange(24.0).view(2, 3, 4), "blocks": (blocks, Type.Q8_0)}
    return write(tmp_path / "sample.gguf", "test", VALUES | {"general.alignment": 32}, tensors)


def read_all(path):
    file = GgufFile(path)
    return {key: file.get(key) for key in VALUES}, [t.read() for t in file.tensors.values()]


def test_values_and_tensors_come_back_as_they_were_written(sample):
    values, (plain, _) = read_all(sample)
    np.testing.assert_equal(values, VALUES | {"bytes": np.array([0, 255])})
    np.testing.assert_array_equal(plain, np.arange(24).reshape(2, 3, 4))
    np.testing.assert_array_equal(GgufFile(sample).tensors["plain"].row(1).read(), plain[1])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random bytes make some scales infinite.
@pytest.mark.parametrize("number", BLOCK_TYPES, ids=[b.name for b in BLOCK_TYPES.values()])
@pytest.mark.parametrize("shape", [(1, 256), (3, 7, 512), (1400, 768)], ids=str)
def test_blocks_decode_as_the_gguf_package_decodes_them(tmp_path, number, shape):
    kind = Type(number)
    assert BLOCK_TYPES[number][:3] == (kind.name, *gguf.GGML_QUANT_SIZES[kind])
    raw = np.random.default_rng(0).integers(
        0, 256, gguf.quant_shape_to_byte_shape(shape, kind), "u1"
    )
    ours = GgufFile(write(tmp_path / "a.gguf", "test", {}, {"a": (raw, kind)})).tensors["a"].read()
    if kind == Type.BF16:
        ours = torch.from_numpy(ours).view(torch.bfloat16).float().numpy()
    np.testing.assert_array_equal(ours, gguf.dequantize(raw, kind))


def test_a_mapped_table_can_be_changed_without_changing_the_file(sample, monkeypatch):
    monkeypatch.setattr(reader, "_LAZY_BYTES", 0)
    tensor = GgufFile(sample).tensors["plain"]
    tensor.read()[:] = 0
    assert tensor.read().sum() == sum(range(24))


def test_a_file_that_is_cut_anywhere_is_refused(sample):
    data = sample.read_bytes()
    for size in range(len(data) - -68 % 32):  # The padding after the last tensor is not needed.
        sample.write_bytes(data[:size])
        with pytest.raises(Error, match="truncated" if size >= 4 else "not a GGUF file"):
            GgufFile(sample)


def put(data, marker, skip, layout, *numbers):
    """Overwrite what comes `skip` bytes after a marker."""
    struct.pack_into(f"<{layout}", data, data.index(marker) + len(marker) + skip, *numbers)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ((b"GGUF", 0, "I", 1), "version 1"),
        ((b"GGUF", 0, "I", 3 << 24), "little-endian"),
        ((b"GGUF", 4, "Q", 2**62), "counts 4,611"),
        ((b"GGUF", 12, "Q", 2**40), "counts 1,099"),
        ((b"GGUF", 20, "Q", 2**30), "counts 1,073"),
        ((b"text", 0, "I", 13), "unknown type 13"),
        ((b"text", 4, "Q", 2**64 - 1), "runs past"),
        ((b"words", 4, "I", 9), "unknown type 9"),
        ((b"words", 8, "Q", 2**40), "strings"),
        ((b"words", 8, "Q", 2**20), "runs past"),
        ((b"offsets", 8, "Q", 2**61), "runs past"),
        ((b"general.alignment", 4, "I", 0), "alignment"),
        ((b"plain", 0, "I", 5), "5 dimensions"),
        ((b"plain", 4, "QQQ", 2**63, 2**63, 0), "not whole blocks"),
        ((b"plain", 4, "Q", 2**20), "misplaced"),
        ((b"blocks", 4, "Q", 33), "not whole blocks"),
        ((b"blocks", 4, "QQ", 2**63, 2**63), "bytes of"),
        ((b"blocks", 24, "Q", 100), "misplaced"),
        ((b"blocks", 20, "I", 10), "block type Q2_K; tonearm reads F32"),
        ((b"blocks", 20, "I", 999), "block type 999"),
        ((b"count", -5, "5s", b"words"), "occurs twice"),
    ],
)
def test_a_header_that_lies_is_refused_in_little_memory(sample, edit, message):
    data = bytearray(sample.read_bytes())
    put(data, *edit)
    sample.write_bytes(data)
    tracemalloc.start()
    try:
        with pytest.raises(Error, match=message):
            read_all(sample)
        assert tracemalloc.get_traced_memory()[1] < 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_fuzzed_files_are_read_or_refused(sample):
    original, chance, read = sample.read_bytes(), random.Random(5), 0
    numbers = [0, 1, 9, 31, 255, 2**16, 2**31, 2**32 - 1, 2**63, 2**64 - 1]
    for _ in range(3000):
        data = bytearray(original)
        for _ in range(chance.randint(1, 3)):
            start, size = chance.randrange(len(data)), chance.choice([0, 1, 4, 8])
            number = chance.choice(numbers).to_bytes(8, "little")[:size]
            new = chance.choice([number, number, chance.randbytes(size), chance.randbytes(3)])
            data[start : start + size] = new
        sample.write_bytes(data)
        with suppress(Error):
            assert sum(tensor.size for tensor in read_all(sample)[1]) <= 2 * len(data)
            read += 1
    assert 100 < read < 2900
