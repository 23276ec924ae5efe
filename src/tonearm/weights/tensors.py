"""Where networks get their tensors: a checkpoint, read strictly, or a random generator.

A network's constructor asks for each tensor by name and shape, and that is the only statement
of its layout. Built on the meta device, it checks a file while reading nothing but the header.
"""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

Shape = tuple[int, ...]


class Source(Protocol):
    def has(self, name: str) -> bool: ...

    def count(self) -> int | None:
        """Of all its values, if that is known before they are asked for."""

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor: ...

    def finish(self) -> None:
        """Fail if the source holds a tensor that nothing asked for."""


@dataclass(frozen=True)
class Weights:
    """A source, seen from one module: `weights / "mlp"` is the view from its child."""

    source: Source
    device: torch.device
    dtype: torch.dtype
    bits: int = 32  # The most that a matrix may have for each value.
    prefix: str = ""

    def __truediv__(self, name: str | int) -> "Weights":
        return replace(self, prefix=f"{self.prefix}{name}.")

    def __call__(self, name: str, *shape: int) -> Tensor:
        return self.stored(name, *shape).to(self.dtype)

    def stored(self, name: str, *shape: int) -> Tensor:
        """The tensor in the type that it was saved in."""
        return self.source.read(self.prefix + name, shape, self.device)

    def skip(self, name: str, *shape: int) -> None:
        """Account for a tensor that checkpoints hold and inference never uses."""
        self.source.read(self.prefix + name, shape, torch.device("meta"))

    def exact(self) -> "Weights":
        return replace(self, dtype=torch.float32, bits=32)

    def at_least(self, bits: int) -> "Weights":
        """For a part that fewer bits would spoil."""
        return replace(self, bits=max(bits, self.bits))

    def unquantised(self) -> "Weights":
        return self.at_least(32)


@dataclass
class View:
    """A source that passes another's tensors on. Subclasses change what they need to."""

    source: Source

    def has(self, name: str) -> bool:
        return self.source.has(name)

    def count(self) -> int | None:
        return self.source.count()

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        return self.source.read(name, shape, device)

    def finish(self) -> None:
        self.source.finish()


class WeightNormFolded(View):
    """Gives each weight that is stored as a direction and a length."""

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        if not name.endswith(".weight"):
            return self.source.read(name, shape, device)
        direction = self.source.read(f"{name}_v", shape, device).float()
        length = self.source.read(f"{name}_g", (shape[0], 1, 1), device)
        return direction * (length / direction.square().sum((1, 2), keepdim=True).sqrt())


@dataclass
class Renamed(View):
    """For a shared part, whose checkpoint spells some of its names in its own way."""

    spellings: Mapping[str, str]

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        own = ".".join(self.spellings.get(word, word) for word in name.split("."))
        return self.source.read(own, shape, device)


class RandomTensors:
    """Repeatable random tensors, scaled by their names so that activations stay near 1."""

    def __init__(self, dtype: torch.dtype, seed: int = 0) -> None:
        self._dtype = dtype
        self._seed = seed

    def has(self, name: str) -> bool:
        return False

    def count(self) -> None:
        return None

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        self._seed += 1
        tensor = torch.empty(shape, dtype=self._dtype, device=device)
        if device.type == "meta":
            return tensor
        mean, spread = _statistics(name, shape)
        radius = spread * math.sqrt(3)
        generator = torch.Generator(device).manual_seed(self._seed)
        return tensor.uniform_(mean - radius, mean + radius, generator=generator)

    def finish(self) -> None:
        pass


def _statistics(name: str, shape: Shape) -> tuple[float, float]:
    kind = name.rpartition(".")[2]
    if kind.startswith("bias"):
        return 0, 0.05
    if kind in ("alpha", "beta", "scale_shift_table"):
        return 0, 0.3
    if kind == "weight_g":
        return 0.25 if "res_unit" in name else 0.9, 0.05  # Or the residuals would grow unchecked.
    if kind in ("scale", "gamma"):
        return 0.5, 0.1
    if len(shape) == 1:
        return 1, 0.1
    if re.search(r"_embedding(\.\d+)?\.weight|_sum$|_tokens?$|_emb$", name):
        return 0, 1
    # Deep stacks of convolutions have no norms, and would saturate at full scale.
    return 0, (0.7 if len(shape) == 3 else 1) / math.sqrt(math.prod(shape[1:]))
