import json
import math
import os
import pickle
import re
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests/stored"  # what 0.1.0 wrote in each format
ORACLE = Path(sys.prefix) / "oracle"

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def require(is_present, reason):
    """Skip on a plain clone, but fail in CI, where nothing may be left out."""
    if not is_present:
        (pytest.fail if os.environ.get("TONEARM_TEST_ALL") else pytest.skip)(reason)


def shared(path):
    found = ROOT.parent / "shared" / "data" / path
    require(found.exists(), f"needs outside data in ../shared/data/{path}")
    return found


def ask_oracle(cases, folder):
    """`cases` maps a key to a function of qwen_oracle.py, a checkpoint and options."""
    require(ORACLE.is_dir(), "needs the qwen-tts oracle, which scripts/test installs")
    path = folder / "cases.pickle"
    path.write_bytes(pickle.dumps(cases))
    script = Path(__file__).with_name("qwen_oracle.py")
    environment = os.environ | {"PYTHONPATH": str(ORACLE), "HF_HUB_OFFLINE": "1"}
    run = subprocess.run([sys.executable, script, path], env=environment, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()[-3000:]
    return pickle.loads(path.read_bytes())


def write_hollow(listing, path):
    """A safetensors file with a real header, and a hole where its data would be."""
    header, end = {}, 0
    for line in listing.read_text().splitlines()[1:]:
        name, dtype, shape = line.split("\t")
        shape = [int(size) for size in re.findall(r"\d+", shape)]
        start, end = end, end + math.prod(shape) * {"BF16": 2, "F32": 4}[dtype]
        header[name] = {"dtype": dtype, "shape": shape, "data_offsets": [start, end]}
    encoded = json.dumps(header).encode()
    with path.open("wb") as file:
        file.write(struct.pack("<Q", len(encoded)) + encoded)
        file.truncate(8 + len(encoded) + end)


def voiced(seconds, rate=24000, pitch=140):
    """A repeatable sound with a wandering pitch and some breath, to stand in for a speaker."""
    t = np.arange(int(seconds * rate)) / rate
    phase = 2 * np.pi * pitch * (t + 0.02 * np.sin(5 * t))
    noise = np.random.default_rng(pitch).normal(0, 0.05, len(t))
    return (0.3 * np.sin(phase) * np.sin(3 * t) + 0.1 * np.sin(3 * phase) + noise).astype("f4")


def relative_error(actual, expected):
    actual, expected = (torch.as_tensor(x).double().cpu() for x in (actual, expected))
    return float((actual - expected).norm() / expected.norm())


def engine_of(speaker):
    (synthesizer,) = speaker._synthesizers.values()
    return synthesizer.load()


def run_cli(*arguments, stdin=b"", env=None, **options):
    command = [sys.executable, "-m", "tonearm", *map(str, arguments)]
    environment = os.environ | (env or {})
    return subprocess.run(command, input=stdin, capture_output=True, env=environment, **options)


def eventually(condition):
    """For what another thread does. The limit only ends a test that would otherwise hang."""
    give_up = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < give_up
        time.sleep(0.005)
