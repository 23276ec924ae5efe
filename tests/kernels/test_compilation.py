"""Every Triton kernel compiles for each supported card. This needs no GPU."""

import os
import subprocess
import sys

import pytest
from support.tools import ROOT

pytest.importorskip("triton")
KERNELS = {
    "_activate_rows",
    "_attend",
    "_conv",
    "_factors",
    "_lstm",
    "_matvec",
    "_matmul",
    "_merge",
    "_mix",
    "_modulate",
    "_moments",
    "_rotate",
    "_rms_norm",
    "_sample",
    "_short_conv",
    "_swap_tail",
}
# The shared memory that one program may use, by compute capability.
KIBIBYTES = {80: 163, 89: 99, 90: 227, 120: 99}


@pytest.mark.slow
@pytest.mark.parametrize("capability", KIBIBYTES)
def test_kernels_compile_and_fit_in_shared_memory(capability):
    command = [sys.executable, ROOT / "tests/support/compile_kernels.py", str(capability)]
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    run = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    rows = [line.split() for line in run.stdout.splitlines()]
    assert {name for name, _ in rows} == KERNELS
    assert max(int(shared) for _, shared in rows) <= KIBIBYTES[capability] * 1024
