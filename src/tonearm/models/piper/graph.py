"""Rewriting a Piper voice's ONNX graph, so that it takes its noise as input and runs faster."""

import math
from pathlib import Path

import numpy as np
import onnx
from onnx import NodeProto, helper, numpy_helper
from onnx.utils import Extractor

from tonearm.errors import Error

_INPUTS = {"input", "input_lengths", "scales"}
_POINTWISE = {"Add", "Div", "LeakyRelu", "Tanh"}
_CONVS = {"Conv", "ConvTranspose"}


def rewrite(path: Path) -> tuple[bytes, bytes]:
    """The voice as a head, from ids to features, and a tail, from features to samples.

    The cut is at the vocoder's second upsampling. The speaker has no say after it, and a sample
    depends on only about a frame to each side, so the tail can run on short slices.
    """
    model = onnx.load_model_from_string(path.read_bytes())
    graph = model.graph
    upsamplings = [node for node in graph.node if node.op_type == "ConvTranspose"]
    if {entry.name for entry in graph.input} - {"sid"} != _INPUTS or len(upsamplings) < 2:
        raise Error(f"{path} is an ONNX model, but not a Piper voice.")
    nodes = _lift_convs(graph, _feed_noise(graph))
    inputs, cut = [entry.name for entry in graph.input], upsamplings[1].input[0]
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    graph.value_info.append(helper.make_tensor_value_info(cut, onnx.TensorProto.FLOAT, None))
    head = Extractor(model).extract_model(inputs, [cut])
    tail = Extractor(model).extract_model([cut], [graph.output[0].name])
    helper.set_model_props(tail, {"halo": str(_halo(tail.graph))})
    return head.SerializeToString(), tail.SerializeToString()


def _constant(graph: onnx.GraphProto, name: str, value: int | list[int]) -> str:
    graph.initializer.append(numpy_helper.from_array(np.array(value, np.int64), name))
    return name


def _feed_noise(graph: onnx.GraphProto) -> list[NodeProto]:
    """Replace each random node, which no seed can reach, by a slice of a new `noise` input.

    The size needed is known only inside the graph, so the slice wraps round if it runs short.
    """
    graph.input.append(helper.make_tensor_value_info("noise", onnx.TensorProto.FLOAT, ["count"]))
    start, one = _constant(graph, "noise/0", 0), _constant(graph, "noise/1", 1)
    nodes = [helper.make_node("Size", ["noise"], ["noise/count"])]
    for node in graph.node:
        if node.op_type != "RandomNormalLike":
            nodes.append(node)
            continue
        like, out = node.input[0], node.output[0]
        steps = [
            ("Size", [like], "size"),
            ("Add", [start, f"{out}/size"], "end"),
            ("Range", [start, f"{out}/end", one], "range"),
            ("Mod", [f"{out}/range", "noise/count"], "indices"),
            ("Gather", ["noise", f"{out}/indices"], "flat"),
            ("Shape", [like], "shape"),
        ]
        nodes += [helper.make_node(op, inputs, [f"{out}/{name}"]) for op, inputs, name in steps]
        nodes.append(helper.make_node("Reshape", [f"{out}/flat", f"{out}/shape"], [out]))
        start = f"{out}/end"
    return nodes


def _lift_convs(graph: onnx.GraphProto, nodes: list[NodeProto]) -> list[NodeProto]:
    """Make the 1-D convs 2-D, of height 1: ONNX Runtime's fast kernels are only for those.

    Pointwise ops between convs work on the lifted tensors, so these keep their blocked layout.
    """
    weights = {tensor.name: tensor for tensor in graph.initializer}
    scalars = {
        node.output[0]
        for node in nodes
        if node.op_type == "Constant" and not node.attribute[0].t.dims
    }
    height = _constant(graph, "lifted/axis", [2])
    lifted: set[str] = set()
    result = []
    for node in nodes:
        is_conv = node.op_type in _CONVS and node.input[1] in weights
        tensors = [node.input[0]] if is_conv else [n for n in node.input if n not in scalars]
        is_pointwise = node.op_type in _POINTWISE and tensors and lifted.issuperset(tensors)
        if not (is_conv or is_pointwise):
            result.append(node)
            continue
        if is_conv:
            _lift_conv(node, weights[node.input[1]])
        for name in set(tensors) - lifted:
            result.append(helper.make_node("Unsqueeze", [name, height], [f"{name}/lifted"]))
        out = node.output[0]
        node.input[:] = [f"{name}/lifted" if name in tensors else name for name in node.input]
        node.output[0] = f"{out}/lifted"
        lifted |= {*tensors, out}
        result += [node, helper.make_node("Squeeze", [node.output[0], height], [out])]
    return result


def _lift_conv(node: NodeProto, weight: onnx.TensorProto) -> None:
    if len(weight.dims) == 3:
        weight.dims.insert(2, 1)
    for attribute in node.attribute:
        if attribute.name == "pads":
            attribute.ints[:] = [0, attribute.ints[0], 0, attribute.ints[1]]
        elif attribute.ints:
            attribute.ints.insert(0, int(attribute.name != "output_padding"))


def _halo(graph: onnx.GraphProto) -> int:
    """How many columns of the input, to each side, can reach a sample of the output."""
    reach: dict[str, float] = {}
    rate = 1  # samples for a column
    for node in graph.node:
        distance = max((reach.get(name, 0) for name in node.input), default=0)
        if node.op_type in _CONVS:
            sizes = {entry.name: entry.ints[-1] for entry in node.attribute if entry.ints}
            rate *= sizes.get("strides", 1)  # Only the upsamplings have a stride.
            span = sizes.get("dilations", 1) * (sizes["kernel_shape"] - 1)
            distance += (span - sizes.get("pads", 0)) / rate
        reach[node.output[0]] = distance
    return math.ceil(reach[graph.output[0].name])
