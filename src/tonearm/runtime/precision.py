"""The types of a model's weights, activations and cache. Never fp16: real weights overflow it."""

from collections.abc import Collection
from typing import NamedTuple

import torch

from tonearm.errors import Error, unknown

BITS = {"fp32": 32, "bf16": 16, "int8": 8, "int4": 4}
FLOATS = {"fp32": torch.float32, "bf16": torch.bfloat16}


class Precision(NamedTuple):
    dtype: torch.dtype  # of activations, and of weights that are not matrices
    bits: int  # for each value of a matrix
    cache: torch.dtype  # of keys and values

    def options(self) -> dict[str, str]:
        """What to ask `tonearm.load` for, to get this again."""
        names = {bits: name for name, bits in BITS.items()}
        return {"weights": names[self.bits], "kv_cache": names[8 * self.cache.itemsize]}


def choose_precision(
    device: torch.device, weights: str | None, kv_cache: str | None, stored: str | None = None
) -> Precision:
    """`stored` is the type of a quantised file, and the default where we have kernels for it."""
    if weights is None and device.type in ("cpu", "cuda"):
        weights = stored
    is_cpu = device.type == "cpu"
    has_bf16 = device.type == "cuda" and torch.cuda.get_device_capability(device) >= (8, 0)
    name = _known("weight type", weights, BITS) or (
        "int8" if is_cpu else "bf16" if has_bf16 else "fp32"
    )
    # A CPU widens weights as it reads them, so narrow activations would gain nothing.
    is_narrow = not is_cpu and (name == "bf16" or (has_bf16 and name != "fp32"))
    cache = _known("KV cache type", kv_cache, FLOATS)
    if is_narrow and cache == "fp32":
        raise Error("Keys and values are made in bf16 here, so an fp32 cache needs fp32 weights.")
    cache = cache or ("bf16" if is_narrow or (is_cpu and name != "fp32") else "fp32")
    return Precision(FLOATS["bf16" if is_narrow else "fp32"], BITS[name], FLOATS[cache])


def _known(what: str, name: str | None, names: Collection[str]) -> str | None:
    if name is not None and str(name).lower() not in names:
        raise unknown(what, name, names)
    return name and name.lower()
