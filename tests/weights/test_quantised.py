"""Weights in 8 and 4 bits: their rounding, their files, and whole models that run on them."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch
from safetensors.torch import save_file
from support.tools import engine_of, relative_error

import tonearm
from tonearm.kernels import cpu, reference
from tonearm.kernels.ops import Linear
from tonearm.nn.layers import load_matrix
from tonearm.runtime.precision import choose_precision
from tonearm.weights.quantised import Quantised, look_up
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import Weights

CPU = torch.device("cpu")


def quantised(matrix, bits):
    buffer = torch.empty(Quantised.size(*matrix.shape, bits), dtype=torch.int8)
    result = Quantised.within(buffer, *matrix.shape, bits)
    result.fill(matrix)
    return result


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


# Rounding a normal variable to a step of its peak over 127, or over 8, leaves this much.
@pytest.mark.parametrize(("bits", "error"), [(8, 0.01), (4, 0.085)])
@pytest.mark.parametrize("depth", [1, 75, 1024])
def test_rows_of_any_length_and_scale_come_back(bits, error, depth):
    matrix = normal(40, depth) * torch.logspace(-12, 12, 40)[:, None]
    matrix[7] = 0
    stored = quantised(matrix, bits)
    scales = matrix.norm(dim=1, keepdim=True).clamp(min=1e-30)
    assert relative_error(stored.to(torch.float32) / scales, matrix / scales) < error
    ids = torch.tensor([[3, 7], [39, 3]], dtype=torch.int32)
    assert torch.equal(look_up(stored, ids, torch.float32), stored.to(torch.float32)[ids])


@pytest.mark.parametrize("bits", [8, 4])
def test_the_largest_sums_do_not_overflow(bits):
    layer, x = Linear(quantised(torch.ones(5, 16_384), bits)), torch.ones(2, 16_384)
    x[1] *= -1e30
    torch.testing.assert_close(cpu.linear(x, layer), reference.linear(x, layer), rtol=5e-3, atol=0)


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_broken_value_is_not_rounded_away(fault):
    weight, x = normal(8, 64), normal(3, 64)
    weight[2, 5], x[1, 9] = fault, fault
    is_broken = ~cpu.linear(x, Linear(quantised(weight, 8))).isfinite()
    assert torch.equal(is_broken, ~(x @ weight.T).isfinite())


@pytest.fixture
def source(tmp_path, monkeypatch):
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path / "home"))
    save_file({"a": normal(8, 64), "b": normal(4, 64, seed=1)}, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def load(path, rows=4):
    file = SafetensorsFile(path)
    matrix = load_matrix(Weights(file, CPU, torch.float32, 8), 64, {"a": 8, "b": rows})
    file.finish()
    return matrix.to(torch.float32)


def kept(source):
    return [p for p in source.parent.glob("home/cache/quantised/*/*") if not p.suffix]


def test_the_next_load_maps_the_file_and_reads_no_tensor(source, monkeypatch):
    first = load(source)
    with pytest.raises(tonearm.Error, match="has shape"):
        load(source, rows=5)
    monkeypatch.setattr(SafetensorsFile, "tensor", None)
    assert torch.equal(load(source), first)


def test_a_kept_file_never_outlives_its_source(source):
    first, times = load(source), source.stat()
    other = shutil.copy(source, source.with_name("other.safetensors"))
    load(other)
    other.unlink()
    save_file({"a": -normal(8, 64), "b": -normal(4, 64, seed=1)}, source)
    os.utime(source, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert torch.equal(load(source), -first)
    assert len(kept(source)) == 1


def test_an_interrupted_or_damaged_conversion_is_made_again(source, monkeypatch):
    def interrupt(_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        load(shutil.copy(source, source.with_name("first.safetensors")))
        patch.setattr(os, "fsync", interrupt)
        load(source, rows=4)
    assert len(kept(source)) == 1
    first = load(source)
    for file in kept(source):
        file.write_bytes(file.read_bytes()[:100])
    assert torch.equal(load(source), first)


def test_loading_needs_no_cache(source):
    (source.parent / "home").write_text("not a folder")
    assert relative_error(load(source)[:8], normal(8, 64)) < 0.01


@pytest.mark.slow
def test_two_processes_convert_at_once(checkpoint, tmp_path, monkeypatch):
    def speech():
        with tonearm.load(checkpoint(), device="cpu") as tts:
            return tts.speak("Hello.", seed=1, max_frames=3).samples

    expected = speech()
    monkeypatch.setenv("TONEARM_HOME", str(tmp_path))
    script = "import sys, tonearm; tonearm.load(sys.argv[1], device='cpu')"
    runs = [subprocess.Popen([sys.executable, "-c", script, checkpoint()]) for _ in range(2)]
    assert [run.wait() for run in runs] == [0, 0]
    assert len(list(tmp_path.glob("cache/quantised/*/*"))) > 20
    np.testing.assert_array_equal(speech(), expected)


@pytest.mark.parametrize(
    ("weights", "kv_cache", "expected"),
    [
        (None, None, {"weights": "int8", "kv_cache": "bf16"}),
        ("FP32", None, {"weights": "fp32", "kv_cache": "fp32"}),
        ("int4", "fp32", {"weights": "int4", "kv_cache": "fp32"}),
    ],
)
def test_a_cpu_s_types(weights, kv_cache, expected):
    assert choose_precision(CPU, weights, kv_cache).options() == expected


@pytest.mark.parametrize("options", [{"weights": "fp16"}, {"weights": 8}, {"kv_cache": "int8"}])
def test_other_types_are_refused(checkpoint, options):
    with pytest.raises(tonearm.Error, match="bf16"):
        tonearm.load(checkpoint(), **options)


def bits_of(layer):
    weight = layer.weight
    return 8 * weight.itemsize if torch.is_tensor(weight) else 8 if weight.steps is None else 4


def test_what_breaks_in_4_bits_keeps_more(checkpoint, lfm, ace):
    def stack(network):
        return bits_of(network.transformer.layers[0].up)

    options = dict(weights="int4", device="cpu")
    with tonearm.load(checkpoint("0.6B-Base"), **options) as tts:
        own = engine_of(tts).networks
        assert [stack(own.talker), bits_of(own.talker.head), stack(own.decoder)] == [4, 8, 32]
    with tonearm.load(lfm, **options) as assistant:
        own = engine_of(assistant).networks
        assert list(map(stack, (own.backbone, own.ear, own.depth, own.decoder))) == [4, 8, 8, 32]
    with tonearm.load(ace, **options) as music:
        use, parts = music._pipeline._residency.use, music._pipeline.parts
        assert use(parts.planner, lambda planner: stack(planner._model)) == 8
        assert [use(part, stack) for part in (parts.text, parts.dit)] == [8, 4]
        assert use(parts.vae, lambda vae: bits_of(vae.decoder.first)) == 32


@pytest.mark.parametrize("weights", ["fp32", "bf16", "int8", "int4"])
@pytest.mark.parametrize("family", ["qwen3-tts", "lfm3-audio", "ace-step"])
def test_kernels_and_replays_equal_the_plain_path(family, weights, request, monkeypatch):
    folder = request.getfixturevalue(
        {"lfm3-audio": "lfm", "ace-step": "ace"}.get(family, "checkpoint")
    )
    results = []
    for kernels in ("fastest", "reference"):
        monkeypatch.setenv("TONEARM_KERNELS", kernels)
        path = folder() if callable(folder) else folder
        with tonearm.load(path, device="cpu", weights=weights, kv_cache="fp32") as model:
            if family == "ace-step":
                given = dict(duration=10, bpm=90, key="C major", time_signature=4, seed=1)
                song = model.compose("A waltz.", **given)
                results.append((song.plan.codes, song.samples))
            else:
                audio = model.speak("Rain on the roof.", seed=1, max_frames=5)
                results.append((audio.codes, audio.samples))
    (codes, samples), (plain_codes, plain_samples) = results
    np.testing.assert_array_equal(codes, plain_codes)
    # Only ACE-Step's samples come from quantised weights, whose inputs Numba rounds to 16 bits.
    is_rounded = family == "ace-step" and weights.startswith("int")
    assert relative_error(samples, plain_samples) < (1e-3 if is_rounded else 1e-4)
