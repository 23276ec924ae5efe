"""Reading matrices, linear layers and norms from a checkpoint."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from tonearm.kernels.ops import Linear, Norm
from tonearm.weights import quantised_cache
from tonearm.weights.quantised import Matrix, Quantised
from tonearm.weights.tensors import Weights


def load_matrix(weights: Weights, depth: int, parts: Mapping[str, int]) -> Matrix:
    """Tensors of so many rows each, stacked, in as many bits as `weights` allows."""
    if weights.bits < 16:
        return _load_quantised(weights, depth, parts)
    dtype, rows = torch.bfloat16 if weights.bits == 16 else weights.dtype, sum(parts.values())
    if len(parts) == 1:
        return weights.stored(next(iter(parts)), rows, depth).to(dtype)
    # Filled a part at a time, which leaves fewer holes in the device's memory than joining them.
    matrix = torch.empty(rows, depth, dtype=dtype, device=weights.device)
    for place, part in _read(weights, depth, parts):
        matrix[place] = part
    return matrix


def _load_quantised(weights: Weights, depth: int, parts: Mapping[str, int]) -> Quantised:
    shape = sum(parts.values()), depth, weights.bits
    size, file = Quantised.size(*shape), None
    if weights.device.type == "cpu":  # A GPU quantises as fast as it reads.
        file = quantised_cache.file_for(weights.source, [weights.prefix, *parts.items(), shape])
    buffer = quantised_cache.mapped(file, size) if file else None
    if buffer is not None:
        list(_read(replace(weights, device=torch.device("meta")), depth, parts))  # to check them
        return Quantised.within(buffer, *shape)
    buffer = torch.empty(size, dtype=torch.int8, device=weights.device)
    matrix = Quantised.within(buffer, *shape)
    for place, part in _read(weights, depth, parts):
        matrix[place].fill(part)
    if file:
        quantised_cache.keep(file, buffer)
    return matrix


def _read(weights: Weights, depth: int, parts: Mapping[str, int]) -> Iterator[tuple[slice, Tensor]]:
    start = 0
    for name, rows in parts.items():
        yield slice(start, start := start + rows), weights.stored(name, rows, depth)


def load_linear(
    weights: Weights, inputs: int, outputs: int, *, bias: bool = False, scale: Tensor | None = None
) -> Linear:
    """`scale` multiplies each output. It is folded in before rounding, and nothing is quantised."""
    if scale is None:
        matrix = load_matrix(weights, inputs, {"weight": outputs})
        return Linear(matrix, weights("bias", outputs) if bias else None)
    exact, dtype = weights.exact(), weights.dtype
    matrix = (exact("weight", outputs, inputs) * scale[:, None]).to(dtype)
    return Linear(matrix, (exact("bias", outputs) * scale).to(dtype) if bias else None)


def load_fused(weights: Weights, inputs: int, **outputs: int) -> Linear:
    """Several layers that read the same input, stacked into one."""
    return Linear(
        load_matrix(weights, inputs, {f"{n}.weight": rows for n, rows in outputs.items()})
    )


def load_table(weights: Weights, rows: int, width: int) -> Matrix:
    """An embedding that is also a head. Every logit rests on it, so it keeps 8 bits."""
    return load_matrix(weights.at_least(8), width, {"weight": rows})


def load_norm(weights: Weights, width: int, eps: float, *, centred: bool = False) -> Norm:
    return Norm(weights("weight", width), eps, weights("bias", width) if centred else None, centred)
