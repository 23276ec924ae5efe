"""The weights in a graph that PyTorch exported to ONNX, with the names and layouts they had before.

The exporter keeps most names. It folds or transposes the rest into anonymous constants, which are
named here after the nodes that read them. Nothing in the graph is run.
"""

import math
import mmap
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tonearm.errors import Error
from tonearm.weights.stored import StoredTensors
from tonearm.weights.tensors import Shape

# Field numbers in onnx.proto: of a model, a graph, a node and a tensor.
GRAPH = 7
NODE, INITIALIZER = 1, 5
INPUT, OUTPUT, NODE_NAME, OPERATOR = 1, 2, 3, 4
DIMS, DATA_TYPE, NAME, RAW_DATA = 1, 2, 8, 9
FLOAT = 1  # a data type
VARINT, DELIMITED = 0, 2  # protobuf's wire types
FIXED_SIZES = {1: 8, 5: 4}  # bytes, by the other wire types
LARGEST = 1000  # No trained weight comes near this.
PAGE = 512  # Values; a lost 4 KB covers so many, however they are aligned.
GATES = [0, 2, 3, 1]  # ONNX's are input, output, forget and cell. PyTorch has output last.


class _Node(NamedTuple):
    name: str
    operator: str
    inputs: list[str]
    outputs: list[str]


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
        except (LookupError, ValueError) as error:
            raise Error(f"{path} is truncated or is not an ONNX model.") from error
        super().__init__(path, [path], {name: own.shape for name, own in self._tensors.items()})

    def tensor(self, name: str) -> Tensor:
        stored = self._tensors[name]
        values = np.fromfile(self.paths[0], "<f4", math.prod(stored.shape), offset=stored.offset)
        if _is_damaged(values):
            raise Error(f"{self.path} is damaged, in the tensor {name}; download it again.")
        if stored.is_transposed:
            values = values.reshape(stored.shape[::-1]).T
        elif stored.has_gates:
            values = values.reshape(4, -1)[GATES]
        return torch.from_numpy(values).reshape(stored.shape).contiguous()

    def dtype(self, name: str) -> torch.dtype:
        return torch.float32


def _is_damaged(values: NDArray[np.float32]) -> bool:
    """The format has no checksum. But stray bytes make huge floats, and a lost page is zeros."""
    pages = values[: len(values) // PAGE * PAGE].reshape(-1, PAGE)
    is_in_range = values.min(initial=0) > -LARGEST and values.max(initial=0) < LARGEST
    return not (is_in_range and pages.any(axis=1).all())


def _read_graph(data: mmap.mmap) -> tuple[list[_Node], dict[str, _Stored]]:
    """`onnx.load` would hold two copies of every weight. This reads none of them."""

    def strings(parts: list[slice]) -> list[str]:
        return [data[part].decode() for part in parts]

    def numbers(parts: list[slice]) -> list[int]:
        return [number for part in parts for number in _varints(data, part)]

    [body] = _fields(data, slice(0, len(data)))[GRAPH]
    graph, nodes, floats = _fields(data, body), [], {}
    for node in (_fields(data, part) for part in graph[NODE]):
        name, operator = ("".join(strings(node[field])) for field in (NODE_NAME, OPERATOR))
        nodes.append(_Node(name, operator, strings(node[INPUT]), strings(node[OUTPUT])))
    for tensor in (_fields(data, part) for part in graph[INITIALIZER]):
        shape = tuple(numbers(tensor[DIMS]))
        sizes = [part.stop - part.start for part in tensor[RAW_DATA]]
        if numbers(tensor[DATA_TYPE]) == [FLOAT] and sizes == [4 * math.prod(shape)]:
            floats["".join(strings(tensor[NAME]))] = _Stored(tensor[RAW_DATA][0].start, shape)
    return nodes, floats


def _fields(data: mmap.mmap, message: slice) -> defaultdict[int, list[slice]]:
    """Where the values of a protobuf message's fields lie, by field number."""
    fields, end = defaultdict(list), message.start
    while end < message.stop:
        tag, start = _varint(data, end)
        if (wire_type := tag & 7) == VARINT:
            end = _varint(data, start)[1]
        elif wire_type == DELIMITED:
            size, start = _varint(data, start)
            end = start + size
        else:
            end = start + FIXED_SIZES[wire_type]
        if end > message.stop or tag < 8:
            raise ValueError("A field is cut short or has no number.")
        fields[tag >> 3].append(slice(start, end))
    return fields


def _varints(data: mmap.mmap, part: slice) -> Iterator[int]:
    start = part.start
    while start < part.stop:
        number, start = _varint(data, start)
        yield number


def _varint(data: mmap.mmap, start: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = 0
    for index, byte in enumerate(data[start : start + 10]):
        number |= (byte & 127) << 7 * index
        if byte < 128:
            return number, start + index + 1
    raise ValueError("A number is cut short.")


def _anonymous_weights(
    nodes: list[_Node], floats: dict[str, _Stored]
) -> Iterator[tuple[str, _Stored]]:
    biases = {
        n.inputs[1]: n.inputs[0] for n in nodes if n.operator == "Add" and n.inputs[0] in floats
    }
    for node in nodes:
        if len(node.inputs) < 2 or node.inputs[1] not in floats:
            continue
        module, stored = ".".join(node.name.split("/")[1:-1]), floats[node.inputs[1]]
        if node.operator in ("Conv", "ConvTranspose"):
            bias = node.inputs[2] if len(node.inputs) > 2 else f"{module}.bias"
            yield bias.removesuffix("bias") + "weight", stored
        elif node.operator == "MatMul" and node.outputs[0] in biases:
            name = biases[node.outputs[0]].removesuffix("bias") + "weight"
            yield name, _Stored(stored.offset, stored.shape[::-1], is_transposed=True)
        elif node.operator == "LSTM":
            inward, recurrent, bias_pairs = (floats[name] for name in node.inputs[1:4])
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
