"""Comparing our kernels with the reference.

On a GPU, Triton runs in bf16. Elsewhere Numba runs, and Triton through its interpreter, in fp32.
"""

from dataclasses import is_dataclass, replace

import torch

from support.tools import relative_error

ON_GPU = torch.cuda.is_available()
DEVICE, DTYPE = ("cuda", torch.bfloat16) if ON_GPU else ("cpu", torch.float32)
TOLERANCE = 1e-2 if ON_GPU else 1e-5  # bf16 keeps 8 bits, and each side rounds a few times.


def random(*shape, scale=1.0, dtype=DTYPE):
    return (torch.randn(*shape) * scale).to(DEVICE, dtype)


def widened(value):
    """The same arguments, with every float in fp32."""
    if isinstance(value, torch.Tensor):
        return value.float() if value.is_floating_point() else value
    if isinstance(value, dict):
        return {name: widened(item) for name, item in value.items()}
    if is_dataclass(value):
        return replace(value, **widened(vars(value)))
    return type(value)(map(widened, value)) if isinstance(value, tuple | list) else value


def assert_close(actual, expected, tolerance=TOLERANCE):
    assert actual.shape == expected.shape and actual.dtype == expected.dtype
    assert relative_error(actual, expected) < tolerance
