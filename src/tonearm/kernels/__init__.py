"""A handful of fused ops, in plain PyTorch (`reference`), Triton (`cuda`) and Numba (`cpu`)."""

import logging
import os
from types import SimpleNamespace
from typing import cast

import torch

from tonearm.errors import unknown
from tonearm.kernels import reference
from tonearm.kernels.ops import Norm, Ops

log = logging.getLogger(__name__)
CHOICES = ("fastest", "portable", "reference")


def choice() -> str:
    """The user's choice of kernels; "portable" is Triton without Hopper's features."""
    name = os.environ.get("TONEARM_KERNELS") or CHOICES[0]
    if name not in CHOICES:
        raise unknown("TONEARM_KERNELS value", name, CHOICES)
    return name


def best_for(device: torch.device, dtype: torch.dtype) -> Ops:
    if device.type == "cpu" and choice() != "reference":
        from tonearm.kernels import cpu

        return cpu
    is_tuned = device.type == "cuda" and torch.version.hip is None
    if choice() == "reference" or not is_tuned or torch.cuda.get_device_capability(device) < (8, 0):
        return reference
    probe = torch.ones(1, 16, device=device, dtype=dtype)
    try:
        from tonearm.kernels import cuda

        with torch.cuda.device(device):
            cuda.norm(probe, Norm(probe[0], 1e-6))
    except Exception as error:  # Triton may be absent, or lack the C compiler that it calls.
        log.warning("Triton does not work here, so slower kernels run instead: %s", error)
        return reference
    if dtype == torch.bfloat16:
        return cuda
    # The others run on tensor cores, which would round fp32.
    exact = {name: getattr(cuda, name) for name in ("linear", "norm", "sample")}
    return cast(Ops, SimpleNamespace(**vars(reference) | exact))


def is_all_triton(ops: Ops) -> bool:
    return getattr(ops, "__name__", "") == f"{__name__}.cuda"
