"""Derived files are checked before they are trusted."""

import shutil

import numba
import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from tonearm import caches
from tonearm.nn.layers import load_matrix
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import Weights

DAMAGES = {
    "zeroed": lambda data: data[: len(data) // 2] + bytes(64) + data[len(data) // 2 + 64 :],
    "flipped": lambda data: data[:-1] + bytes([data[-1] ^ 1]),
    "moved": lambda data: data[512:1024] + data[:512] + data[1024:],
    "cut": lambda data: data[:-8],
    "emptied": lambda _: b"",
}
each_damage = pytest.mark.parametrize("damage", DAMAGES.values(), ids=DAMAGES)


@each_damage
def test_damage_is_found(tmp_path, damage):
    caches.keep(path := tmp_path / "a", np.random.default_rng(0).bytes(5000))
    assert caches.is_intact(path)
    path.write_bytes(damage(path.read_bytes()))
    assert not caches.is_intact(path)


def test_a_file_in_anothers_place_or_with_no_checksum_is_not_trusted(tmp_path):
    caches.keep(tmp_path / "a", b"one")
    shutil.copy(tmp_path / "a", tmp_path / "b")
    assert not caches.is_intact(tmp_path / "b")
    shutil.copy(tmp_path / "a.sum", tmp_path / "b.sum")
    assert not caches.is_intact(tmp_path / "b")


@each_damage
def test_a_damaged_quantised_matrix_is_made_again(tmp_path, monkeypatch, damage):
    def load():
        weights = Weights(SafetensorsFile(source), torch.device("cpu"), torch.float32, 8)
        return load_matrix(weights, 64, {"a": 64}).to(torch.float32)

    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    values = torch.randn(64, 64, generator=torch.Generator().manual_seed(0))
    save_file({"a": values}, source := tmp_path / "model.safetensors")
    first = load()
    (kept,) = (path for path in tmp_path.glob("cache/quantised/*/*") if not path.suffix)
    kept.write_bytes(damage(whole := kept.read_bytes()))
    assert torch.equal(load(), first) and kept.read_bytes() == whole


def double(x):
    return 2 * x


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("damage", ["zeroed", "cut"])
def test_damaged_machine_code_is_compiled_again(tmp_path, monkeypatch, pattern, damage):
    def is_cached():
        with caches.checked_numba_cache():
            compiled = numba.njit(cache=True)(double)
        assert compiled(21) == 42
        return bool(compiled.stats.cache_hits)

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    assert [is_cached(), is_cached()] == [False, True]
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(DAMAGES[damage](file.read_bytes()))
    assert [is_cached(), is_cached()] == [False, True]
