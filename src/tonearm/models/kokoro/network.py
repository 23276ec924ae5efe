"""Kokoro's two halves, read from the published ONNX file or made of random weights."""

from pathlib import Path

import torch
from torch import Tensor

from tonearm.errors import Error
from tonearm.models.kokoro.decoder import Decoder
from tonearm.models.kokoro.encoder import Encoder
from tonearm.weights.onnx_file import OnnxFile
from tonearm.weights.tensors import RandomTensors, Shape, Source, Weights

# The export wraps the makers' modules in two of its own, and names some nodes without the parent.
_WRAPPERS, _PREDICTOR_PARTS = ("encoder", "decoder"), ("shared", "F0", "N")
# With these, random weights take about 2.4 frames a phoneme, as real ones do, and are voiced.
_RANDOM_BIASES = {"duration_proj.linear_layer.bias": -3.0, "F0_proj.bias": 150.0}


class Network:
    def __init__(self, source: Source, device: torch.device, dtype: torch.dtype, bits: int) -> None:
        weights = Weights(source, device, dtype, bits)
        self.device, self.dtype = device, dtype
        self.encoder, self.decoder = Encoder(weights), Decoder(weights)
        source.finish()


def open_graph(path: Path) -> OnnxFile:
    source = OnnxFile(path, _makers_name)
    if not source.has("bert_encoder.weight"):
        raise Error(f"{path} is an ONNX model, but not Kokoro in fp32.")
    return source


def _makers_name(exported: str) -> str | None:
    wrapper, _, name = exported.partition(".")
    if wrapper not in _WRAPPERS or ".istft." in name:
        return None
    return f"predictor.{name}" if name.partition(".")[0] in _PREDICTOR_PARTS else name


class RandomWeights(RandomTensors):
    def __init__(self) -> None:
        super().__init__(torch.float32)

    def read(self, name: str, shape: Shape, device: torch.device) -> Tensor:
        tensor = super().read(name, shape, device)
        bias = _RANDOM_BIASES.get(name.removeprefix("predictor."))
        return tensor if bias is None else tensor.add_(bias)
