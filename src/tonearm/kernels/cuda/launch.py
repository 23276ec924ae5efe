"""Launching kernels so that they overlap.

One stream's frame is a chain of hundreds of short kernels. From Hopper on, a kernel can start
while earlier ones still run (programmatic dependent launch) and fetch its weights meanwhile.
Until it calls `wait_for_inputs`, it writes nothing and reads only what no running kernel writes.
"""

from functools import cache
from typing import Any

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tonearm.kernels import choice


@cache
def can_overlap(device: torch.device) -> bool:
    is_hopper = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (9, 0)
    return is_hopper and choice() != "portable"


def launch(kernel: Any, grid: tuple[int, ...], *args: Any, **options: Any) -> None:
    overlap = can_overlap(args[0].device)
    kernel[grid](*args, OVERLAP=overlap, launch_pdl=overlap, **options)


@triton.jit
def start_next_kernel(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_launch_dependents()


@triton.jit
def wait_for_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        gdc_wait()
