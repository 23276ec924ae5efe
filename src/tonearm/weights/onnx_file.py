"""The weights in a graph that PyTorch exported to ONNX, with the names and layouts they had before.

The exporter keeps most names. It folds or transposes the rest into anonymous constants, which are
named here after the nodes that read them. Nothing in the graph is run.
"""

import math
import mmap
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import numpy as np
import torch
from google.protobuf.message import DecodeError
from onnx import NodeProto, TensorProto
from torch import Tensor

from tonearm.errors import Error
from tonearm.weights.stored import StoredTensors
from tonearm.weights.tensors import Shape

GRAPH, NODE, INITIALIZER, RAW_DATA = 7, 1, 5, 9  # field numbers in onnx.proto
FIXED_SIZES = {1: 8, 5: 4}  # bytes, by protobuf's wire type
GATES = [0, 2, 3, 1]  # ONNX's are input, output, forget and cell. PyTorch has output last.


@dataclass(frozen=True)
class _Stored:
    offset: int
    shape: Shape
    is_transposed: bool = False
    has_gates: bool = False  # Whether its rows are an LSTM's four gates, in ONNX's order.


class OnnxFile(StoredTensors):
    """`rename` takes a parameter's dotted path in the export, and gives None for a constant."""

    def __init__(self, path: Path, rename: Callable[[str], str | None]) -> None:
        try:
            with (
                path.open("rb") as file,
                mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
            ):
                nodes, floats = _read_graph(data)
            found = floats | dict(_anonymous_weights(nodes, floats))
            self._tensors = {new: found[name] for name in found if (new := rename(name))}
        except OSError as error:
            raise Error(f"Cannot read {path}: {error.strerror}.") from error
        except (DecodeError, LookupError, ValueError) as error:
            raise Error(f"{path} is truncated or is not an ONNX model.") from error
        super().__init__(path, [path], {name: own.shape for name, own in self._tensors.items()})

    def tensor(self, name: str) -> Tensor:
        stored = self._tensors[name]
        values = np.fromfile(self.paths[0], "<f4", math.prod(stored.shape), offset=stored.offset)
        if not np.isfinite(values).all():
            raise Error(f"{self.path} is damaged: {name} has values that are not finite.")
        if stored.is_transposed:
            values = values.reshape(stored.shape[::-1]).T
        elif stored.has_gates:
            values = values.reshape(4, -1)[GATES]
        return torch.from_numpy(values).reshape(stored.shape).contiguous()

    def dtype(self, name: str) -> torch.dtype:
        return torch.float32


def _read_graph(data: mmap.mmap) -> tuple[list[NodeProto], dict[str, _Stored]]:
    """`onnx.load` would hold two copies of every weight, so their bytes are stepped over."""
    [graph] = [body for number, _, body in _fields(data, slice(0, len(data))) if number == GRAPH]
    nodes, floats = [], {}
    for number, _, body in _fields(data, graph):
        if number == NODE:
            nodes.append(NodeProto.FromString(data[body]))
        elif number == INITIALIZER:
            header, values = TensorProto(), slice(0, 0)
            for part, start, own in _fields(data, body):
                if part == RAW_DATA:
                    values = own
                else:
                    header.MergeFromString(data[start : own.stop])
            is_whole = values.stop - values.start == 4 * math.prod(header.dims)
            if header.data_type == TensorProto.FLOAT and is_whole:
                floats[header.name] = _Stored(values.start, tuple(header.dims))
    return nodes, floats


def _fields(data: mmap.mmap, message: slice) -> Iterator[tuple[int, int, slice]]:
    """Each field's number, where its tag starts, and its value's bytes."""
    end = message.start
    while (start := end) < message.stop:
        tag, body = _varint(data, start)
        if (kind := tag & 7) == 0:
            end = _varint(data, body)[1]
        elif kind == 2:
            size, body = _varint(data, body)
            end = body + size
        else:
            end = body + FIXED_SIZES[kind]
        if end > message.stop or tag < 8:
            raise DecodeError
        yield tag >> 3, start, slice(body, end)


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 127) << 7 * index
        if byte < 128:
            return value, start + index + 1
    raise DecodeError


def _anonymous_weights(
    nodes: list[NodeProto], floats: dict[str, _Stored]
) -> Iterator[tuple[str, _Stored]]:
    biases = {n.input[1]: n.input[0] for n in nodes if n.op_type == "Add" and n.input[0] in floats}
    for node in nodes:
        if len(node.input) < 2 or node.input[1] not in floats:
            continue
        module, stored = ".".join(node.name.split("/")[1:-1]), floats[node.input[1]]
        if node.op_type in ("Conv", "ConvTranspose"):
            bias = node.input[2] if len(node.input) > 2 else f"{module}.bias"
            yield bias.removesuffix("bias") + "weight", stored
        elif node.op_type == "MatMul" and node.output[0] in biases:
            name = biases[node.output[0]].removesuffix("bias") + "weight"
            yield name, _Stored(stored.offset, stored.shape[::-1], is_transposed=True)
        elif node.op_type == "LSTM":
            inward, recurrent, bias_pairs = (floats[name] for name in node.input[1:4])
            yield from _lstm_parts(module, inward, "weight_ih")
            yield from _lstm_parts(module, recurrent, "weight_hh")
            yield from _lstm_parts(module, bias_pairs, "bias_ih", "bias_hh")


def _lstm_parts(module: str, stored: _Stored, *names: str) -> Iterator[tuple[str, _Stored]]:
    """One of ONNX's tensors holds these in turn, for each direction."""
    directions, rows, *rest = stored.shape
    shape = rows // len(names), *rest
    for index, (suffix, name) in enumerate(product(["_l0", "_l0_reverse"][:directions], names)):
        offset = stored.offset + 4 * index * math.prod(shape)
        yield f"{module}.{name}{suffix}", _Stored(offset, shape, has_gates=True)
