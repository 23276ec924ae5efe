"""How the CPU's kernels are compiled, threaded and replayed."""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from support.tools import ROOT, relative_error

import tonearm
from tonearm import cores
from tonearm.kernels import cpu, reference
from tonearm.kernels.ops import Conv, Linear, Snake
from tonearm.runtime.cpu_tape import TapeRunner

IDENTITY = Linear(torch.eye(16))


def test_activations_are_accurate_over_their_whole_range():
    x = torch.cat([torch.linspace(-100, 100, 16_000), torch.logspace(-30, 30, 1600)]).view(-1, 16)
    for name in ("silu", "gelu", "gelu_tanh"):
        expected = reference.linear(x.double(), Linear(torch.eye(16).double()), activation=name)
        actual = cpu.linear(x, IDENTITY, activation=name)
        torch.testing.assert_close(actual, expected.float(), rtol=1e-6, atol=1e-6)
    conv, snake = Conv(IDENTITY.weight, None, 1), Snake(torch.full((16,), 8.0), torch.ones(16))
    actual, expected = (ops.conv(x[None], conv, snake=snake)[1] for ops in (cpu, reference))
    torch.testing.assert_close(actual, expected, rtol=1e-6, atol=1e-6)


def test_threads_and_callers_do_not_change_a_result():
    x, layer, threads = (
        torch.randn(100, 256),
        Linear(torch.randn(700, 256)),
        torch.get_num_threads(),
    )

    def product(count):
        torch.set_num_threads(count)
        return cpu.linear(x, layer)

    with ThreadPoolExecutor(4) as callers:
        results = list(callers.map(product, [1, 2, 5] * 4))
    torch.set_num_threads(threads)
    assert all(torch.equal(result, results[0]) for result in results)
    assert torch.equal(cpu.linear(x[:1], layer), results[0][:1])
    assert relative_error(results[0], x @ layer.weight.T) < 1e-6


@pytest.mark.parametrize("reads_on_the_host", [False, True])
def test_a_replay_does_what_a_call_would(reads_on_the_host):
    def stage_on(state, calls):
        def stage(rows):
            calls.append(rows)
            x = torch.zeros(2, 16)
            x[:, :4] += state[rows]
            x *= int(rows[0]) if reads_on_the_host else rows[0]
            best = cpu.linear(x.T.T + 1, IDENTITY, activation="silu").topk(4)
            state[rows] = best.values + best.indices
            return [best.values]

        return stage

    runner, replayed = TapeRunner(torch.device("cpu"), cpu.context_bucket), []
    ours, theirs = (stage_on(torch.arange(12.0).view(3, 4), calls) for calls in (replayed, []))
    steps = torch.tensor([[1, 2], [2, 0], [1, 0], [2, 1]])
    with torch.inference_mode():
        actual = [runner.run("key", ours, rows)[0] for rows in steps]
        assert torch.equal(torch.stack(actual), torch.stack([theirs(rows)[0] for rows in steps]))
    assert len(replayed) == (4 if reads_on_the_host else 1)


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="compiles for other x86 processors")
@pytest.mark.parametrize(("name", "features"), [("haswell", "+avx2,+fma"), ("x86-64", "")])
def test_kernels_for_narrower_vectors(name, features):
    """The second has the 128 bits and the portable integer products that NEON gets."""
    environment = os.environ | {"NUMBA_CPU_NAME": name, "NUMBA_CPU_FEATURES": features}
    files = "tests/kernels/test_kernels.py", "tests/kernels/test_packed_kernels.py"
    command = [sys.executable, "-m", "pytest", "-q", *files, "-k", "cpu"]
    run = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout[-3000:]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's cache folder")
def test_a_read_only_install_compiles_once(tmp_path):
    ignored = shutil.ignore_patterns("__pycache__")
    copy = shutil.copytree(Path(tonearm.__file__).parent, tmp_path / "tonearm", ignore=ignored)
    (copy / "kernels/cpu/__pycache__").write_text("Not even root can make this folder.")
    script = "from tonearm.kernels.cpu.products import _product; print(_product.code.cache_hits)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path / "x")}
    hits = [subprocess.check_output([sys.executable, "-c", script], env=environment) for _ in "12"]
    assert list(map(int, hits)) == [0, 1]


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="sets the process's affinity")
def test_threads_follow_the_cores_that_the_process_may_use():
    script = """if True:
        import os; os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        import torch; torch.set_num_threads(4)
        from tonearm.runtime.device import _working_on
        with _working_on(torch.device("cpu")): print(torch.get_num_threads())
    """
    assert int(subprocess.check_output([sys.executable, "-c", script])) == 1


@pytest.mark.parametrize(
    ("files", "is_limited"),
    [
        ({"cpu.max": "50000 100000\n"}, True),
        ({"cpu.max": "max 100000\n"}, False),
        ({"cpu/cpu.cfs_quota_us": "100000\n", "cpu/cpu.cfs_period_us": "100000\n"}, True),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, False),
    ],
)
def test_threads_follow_a_container_s_quota(files, is_limited, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    unlimited = cores.usable_cores.__wrapped__()
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert cores.usable_cores.__wrapped__() == (1 if is_limited else unlimited)


@pytest.mark.parametrize("name", cores.MEMORY_LIMITS)
def test_a_model_that_cannot_fit_its_container_is_refused(ace, name, tmp_path, monkeypatch):
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    (tmp_path / "memory").mkdir()
    (tmp_path / name).write_text("max\n")
    tonearm.load(ace, device="cpu").close()
    (tmp_path / name).write_text("1000\n")
    with pytest.raises(tonearm.Error, match=r"needs .* GB but cpu has 0.0 GB"):
        tonearm.load(ace, device="cpu")
