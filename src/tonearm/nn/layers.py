"""Reading linear layers and norms from a checkpoint."""

import torch
from torch import Tensor

from tonearm.kernels.ops import Linear, Norm
from tonearm.weights.tensors import Weights


def load_linear(
    weights: Weights, inputs: int, outputs: int, *, bias: bool = False, scale: Tensor | None = None
) -> Linear:
    """`scale` multiplies each output; it is folded in before the weights are rounded."""

    def read(name: str, *shape: int) -> Tensor:
        if scale is None:
            return weights(name, *shape)
        factor = scale[:, None] if len(shape) == 2 else scale
        return (weights.exact()(name, *shape) * factor).to(weights.dtype)

    return Linear(read("weight", outputs, inputs), read("bias", outputs) if bias else None)


def load_fused(weights: Weights, inputs: int, **outputs: int) -> Linear:
    """Several layers that read the same input, stacked into one."""
    # Filled a part at a time, which leaves fewer holes in the device's memory than joining them.
    fused = torch.empty(sum(outputs.values()), inputs, dtype=weights.dtype, device=weights.device)
    for name, rows in zip(outputs, fused.split(list(outputs.values())), strict=True):
        rows.copy_((weights / name).stored("weight", len(rows), inputs))
    return Linear(fused)


def load_norm(weights: Weights, width: int, eps: float, *, centred: bool = False) -> Norm:
    return Norm(weights("weight", width), eps, weights("bias", width) if centred else None, centred)
