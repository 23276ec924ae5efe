"""Merging an adapter into weights as they are read: PEFT's LoRA, ComfyUI's, and LyCORIS's LoKr."""

import math
import re
from pathlib import Path

import torch
from torch import Tensor

from tonearm.errors import Error
from tonearm.weights.configs import config_errors, read_json
from tonearm.weights.stored import SafetensorsFile
from tonearm.weights.tensors import Shape, Source, View

_KEY = re.compile(
    r"(?:base_model\.model\.|diffusion_model\.|lycoris_)?(?:decoder[._])?(?P<module>.+?)\."
    r"(?P<part>lora_(?:A|B|down|up|magnitude_vector)|lokr_w[12](?:_[ab])?|alpha|dora_scale)"
    r"(?:\.default)?(?:\.weight)?"
)
_SAME_PART = {"lora_A": "lora_down", "lora_B": "lora_up", "lora_magnitude_vector": "dora_scale"}


class Adapter:
    """Its modules are named with underscores for dots, as LyCORIS stores them."""

    def __init__(self, path: Path, strength: float) -> None:
        for inner in ("final", "adapter"):  # Where ACE-Step's trainers put it.
            path = path / inner if (path / inner).is_dir() else path
        files = sorted(path.glob("*.safetensors")) if path.is_dir() else [path]
        if len(files) != 1:
            raise Error(f"{path} must hold exactly one .safetensors file to be an adapter.")
        self.path, self.strength = files[0], strength
        self.modules: dict[str, dict[str, Tensor]] = {}
        file = SafetensorsFile(self.path)
        for key in file.shapes:
            if not (match := _KEY.fullmatch(key)):
                raise Error(f"{self.path} has the tensor {key}, which is not part of a LoRA.")
            parts = self.modules.setdefault(match["module"].replace(".", "_"), {})
            parts[_SAME_PART.get(match["part"], match["part"])] = file.tensor(key)
        if not self.modules:
            raise Error(f"{self.path} holds no tensors.")

        self._alpha, self._is_rank_stabilised = None, False
        if self.path.stem == "adapter_model":  # PEFT keeps its alpha beside the tensors.
            settings = read_json(self.path.with_name("adapter_config.json"))
            if settings.get("alpha_pattern"):
                raise Error(f"{path} sets an alpha for each module, which tonearm cannot read.")
            with config_errors(path):
                self._alpha = float(settings["lora_alpha"])
            self._is_rank_stabilised = bool(settings.get("use_rslora"))

    def merge(self, module: str, weight: Tensor) -> Tensor:
        stored = self.modules[module]
        parts = {name: part.to(weight.device, torch.float32) for name, part in stored.items()}
        alpha = float(stored["alpha"]) if "alpha" in stored else self._alpha
        try:
            change, rank = _change(parts)
            change = change.view(len(weight), -1, *weight.shape[2:])
        except (KeyError, RuntimeError):
            change = None
        if change is None or change.shape != weight.shape:
            raise Error(f"{self.path} is for another model size: its {module} does not fit.")
        if alpha and rank:
            change = change * (alpha / (math.sqrt(rank) if self._is_rank_stabilised else rank))
        weight = weight.float()
        if (size := parts.get("dora_scale")) is None:
            return weight + self.strength * change
        merged = weight + change
        if size.ndim == 1:  # PEFT's is flat.
            size = size.view(-1, *[1] * (weight.ndim - 1))
        axes = [axis for axis in range(size.ndim) if size.shape[axis] == 1]
        return weight.lerp(merged * size / merged.norm(dim=axes, keepdim=True), self.strength)


def _change(parts: dict[str, Tensor]) -> tuple[Tensor, int | None]:
    """The unscaled change, and its rank. A LoKr with two full factors has none, and no alpha."""
    if "lora_down" in parts:
        return parts["lora_up"].flatten(1) @ parts["lora_down"].flatten(1), len(parts["lora_down"])
    factors, rank = [], None
    for name in ("lokr_w1", "lokr_w2"):
        if name not in parts:
            parts[name], rank = parts[f"{name}_a"] @ parts[f"{name}_b"], len(parts[f"{name}_b"])
        factors.append(parts[name].flatten(1))  # A convolution's second factor has its taps.
    return torch.kron(*factors), rank


class Adapted(View):
    """Merges an adapter into the weights under `prefix`."""

    def __init__(self, source: Source, adapter: Adapter, prefix: str) -> None:
        super().__init__(source)
        self._adapter, self._prefix, self._unused = adapter, prefix, set(adapter.modules)

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        tensor = self.source.read(name, shape, device)
        module = name.removeprefix(self._prefix).removesuffix(".weight").replace(".", "_")
        if module not in self._unused:
            return tensor
        self._unused.remove(module)
        return self._adapter.merge(module, tensor)

    def finish(self) -> None:
        self.source.finish()
        if self._unused:
            raise Error(f"{self._adapter.path} adapts {min(self._unused)}, which this model lacks.")
